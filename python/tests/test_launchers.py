"""What needs no SSH server and no Slurm; `tests/deployment` has the rest."""

import os
import signal
import subprocess
import sys

import pytest

from callsheet import Client, SLURMCluster, SSHCluster


def test_a_submitted_script_runs_with_the_workers_python(cluster, tmp_path):
    (tmp_path / "helper.py").write_text("NUMBER = -4")
    (tmp_path / "driver.py").write_text(
        "import sys, callsheet, helper\n"
        "with callsheet.Client() as client:\n"
        "    print(client.submit(abs, helper.NUMBER).result(), client.cluster, sys.argv[1])\n"
        "sys.exit(3)"
    )

    def callsheet(command, *words):
        line = [sys.executable, "-m", "callsheet", command, f"--scheduler-file={cluster.scheduler_file}", *words]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    for program in (["driver.py"], ["python", "-O", "driver.py"]):
        done = callsheet("submit", "--file=helper.py", "--", *program, "--flag")
        assert (done.returncode, done.stdout) == (3, "4 None --flag\n"), done.stderr
    assert "No jobs" in callsheet("jobs", "--clear").stdout


def test_a_task_sees_only_the_gpus_that_it_asks_for():
    with Client(n_workers=1, threads_per_worker=2, env={"CUDA_VISIBLE_DEVICES": "4,6"}, dashboard_address=":0") as c:
        asked = [{"GPU": 1}, {"GPU": 2}, None]
        seen = [c.submit(os.getenv, "CUDA_VISIBLE_DEVICES", resources=need, pure=False).result() for need in asked]
    assert seen == ["4", "4,6", ""]


def test_bad_options_are_refused_before_anything_starts():
    with pytest.raises(ValueError, match="scheduler's host and then"):
        SSHCluster(["only"])
    with pytest.raises(ValueError, match=r"\[USER@\]HOST"):
        SSHCluster(["a;b", "c;d"])
    with pytest.raises(ValueError, match="cannot have tunnel"):
        SSHCluster(["a;b", "c;d"], {"tunnel": "jump"})
    with pytest.raises(ValueError, match="--walltime"):
        SLURMCluster(walltime="soon")


def test_a_slurm_job_has_as_many_workers_as_processes(tmp_path, monkeypatch):
    commands = {
        "sbatch": f"""[ "$1" = --test-only ] && exit
cat > {tmp_path}/$$.job
SLURM_JOB_ID=$$ bash {tmp_path}/$$.job </dev/null >/dev/null 2>&1 &
echo $$""",
        "squeue": f'for job in {tmp_path}/*.job; do echo "$(basename "$job" .job) RUNNING 1:00:00"; done',
        "scancel": "true",
    }
    for name, script in commands.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    scheduler = {"host": "127.0.0.1", "dashboard_address": ":0"}
    with SLURMCluster(cores=3, processes=2, scheduler_options=scheduler) as cluster:
        cluster.scale(2)
        cluster.wait_for_workers(2, timeout=60)
        (job,) = tmp_path.glob("*.job")
        threads = {name: worker["threads"] for name, worker in cluster.workers.items()}
        assert threads == {f"slurm-{job.stem}-0": 2, f"slurm-{job.stem}-1": 1}


def test_a_task_may_handle_sigusr1(client):
    def train():
        heard = []
        before = signal.signal(signal.SIGUSR1, lambda *_: heard.append(True))
        signal.raise_signal(signal.SIGUSR1)
        signal.signal(signal.SIGUSR1, before)
        return before, heard

    assert client.submit(train).result() == (signal.SIG_DFL, [True])
