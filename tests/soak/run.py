"""Runs a cluster under mixed load, with clients and workers coming and going and a browser open.

python tests/soak/run.py [MINUTES] [PAUSE_SECONDS]

It needs chromium, and callsheet, NumPy and Dask installed. It fails at a wrong result, or if what a process uses grows.
"""

import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jobs
import logs
from usage import family, judge, usage

from callsheet import Client

CALLSHEET = [sys.executable, "-m", "callsheet"]
WORKER = [*CALLSHEET, "worker", "--nthreads", "1", "--memory-limit", "400MB", "--name"]
PAGES = ("", "transfers")
JOB_SECONDS_MAX = 120
BUMPS = 20


class Tally:
    def __init__(self):
        self.total = 0

    def bump(self):
        self.total += 1

    def read(self):
        return self.total


def bump_once(key, tally):
    tally.once(key).bump().result()


class Soak:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.random = folder, stack, random.Random(0)
        self.scheduler = self.start(*CALLSHEET, "scheduler", "--state-dir", "state", "--dashboard-address", ":0")
        self.workers = [self.start(*WORKER, name) for name in ("first", "second")]
        self.guest = self.start(*WORKER, "guest-0")
        self.client = stack.enter_context(Client(scheduler_file=os.environ["CALLSHEET_SCHEDULER_FILE"], timeout=60))
        self.client.wait_for_workers(3)
        self.tally = self.client.submit(Tally, actor=True, durability="logged").result()
        self.browsers = [self.open(page) for page in PAGES]
        logs.fill(self.client)
        (folder / "rows.csv").write_text("x,y\n" + "".join(f"{row},{2 * row}\n" for row in range(100_001)))

    def start(self, *command, **options):
        process = subprocess.Popen(command, cwd=self.folder, **{"stdout": subprocess.DEVNULL, **options})
        self.stack.callback(lambda: (process.kill(), process.wait()))
        return process

    def open(self, page):
        quiet = ["--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
        flags = ["--headless", "--disable-gpu", "--disable-quic", "--remote-debugging-port=0", *quiet]
        flags += [f"--user-data-dir=browser-{page}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        link = self.client.dashboard_link.replace("?", f"{page}?")
        return self.start(os.environ.get("CHROMIUM", "chromium"), *flags, link, stderr=subprocess.DEVNULL)

    def commands(self):
        """Each with whether a worker may be killed under it, and a check of what it prints."""
        for seed in itertools.count():
            for name, job in jobs.JOBS.items():
                yield [sys.executable, jobs.__file__, name, str(seed)], job in jobs.SURVIVE_KILLS, lambda _: True
            demo = [*CALLSHEET, "demo", "--once", "--json", "--rows", "20000"]
            yield demo, False, lambda text: json.loads(text)["updates"] == 20
            stats = [*CALLSHEET, "stats", "rows.csv", "--json"]
            yield stats, True, lambda text: abs(json.loads(text)["columns"]["y"]["mean"] - 100_000) < 1e-6

    def round(self, number, command, may_kill, is_right):
        job = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        try:
            bumps = self.client.map(bump_once, range(number * BUMPS, (number + 1) * BUMPS), tally=self.tally)
            if number % 3 == 0:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    job.wait(self.random.random())
                self.guest.send_signal(signal.SIGKILL if may_kill and number % 2 else signal.SIGTERM)
                self.guest.wait(JOB_SECONDS_MAX)
                self.guest = self.start(*WORKER, f"guest-{number + 1}")
            printed, said = job.communicate(timeout=JOB_SECONDS_MAX)
        finally:
            job.kill()
        assert job.returncode == 0 and is_right(printed), f"round {number} failed: {command}\n{said}"
        self.client.gather(bumps)
        assert self.tally.read().result() == (number + 1) * BUMPS, f"round {number} lost or repeated a call"

    def sample(self):
        assert all(process.poll() is None for process in (self.scheduler, *self.workers, *self.browsers))
        return {
            "scheduler": usage([self.scheduler.pid]),
            "workers": usage([worker.pid for worker in self.workers]),
            "executors": usage([pid for worker in self.workers for pid in family(worker.pid)[1:]]),
            "client": usage([os.getpid()]),
            "browsers": usage([pid for browser in self.browsers for pid in family(browser.pid)]),
        }


def main(minutes=60.0, pause=1.0):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        os.environ.update(CALLSHEET_SCHEDULER_FILE=str(folder / "scheduler.json"), XDG_STATE_HOME=str(folder))
        os.environ.setdefault("CALLSHEET_LOG", "error")
        soak = Soak(folder, stack)
        samples, end = [], time.monotonic() + 60 * minutes
        for number, job in enumerate(soak.commands()):
            soak.round(number, *job)
            time.sleep(pause)
            samples.append(soak.sample())
            if time.monotonic() > end:
                break
    print(f"{len(samples)} clients had right results, while {len(samples[::3])} workers were killed or drained.")
    return 0 if judge(samples) else 1


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
