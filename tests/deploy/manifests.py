"""The manifests as kustomize renders them, and the image as the Dockerfile lays it out."""

import subprocess
from functools import cache

from ruamel.yaml import YAML

from tests.support.programs import require
from tests.support.project import REPOSITORY

K8S = REPOSITORY / "deploy" / "k8s"
GUIDE = REPOSITORY / "docs" / "how-to" / "kubernetes.md"
VARIANTS = {"base": K8S} | {path.name: path for path in sorted((K8S / "overlays").iterdir())}


def load(text):
    return [*YAML(typ="safe").load_all(text)]


@cache
def render(variant):
    command = [require("kubectl"), "kustomize", VARIANTS[variant]]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return load(ran.stdout)


def objects(variant, *kinds):
    return [each for each in render(variant) if each["kind"] in kinds]


def named(variant, kind, name):
    (found,) = (each for each in objects(variant, kind) if each["metadata"]["name"] == name)
    return found


def pods(variant):
    """Each pod template, by the name of its one container."""
    templates = (each["spec"]["template"] for each in objects(variant, "Deployment", "StatefulSet"))
    return {container(template)["name"]: template for template in templates}


def container(pod):
    (only,) = pod["spec"]["containers"]
    return only


def ports(pod):
    return {port["name"]: port["containerPort"] for port in container(pod)["ports"]}


def selected(variant, labels):
    found = pods(variant).items()
    return {name for name, pod in found if labels.items() <= pod["metadata"]["labels"].items()}


def image_stages():
    """For each stage of the Dockerfile, its instructions as (name, words)."""
    stages = []
    for line in (REPOSITORY / "deploy" / "Dockerfile").read_text().replace("\\\n", "").splitlines():
        if line and not line.startswith("#"):
            name, *words = line.split()
            if name == "FROM":
                stages.append([])
            stages[-1].append((name, words))
    return stages


def copied(stage):
    """What a stage copies from the repository."""
    copies = (words for name, words in stage if name == "COPY" and "--from" not in words[0])
    return [source for words in copies for source in words[:-1]]
