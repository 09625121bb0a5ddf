"""A newcomer's first steps, with whichever outpost this interpreter has installed."""

import json
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

import outpost

COMMAND = str(Path(sys.executable).with_name("outpost"))
DOMAIN = """
domain:
  name: shop
  database: sqlite:///shop.db
  resources:
    Order: {table: orders}
  schedules:
    close:
      recurrence: daily at 06:00
      source: {resource: Order, filter: "state == 'open'"}
      action: update
      input: {state: closed}
"""


def main(clone: Path) -> None:
    installed = Path(outpost.__file__).parent
    assert installed.is_relative_to(sys.prefix), installed
    tracked = subprocess.check_output(["git", "ls-files"], cwd=clone / "outpost", text=True)
    missing = [name for name in tracked.splitlines() if not (installed / name).exists()]
    assert not missing, f"not installed: {missing}"
    for step in (workflow_and_dashboard, domain, local_job):
        with tempfile.TemporaryDirectory() as folder:
            step(Path(folder))


def run(folder: Path, *arguments: str) -> str:
    return subprocess.check_output([COMMAND, *arguments], cwd=folder, text=True, timeout=120)


def workflow_and_dashboard(folder: Path) -> None:
    run(folder, "init")
    log = folder / "dev.log"
    with log.open("w") as output:
        dev = subprocess.Popen([COMMAND, "dev"], cwd=folder, stdout=output, stderr=output)
    try:
        wait(lambda: "job_finished" in log.read_text())
        assert "Python files" in run(folder, "trigger", "nightly-report", "--wait", "--json")
        link = re.findall(r"http://127\.0\.0\.1:\d+/sign-in\S+", log.read_text())[0]
        browser = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        home = link.partition("sign-in")[0]
        browser.open(link, timeout=30)
        assert "nightly-report" in browser.open(home, timeout=30).read().decode()
    except BaseException:
        print(log.read_text())
        raise
    finally:
        dev.send_signal(signal.SIGINT)
        dev.wait(60)
    assert dev.returncode == 0


def domain(folder: Path) -> None:
    (folder / "shop.yaml").write_text(DOMAIN)
    database = sqlite3.connect(folder / "shop.db")
    database.executescript(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, state TEXT);"
        "INSERT INTO orders (state) VALUES ('open'), ('paid')"
    )
    run(folder, "domain", "init", "shop.yaml")
    assert (
        json.loads(run(folder, "domain", "run", "shop.yaml", "close", "--json"))["succeeded"] == 1
    )
    assert database.execute("SELECT state FROM orders").fetchall() == [("closed",), ("paid",)]


def local_job(folder: Path) -> None:
    (folder / "scripts").mkdir()
    (folder / "scripts" / "answer.sh").write_text("echo $((6 * 7))\n")
    store = ("--store-dir", str(folder))
    job = ("--name", "answer", "--schedule", "every 1h", "--script", "answer.sh")
    run(folder, "local", "create", *job, *store)
    run(folder, "local", "run", "answer", "--execute", *store)
    assert "42" in run(folder, "local", "output", "answer", *store)


def wait(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
