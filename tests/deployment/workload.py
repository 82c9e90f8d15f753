"""What the deployment checks run on their clusters, and how they wait."""

import os
import sys
import time

import cloudpickle

# Workers cannot import this file.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def until(what, condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)


def hold(name, gate):
    """Notes each of its runs, and lasts until the gate's file is there."""
    with open(f"ran-{name}", "a") as file:
        file.write("x")
    while not os.path.exists(gate):
        time.sleep(0.05)
    return os.environ.get("SLURM_JOB_ID")


class Counter:
    count = 0

    def add(self):
        self.count += 1
        return self.count
