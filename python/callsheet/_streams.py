"""Gives every task the same `sys.stdin`, `sys.stdout` and `sys.stderr`, whatever earlier ones did to them."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any

#: By descriptor.
_NAMES = ("stdin", "stdout", "stderr")
_ERRORS = "backslashreplace"


def flush(*streams: Any) -> None:
    for stream in streams:
        try:  # noqa: SIM105
            stream.flush()
        except (AttributeError, OSError, ValueError):
            # A task has closed or replaced it, which is no reason to fail the task.
            pass


class Streams:
    """Only a broadcast can replace a stream for good. The native module does the same for the descriptors."""

    def __init__(self) -> None:
        self._own = _current()
        self._settings = [(stream.encoding, stream.write_through) for stream in self._own]
        self._kept = list(self._own)
        #: What has come to be in a stream's place during a broadcast, by descriptor.
        self.proposed: dict[int, Any] = {}
        # Python opened them as files, and they are pipes now.
        for descriptor in range(len(_NAMES)):
            self._reopen(descriptor)
        self._sound = _condition()
        #: The streams' own attributes, where a patch of `write` goes, and what they should be.
        self._attributes = [vars(stream) for stream in self._own]
        self._kept_attributes = self._copy_attributes()

    @contextlib.contextmanager
    def amending(self) -> Iterator[None]:
        """What changes meanwhile is kept, unless it was a task's doing and is undone by the end of that."""
        before, attributes = _current(), self._copy_attributes()
        try:
            yield
        finally:
            self.proposed |= {index: now for index, now in enumerate(_current()) if now is not before[index]}
            if self._attributes != attributes:
                self._kept_attributes = self._copy_attributes()

    def restore(self) -> None:
        """Called between tasks."""
        if self._attributes != self._kept_attributes:
            for attributes, kept in zip(self._attributes, self._kept_attributes, strict=True):
                attributes.clear()
                attributes.update(kept)
        if self._sound is not None and _condition() == self._sound and not self.proposed:
            return
        flush(*self._own[1:])
        for descriptor, name in enumerate(_NAMES):
            if descriptor in self.proposed and self.proposed.pop(descriptor) is getattr(sys, name, None):
                self._kept[descriptor] = getattr(sys, name, None)
            if _is_closed(self._kept[descriptor]):
                self._kept[descriptor] = self._own[descriptor]
            # This comes first, since a replacement that is collected closes whatever it has wrapped.
            setattr(sys, name, self._kept[descriptor])
        for descriptor, stream in enumerate(self._own):
            if _is_closed(stream) or (stream.encoding, stream.errors) != (self._settings[descriptor][0], _ERRORS):
                self._reopen(descriptor)
        self._sound = _condition()

    def _copy_attributes(self) -> list[dict[str, Any]]:
        return [dict(attributes) for attributes in self._attributes]

    def _reopen(self, descriptor: int) -> None:
        """It stays the same object, since loggers and others have kept that."""
        # A closed descriptor gets a stand-in, until the real one is put back.
        while (lowest := os.open(os.devnull, os.O_RDWR)) <= descriptor:
            os.set_inheritable(lowest, True)
        os.close(lowest)
        encoding, is_unbuffered = self._settings[descriptor]
        mode, buffering = ("wb", 0 if is_unbuffered else -1) if descriptor else ("rb", -1)
        binary: Any = open(descriptor, mode, buffering, closefd=False)  # noqa: SIM115
        io.TextIOWrapper.__init__(
            self._own[descriptor], binary, encoding, _ERRORS, line_buffering=True, write_through=is_unbuffered
        )


def _current() -> list[Any]:
    return [getattr(sys, name, None) for name in _NAMES]


def _condition() -> tuple[object, ...] | None:
    """All that can go wrong, in a form that is quick to compare."""
    try:
        stdin, out, err = sys.stdin, sys.stdout, sys.stderr
        return stdin, out, err, stdin.closed, out.closed, err.closed, out.encoding, out.errors, err.encoding, err.errors
    except (AttributeError, ValueError):
        return None


def _is_closed(stream: Any) -> bool:
    try:
        return bool(getattr(stream, "closed", False))
    except ValueError:
        # Its buffer has been detached.
        return True
