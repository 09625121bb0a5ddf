"""A throwaway PostgreSQL server on loopback."""

import contextlib
import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psycopg

# Debian keeps the server's programs off PATH.
SEARCH_PATH = os.pathsep.join(
    [os.environ.get("PATH", ""), *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
)


class PostgresServer:
    def __init__(self, port: int) -> None:
        self._address = f"postgresql://outpost@127.0.0.1:{port}"
        self._numbers = itertools.count()

    def execute(self, statement: str) -> None:
        with psycopg.connect(f"{self._address}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    def create_database(self) -> str:
        """Return the URL of a new, empty database."""
        name = f"db{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return f"{self._address}/{name}"


@contextlib.contextmanager
def running_postgres(initdb: str, durable: bool = False) -> Iterator[PostgresServer]:
    # PostgreSQL refuses to run as root.
    owner: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="outpost-pg-") as folder, socket.socket() as probe:
        if owner:
            shutil.chown(folder, **owner)
        create = [initdb, "-D", "data", "-U", "outpost", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(
            [*create, "--locale=C"], cwd=folder, check=True, capture_output=True, **owner
        )
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": port,
            "unix_socket_directories": "",
            "fsync": durable,
            # Far from UTC, so that code which leans on the server's zone fails.
            "timezone": "Pacific/Auckland",
        }
        command = [str(Path(initdb).resolve().with_name("postgres")), "-D", "data"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        log = Path(folder, "log")
        with log.open("w") as output:
            process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **owner)
        try:
            server = PostgresServer(port)
            deadline = time.monotonic() + 60
            while True:
                with contextlib.suppress(psycopg.OperationalError):
                    server.execute("SELECT 1")
                    break
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield server
        finally:
            process.send_signal(signal.SIGQUIT)
            process.wait()
