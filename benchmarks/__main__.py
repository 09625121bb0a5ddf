"""python -m benchmarks"""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator

import click

from benchmarks import (
    cron,
    domains,
    enqueue,
    footprint,
    local_tick,
    publish,
    report,
    scaling,
    startup,
    stored,
    web,
    worker,
)
from benchmarks.figure import Figure
from benchmarks.rig import BenchmarkFailed
from benchmarks.rounds import Rounds

BENCHMARKS: dict[str, Callable[[Rounds], Iterator[Figure]]] = {
    "publish": publish.publish,
    "replicas": publish.replicas,
    "append-only": publish.append_only,
    "lateness": publish.lateness,
    "worker": worker.worker,
    "chain": worker.chain,
    "enqueue": enqueue.enqueue,
    "cron": cron.cron,
    "startup": startup.startup,
    "stored": stored.stored,
    "load": stored.load,
    "list": stored.listing,
    "web": web.web,
    "idle": footprint.idle,
    "footprint": footprint.footprint,
    "sqlite": domains.sqlite,
    "postgresql": domains.postgresql,
    "local-tick": local_tick.local_tick,
}
# Only on request, and never written to the docs. `scaling` names them all.
SCALING: dict[str, Callable[[Rounds], Iterator[Figure]]] = {
    "scaling-schedules": scaling.schedules,
    "scaling-jobs": scaling.jobs,
    "scaling-inputs": scaling.inputs,
    "scaling-graphs": scaling.graphs,
    "scaling-overlap": scaling.overlap,
}
_ALL = BENCHMARKS | SCALING
_PEERS = "huey dramatiq celery redbeat rq rq-scheduler apscheduler cronsim orm none".split()
_LISTING = "\b\n" + "\n".join(
    f"{name:<19}{(run.__doc__ or '').splitlines()[0]}" for name, run in _ALL.items()
)


@click.command(epilog=_LISTING, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("names", nargs=-1, metavar="[NAME]...", type=click.Choice([*_ALL, "scaling"]))
@click.option("--quick", is_flag=True, help="One round at a tenth of the size, to try the harness.")
@click.option("--fast", is_flag=True, help="Leave out the slow peers that no target names.")
@click.option("--peer", multiple=True, type=click.Choice(_PEERS), help="Only this one. Repeatable.")
@click.option("--rounds", type=click.IntRange(1), help="Default: 3 to 9, by benchmark.")
@click.option("--write", is_flag=True, help="Put the results in docs/performance.md.")
def main(
    names: tuple[str, ...],
    quick: bool,
    fast: bool,
    peer: tuple[str, ...],
    rounds: int | None,
    write: bool,
) -> None:
    """Run outpost beside its peers: by default, in all but the scaling benchmarks.

    Exits 1 if a run fails or, at full size, a target is missed.
    """
    if quick and write:
        raise click.UsageError("--quick sizes are too small to publish: leave out --write")
    # So that the processes of the current run are ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    plan = Rounds(quick, rounds, not fast, peer or None)
    measured: dict[str, list[Figure]] = {}
    failed = []
    click.echo(f"Load {os.getloadavg()[0]:.1f}. Median, range (runs), and outpost's lead.\n")
    chosen = [each for name in names for each in (SCALING if name == "scaling" else [name])]
    for name in dict.fromkeys(chosen or BENCHMARKS):
        began, figures = time.monotonic(), []
        try:
            for figure in _ALL[name](plan):
                click.echo(report.as_text(figure))
                figures.append(figure)
        except BenchmarkFailed as error:
            failed.append(name)
            click.echo(f"{name} failed: {error}\n", err=True)
            continue
        click.echo(f"({name} took {time.monotonic() - began:.0f} s)\n")
        measured[name] = figures
        if write and name in BENCHMARKS:
            report.write({name: figures}, [*BENCHMARKS])

    figures = [figure for each in measured.values() for figure in each]
    if short := report.shortfalls(figures):
        click.echo("\n  ".join(["Where outpost loses, or misses its target:", *short]))
    if failed:
        raise click.ClickException(f"no figures for {', '.join(failed)}")
    sys.exit(not quick and any(row.met is False for each in figures for row in each.rows()))


if __name__ == "__main__":
    main()
