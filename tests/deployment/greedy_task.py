"""What `tests/deployment/container` runs in its virtual machine."""

import subprocess
import sys
from pathlib import Path

from callsheet import Client, KilledWorker, LocalCluster

POD = Path("/sys/fs/cgroup/pod")


def fill_memory():
    blocks = []
    while True:
        blocks.append(b"x" * 2**24)


(POD.parent / "cgroup.subtree_control").write_text("+memory")
POD.mkdir()
(POD / "memory.max").write_text("768M")
(POD / "memory.oom.group").write_text("1")
with LocalCluster(n_workers=0, dashboard_address=None) as cluster, Client(cluster) as client:
    command = [sys.executable, "-m", "callsheet", "worker", "--nthreads=2", "--scheduler-file", cluster.scheduler_file]
    worker = subprocess.Popen(["sh", "-c", f'echo $$ >{POD}/cgroup.procs && exec "$@"', "sh", *command])
    client.wait_for_workers(1, 200)
    value = client.scatter(b"x" * 2**27)
    task = client.submit(fill_memory)
    while not task.done():
        try:
            sys.exit(f"The worker has ended with status {worker.wait(0.5)}.")
        except subprocess.TimeoutExpired:
            continue
    print(error := task.exception())
    assert isinstance(error, KilledWorker) and "the container's memory limit" in str(error)
    assert client.submit(len, value).result() == 2**27
    assert "oom_kill 0\n" in (POD / "memory.events").read_text()
