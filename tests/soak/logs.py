"""Fills the scheduler's logs, which would otherwise grow towards their limits for hours and look like a leak."""

import json
import time
import urllib.request

LOGS = ("spans", "transfers")
HOPS = 100
# Shorter runs share a span, and smaller results are not transferred.
HOP_SECONDS = 0.005
HOP_BYTES = 100_000
FILL_SECONDS_MAX = 900


def has_rolled_over(client, log):
    root, token = client.dashboard_link.split("?token=")
    request = urllib.request.Request(f"{root}api/v1/{log}?limit=1", headers={"Authorization": f"Bearer {token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)["missed"] > 0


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
