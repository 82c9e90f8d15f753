"""Futures among the arguments of an actor's call."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from callsheet import Client, Event, get_client, read_only


@pytest.fixture
def Log():
    class Log:
        def __init__(self):
            self.entries = []

        def add(self, entry):
            self.entries.append(entry if isinstance(entry, str) else float(np.sum(entry)))
            return list(self.entries)

        def use(self, handles):
            self.other = handles["actor"]
            return self.other.add("through").result()

        @read_only
        def pid(self):
            return os.getpid()

    return Log


@pytest.mark.parametrize("length", [3, 1_000_000])
def test_a_call_returns_at_once_and_keeps_its_place(client, Log, length):
    log, go = client.submit(Log, actor=True).result(), Event()
    late = client.submit(lambda: (go.wait(), np.ones(length))[1])
    calls = [log.add("before"), log.add([late]), log.add("after")]
    assert calls[0].result() == ["before"] and not calls[2].done()
    del late
    go.set()
    assert calls[2].result() == ["before", length, "after"]


def test_the_futures_own_task_can_call_the_actor_even_with_one_thread(Log):
    def step(log):
        log.add(get_client().submit(lambda: len(log.add("inner").result()) * np.ones(100_000)))

    with Client(n_workers=1, threads_per_worker=1) as client:
        log = client.submit(Log, actor=True).result()
        client.submit(step, log).result()
        assert log.entries == ["inner", 100_000]


def test_a_failed_future_fails_only_its_call(client, Log):
    log = client.submit(Log, actor=True).result()
    failed, later = log.once("key").add(client.submit(lambda: 1 / 0)), log.once("key").add("later")
    with pytest.raises(ZeroDivisionError):
        failed.result()
    assert later.result() == ["later"]


def test_handles_inside_the_value_stay_alive(client, Log):
    user, other = (client.submit(Log, actor=True).result() for _ in range(2))
    value = client.submit(lambda actor: {"actor": actor, "ballast": np.ones(100_000)}, other)
    reply = user.use(value)
    del other, value
    assert reply.result() == ["through"]


def test_a_value_moves_once_to_each_worker_and_is_replayed_after_its_future_has_gone(Log, eventually):
    with Client(n_workers=2, threads_per_worker=1) as client:
        logs = [client.submit(Log, actor=True, workers=[f"worker-{index % 2}"]).result() for index in range(4)]
        weights = client.submit(np.ones, 2_000_000, workers=["worker-0"])
        assert client.gather([log.add(weights) for log in logs]) == [[2e6]] * 4
        command = [
            sys.executable,
            "-m",
            "callsheet",
            "transfers",
            "--json",
            f"--scheduler-file={client.scheduler_file}",
        ]

        def moved():
            records = map(json.loads, subprocess.run(command, capture_output=True, check=True).stdout.splitlines())
            return [record for record in records if record["total"] > 1e6]

        eventually(lambda: len(moved()) >= 2)
        assert sorted((record["worker"], record["direction"]) for record in moved()) == [
            ("worker-0", "outgoing"),
            ("worker-1", "incoming"),
        ]
        logged = client.submit(Log, actor=True, durability="logged").result()
        logged.add(weights).result()
        del weights
        os.kill(logged.pid().result(), signal.SIGKILL)
        assert logged.add("again").result() == [2e6, "again"]
