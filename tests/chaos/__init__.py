"""Real schedulers, workers and Redis under faults, and an independent check of the promises."""
