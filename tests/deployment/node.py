"""Plays a node for `tests/deployment/chart`: its kubelet, its volume and its Services' addresses.

A pod is a process in a network namespace of its own, with no image and no control group.
"""

import base64
import http.client
import itertools
import json
import os
import re
import socket
import ssl
import subprocess
import time

ENTRY_POINT = ["tini", "--", "callsheet"]  # the image's
HERE = "/api/v1/namespaces/work"

server = http.client.HTTPSConnection("login", 6443, context=ssl.create_default_context(cafile="certificate.pem"))
numbers = itertools.count(2)


def api(method, path, body=None):
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {os.environ['API_TOKEN']}", "Content-Type": kind}
    server.request(method, path, body and json.dumps(body), headers)
    response = server.getresponse()
    answer = json.load(response)
    assert response.status < 300 or response.status == 404, answer
    return answer


def ip(line):
    subprocess.run(["ip", *line.split()], check=True)


class Pod:
    def __init__(self, pod):
        (self.container,) = pod["spec"]["containers"]
        self.name, self.uid, number = pod["metadata"]["name"], pod["metadata"]["uid"], next(numbers)
        self.address, self.is_ready, self.deadline = f"10.77.0.{number}", False, None
        self.environment = {**os.environ, "XDG_STATE_HOME": os.path.abspath(f"home-{self.uid}")}
        for variable in self.container["env"]:
            if (value := self.value_of(variable)) is not None:
                self.environment[variable["name"]] = value
        ip(f"netns add {self.name}")
        ip(f"link add to-{number} type veth peer name eth0 netns {self.name}")
        ip(f"link set to-{number} master hub up")
        for line in (f"address add {self.address}/24 dev eth0", "link set eth0 up", "link set lo up"):
            ip(f"-n {self.name} {line}")
        (mount,), (volume,) = self.container["volumeMounts"], pod["spec"]["volumes"]
        folder = f"volume-{volume.get('persistentVolumeClaim', {}).get('claimName', self.uid)}"
        os.makedirs(folder, exist_ok=True)
        words = [word.replace(mount["mountPath"], folder) for word in self.container["args"]]
        words = [re.sub(r"\$\((\w+)\)", lambda name: self.environment[name[1]], word) for word in words]
        with open(f"pod-{self.name}.log", "a") as log:
            self.process = self.start([*self.container.get("command", ENTRY_POINT), *words], log)

    def value_of(self, variable):
        match variable:
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key} as reference}}:
                data = api("GET", f"{HERE}/secrets/{name}")["data"]
                return None if reference.get("optional") and key not in data else base64.b64decode(data[key]).decode()
            case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                return self.name
        return variable["value"]

    def start(self, words, log):
        command = ["ip", "netns", "exec", self.name, *words]
        return subprocess.Popen(command, env=self.environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def passes(self, probe):
        if "exec" in probe:
            return self.start(probe["exec"]["command"], subprocess.DEVNULL).wait() == 0
        (port,) = (it["containerPort"] for it in self.container["ports"] if it["name"] == probe["tcpSocket"]["port"])
        with socket.socket() as dialled:
            return dialled.connect_ex((self.address, port)) == 0

    def look(self):
        assert self.process.poll() is None, f"{self.name} has ended by itself"
        probes = (probe for name, probe in self.container.items() if name.endswith("Probe"))
        if not self.is_ready and all(map(self.passes, probes)):
            self.is_ready = True
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": time.strftime("%FT%TZ", time.gmtime())}
            status = {"phase": "Running", "podIP": self.address, "podIPs": [{"ip": self.address}]}
            api("PATCH", f"{HERE}/pods/{self.name}/status", {"status": {**status, "conditions": [ready]}})

    def has_stopped(self, grace):
        if self.deadline is None:
            self.deadline = time.monotonic() + grace
            self.process.terminate()
        if self.process.poll() is None:
            assert time.monotonic() < self.deadline, f"{self.name} has outlasted its grace period"
            return False
        ip(f"-n {self.name} link delete eth0")
        ip(f"netns delete {self.name}")
        return True


def route_services():
    """Gives each Service a name. Its address goes to the pod that Kubernetes lists as its endpoint."""
    addresses = {it["metadata"]["name"]: it["spec"]["clusterIP"] for it in api("GET", f"{HERE}/services")["items"]}
    for name in addresses.keys() - named:
        named.add(name)
        with open("/etc/hosts", "a") as hosts:
            print(addresses[name], name, f"{name}.work", file=hosts)
    for endpoints in api("GET", "/apis/discovery.k8s.io/v1/namespaces/work/endpointslices")["items"]:
        name = endpoints["metadata"]["labels"]["kubernetes.io/service-name"]
        for endpoint in endpoints["endpoints"] or ():
            if endpoint["conditions"]["ready"] and (uid := endpoint["targetRef"]["uid"]) in pods.keys() - routed:
                routed.add(uid)
                ip(f"-n {pods[uid].name} address add {addresses[name]}/24 dev eth0")
                for place in ["", *(f"-n {pod.name}" for pod in pods.values())]:
                    ip(f"{place} neighbour flush all")


size = {"cpu": "64", "memory": "256Gi", "pods": "100"}
api("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": {"capacity": size}})
disk = {"capacity": {"storage": "2Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": os.getcwd()}}
api("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "disk"}, "spec": disk})
pods, named, routed = {}, set(), set()
while True:
    placed = api("GET", f"{HERE}/pods?fieldSelector=spec.nodeName=node")["items"]
    route_services()
    for pod in placed:
        uid, grace = pod["metadata"]["uid"], pod["metadata"].get("deletionGracePeriodSeconds")
        if grace is None:
            pods[uid] = pods.get(uid) or Pod(pod)
            pods[uid].look()
        elif uid not in pods or pods[uid].has_stopped(grace):
            pods.pop(uid, None)
            api("DELETE", f"{HERE}/pods/{pod['metadata']['name']}?gracePeriodSeconds=0")
    time.sleep(0.3)
