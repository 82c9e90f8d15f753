"""The life of a Helm release, for `tests/deployment/chart`, which starts the Kubernetes that it needs."""

import base64
import json
import os
import subprocess
import time
from pathlib import Path

from workload import Counter, hold, until

from callsheet import Client, Lock, Queue, wait

SCRAPE = """
scrape_configs:
  - job_name: callsheet
    scrape_interval: 1s
    scheme: https
    tls_config: {insecure_skip_verify: true}
    authorization: {credentials_file: metrics-token}
    static_configs:
      - targets: [trial-scheduler.work:8787]
        labels: {namespace: work, service: trial-scheduler}
"""
ADAPTER = """
apiVersion: v1
kind: Service
metadata: {name: adapter, namespace: default}
spec: {type: ExternalName, externalName: login}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.external.metrics.k8s.io}
spec:
  group: external.metrics.k8s.io
  version: v1beta1
  service: {name: adapter, namespace: default, port: 6444}
  insecureSkipTLSVerify: true
  groupPriorityMinimum: 100
  versionPriority: 100
"""


def run(*words, input=None):
    return subprocess.check_output(words, text=True, input=input)


def helm(command, settings, *flags):
    print(f"helm {command} {settings}", flush=True)
    run("helm", command, "trial", os.environ["CHART"], f"--set={settings}", *flags)


def upgrade(settings, *flags):
    helm("upgrade", settings, "--reset-then-reuse-values", *flags)


def names(kinds):
    return set(run("kubectl", "get", kinds, "--output=jsonpath={.items[*].metadata.name}").split())


def secret(key):
    return base64.b64decode(json.loads(run("kubectl", "get", "secret/trial-token", "-ojson"))["data"][key]).decode()


def workers():
    return {worker["name"] for worker in client.scheduler_info()["workers"].values()}


def settle(count, gone=frozenset()):
    """Waits until there are so many pods of workers, which have all joined, and checks that nothing is lost."""

    def is_settled():
        time.sleep(0.5)
        joined = workers()
        return len(joined) == count and not joined & gone and names("pods") == {*joined, "trial-scheduler-0"}

    until(f"there are {count} workers", is_settled)
    assert [client.submit(len, value, pure=False).result() for value in values] == [2**20] * 2
    assert counter.add().result() == next(counts)
    assert secret("token") == os.environ["CALLSHEET_TOKEN"]


helm("install", "worker.threads=1", "--wait", "--timeout=2m")
os.environ["CALLSHEET_TOKEN"] = secret("token")
with Client("tls://trial-scheduler:8786") as client:
    client.wait_for_workers(2, 60)
    values = [client.scatter(os.urandom(2**20), workers=[name]) for name in workers()]
    counter, counts = client.submit(Counter, actor=True, pure=False).result(), iter(range(1, 100))
    with Lock("lock"):
        Queue("queue").put(7)
    assert Queue("queue").get() == 7
    settle(2)

    before = workers()
    upgrade("worker.drainSeconds=60")
    settle(2, gone=before)
    for count in (3, 1):
        upgrade(f"worker.replicas={count}")
        settle(count)
    run("kubectl", "delete", "pod", "trial-scheduler-0")
    settle(1)
    demo = run(
        "callsheet",
        "demo",
        "--once",
        "--json",
        "--rows=4000",
        "--scheduler-file=volume-state-trial-scheduler-0/state/scheduler.json",
    )
    assert json.loads(demo)["updates"] == 4

    Path("metrics-token").write_text(secret("metrics-token"))
    Path("prometheus.yml").write_text(SCRAPE)
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", "--web.listen-address=127.0.0.1:9090"]
    subprocess.Popen(["prometheus", *flags, "--log.level=error"])
    run("kubectl", "apply", "--filename=-", input=ADAPTER)
    quickly = "stabilizationWindowSeconds=2"
    upgrade(f"autoscaler.enabled=true,autoscaler.maxReplicas=4,autoscaler.behavior.scaleDown.{quickly}")
    tasks = client.map(hold, range(3), gate="open")
    until("three tasks run", lambda: len(list(Path().glob("ran-*"))) == 3)
    before = workers()
    upgrade("autoscaler.maxReplicas=5")
    assert run("kubectl", "get", "deployment/trial-worker", "--output=jsonpath={.spec.replicas}") == "3"
    assert workers() == before
    Path("open").touch()
    wait(tasks)
    settle(1)
    print("It grew to 3 workers and shrank to 1, and nothing was lost.")
    upgrade("autoscaler.enabled=false,worker.replicas=2", "--force-conflicts")
    settle(2)

run("helm", "uninstall", "trial", "--wait")
until("nothing is left", lambda: not names("pods,services,secrets,deployments,statefulsets,hpa,pdb"))
assert names("pvc") == {"state-trial-scheduler-0"}
logs = "".join(path.read_text() for path in Path().glob("pod-*.log"))
assert "has joined" in logs and "token=" not in logs and os.environ["CALLSHEET_TOKEN"] not in logs
