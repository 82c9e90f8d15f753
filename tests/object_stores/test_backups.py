"""Actors whose backup folder is in a store."""

import os
import random
import signal
from pathlib import Path

import pytest

from callsheet import Client, read_only

SETTINGS = {"n_workers": 1, "dashboard_address": None, "silence_logs": True}


def diary_class():
    """Made here, so that it is pickled whole."""

    class Diary:
        def __init__(self):
            self.entries = []

        def write(self, entry, padding=b""):
            self.entries.append(entry)

        @read_only
        def process(self):
            return os.getpid()

    return Diary


def spawn(client, folder):
    options = {"actor_name": "diary", "durability": "logged", "backup_folder": folder / "actors"}
    return client.submit(diary_class(), actor=True, **options).result()


def test_every_call_outlives_crashes_and_the_cluster_through_a_bad_proxy(folder, proxy):
    chance = random.Random(2)
    faults = ["throttle", "drop request", "drop reply", "cut reply", "delay"]
    proxy.choose = lambda method, path: chance.choice(faults) if chance.random() < 0.05 else None
    with Client(**SETTINGS) as first:
        diary = spawn(first, folder)
        for number in range(150):
            # Enough bytes for pieces to be sealed, and for a new snapshot.
            diary.write(number, bytes(200_000 * (number >= 120))).result()
            if number == 75:
                assert len(folder.names()) < 40
            if number in (75, 110):
                os.kill(diary.process().result(), signal.SIGKILL)
        assert first.recoveries(diary).count == 2
    with Client(**SETTINGS) as second:
        diary = second.restore("diary", backup_folder=folder / "actors")
        diary.write(150).result()
        assert diary.entries == list(range(151))
        with pytest.raises(LookupError, match="has no backup"):
            second.restore("other", backup_folder=folder / "actors")


def test_a_host_acknowledges_nothing_behind_a_later_fence(folder):
    with Client(**SETTINGS) as client:
        diary = spawn(client, folder)
        diary.write(0).result()
        host, fence = diary.process().result(), f"{os.path.dirname(folder.names()[0])}/99.fence"
        folder.put(fence, "")
        with pytest.raises(TimeoutError):
            diary.write(1).result(timeout=2)
        # No later host exists yet, so one is called for.
        folder.store.delete_file(f"{folder.key}/{fence}")
        os.kill(host, signal.SIGKILL)
        assert diary.entries == [0, 1]


def test_a_missing_piece_is_noticed(folder):
    with Client(**SETTINGS) as client:
        diary = spawn(client, folder)
        for number in range(3):
            diary.write(number).result()
    pieces = sorted(folder.names(), key=lambda name: int(name.removesuffix(".backup").rsplit("-", 1)[1]))
    folder.store.delete_file(f"{folder.key}/{pieces[-2]}")
    with Client(**SETTINGS) as client, pytest.raises(Exception, match="damaged after byte"):
        client.restore("diary", backup_folder=folder / "actors")


def test_the_stored_layout_opens(folder):
    """The file has a snapshot of `deque([1])`, and a log that appends 2 and 3."""
    [file] = (Path(__file__).parents[2] / "python/tests/fixtures/backups-v2").glob("*/1.backup")
    whole, actor = file.read_bytes(), f"actors/{file.parent.name}"
    # The second is a piece that has since been joined to the next.
    for start, end in [(0, 100), (100, 120), (100, 200), (200, len(whole))]:
        folder.put(f"{actor}/2.1.{start}-{end}.backup", whole[start:end])
    for outdated in ["1.5.0-3.backup", "2.0.0-3.backup", "2.fence"]:
        folder.put(f"{actor}/{outdated}", "old")
    with Client(**SETTINGS) as client:
        assert list(client.restore("numbers", backup_folder=folder / "actors").copy().result()) == [1, 2, 3]
