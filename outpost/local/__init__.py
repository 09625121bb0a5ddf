"""Scripts and Codex prompts on one machine, run by a tick from cron or launchd."""
