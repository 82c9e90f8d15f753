"""Plays the kubelet for `tests/deployment/chart`, which makes the hosts."""

import base64
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

from callsheet import Client

ENTRY_POINT = ["tini", "--", "callsheet"]  # the image's

objects = {item["kind"]: item for item in yaml.safe_load_all(Path(sys.argv[1]).read_text()) if item}
secret = objects["Secret"]


class Pod:
    """Its home folder is new each time, and its volume stays."""

    def __init__(self, kind, host):
        (self.container,) = objects[kind]["spec"]["template"]["spec"]["containers"]
        self.host = host
        self.environment = {**os.environ, "XDG_STATE_HOME": os.path.abspath(f"home-{host}-{time.monotonic_ns()}")}
        for variable in self.container["env"]:
            reference = variable["valueFrom"].get("secretKeyRef")
            assert reference is None or reference["name"] == secret["metadata"]["name"]
            value = base64.b64decode(secret["data"][reference["key"]]).decode() if reference else host
            self.environment[variable["name"]] = value
        (volume,) = self.container["volumeMounts"]
        os.makedirs(f"volume-{host}", exist_ok=True)
        words = [word.replace(volume["mountPath"], f"volume-{host}") for word in self.container["args"]]
        words = [word.replace("$(POD_NAME)", self.environment.get("POD_NAME", "")) for word in words]
        command = ["ip", "netns", "exec", host, *self.container.get("command", ENTRY_POINT), *words]
        with open("pods.log", "a") as log:
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            deadline = time.monotonic() + 60
            while probe in self.container and not self.passes(self.container[probe]):
                assert self.process.poll() is None and time.monotonic() < deadline, f"{host} fails its {probe}"
                time.sleep(0.1)

    def run(self, *words):
        return subprocess.run(["ip", "netns", "exec", self.host, *words], env=self.environment, capture_output=True)

    def passes(self, probe):
        if "exec" in probe:
            return self.run(*probe["exec"]["command"]).returncode == 0
        (port,) = (it["containerPort"] for it in self.container["ports"] if it["name"] == probe["tcpSocket"]["port"])
        return subprocess.run(["bash", "-c", f": </dev/tcp/{self.host}/{port}"], capture_output=True).returncode == 0

    def delete(self):
        self.process.terminate()
        assert self.process.wait(60) == 0


def run_main_job(pod):
    demo = pod.run("callsheet", "demo", "--once", "--json", "--rows=4000")
    assert demo.returncode == 0 and json.loads(demo.stdout)["updates"] == 4, demo.stderr


service = objects["Service"]
scheduler = Pod("StatefulSet", service["metadata"]["name"])
workers = [Pod("Deployment", host) for host in ("worker-a", "worker-b")]
os.environ["CALLSHEET_TOKEN"] = scheduler.environment["CALLSHEET_TOKEN"]
with Client(f"tls://{scheduler.host}:{service['spec']['ports'][0]['port']}") as client:
    client.wait_for_workers(2, 60)
    run_main_job(scheduler)
    value = client.scatter(b"x" * 2**20, workers=["worker-a"])
    workers[0].delete()
    assert len(value.result()) == 2**20, "a deleted worker hands over what it has"
    scheduler.delete()
    scheduler = Pod("StatefulSet", scheduler.host)
    run_main_job(scheduler)
    assert len(value.result()) == 2**20, "the cluster outlasts the scheduler's pod"
log = Path("pods.log").read_text()
assert "has joined" in log and "token=" not in log and os.environ["CALLSHEET_TOKEN"] not in log
