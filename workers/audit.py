"""Audits a project's Python files. Each file is a step, so a resume checks only the rest."""

import ast
import hashlib
import json
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from outpost import Context, Retry, Workflow
from workers.files import project_files

audit = Workflow("audit", version="1")


@audit.task()
def list_files(ctx: Context) -> list[str]:
    return [str(path) for path in project_files(Path(ctx.input["path"])) if path.suffix == ".py"]


@audit.task(after=[list_files], retry=Retry(attempts=3, delay=5, on=OSError), timeout=600)
def check_files(ctx: Context) -> dict[str, dict[str, Any]]:
    return {name: ctx.step(name, partial(_check, Path(name))) for name in ctx.result(list_files)}


@audit.task(after=[check_files])
def write_report(ctx: Context) -> dict[str, Any]:
    files = ctx.result(check_files)
    folder = Path(os.environ.get("AUDIT_REPORTS") or Path(tempfile.gettempdir(), "outpost-audits"))
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"{ctx.input['day']}.json"
    target.write_text(json.dumps(files, indent=2))
    broken = [name for name, found in files.items() if found["problem"]]
    return {"files": len(files), "broken": broken, "report": str(target)}


def _check(path: Path) -> dict[str, Any]:
    source, problem = path.read_bytes(), None
    try:
        ast.parse(source, path.name)
    except (SyntaxError, ValueError) as error:
        problem = str(error)
    return {"sha256": hashlib.sha256(source).hexdigest(), "problem": problem}
