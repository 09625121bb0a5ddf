"""Two measurements side by side, then a report, and a warning only if the disk is filling up."""

import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from outpost import Context, Retry, Workflow
from workers.files import project_files

disk_report = Workflow("disk-report", concurrency=2)


@disk_report.task(timeout=30, retry=Retry(attempts=2, on=FileNotFoundError))
def measure_folders(ctx: Context) -> dict[str, int]:
    root = Path(ctx.input["path"])
    sizes: Counter[str] = Counter()
    for path in project_files(root):
        sizes[path.relative_to(root).parts[0]] += path.stat().st_size
    return dict(sizes.most_common(3))


@disk_report.task()
def measure_disk(ctx: Context) -> float:
    usage = shutil.disk_usage(ctx.input["path"])
    return round(100 * usage.used / usage.total, 1)


@disk_report.task(after=[measure_folders, measure_disk])
def report(ctx: Context) -> dict[str, Any]:
    found = {"largest": ctx.result(measure_folders), "disk_percent": ctx.result(measure_disk)}
    ctx.log.info("disk_report", **found)
    return found


def is_filling_up(ctx: Context) -> bool:
    return bool(ctx.result(measure_disk) > ctx.input["warn_above_percent"])


@disk_report.task(after=[measure_disk], condition=is_filling_up)
def warn(ctx: Context) -> None:
    ctx.log.warning("disk_filling_up", percent=ctx.result(measure_disk))
