"""No cluster runs here: the manifests are held against the schemas, and against each other."""

import copy
import re

import kubernetes_validate
import pytest

import outpost
from outpost.model.names import DEFAULT_QUEUE
from outpost.model.settings import Settings
from outpost.store import keys
from tests.deploy.manifests import (
    GUIDE,
    VARIANTS,
    container,
    copied,
    image_stages,
    named,
    objects,
    pods,
    ports,
    render,
    selected,
)
from tests.support.project import REPOSITORY

KUBERNETES = "1.26"
# There is no schema for these, so test_keda_... asserts on their fields.
WITHOUT_SCHEMA = ("ScaledObject", "TriggerAuthentication")
noisy = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the validator's own
every_variant = pytest.mark.parametrize("variant", VARIANTS)


def flag(pod, name):
    arguments = container(pod)["args"]
    return arguments[arguments.index(name) + 1]


@noisy
def test_every_object_passes_strict_validation():
    distinct = {repr(each): each for variant in VARIANTS for each in render(variant)}
    for each in distinct.values():
        assert each["metadata"]["namespace"] == "outpost"
        if each["kind"] not in WITHOUT_SCHEMA:
            assert kubernetes_validate.validate(each, KUBERNETES, strict=True) == KUBERNETES


@noisy
def test_strict_validation_refuses_a_misspelt_field():
    worker = copy.deepcopy(named("base", "Deployment", "outpost-worker"))
    container(worker["spec"]["template"])["livenesProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError, match="livenesProbe"):
        kubernetes_validate.validate(worker, KUBERNETES, strict=True)


@every_variant
def test_each_selector_finds_the_pod_that_it_is_named_for(variant):
    for each in objects(variant, "Deployment", "StatefulSet", "PodDisruptionBudget", "Service"):
        selector, name = each["spec"]["selector"], each["metadata"]["name"].removeprefix("outpost-")
        assert selected(variant, selector.get("matchLabels", selector)) == {name}
        for port in each["spec"].get("ports", []):
            assert port["targetPort"] in ports(pods(variant)[name])


@every_variant
def test_every_pod_is_probed_bounded_and_unprivileged(variant):
    for pod in pods(variant).values():
        main, spec = container(pod), pod["spec"]
        assert {"livenessProbe", "readinessProbe"} <= main.keys()
        assert main["resources"]["requests"].keys() == {"cpu", "memory"}
        assert main["resources"]["limits"]["memory"]
        assert spec["securityContext"]["runAsNonRoot"] and spec["securityContext"]["runAsUser"]
        assert spec["automountServiceAccountToken"] is False
        assert main["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }


@every_variant
def test_each_mount_has_a_volume_and_each_volume_its_claim(variant):
    claims = {each["metadata"]["name"] for each in objects(variant, "PersistentVolumeClaim")}
    for each in objects(variant, "Deployment", "StatefulSet"):
        pod = each["spec"]["template"]
        volumes = pod["spec"].get("volumes", [])
        volumes = volumes + [c["metadata"] for c in each["spec"].get("volumeClaimTemplates", [])]
        assert {m["name"] for m in container(pod)["volumeMounts"]} == {v["name"] for v in volumes}
        for claim in filter(None, (volume.get("persistentVolumeClaim") for volume in volumes)):
            assert claim["claimName"] in claims


@every_variant
def test_secrets_are_only_referred_to_and_the_guide_creates_each(variant):
    assert not objects(variant, "Secret")
    commands = re.findall(r"create secret generic (\S+)((?:.*\\\n)*.*)", GUIDE.read_text())
    created = {(name, key) for name, rest in commands for key in re.findall(r"=([\w-]+)=", rest)}
    for variable in (each for pod in pods(variant).values() for each in container(pod)["env"]):
        if source := variable.get("valueFrom"):
            assert (source["secretKeyRef"]["name"], source["secretKeyRef"]["key"]) in created
        elif re.search("PASSWORD|TOKEN|AUTH|URL", variable["name"]):
            assert "$(REDIS_PASSWORD)@" in variable["value"]


@every_variant
def test_each_outpost_variable_is_a_setting(variant):
    (settings,) = objects(variant, "ConfigMap")
    variables = [each["name"] for pod in pods(variant).values() for each in container(pod)["env"]]
    ours = {name for name in [*settings["data"], *variables] if name.startswith("OUTPOST_")}
    assert ours <= {f"OUTPOST_{name.upper()}" for name in Settings.model_fields}


@every_variant
def test_policies_close_every_pod_and_open_only_ports_that_exist(variant):
    opened = set()
    for policy in objects(variant, "NetworkPolicy"):
        targets = selected(variant, policy["spec"]["podSelector"]["matchLabels"])
        assert targets and "Ingress" in policy["spec"]["policyTypes"]
        for rule in policy["spec"]["ingress"]:
            assert rule["from"]
            for port in (each["port"] for each in rule["ports"]):
                found = {(name, port) for name in targets if port in ports(pods(variant)[name])}
                assert found
                opened |= found
    assert opened == {(name, port) for name, pod in pods(variant).items() for port in ports(pod)}


def test_every_outpost_pod_may_reach_redis():
    (rule,) = named("base", "NetworkPolicy", "outpost-redis")["spec"]["ingress"]
    peers = (selected("base", peer["podSelector"]["matchLabels"]) for peer in rule["from"])
    assert set().union(*peers) >= {"scheduler", "worker", "api"}


def test_prometheus_is_pointed_at_the_probe_port():
    for name in ("scheduler", "worker", "api"):
        pod = pods("base")[name]
        assert pod["metadata"]["annotations"]["prometheus.io/port"] == str(ports(pod)["probes"])


def test_three_schedulers_are_spread_over_nodes_and_drained_one_at_a_time():
    assert named("base", "Deployment", "outpost-scheduler")["spec"]["replicas"] == 3
    assert named("base", "PodDisruptionBudget", "outpost-scheduler")["spec"]["maxUnavailable"] == 1
    (spread,) = pods("base")["scheduler"]["spec"]["topologySpreadConstraints"]
    assert spread["topologyKey"] == "kubernetes.io/hostname"
    assert selected("base", spread["labelSelector"]["matchLabels"]) == {"scheduler"}


@every_variant
def test_a_worker_has_one_autoscaler_and_time_to_requeue(variant):
    (scaler,) = objects(variant, "HorizontalPodAutoscaler", "ScaledObject")
    worker = named(variant, "Deployment", scaler["spec"]["scaleTargetRef"]["name"])["spec"]
    pod = worker["template"]
    assert container(pod)["name"] == "worker" and "replicas" not in worker
    assert pod["spec"]["terminationGracePeriodSeconds"] >= float(flag(pod, "--grace")) + 5


def test_keda_reads_the_real_queue_with_the_real_password():
    scaler = named("keda", "ScaledObject", "outpost-worker")
    (trigger,) = scaler["spec"]["triggers"]
    login = named("keda", "TriggerAuthentication", trigger["authenticationRef"]["name"])
    (port,) = named("keda", "Service", "outpost-redis")["spec"]["ports"]
    (password,) = container(pods("keda")["redis"])["env"]

    assert scaler["apiVersion"] == login["apiVersion"] == "keda.sh/v1alpha1"
    assert 1 <= scaler["spec"]["minReplicaCount"] < scaler["spec"]["maxReplicaCount"]
    assert trigger["type"] == "redis"
    assert trigger["metadata"] == {
        "address": f"outpost-redis.{scaler['metadata']['namespace']}.svc:{port['port']}",
        "listName": keys.RQ_QUEUE + DEFAULT_QUEUE,
        "listLength": "8",
    }
    assert login["spec"] == {
        "secretTargetRef": [{"parameter": "password", **password["valueFrom"]["secretKeyRef"]}]
    }


def test_an_external_redis_leaves_nothing_of_the_built_in_one():
    assert "outpost-redis" not in {each["metadata"]["name"] for each in render("external-redis")}


def test_the_image_installs_this_clone_and_runs_as_the_pods_user():
    build, final = image_stages()
    install = " ".join(dict(build)["RUN"]).partition("pip install ")[2]
    assert install == '--no-cache-dir --constraint requirements.lock ".[postgres]"'
    allowed = re.findall(r"^!(.+)", (REPOSITORY / ".dockerignore").read_text(), re.MULTILINE)
    assert {*copied(build), *copied(final)} == {*allowed}
    assert all((REPOSITORY / name).exists() for name in allowed)
    for name in ("scheduler", "worker", "api"):
        pod = pods("base")[name]
        assert container(pod)["image"] == f"outpost:{outpost.__version__}"
        assert dict(final)["USER"] == [
            "{runAsUser}:{runAsGroup}".format(**pod["spec"]["securityContext"])
        ]
