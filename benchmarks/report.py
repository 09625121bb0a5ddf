"""Figures as text for the terminal, and as the table and chart in the docs."""

import json
import os
import platform
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks.chart import draw
from benchmarks.figure import Figure, times
from benchmarks.rig import ROOT, verify
from outpost.store.server_binary import find_redis_server

_RESULTS = re.compile(r"(?<=<!-- results -->).*?(?=<!-- /results -->)", re.DOTALL)


def as_text(figure: Figure) -> str:
    lines = [figure.title]
    for row in figure.rows():
        target = f"target {row.target}: " if row.target else ""
        lines.append(
            f"  {row.contender:<27}{row.median:>15}  {row.spread:<25}"
            f"{times(row.ratio):>7}  {target}{row.verdict}".rstrip()
        )
    return "\n".join(lines)


def shortfalls(figures: Iterable[Figure]) -> list[str]:
    """Each target that is not met, and each peer that beats outpost."""
    return [
        f"{figure.title}: "
        + (row.median if row.ratio is None else f"{times(row.ratio)} {row.contender}")
        + (f" (target {row.target})" if row.target else "")
        for figure in figures
        for row in figure.rows()
        if row.met is False or (row.ratio is not None and row.ratio < 1)
    ]


def write(measured: Mapping[str, list[Figure]], order: Sequence[str], root: Path = ROOT) -> None:
    """Replace the rows of these benchmarks. benchmarks/results.json remembers all the others."""
    saved, page = root / "benchmarks/results.json", root / "docs/performance.md"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    for name, found in measured.items():
        results[name] = {"machine": _machine(), "figures": [*map(asdict, found)]}
    results = {name: results[name] for name in order if name in results}
    saved.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")

    figures = [Figure(**each) for result in results.values() for each in result["figures"]]
    machines = dict.fromkeys(result["machine"] for result in results.values())
    text = page.read_text()
    verify(_RESULTS.search(text), f"{page} needs <!-- results --> and <!-- /results -->")
    page.write_text(_RESULTS.sub(lambda _: _as_markdown(figures, machines), text))
    (root / "docs/images").mkdir(exist_ok=True)
    (root / "docs/images/performance.svg").write_text(draw(figures))


def _as_markdown(figures: list[Figure], machines: Iterable[str]) -> str:
    lines = [
        "![outpost beside its peers; the table has the same figures](images/performance.svg)",
        "",
        f"Measured on {'; and on '.join(machines)}.",
        "",
        "| Work | Contender | Median | Range (runs) | outpost's lead | Target | |",
        "|---|---|--:|--:|--:|--:|---|",
    ]
    for figure in figures:
        for place, row in enumerate(figure.rows()):
            cells = (row.contender, row.median, row.spread, times(row.ratio), row.target)
            lines.append(
                f"| {'' if place else figure.title} | {' | '.join(cells)} | {row.verdict} |"
            )
    if short := shortfalls(figures):
        lines += ["", "Where outpost loses, or misses its target:", ""]
        lines += [f"- {each}" for each in short]
    return "\n" + "\n".join(lines) + "\n"


def _machine() -> str:
    banner = subprocess.check_output([find_redis_server(), "--version"], text=True)
    return (
        f"{os.cpu_count()} {platform.machine()} cores, {platform.system()}, "
        f"Python {platform.python_version()}, Redis {re.findall(r'v=([0-9.]+)', banner)[0]}"
    )
