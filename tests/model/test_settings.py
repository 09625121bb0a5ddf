import math
import os
import pickle
import traceback
from datetime import timedelta
from pathlib import Path

import pytest
from pydantic import ValidationError

from outpost.model.errors import InvalidInput
from outpost.model.settings import Settings, load_settings


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OUTPOST_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(table):
    Path("pyproject.toml").write_text(f"[tool.outpost]\n{table}\n")


def test_defaults_need_no_file_and_no_variable(project):
    settings = load_settings()
    assert (settings.redis_url, settings.home) == (None, project / ".outpost")
    assert (settings.modules, settings.queues) == ([], ["outpost"])
    assert (settings.lease, settings.grace, settings.max_late_ms) == (15, 25, 60_000)


def test_flags_beat_variables_which_beat_the_file(monkeypatch):
    write("concurrency = 2\nlease = 2\ngrace = 2")
    monkeypatch.setenv("OUTPOST_LEASE", "3")
    monkeypatch.setenv("OUTPOST_GRACE", "3")
    settings = load_settings(grace=0, lease=None)
    assert (settings.concurrency, settings.lease, settings.grace) == (2, 3, 0)


def test_an_empty_flag_or_variable_is_not_a_value(monkeypatch):
    write('queues = ["mail"]\nmodules = ["jobs"]')
    for name in ("REDIS_URL", "ADMIN_TOKEN", "MODULES", "LEASE"):
        monkeypatch.setenv(f"OUTPOST_{name}", " ")
    settings = load_settings(queues=(), modules=[], read_token="")
    assert (settings.queues, settings.modules, settings.lease) == (["mail"], ["jobs"], 15)
    assert (settings.redis_url, settings.admin_token, settings.read_token) == (None, None, None)


@pytest.mark.parametrize(("table", "home"), [("", ".outpost"), ('home = "var/o"', "var/o")])
def test_every_subdirectory_of_a_project_has_the_same_home(project, monkeypatch, table, home):
    write(table)
    (project / "a/b").mkdir(parents=True)
    monkeypatch.chdir("a/b")
    assert load_settings().home == project / home


def test_only_the_nearest_file_counts(project, monkeypatch):
    write("concurrency = 9")
    (project / "inner").mkdir()
    monkeypatch.chdir("inner")
    Path("pyproject.toml").write_text("[project]\nname = 'inner'\n")
    settings = load_settings()
    assert (settings.concurrency, settings.home) == (1, project / "inner/.outpost")


def test_home_is_made_absolute(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project / "user"))
    assert load_settings(home="here").home == project / "here"
    monkeypatch.setenv("OUTPOST_HOME", "~/store")
    assert load_settings().home == project / "user/store"


@pytest.mark.parametrize("text", ["a.b,c:d", "a.b c:d", " a.b ,\n c:d, a.b,"])
def test_lists_are_split_on_commas_and_spaces(monkeypatch, text):
    monkeypatch.setenv("OUTPOST_MODULES", text)
    assert load_settings().modules == ["a.b", "c:d"]


@pytest.mark.parametrize("value", [90, 90.0, "90", "90s", "1.5 m", timedelta(seconds=90)])
def test_a_duration_has_several_spellings(value):
    assert load_settings(lease=value).lease == 90


def test_lateness_can_be_unlimited(monkeypatch):
    write("max-late-ms = inf")
    assert load_settings().max_late_ms == math.inf
    monkeypatch.setenv("OUTPOST_MAX_LATE_MS", "inf")
    assert load_settings().max_late_ms == math.inf


def test_what_kubernetes_injects_for_services_is_ignored(monkeypatch):
    for name in ("REDIS_PORT", "API_PORT", "PROBE_PORT", "PORT"):
        monkeypatch.setenv(f"OUTPOST_{name}", "tcp://127.0.0.1:8080")
    monkeypatch.setenv("OUTPOST_REDIS_SERVICE_HOST", "127.0.0.1")
    assert load_settings() == Settings()


def test_a_file_saved_on_windows_reads_the_same():
    text = '[tool.outpost]\r\nlog-level = "DEBUG"\r\nkeep_failed = "2d"\r\n'
    Path("pyproject.toml").write_bytes(text.encode("utf-8-sig"))
    settings = load_settings()
    assert (settings.log_level, settings.keep_failed) == ("debug", 172_800)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("concurency = 2", r'"concurency" in \[tool.outpost\] in .*Did you mean "concurrency"'),
        ("zzz = 2", "Use redis_url, home"),
        ("log-level = 'info'\nlog_level = 'debug'", "Keep one"),
        ("lease = ", r"pyproject.toml.*line 2"),
        ("concurrency = true", r"concurrency True from \[tool.outpost\] in .*must be a number"),
        ("queues = []", "at least one queue"),
        ("modules = ['']", "empty name"),
        ("modules = [1]", "modules .*string"),
        ("home = 1", "home 1 from"),
        ("lease = nan", "lease nan from"),
        ("max_late_ms = nan", "max_late_ms nan from"),
        ("keep_runs = inf", "keep_runs inf from"),
    ],
)
def test_a_mistake_in_the_file_is_named(table, message):
    write(table)
    with pytest.raises(InvalidInput, match=message):
        load_settings()


def test_every_bad_value_is_named_with_its_source(monkeypatch):
    monkeypatch.setenv("OUTPOST_LEASE", "soon")
    monkeypatch.setenv("OUTPOST_LOG_FORMAT", "xml")
    with pytest.raises(InvalidInput) as caught:
        load_settings(probe_port=70_000)
    message = str(caught.value)
    assert "lease 'soon' from OUTPOST_LEASE is not valid: it must be a number of seconds" in message
    assert "log_format 'xml' from OUTPOST_LOG_FORMAT" in message
    assert "probe_port 70000 from --probe-port" in message


@pytest.mark.parametrize(
    "flags",
    [
        {"redis_url": "localhost:hunter2"},
        {"admin_token": ["hunter2"]},
        {"lease": "redis://:hunter2@localhost"},
    ],
)
def test_an_error_never_shows_a_secret(flags):
    with pytest.raises(InvalidInput) as caught:
        load_settings(**flags)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_secrets_are_trimmed_and_never_printed(monkeypatch):
    monkeypatch.setenv("OUTPOST_REDIS_URL", "redis://:hunter2@localhost\n")
    settings = load_settings(admin_token="hunter2", read_token="hunter2")
    assert settings.redis_url.get_secret_value() == "redis://:hunter2@localhost"
    assert "hunter2" not in f"{settings} {settings!r} {settings.model_dump_json()}"
    assert pickle.loads(pickle.dumps(settings)) == settings


def test_settings_are_frozen():
    with pytest.raises(ValidationError):
        load_settings().lease = 1


def test_the_reference_lists_every_setting():
    page = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()
    assert [name for name in Settings.model_fields if f"| `{name}` |" not in page] == []
