"""Forked children of clients and of tasks."""

import multiprocessing
import os
import subprocess
import sys
import textwrap

import pytest

from callsheet import Client, Lock, as_completed, get_client, wait


def run_program(cluster, text):
    environment = {**os.environ, "CALLSHEET_SCHEDULER_FILE": cluster.scheduler_file}
    line = [sys.executable, "-c", "import os, sys, callsheet\n" + textwrap.dedent(text)]
    done = subprocess.run(line, env=environment, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout.split()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("in_task", [False, True])
def test_every_use_in_a_child_raises_at_once_and_the_parent_goes_on(client, in_task):
    def try_all(counter, file):
        own = get_client()
        future, lock = own.submit(abs, -1), Lock("forked")
        uses = [
            lambda: own.submit(abs, -2),
            lambda: counter.add(),
            lambda: wait(future),
            lambda: list(as_completed([future])),
            lambda: future.add_done_callback(print),
            lambda: Client(scheduler_file=file),
            lambda: Client(n_workers=1),
            future.result,
            future.done,
            future.cancel,
            lock.acquire,
        ]

        def child(sender):
            for use in uses:
                try:
                    sender.send(repr(use()))
                except RuntimeError as error:
                    sender.send(str(error))

        receiver, sender = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(target=child, args=(sender,), daemon=True)
        process.start()
        messages = [receiver.recv() for _ in uses if receiver.poll(5)]
        process.kill()
        return [len(uses) - sum("forked" in message for message in messages), future.result(), counter.add().result()]

    class Counter:
        total = 0

        def add(self):
            self.total += 1
            return self.total

    arguments = client.submit(Counter, actor=True).result(), client.scheduler_file
    assert (client.submit(try_all, *arguments).result() if in_task else try_all(*arguments)) == [0, 1, 1]


def test_children_that_exit_amid_traffic_release_nothing(cluster):
    program = """
        class Counter:
            def one(self):
                return 1

        client = callsheet.Client()
        counter = client.submit(Counter, actor=True).result()
        futures = client.map(lambda n: print(n, file=sys.stderr) or n, range(2000))
        for _ in range(5):
            if os.fork() == 0:
                print(end="", file=sys.stderr, flush=True)
                client.close()
                del futures, counter, client
                sys.exit()
            assert os.wait()[1] == 0
        print(sum(client.gather(futures)), counter.one().result())
    """
    assert run_program(cluster, program) == [str(sum(range(2000))), "1"]


def test_a_child_of_a_process_that_never_connected_can_connect(cluster):
    program = """
        from callsheet import Client

        if os.fork() == 0:
            print(Client().submit(abs, -3).result())
        else:
            os.wait()
    """
    assert run_program(cluster, program) == ["3"]


def test_a_child_that_leaves_a_task_or_a_method_ends_there(client):
    def fork(leave):
        if (pid := os.fork()) == 0:
            return leave()
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    class Plain:
        def call(self, leave):
            return fork(leave)

    class Asynchronous:
        async def call(self, leave):
            return fork(leave)

    actors = client.gather([client.submit(kind, actor=True) for kind in (Plain, Asynchronous)])
    for call in (lambda leave: client.submit(fork, leave), *(actor.call for actor in actors)):
        assert [call(leave).result() for leave in (lambda: "child", lambda: sys.exit(7), lambda: 1 / 0)] == [0, 7, 1]


def test_a_child_leaves_its_parents_readers_and_writers_alone(cluster, tmp_path):
    program = f"""
        from callsheet.records import Plan, RecordWriter

        def in_child(use):
            if os.fork() == 0:
                try:
                    use()
                except RuntimeError as error:
                    print("forked" in str(error))
                sys.exit()
            os.wait()

        path = {str(tmp_path / "numbers")!r}
        writer = RecordWriter(path)
        writer.write_sample(x=1)
        in_child(lambda: writer.write_sample(x=0))
        writer.finish()
        feeder = Plan(path).feed()
        in_child(lambda: list(feeder))
        print(sum(batch.samples for batch in feeder))
    """
    assert run_program(cluster, program) == ["True", "True", "1"]
