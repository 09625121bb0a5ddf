"""`python -m tests.chaos --seconds 1200 --seed 1`"""

import click

from tests.chaos.run import Run
from tests.chaos.workspace import workspace


@click.command(context_settings={"show_default": True})
@click.option(
    "--seconds", type=click.IntRange(1, 86_400), default=120, help="How long faults last."
)
@click.option("--seed", default=1, help="Decides the faults and their order, but not their timing.")
@click.option("--rate", type=click.IntRange(1), default=100, help="Slots a second.")
def main(seconds, seed, rate):
    """Run 3 schedulers, 3 workers and a Sentinel group under random faults, then check them."""
    with workspace() as folder:
        report = Run(folder, rate).go(seconds, seed)
        click.echo(report)
        if report.findings.violations:
            raise click.ClickException("a promise was broken")


main()
