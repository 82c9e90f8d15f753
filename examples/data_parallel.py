"""Data-parallel training, in a script that knows nothing of callsheet. These do the same:

torchrun --nproc-per-node 2 examples/data_parallel.py
callsheet submit --ranks 2 examples/data_parallel.py
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

CHECKPOINT = "checkpoint.pt"


def train(steps: int) -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    truth = torch.randn(32, 1)
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer, first = torch.optim.Adam(model.parameters(), 0.01), 0
    if os.path.exists(CHECKPOINT):
        first, weights, moments = torch.load(CHECKPOINT)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    parallel = DistributedDataParallel(model)
    for step in range(first, steps):
        torch.manual_seed(step * dist.get_world_size() + dist.get_rank())
        rows = torch.randn(64, 32)
        optimizer.zero_grad()
        (parallel(rows) - rows @ truth).square().mean().backward()
        optimizer.step()
        if dist.get_rank() == 0 and step % 100 == 99:
            torch.save((step + 1, model.state_dict(), optimizer.state_dict()), CHECKPOINT + ".new")
            os.replace(CHECKPOINT + ".new", CHECKPOINT)
    if dist.get_rank() == 0:
        rows = torch.randn(1000, 32)
        print(f"loss on new rows: {(model(rows) - rows @ truth).square().mean():.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    train(int(sys.argv[1]) if sys.argv[1:] else 500)
