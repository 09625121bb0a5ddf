"""Options for the ports that a long-running command opens."""

import click

from outpost.cli.options import combined

DEFAULT_PORT = 8000

probes = combined(
    click.option("--probe-port", metavar="PORT", help="Serve /healthz, /readyz and /metrics."),
    click.option("--probe-host", metavar="HOST", help="Where the probe port listens (0.0.0.0)."),
)
dashboard = combined(
    click.option("--host", default="127.0.0.1", help="Where the dashboard listens (127.0.0.1)."),
    click.option(
        "--port",
        type=click.IntRange(0, 65_535),
        metavar="PORT",
        help=f"For the dashboard and the API ({DEFAULT_PORT}).",
    ),
)
