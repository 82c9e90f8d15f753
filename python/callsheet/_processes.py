"""Names a Linux process in a way that outlasts the reuse of its id."""

from __future__ import annotations

import functools
import os
from typing import NamedTuple


class Process(NamedTuple):
    #: The boot and the namespace in which `pid` has its meaning, and the user, since `/proc` may hide others.
    space: str
    pid: int
    started: str | None

    @classmethod
    def of(cls, pid: int) -> Process:
        return cls(_space(), pid, _start_of(pid))

    def is_visible(self) -> bool:
        return self.space == _space()

    def has_ended(self) -> bool:
        """One that cannot be seen from here is taken to be alive."""
        return self.is_visible() and not self.is_running_here()

    def is_running_here(self) -> bool:
        return self.is_visible() and _start_of(self.pid) == self.started


@functools.cache
def _space() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read(8)}{os.stat('/proc/self/ns/pid').st_ino:x}u{os.getuid()}"


def _start_of(pid: int) -> str | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == b"Z" else fields[19].decode()
