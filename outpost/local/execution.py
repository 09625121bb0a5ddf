"""One run of a local job: its script, then Codex, and the files that record them."""

import json
import shutil
import signal
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from outpost.local.capture import RETAINED, clip
from outpost.local.codex import codex_command, with_script_output
from outpost.local.confinement import filtered_environment
from outpost.local.directory import StoreDirectory
from outpost.local.job import LocalJob
from outpost.local.leftovers import kill_leftovers
from outpost.local.outputs import Outputs, read_meta, write_meta, write_text
from outpost.local.process import Exit, run_command
from outpost.local.redaction import reason_for

# Codex writes its answer here, so that output.md never holds it unredacted.
_SCRATCH = "codex"


class Ending(NamedTuple):
    status: Literal["success", "skipped", "failed"]
    reason: str | None
    output: str = ""


def execute(
    job: LocalJob, directory: StoreDirectory, about: Mapping[str, object]
) -> tuple[Ending, Path]:
    """Run a claimed job. Whatever goes wrong in it becomes its output, and is redacted."""
    outputs = Outputs(directory)
    started = datetime.now(UTC)
    folder = outputs.start_run(job.id, started)
    meta = {"id": job.id, "name": job.name, **about, "status": "running"}
    meta["startedAt"] = started.isoformat(timespec="milliseconds")
    write_meta(folder, meta)
    ending = Ending("failed", "the run was interrupted")
    try:
        ending = _run_steps(job, directory, folder, meta)
    except Exception as error:
        ending = Ending("failed", reason_for(error))
    finally:
        outputs.prune(job.id)
        _record(folder, meta, ending)
    return ending, folder


def end_abandoned(
    directory: StoreDirectory, job_id: str, claimed_id: str, reason: str | None = None
) -> None:
    """Kill what is left of a run that has lost its owner. With a reason, record it as failed."""
    for folder in Outputs(directory).runs(job_id)[-2:]:  # The next run may have begun.
        meta = read_meta(folder)
        if (meta.get("jobId"), meta.get("status")) == (claimed_id, "running"):
            kill_leftovers(folder)
            if reason:
                _record(folder, meta, Ending("failed", reason))


def _record(folder: Path, meta: Mapping[str, object], ending: Ending) -> None:
    shutil.rmtree(folder / _SCRATCH, ignore_errors=True)
    text = ending.output
    if ending.status != "success":
        text = f"# {ending.status.capitalize()}\n\n{ending.reason}\n\n{text}".rstrip() + "\n"
    write_text(folder, "output.md", clip(text, RETAINED))
    finished = datetime.now(UTC).isoformat(timespec="milliseconds")
    write_meta(
        folder, {**meta, "status": ending.status, "reason": ending.reason, "finishedAt": finished}
    )


def _run_steps(
    job: LocalJob, directory: StoreDirectory, folder: Path, meta: dict[str, object]
) -> Ending:
    script = job.check(directory.scripts)
    prompt = job.prompt
    if script is not None:
        cwd = job.cwd or directory.scripts
        close = partial(_close_step, "script", job.script_timeout, folder, meta)
        with script.command(job.id) as argv:
            ran = run_command(
                argv,
                folder,
                cwd=cwd,
                env=filtered_environment(),
                timeout=job.script_timeout,
                on_interrupt=close,
            )
        ending = close(ran)
        if ending.status == "success" and _says_not_to_wake(ran.stdout.last_line):
            return Ending("skipped", 'the script printed {"wakeAgent": false}', ending.output)
        if ending.status == "failed" or prompt is None:
            return ending
        if ending.output.strip():
            prompt = with_script_output(prompt, ending.output)
    assert prompt is not None
    scratch = folder / _SCRATCH
    scratch.mkdir(mode=0o700)
    argv = codex_command(
        prompt,
        scratch / "output.md",
        cwd=job.cwd,
        model=job.model,
        effort=job.effort,
        inherit_user_config=job.inherit_user_config,
    )
    close = partial(_close_step, "codex", job.codex_timeout, folder, meta)
    ran = run_command(
        argv,
        folder,
        cwd=job.cwd or scratch,
        env=filtered_environment("CODEX_HOME"),
        timeout=job.codex_timeout,
        on_interrupt=close,
        answer_file=scratch / "output.md",
    )
    ending = close(ran)
    if ending.status == "failed":
        return ending
    if not (answer := ran.answer.retained()).strip():
        return Ending("success", "Codex wrote no answer: see codex.stdout and codex.stderr")
    return ending._replace(output=answer)


def _close_step(
    step: str, timeout: float, folder: Path, meta: dict[str, object], ran: Exit
) -> Ending:
    stdout, stderr = ran.stdout.retained(), ran.stderr.retained()
    write_text(folder, f"{step}.stdout", stdout)
    write_text(folder, f"{step}.stderr", stderr)
    meta[step] = {
        "exitCode": ran.exit_code,
        "timedOut": ran.ending == "timeout",
        "stdoutBytes": ran.stdout.size,
        "stderrBytes": ran.stderr.size,
        "truncated": ran.stdout.truncated or ran.stderr.truncated,
        "backgroundProcessesEnded": ran.leftovers,
    }
    subject = "Codex" if step == "codex" else "the script"
    if problem := _problem(ran, timeout):
        streams = {"stdout": stdout, "stderr": stderr}
        sections = (
            f"## {name}\n\n{text.rstrip()}\n\n" for name, text in streams.items() if text.strip()
        )
        return Ending("failed", f"{subject} {problem}", "".join(sections))
    note = f"{subject} left background processes running; outpost ended {ran.leftovers}"
    return Ending("success", note if ran.leftovers else None, stdout)


def _problem(ran: Exit, timeout: float) -> str | None:
    if ran.ending == "timeout":
        return f"timed out after {timeout:g} s"
    if ran.ending == "stopped" or ran.exit_code is None:
        return "was stopped by a signal"
    if ran.exit_code < 0:
        return f"was killed by signal {-ran.exit_code} ({signal.strsignal(-ran.exit_code)})"
    return f"exited with status {ran.exit_code}" if ran.exit_code else None


def _says_not_to_wake(line: str) -> bool:
    try:
        said = json.loads(line.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return False
    return isinstance(said, dict) and said.get("wakeAgent") is False
