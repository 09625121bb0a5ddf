"""The containers' own commands, run as local processes."""

import re
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest
from redis import Redis

from tests.deploy.cluster import Cluster
from tests.deploy.manifests import VARIANTS, load, pods
from tests.support.postgres import SEARCH_PATH, running_postgres
from tests.support.programs import require
from tests.support.project import REPOSITORY
from tests.support.redis_server import HOST
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(300)

PASSWORD, TOKEN = "redis-test-password", "admin-test-token-0123456789"
SECRETS = {("outpost-redis", "password"): PASSWORD, ("outpost-api", "admin-token"): TOKEN}
OURS = ("scheduler", "worker", "api")


def files_of(cluster):
    return sorted(cluster.app.rglob("*"))


def await_example_success(cluster):
    url = f"http://{cluster.address('outpost-api', 80)}/api/v1/default/schedules/disk-report/log"
    cluster.pods["worker"].process.await_event(
        "job_finished", 60, schedule="disk-report", status="success"
    )
    with httpx.Client(timeout=30, trust_env=False) as client:
        assert client.get(url).status_code == 401
        answer = client.get(url + "?status=success", headers={"Authorization": f"Bearer {TOKEN}"})
    assert "schedule:disk-report:" in answer.text


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    require("redis-cli")
    with Cluster(tmp_path_factory.mktemp("cluster"), "base", SECRETS) as cluster:
        cluster.files = files_of(cluster)
        cluster.start()
        yield cluster


def test_the_base_runs_the_example_and_writes_only_to_volumes(base):
    await_example_success(base)
    audit = base.pods["api"].exec("outpost", "trigger", "nightly-audit", "--wait")

    assert audit.returncode == 0, audit.stderr
    assert [*base.pods["worker"].volumes["tmp"].rglob("*.json")]
    assert files_of(base) == base.files
    for pod in base.pods.values():
        assert pod.passes("liveness") and (pod.name == "redis" or pod.passes("startup"))
        assert PASSWORD not in pod.process.output and TOKEN not in pod.process.output


def test_each_container_listens_on_exactly_its_declared_ports(base):
    for pod in base.pods.values():
        sockets = psutil.Process(pod.process.pid).connections("tcp")
        listening = {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN}
        assert listening == {(HOST, port) for port in pod.ports.values()}


def test_redis_wants_its_password_persists_and_never_evicts(base):
    redis = base.pods["redis"]
    with Redis(HOST, redis.ports["redis"], password=PASSWORD) as client:
        info = client.info()
        assert client.acl_getuser("default")["passwords"]
    assert (info["aof_enabled"], info["maxmemory_policy"]) == (1, "noeviction")
    assert [*redis.volumes["data"].rglob("*.aof")]
    doctor = base.pods["worker"].exec("outpost", "doctor")
    assert doctor.returncode == 0, doctor.stdout


def test_promtool_accepts_the_metrics_and_they_hold_all_that_the_alerts_use(base):
    await_example_success(base)
    pages = [base.pods[name].get("probes", "/metrics").text for name in OURS]
    for page in pages:
        command = [require("promtool"), "check", "metrics"]
        checked = subprocess.run(command, input=page, capture_output=True, text=True)
        assert checked.returncode == 0, checked.stderr

    (rules,) = load((REPOSITORY / "deploy" / "prometheus" / "alerts.yaml").read_text())
    used = " ".join(rule["expr"] for rule in rules["groups"][0]["rules"])
    exported = re.findall(r"^outpost_\w+", "".join(pages), re.MULTILINE)
    assert {*re.findall(r"outpost_\w+", used)} <= {*exported}
    for name, outcomes in re.findall(r'(\w+)\{outcome=~?"(.+?)"', used):
        for outcome in outcomes.split("|"):
            assert f'{name}{{outcome="{outcome}"}}' in "".join(pages)


def test_a_redis_restart_makes_pods_unready_but_not_dead(base):
    redis = base.pods["redis"]
    assert redis.process.stop() == 0
    try:
        assert not redis.passes("readiness")
        for pod in map(base.pods.get, OURS):
            eventually(lambda pod=pod: not pod.passes("readiness"))
            assert pod.passes("liveness")
    finally:
        redis.start()
    for pod in base.pods.values():
        pod.await_ready()


def test_the_keda_overlay_has_the_same_containers_as_the_base():
    assert pods("keda") == pods("base")
    assert {*VARIANTS} == {"base", "keda", "external-redis", "domain"}, "start the new one here"


def test_the_external_overlay_runs_on_a_redis_of_the_users_and_stops_cleanly(
    tmp_path, redis_server
):
    secrets = {("outpost-redis", "url"): redis_server.url, ("outpost-api", "admin-token"): TOKEN}
    with Cluster(tmp_path, "external-redis", secrets) as cluster:
        cluster.start()
        await_example_success(cluster)
        assert [pod.process.stop() for pod in cluster.pods.values()] == [0, 0, 0]


def test_the_domain_overlay_archives_from_postgresql_to_its_volume(tmp_path):
    require("redis-cli")
    with running_postgres(require("initdb", SEARCH_PATH)) as postgres:
        secrets = SECRETS | {
            ("outpost-domain", "database-url"): postgres.create_database(),
            ("outpost-domain", "email-url"): f"file:{tmp_path}/email.jsonl",
            ("outpost-domain", "sms-url"): f"file:{tmp_path}/sms.jsonl",
        }
        with Cluster(tmp_path, "domain", secrets) as cluster:
            before, worker, fleet = (
                files_of(cluster),
                cluster.pods["worker"],
                Path("schedules/fleet"),
            )
            records = ("--records", fleet / "records.yaml")
            created = worker.exec("outpost", "domain", "init", fleet / "fleet.yaml", *records)
            assert created.returncode == 0, created.stderr
            cluster.start()
            for name in ("fleet.archiveTrips", "fleet.workshopDigest"):
                ran = cluster.pods["api"].exec("outpost", "trigger", name, "--wait")
                assert ran.returncode == 0, ran.stdout + ran.stderr

            archives = worker.volumes["archive"].rglob("*.csv")
            assert "flat tyre" in "".join(each.read_text() for each in archives)
            assert "Open services this week" in (tmp_path / "email.jsonl").read_text()
            assert files_of(cluster) == before
