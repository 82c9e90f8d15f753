"""Fills the scheduler's logs, which would otherwise grow towards their limits for hours and look like a leak."""

import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "python" / "tests"))
from dashboard import api

LOGS = ("spans", "transfers")
HOPS = 100
# Shorter runs share a span, and smaller results are not transferred.
HOP_SECONDS = 0.005
HOP_BYTES = 100_000
FILL_SECONDS_MAX = 900


def has_rolled_over(client, log):
    return api(client, f"{log}?limit=1")["missed"] > 0


def fill(client):
    def hop(_):
        time.sleep(HOP_SECONDS)
        return bytes(HOP_BYTES)

    workers, deadline = list(client.nthreads()), time.monotonic() + FILL_SECONDS_MAX
    while unfilled := [log for log in LOGS if not has_rolled_over(client, log)]:
        assert time.monotonic() < deadline, f"these logs never rolled over: {unfilled}"
        ends = [None] * len(workers)
        for _ in range(HOPS):
            workers.append(workers.pop(0))
            ends = [client.submit(hop, end, workers=[at], pure=False) for end, at in zip(ends, workers, strict=True)]
        client.gather(ends)
