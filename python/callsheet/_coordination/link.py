"""How a lock, a queue or the like reaches the scheduler, from blocking or asynchronous code."""

from __future__ import annotations

import ast
import contextlib
import os
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from callsheet import _context
from callsheet._asynchronous import Done
from callsheet._coordination.names import text_of
from callsheet._future import Future
from callsheet._native import Claim
from callsheet._serialization import Pickled, note_handle
from callsheet._units import Duration, seconds

if TYPE_CHECKING:
    from callsheet._client.client import Client

T = TypeVar("T")
#: An operation, which yields what it waits for and for how long, and is told whether that has been answered.
Steps = Generator[tuple["Client", Claim, float | None], bool, T]

#: How long the scheduler has to answer once a timeout has passed.
_ANSWER_SECONDS = 2.0


class Answer(NamedTuple):
    #: It is `None` if the time ran out.
    number: int | None
    values: list[bytes]
    #: Whether the time ran out without a word from the scheduler.
    is_missing: bool = False


class Shared:
    """An object that has a name on the cluster."""

    _kind: str

    def __init__(self, name: Any, client: Client | None) -> None:
        self.name = f"{self._kind}-{os.urandom(16).hex()}" if name is None else name
        hash(self.name)
        self._title = f"{self._kind} {text_of(self.name)}"
        self._client = client

    @property
    def client(self) -> Client:
        """The client that it was given, or else the default one."""
        if self._client is None or self._client.status == "closed":
            self._client = _context.get_client()
        return self._client

    def _request(
        self, operation: str, number: int | None = None, value: Pickled | None = None, waits: bool = True
    ) -> Claim:
        """Whatever it is granted is its own until `end`."""
        opaque = None if value is None else (value.pickle, value.holds)
        number = None if number is None else min(number, 1 << 62)
        return self.client._connection.coordinate(self._title, operation, number, opaque, waits)

    def _answer(self, claim: Claim, timeout: float | None) -> Steps[Answer]:
        if not (yield self.client, claim, timeout):
            claim.stop_waiting()
            if not (yield self.client, claim, _ANSWER_SECONDS):
                return Answer(None, [], is_missing=True)
        return Answer(*claim.answer())

    def _ask(
        self,
        operation: str,
        number: int | None = None,
        value: Pickled | None = None,
        timeout: float | None = None,
        waits: bool = True,
    ) -> Steps[Answer]:
        """For an operation that leaves nothing to hold on to."""
        try:
            with withdrawing(self._request(operation, number, value, waits and timeout != 0)) as claim:
                return (yield from self._answer(claim, timeout))
        except OSError as error:
            if type(error) is OSError and error.errno is None:
                raise MemoryError(str(error)) from None
            raise

    def _tell(self, operation: str, number: int | None = None, value: Pickled | None = None) -> Steps[None]:
        yield from self._ask(operation, number, value)

    def _count(self) -> Steps[int]:
        return (yield from self._ask("count")).number or 0

    def _late(self, answer: Answer, what: str, timeout: Duration | None) -> TimeoutError:
        if answer.is_missing:
            return TimeoutError(f"the scheduler had not answered for the {self._kind} {self.name!r} after {timeout}")
        return TimeoutError(f"the {self._kind} {self.name!r} {what} after {timeout}")

    def _run(self, steps: Steps[T]) -> Any:
        return run_async(steps) if self.client.asynchronous else run_blocking(steps)

    def _run_now(self, steps: Steps[T]) -> Any:
        """For what Dask's users do not await."""
        value = run_blocking(steps)
        return Done(value) if self.client.asynchronous else value

    def __await__(self) -> Generator[Any, None, Any]:
        return Done(self).__await__()

    def __getstate__(self) -> dict[str, Any]:
        note_handle()
        return {**vars(self), "_client": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # An actor's backup may have one from before there were titles.
        if "_title" not in state:
            self._title = f"{self._kind} {text_of(self.name)}"

    def __dask_tokenize__(self) -> Any:
        return "callsheet", self._kind, self.name

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.name!r}>"


def names_in_use(client: Client, kind: str) -> list[Any]:
    """Those of the objects of this kind that have a value or a message. They must have passed `check_key`."""
    with withdrawing(client._connection.coordinate(f"{kind} ", "list", None, None, False)) as claim:
        return sorted((ast.literal_eval(title.decode().partition(" ")[2]) for title in claim.answer()[1]), key=str)


@contextlib.contextmanager
def withdrawing(claim: Claim) -> Generator[Claim, None, None]:
    """Undoes a claim that the block has not ended, as after a timeout, Ctrl-C or a cancellation."""
    try:
        yield claim
    finally:
        claim.end(False)


def patience(timeout: Duration | None) -> float | None:
    limit = seconds(timeout)
    if limit is not None and not limit >= 0:
        raise ValueError(f"a timeout must not be negative, unlike {timeout!r}")
    return limit


def run_blocking(steps: Steps[T]) -> T:
    with contextlib.closing(steps):
        try:
            _, claim, timeout = next(steps)
            while True:
                try:
                    is_answered = claim.wait(timeout)
                except Exception as error:
                    _, claim, timeout = steps.throw(error)
                else:
                    _, claim, timeout = steps.send(is_answered)
        except StopIteration as end:
            result: T = end.value
            return result


async def run_async(steps: Steps[T]) -> T:
    import asyncio

    with contextlib.closing(steps):
        try:
            client, claim, timeout = next(steps)
            while True:
                answer: Future[Any] = Future("answer", client, claim.remote())
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(timeout):
                        await answer._settled()
                client, claim, timeout = steps.send(answer.done())
        except StopIteration as end:
            result: T = end.value
            return result
