"""Starts each container's own command and environment as a local process.

It changes only what a cluster would supply: hosts become loopback, ports become free ones, and
volumes become folders. The working directory holds what the Dockerfile copies there.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from tests.deploy import manifests
from tests.support.project import REPOSITORY, Process
from tests.support.redis_server import HOST, free_port
from tests.support.waiting import eventually


class Cluster:
    def __init__(self, folder, variant, secrets):
        self.folder, self.variant, self.secrets = folder, variant, secrets
        self.app = folder / "app"
        self.app.mkdir()
        for name in manifests.copied(manifests.image_stages()[-1]):
            if (source := REPOSITORY / name).is_dir():
                ignored = shutil.ignore_patterns("__pycache__", "var")
                shutil.copytree(source, self.app / name, ignore=ignored)
            else:
                shutil.copy(source, self.app)
        self.pods = {name: Pod(self, each) for name, each in manifests.pods(variant).items()}

    def address(self, service, port):
        """Where a Service sends a connection to one of its ports."""
        spec = manifests.named(self.variant, "Service", service)["spec"]
        (name,) = manifests.selected(self.variant, spec["selector"])
        (target,) = (each["targetPort"] for each in spec["ports"] if each["port"] == int(port))
        return f"{HOST}:{self.pods[name].ports[target]}"

    def start(self):
        for names in ({"redis"}, self.pods.keys() - {"redis"}):
            starting = [self.pods[name] for name in names & self.pods.keys()]
            for pod in starting:
                pod.start()
            for pod in starting:
                pod.await_ready()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for pod in self.pods.values():
            if pod.process:
                pod.process.destroy()
                print(f"--- {pod.name}\n{pod.process.output[-3000:]}")


class Pod:
    def __init__(self, cluster, template):
        self._cluster = cluster
        self._spec = manifests.container(template)
        self.name = self._spec["name"]
        self.ports = {name: free_port() for name in manifests.ports(template)}
        self._local = {
            str(n): str(self.ports[name]) for name, n in manifests.ports(template).items()
        }
        self._local["0.0.0.0"] = HOST
        self.volumes = {}
        for mount in self._spec["volumeMounts"]:
            folder = self.volumes[mount["name"]] = cluster.folder / self.name / mount["name"]
            folder.mkdir(parents=True)
            self._local[mount["mountPath"]] = str(folder)
        self.process = None

    def start(self):
        environment = self._environment()
        words = [*self._spec["command"], *self._spec["args"]]
        command = [self._expand(word, environment) for word in words]
        log = self._cluster.folder / f"{self.name}.log"
        self.process = Process(command, self._cluster.app, environment, log)

    def exec(self, *command):
        """As `kubectl exec` would."""
        options = {"cwd": self._cluster.app, "env": self._environment(), "timeout": 90}
        return subprocess.run(command, capture_output=True, text=True, **options)

    def passes(self, probe):
        spec = self._spec[f"{probe}Probe"]
        if "exec" in spec:
            return self.exec(*map(self._localise, spec["exec"]["command"])).returncode == 0
        with suppress(OSError, httpx.TransportError):
            if request := spec.get("httpGet"):
                return self.get(request["port"], request["path"]).is_success
            socket.create_connection((HOST, self.ports[spec["tcpSocket"]["port"]]), 10).close()
            return True
        return False

    def await_ready(self):
        def ready():
            assert self.process.popen.poll() is None, self.process.output
            return self.passes("readiness")

        eventually(ready, 90, f"{self.name} did not become ready")

    def get(self, port, path):
        return httpx.get(f"http://{HOST}:{self.ports[port]}{path}", timeout=30, trust_env=False)

    def _environment(self):
        found = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONDONTWRITEBYTECODE": "1",
            "KUBERNETES_SERVICE_HOST": HOST,
        }
        for source in self._spec.get("envFrom", []):
            settings = manifests.named(
                self._cluster.variant, "ConfigMap", source["configMapRef"]["name"]
            )
            found |= {name: self._localise(value) for name, value in settings["data"].items()}
        for variable in self._spec["env"]:
            if "value" in variable:
                found[variable["name"]] = self._expand(variable["value"], found)
            else:
                secret = variable["valueFrom"]["secretKeyRef"]
                if (value := self._cluster.secrets.get((secret["name"], secret["key"]))) is None:
                    assert secret.get("optional"), f"{self.name} needs {secret}"
                else:
                    found[variable["name"]] = value
        return found

    def _expand(self, text, earlier):
        """As in Kubernetes, $(NAME) sees only the variables declared before it."""
        return re.sub(r"\$\((\w+)\)", lambda match: earlier[match[1]], self._localise(text))

    def _localise(self, text):
        text = " ".join(self._local.get(word, word) for word in text.split(" "))
        return re.sub(r"(?<=@)([\w.-]+):(\d+)", lambda m: self._cluster.address(*m.groups()), text)
