"""The Python part of `tests/deployment/slurm`, which starts the Slurm that it needs."""

import os
import subprocess
from pathlib import Path

from workload import Counter, hold, until

from callsheet import Client, SLURMCluster, wait


def jobs():
    return subprocess.check_output(["squeue", "--noheader", "--format=%i"], text=True).split()


def cancel_beside_another(job):
    """Slurm starts nothing on a node where a cancelled job is ending, so the heir must be there before."""
    cluster.scale(2)
    cluster.wait_for_workers(2, 120)
    subprocess.check_call(["scancel", job])


def leave_mid_task(client, cluster, name, trigger):
    """The one worker there is leaves with a task, a scattered value and an actor."""
    (leaving,) = cluster.workers
    value, counter = client.scatter(b"x" * 2**20), client.submit(Counter, actor=True, pure=False).result()
    task = client.submit(hold, name, f"open-{name}")
    assert counter.add().result() == 1
    until("the task runs", Path(f"ran-{name}").exists)
    trigger(leaving.removeprefix("slurm-"))
    until("it drains", lambda: cluster.workers[leaving]["state"] == "retiring")
    until("it has an heir", lambda: len(cluster.workers) > 1)
    Path(f"open-{name}").touch()
    until("it has left", lambda: leaving not in cluster.workers)
    assert (f"slurm-{task.result()}", Path(f"ran-{name}").read_text()) == (leaving, "x")
    assert (client.submit(len, value).result(), counter.add().result()) == (2**20, 2)


with SLURMCluster(cores=1, memory="1GB", idle_timeout=2) as cluster, Client(cluster) as client:
    assert "--mem=953M" in cluster.job_script()
    cluster.adapt(maximum_jobs=3)
    tasks = client.map(hold, range(12), gate="open")
    cluster.wait_for_workers(3, 120)
    assert len(jobs()) == 3
    Path("open").touch()
    wait(tasks)
    until("no job is left", lambda: not jobs())
    print("It grew to 3 jobs, and shrank to none.")
    cluster.scale(1)
    cluster.wait_for_workers(1, 120)
    leave_mid_task(client, cluster, "scancel", cancel_beside_another)
    print("After scancel, nothing was lost and nothing ran twice.")

with SLURMCluster(cores=2, gpus=1) as cluster, Client(cluster) as client:
    cluster.adapt(maximum_jobs=4)
    ranks = client.submit_group(os.getenv, "SLURMD_NODENAME", group_size=3, resources={"GPU": 1})
    assert (set(client.gather(ranks)), len(jobs())) == ({"node1", "node2"}, 3)
    print("It grew to 3 jobs on two nodes, for a group that needs 3 GPUs.")
until("no job is left", lambda: not jobs())

with SLURMCluster(1, walltime="00:01:00", drain_timeout=15) as cluster, Client(cluster) as client:
    cluster.wait_for_workers(1, 120)
    leave_mid_task(client, cluster, "walltime", lambda job: None)
    print("At the wall time, nothing was lost and nothing ran twice.")
