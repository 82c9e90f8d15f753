"""One server for all tests, and a folder in it for each."""

import subprocess
import sys
import uuid

import pytest
import seaweed
from proxy import Proxy
from pyarrow import fs


class Folder:
    """Reads and writes with PyArrow."""

    def __init__(self, store, bucket):
        self.store, self.key = store, f"{bucket}/{uuid.uuid4().hex}"

    def __truediv__(self, name):
        return f"s3://{self.key}/{name}"

    def put(self, name, contents):
        with self.store.open_output_stream(f"{self.key}/{name}", compression=None) as stream:
            stream.write(contents.encode() if isinstance(contents, str) else contents)
        return self / name

    def get(self, name):
        with self.store.open_input_file(f"{self.key}/{name}") as stream:
            return stream.read()

    def names(self):
        found = self.store.get_file_info(fs.FileSelector(self.key, allow_not_found=True, recursive=True))
        return sorted(own.path.removeprefix(f"{self.key}/") for own in found if own.is_file)


@pytest.fixture(scope="session")
def store():
    with seaweed.serve() as store:
        yield store


@pytest.fixture
def folder(store):
    return Folder(store, "data")


@pytest.fixture
def public(store):
    return Folder(store, "public")


@pytest.fixture
def proxy(store, monkeypatch):
    """This process, and those that it starts from now on, reach the store through it."""
    with Proxy() as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture
def command():
    """Runs `callsheet`, and gives its output, or its errors if it is to fail."""

    def command(*words, fails=False):
        line = [sys.executable, "-m", "callsheet", *map(str, words)]
        ended = subprocess.run(line, capture_output=True, text=True, timeout=200)
        assert ended.returncode == int(fails), ended.stderr
        return ended.stderr if fails else ended.stdout

    return command
