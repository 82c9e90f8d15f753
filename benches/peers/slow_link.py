"""A second network namespace, joined to this one by a link of 1 Gbit/s. Use it under `loopback-only`."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Iterator

NEAR, FAR = "10.77.0.1", "10.77.0.2"


@contextlib.contextmanager
def far_side() -> Iterator[list[str]]:
    """Gives what to put before a command to run it there. The namespace ends with the last process in it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--net", "sh", "-c", "echo && cat"], **pipes) as holder:
        holder.stdout.readline()
        beyond, device = ["nsenter", f"--target={holder.pid}", "--net"], f"slow{holder.pid}"
        subprocess.run(f"ip link add {device} type veth peer name {device} netns {holder.pid}".split(), check=True)
        for prefix, address in (([], NEAR), (beyond, FAR)):
            for command in (
                "ip link set lo up",
                f"ip address add {address}/24 dev {device}",
                f"tc qdisc add dev {device} root tbf rate 1gbit burst 1mb latency 20ms",
                f"ip link set {device} up",
            ):
                subprocess.run([*prefix, *command.split()], check=True)
        try:
            yield beyond
        finally:
            subprocess.run(["ip", "link", "delete", device], check=True)
