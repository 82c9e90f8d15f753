"""The process in which a worker runs Python tasks, or one actor."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import io
import os
import pickle
import signal
import site
import sys
import threading
import time
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from callsheet import _bodies, _context, _fork, _inputs, _native
from callsheet._dask.default import follow_clients
from callsheet._interpreter import VERSION, packages
from callsheet._serialization import current_classes, load_function, pack, pack_result, state, unreadable
from callsheet._streams import Streams, flush

if TYPE_CHECKING:
    from callsheet._hosting import Host
    from callsheet._native import _Incoming, _Outgoing

#: Less time than this is not worth a call to report.
_DECODING_SECONDS_MIN = 50e-6


def finish_call() -> None:
    """Called in a `finally` clause around users' code."""
    if _fork.is_child:
        _fork.exit_child(sys.exception())
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        flush(getattr(sys, "stderr", None))


def _interrupt(number: int, frame: object) -> None:
    if _native.take_interruption():
        raise KeyboardInterrupt("this task was cancelled")


class Kind:
    """Runs the tasks of one definition."""

    def __init__(self, name: str, code: bytes, streams: Streams) -> None:
        self._name = name
        self._defined = _bodies.DefinedFunction(code)
        self._streams = streams
        self._result = f"the result of {name!r}"

    def __call__(self, body: bytes, inputs: list[_Incoming | _native.Confined]) -> _Outgoing:
        if self._streams.proposed:
            self._streams.restore()
        try:
            began = time.perf_counter()
            function, args, kwargs = self._read(body, inputs)
            decoding = time.perf_counter() - began
            result = function(*args, **kwargs)
            if type(result) is CoroutineType:
                import asyncio

                result = asyncio.run(result)
            began = time.perf_counter()
            packed = pack_result(result, self._result)
            if (decoding := decoding + time.perf_counter() - began) > _DECODING_SECONDS_MIN:
                _native.count_decoding(decoding)
            return packed
        finally:
            finish_call()
            self._streams.restore()
            # Definitions would keep their job alive for as long as this process.
            if _context.worker is not None and _context.worker._client is not None:
                _context.worker._client._forget_job()

    def _read(self, body: bytes, inputs: list[_Incoming | _native.Confined]) -> tuple[Any, Any, Any]:
        end = _bodies.HEAD_BYTES + int.from_bytes(body[1 : _bodies.HEAD_BYTES], "little")
        current_classes.clear()
        try:
            state.inputs = values = list(map(_inputs.decode, inputs))
            if body[0] == _bodies.SHARED:
                function = load_function(body[_bodies.HEAD_BYTES : end])
            elif body[0] == _bodies.PRIVATE:
                function = pickle.loads(body[_bodies.HEAD_BYTES : end])
            else:
                function = self._defined.load(body[_bodies.HEAD_BYTES : end])
            call: Any = pickle.loads(body[end:]) if end < len(body) else -1
            args, kwargs = values.pop(call).load() if isinstance(call, int) else call
        except Exception as error:
            raise unreadable(f"the task {self._name!r}", error) from error
        finally:
            state.inputs = ()
        return function, args, kwargs


class Runtime:
    """What the native module calls."""

    _has_tasks = False

    def begin(self, connection: _native.Connection, name: str, threads: int, memory_bytes: int, stacks: str) -> None:
        _inputs.limit_to(memory_bytes)
        _context.worker = _context.Worker(connection, name, threads)
        follow_clients()
        self._stacks = open(stacks, "a")  # noqa: SIM115
        faulthandler.register(_native.STACKS_SIGNAL, self._stacks)
        signal.signal(_native.INTERRUPT_SIGNAL, _interrupt)
        # The stack of a crash is then among the last lines that the error quotes. C's frames would crowd it out.
        if sys.version_info >= (3, 14):
            faulthandler.enable(all_threads=False, c_stack=False)
        else:
            faulthandler.enable(all_threads=False)
        self._streams = Streams()

    def profile_boundary(self) -> tuple[list[str], str]:
        """How the paths of the files that lead to users' code begin, and the code that waits for an actor's loop."""
        library = os.path.dirname(threading.__file__)
        folders = os.path.dirname(__file__), os.path.join(library, "asyncio"), os.path.join(library, "concurrent")
        return [*(folder + os.sep for folder in folders), threading.__file__, "<frozen runpy>"], "_Loop.run"

    def load(self, name: str, code: bytes) -> Kind:
        self._has_tasks = True
        return Kind(name, code, self._streams)

    def construct(
        self, name: str, argument: _Incoming, time_limit: float | None, is_saved: bool, is_logged: bool
    ) -> Host:
        from callsheet._groups import enter_group
        from callsheet._hosting import Host

        enter_group()
        host = Host(name, argument, time_limit, finish_call, is_saved)
        if is_logged:
            host.interface.check_loggable()
        return host

    def broadcast(self, body: bytes) -> _Outgoing:
        from callsheet import _chores

        _chores.is_used = self._has_tasks
        try:
            function = pickle.loads(body)
        except Exception as error:
            raise unreadable("the function", error) from error
        try:
            with self._streams.amending():
                return pack(function(), "the function's result")
        finally:
            finish_call()

    def sweep(self) -> bool:
        return _inputs.sweep()

    def setup_failure(self) -> str | None:
        from callsheet import _chores

        return _chores.setup_failure()


def _add_working_directory() -> None:
    """It comes after the standard library and `PYTHONPATH`, so that it shadows nothing that the client sees."""
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    installed = {*site.getsitepackages(), site.getusersitepackages()}.difference(given)
    place = next((index for index, path in enumerate(sys.path) if path in installed), len(sys.path))
    with contextlib.suppress(FileNotFoundError):
        sys.path.insert(place, os.getcwd())


def _flush_files() -> None:
    """Python may close a file before its buffer if they are part of a cycle, and a thread may delay it for too long."""
    flush(
        *(item for item in gc.get_objects() if type(item) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom))
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["--version"]:
        import json

        print(json.dumps([VERSION, packages()]))
    else:
        _add_working_directory()
        if sys.argv[1:] == ["--as-distributed"]:
            from callsheet import _distributed

            _distributed.install()
        _native.serve(Runtime())
        _flush_files()
