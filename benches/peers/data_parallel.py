"""Data-parallel training on two ranks: its steps per second, and the time from a `kill -9` to its next step.

benches/peers/loopback-only python benches/peers/data_parallel.py callsheet|torchrun|ray [rank|worker]

`rank` kills the process of rank 1. `worker` kills callsheet's worker with it.
"""

import hashlib
import json
import os
import pathlib
import signal
import subprocess
import sys
import tempfile
import time

STEPS = 600
SAVE_EVERY = 100
KILLED_AT = 250


def train(folder, victim, load, save):
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10)
    model, rank, killed = torch.nn.Sequential(*layers), dist.get_rank(), folder / "killed"
    first, weights = load() or (0, model.state_dict())
    model.load_state_dict(weights)
    parallel, optimizer = torch.nn.parallel.DistributedDataParallel(model), torch.optim.SGD(model.parameters(), 0.01)
    ends = []
    for step in range(first, STEPS):
        if victim and (step, rank) == (KILLED_AT, 1) and not killed.exists():
            killed.write_text(str(time.time()))
            for pid in [os.getppid()] * (victim == "worker") + [os.getpid()]:
                os.kill(pid, signal.SIGKILL)
        torch.manual_seed(2 * step + rank)
        rows = torch.randn(128, 256)
        optimizer.zero_grad()
        (parallel(rows) - rows[:, :10]).square().mean().backward()
        optimizer.step()
        ends.append(time.time())
        if victim and (step + 1) % SAVE_EVERY == 0:
            save(rank, (step + 1, model.state_dict()))
    if rank == 0:
        digest = hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in model.parameters()))
        figures = {
            "steps_per_s": round((len(ends) - 51) / (ends[-1] - ends[50]), 1),
            "weights": digest.hexdigest()[:12],
        }
        if victim:
            figures = {"recovery_s": round(ends[0] - float(killed.read_text()), 2), "weights": figures["weights"]}
        (folder / "figures").write_text(json.dumps(figures))


def in_gloo(*arguments):
    import torch.distributed as dist

    dist.init_process_group("gloo")
    train(*arguments)
    dist.destroy_process_group()


def on_callsheet(folder, victim):
    import callsheet

    def save(rank, state):
        if rank == 0:
            callsheet.get_member().save(state)

    with callsheet.Client(n_workers=2, threads_per_worker=1) as client:
        ranks = client.submit_group(in_gloo, folder, victim, lambda: callsheet.get_member().load(), save, group_size=2)
        client.gather(ranks)


def on_torchrun(folder, victim):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run([*launcher, __file__, "as-rank", folder], check=True)


def on_ray(folder, victim):
    import ray
    import torch
    from ray.train import Checkpoint, FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    def load():
        checkpoint = ray.train.get_checkpoint()
        return checkpoint and torch.load(pathlib.Path(checkpoint.path) / "state")

    def save(rank, state):
        with tempfile.TemporaryDirectory() as place:
            if rank == 0:
                torch.save(state, pathlib.Path(place) / "state")
            ray.train.report({}, checkpoint=Checkpoint.from_directory(place) if rank == 0 else None)

    ray.init(num_cpus=3, include_dashboard=False, logging_level="error")
    settings = RunConfig(storage_path=str(folder), failure_config=FailureConfig(max_failures=1))
    TorchTrainer(
        lambda: train(folder, victim, load, save), scaling_config=ScalingConfig(num_workers=2), run_config=settings
    ).fit()


if __name__ == "__main__":
    if sys.argv[1] == "as-rank":
        in_gloo(pathlib.Path(sys.argv[2]), None, lambda: None, None)
    else:
        with tempfile.TemporaryDirectory() as place:
            run = {"callsheet": on_callsheet, "torchrun": on_torchrun, "ray": on_ray}[sys.argv[1]]
            run(pathlib.Path(place), next(iter(sys.argv[2:]), None))
            print((pathlib.Path(place) / "figures").read_text())
