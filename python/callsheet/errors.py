"""Our exceptions, and how any exception crosses from one process to another."""

from __future__ import annotations

import builtins
import contextlib
import pickle
import re
import textwrap
import traceback
from concurrent.futures import CancelledError as CancelledError
from typing import Any, NamedTuple

from callsheet import _scattered, _serialization

__all__ = [
    "ActorDied",
    "CancelledError",
    "Deadlock",
    "KilledWorker",
    "RemoteError",
    "Reschedule",
    "SerializationError",
    "TimeLimitExceeded",
    "TimeoutError",
]

TimeoutError = builtins.TimeoutError

#: The scheduler keeps the error of every failed task, so a larger exception keeps only its type and text.
_PICKLE_BYTES_MAX = 1 << 20
_TEXT_MAX = 16 << 10
_CAUSES_SHOWN_MAX = 3
_CHAIN_MAX = 16
#: The members of an exception group are kept up to this size in all, and this depth.
_GROUP_BYTES_MAX = 4 << 20
_GROUP_DEPTH_MAX = 16
_FRAMES_MAX = 200
_READING_FLAG = re.compile(
    r"(?<= --)(na|columns|exclude|encoding|separator|decimal|header|no-header|skip-lines|skip-footer)\b"
)


class KilledWorker(Exception):
    """The process that ran a task kept dying, or a value that cannot be computed again was lost."""


class ActorDied(RuntimeError):
    """The actor was killed, or its process has ended."""


class Deadlock(RuntimeError):
    """Tasks and actors wait for each other in a circle."""


class RemoteError(Exception):
    """Stands for an exception that could not be brought to this process. Its text has the original's type."""


class Reschedule(Exception):
    """A task raises this to be run again in a moment, on another worker if there is one. It is no failure."""


class SerializationError(TypeError, pickle.PicklingError):
    """A function, argument or result cannot be pickled or unpickled."""


class TimeLimitExceeded(TimeoutError):
    """A task or a call has run past its `time_limit`. Unlike after a wait that times out, no result will come."""


_KINDS: dict[str, type[BaseException]] = {
    "ActorDied": ActorDied,
    "Cancelled": CancelledError,
    "Connection": ConnectionError,
    "Crashed": KilledWorker,
    "Deadlock": Deadlock,
    "Diverged": RuntimeError,
    "Invalid": ValueError,
    "Io": OSError,
    "Lost": KilledWorker,
    "NotFound": LookupError,
    "TimedOut": TimeoutError,
}


class _Link(NamedTuple):
    """One exception of a chain."""

    pickled: bytes | None
    summary: str
    frames: dict[str, Any] | None
    #: Whether the next one is its cause, and not just its context.
    is_caused: bool
    #: For a group, the pickled chain of each member. `pickled` then has only the group's type, message and attributes.
    members: tuple[bytes, ...] = ()


def to_native(error: BaseException) -> tuple[str, bytes, bool]:
    """The text for the dashboard, what `from_native` makes the exception from, and whether it asks to run again."""
    outer, *causes = _chain(error, ())
    # The scheduler sums an error up by its last line without an indent.
    root = f", from {_summary(causes[-1]).splitlines()[0]}" if causes else ""
    text = f"{_summary(outer)}{root}\n{_last_frames(outer)}"
    for cause in causes[:_CAUSES_SHOWN_MAX]:
        text += textwrap.indent(f"From {_summary(cause)}\n{_last_frames(cause)}", "  ")
    return text.rstrip(), _pickle_chain(error, (), _GROUP_BYTES_MAX), isinstance(error, Reschedule)


def _last_frames(error: BaseException) -> str:
    return "".join(traceback.format_tb(error.__traceback__, -20))


def _chain(error: BaseException, groups: tuple[BaseException, ...]) -> list[BaseException]:
    """The error, and then each that led to it."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and len(chain) < _CHAIN_MAX and not any(link is known for known in (*chain, *groups)):
        chain.append(link)
        link = link.__cause__ if link.__suppress_context__ else link.__context__
    return chain


def _pickle_chain(error: BaseException, groups: tuple[BaseException, ...], room: int) -> bytes:
    """`groups` are those that it is in, and `room` is how many bytes are left for members."""
    links = []
    for link in _chain(error, groups):
        members = _pickle_members(link, groups, room) if isinstance(link, BaseExceptionGroup) else ()
        room -= sum(map(len, members))
        pickled = _pickle_group(link) if members else _pickle(link)
        links.append(_Link(pickled, _summary(link), _frames(link), link.__cause__ is not None, members))
    return pickle.dumps(links)


def _pickle_members(group: BaseExceptionGroup[Any], outer: tuple[BaseException, ...], room: int) -> tuple[bytes, ...]:
    members: list[bytes] = []
    for member in group.exceptions:
        if room <= 0 or len(outer) >= _GROUP_DEPTH_MAX or any(member is known for known in outer):
            rest = RemoteError(f"{len(group.exceptions) - len(members)} more exceptions were left out")
            return (*members, _pickle_chain(rest, (), 0))
        members.append(_pickle_chain(member, (*outer, group), room))
        room -= len(members[-1])
    return tuple(members)


def from_native(kind: str, message: str, pickled: bytes | None) -> BaseException:
    """The exception for one of the engine's errors."""
    if pickled is not None:
        return _unpickle_chain(pickled)
    # The engine has one kind for both. Later lines say what a wait was for.
    is_over_limit = kind == "TimedOut" and "past its time limit" in message.partition("\n")[0]
    make = TimeLimitExceeded if is_over_limit else _KINDS.get(kind, RuntimeError)
    return make(_in_python(_scattered.with_key(message)))


def _unpickle_chain(pickled: bytes) -> BaseException:
    inner = None
    for link in reversed(pickle.loads(pickled)):
        error = _unpickle(link)
        # It may be a frozen dataclass.
        object.__setattr__(error, "__cause__" if link.is_caused else "__context__", inner)
        inner = error
    assert inner is not None
    return inner


def _in_python(message: str) -> str:
    """The engine's remedies are for Rust and the command line."""
    message = message.replace("`spawn_named`", "`submit(Class, actor=True, actor_name=...)`")
    if flag := _READING_FLAG.search(message):
        option = "header=False" if flag[1] == "no-header" else f"{flag[1].replace('-', '_')}=..."
        corpus = ", or Corpus(path, encoding=...) for documents," if flag[1] == "encoding" else ""
        return f"{message} (in Python, pass File(path, {option}){corpus} in place of the path)"
    return message


def _summary(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip()[:_TEXT_MAX]
    return text.encode(errors="backslashreplace").decode()


def _frames(error: BaseException) -> dict[str, Any] | None:
    import tblib

    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return tblib.Traceback(entries[-_FRAMES_MAX:][0]).as_dict() if entries else None


class _Own:
    """Pickles an exception in its own way. Importing Dask registers another, which loses fields such as `code`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self._error.__reduce_ex__(5)


class _Bare:
    """Pickles an exception without its constructor, whose parameters need not match its `args`."""

    def __init__(self, error: BaseException, args: tuple[Any, ...], state: dict[str, Any]) -> None:
        self._parts = (type(error), args, state)

    def __reduce__(self) -> tuple[Any, ...]:
        return _make_bare, self._parts


def _make_bare(kind: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind)
    object.__setattr__(error, "args", args)
    vars(error).update(state)
    return error


def _pickle(error: BaseException) -> bytes | None:
    """The most faithful form that comes back with the same text, or else any that comes back."""
    fallback = None
    with contextlib.suppress(Exception):
        text = str(error)
        for form in (_Own(error), error, _Bare(error, error.args, vars(error)), _Bare(error, (text[:_TEXT_MAX],), {})):
            with contextlib.suppress(Exception):
                pickled = _serialization.dump(form, "an exception", None).pickle
                copy = pickle.loads(pickled) if len(pickled) <= _PICKLE_BYTES_MAX else None
                if isinstance(copy, BaseException):
                    # The text of an object's default `repr` changes with every copy.
                    if str(copy) == text or " at 0x" in text:
                        return pickled
                    fallback = fallback or pickled
    return fallback


def _pickle_group(group: Any) -> bytes | None:
    attributes: dict[str, Any]
    for attributes in (vars(group), {}):
        with contextlib.suppress(SerializationError):
            pickled = _serialization.dump((type(group), group.message, attributes), "an exception", None).pickle
            if len(pickled) <= _PICKLE_BYTES_MAX:
                return pickled
    return None


def _unpickle(link: _Link) -> BaseException:
    import tblib

    members = list(map(_unpickle_chain, link.members))
    error: BaseException = BaseExceptionGroup(link.summary, members) if members else RemoteError(link.summary)
    with contextlib.suppress(Exception):
        if link.pickled is not None and members:
            kind, message, attributes = pickle.loads(link.pickled)
            error = BaseExceptionGroup.__new__(kind, message, members)
            vars(error).update(attributes)
        elif link.pickled is not None:
            error = pickle.loads(link.pickled)
    return error.with_traceback(tblib.Traceback.from_dict(link.frames).as_traceback() if link.frames else None)
