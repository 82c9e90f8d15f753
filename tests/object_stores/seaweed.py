"""SeaweedFS as an S3 server on loopback, with PyArrow as a client that shares no code with callsheet."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from pyarrow import fs

KEY, SECRET = "key-of-the-tests", "secret-of-the-tests"
PORT = 8333
ENVIRONMENT = {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{PORT}",
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_METADATA_ENDPOINT": "http://127.0.0.1:1",
}
IDENTITIES = [
    {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin", "Read", "Write"]},
    {"name": "anonymous", "actions": ["Read:public", "List:public", "Write:public"]},
]


@contextlib.contextmanager
def serve() -> Iterator[fs.S3FileSystem]:
    """Starts it with the buckets `data` and `public`, and points this process's environment at it."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through benches/peers/loopback-only"
    for name in [
        name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_")) or "proxy" in name.lower()
    ]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        Path(folder, "s3.json").write_text(json.dumps({"identities": IDENTITIES}))
        flags = (
            f"-dir={folder} -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=1024 "
            f"-master.peers=none -volume.max=64 -volume.minFreeSpace=100MiB -filer.localSocket={folder}/filer -s3 "
            f"-s3.port={PORT} -s3.port.iceberg=0 -s3.config={folder}/s3.json -s3.localSocket={folder}/s3"
        )
        command = [os.environ.get("WEED", "weed"), "server", *flags.split()]
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            os.environ.update(ENVIRONMENT)
            yield _connect(server, Path(log.name))
        finally:
            server.kill()
            server.wait()


def _connect(server: subprocess.Popen[bytes], log: Path) -> fs.S3FileSystem:
    store = fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region="us-east-1",
        endpoint_override=ENVIRONMENT["AWS_ENDPOINT_URL"],
        allow_bucket_creation=True,
        allow_delayed_open=True,
    )
    deadline = time.monotonic() + 90
    while True:
        try:
            for bucket in ("data", "public"):
                store.create_dir(bucket)
                with store.open_output_stream(f"{bucket}/ready") as stream:
                    stream.write(bytes(4096))
            return store
        except OSError as error:
            assert server.poll() is None and time.monotonic() < deadline, f"{error}\n{log.read_text()[-3000:]}"
            time.sleep(0.1)
