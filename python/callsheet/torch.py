"""PyTorch modules whose parameters are in `callsheet.tables`. It needs PyTorch.

For example::

    import torch
    from callsheet import Client
    from callsheet.tables import KeyValueTable
    from callsheet.torch import EmbeddingBag, TableOptimizer, array_table

    with Client():
        model = torch.nn.Sequential(EmbeddingBag(KeyValueTable(8)), torch.nn.Linear(8, 1))
        optimizer = TableOptimizer(model, array_table(model))
        model(torch.tensor([[3, 7], [7, 9]])).square().mean().backward()
        optimizer.step()
"""

from __future__ import annotations

from typing import Any, Literal, Unpack

import numpy as np
import torch

from callsheet.tables import ArrayTable, KeyValueTable, Pending
from callsheet.tables._arguments import Keys, Options, SolverOptions, Values, as_keys

__all__ = ["Embedding", "EmbeddingBag", "TableOptimizer", "array_table"]


class _Lookup(torch.nn.Module):  # type: ignore[misc]
    """Fetches each distinct key of a batch once, and keeps the gradients of those rows until a step."""

    def __init__(self, table: KeyValueTable) -> None:
        super().__init__()
        if not isinstance(table, KeyValueTable):
            raise TypeError(f"an embedding's rows are in a KeyValueTable, not in {table!r}")
        self.table = table
        self._gradients: list[tuple[Keys, Values]] = []

    def _fetch(self, keys: torch.Tensor) -> tuple[Keys, torch.Tensor, torch.Tensor]:
        """The distinct keys, their rows, and the place of each key's row."""
        distinct, places = np.unique(as_keys(keys.cpu().numpy()).reshape(-1), return_inverse=True)
        rows = torch.from_numpy(self.table.get(distinct)).to(keys.device)
        if torch.is_grad_enabled():
            # Only a backward pass leaves anything here, so that evaluating takes no memory.
            gradients = self._gradients
            rows.requires_grad_().register_hook(
                lambda it: gradients.append((distinct, it.detach().cpu().numpy().copy()))
            )
        return distinct, rows, torch.from_numpy(places).reshape(keys.shape).to(keys.device)

    def step(self, *, weight: float | None = None, **options: Unpack[SolverOptions]) -> None:
        """Pushes the gradients since the last step, summed for each key, and forgets them."""
        self._push(weight, options).result()

    def discard_gradients(self) -> None:
        """Forgets the gradients since the last step."""
        self._gradients.clear()

    def _push(self, weight: float | None, options: SolverOptions) -> Pending[None]:
        # Even an empty push is a step, which the other trainers may be waiting for.
        nothing = np.empty(0, np.uint64), np.empty((0, self.table.row_length), np.float32)
        batches = self._gradients.copy() or [nothing]
        self._gradients.clear()
        keys, rows = batches[0] if len(batches) == 1 else map(np.concatenate, zip(*batches, strict=True))
        return self.table.add_async(keys, rows, sum_repeats=len(batches) > 1, weight=weight, **options)

    def extra_repr(self) -> str:
        """Names the table when the module is printed."""
        return repr(self.table)


class Embedding(_Lookup):
    """Like `torch.nn.Embedding`, with a row of `table` for every 64-bit key. `step` or a `TableOptimizer` trains it."""

    def forward(self, keys: torch.Tensor) -> torch.Tensor:
        """The rows, in a tensor with one more axis than `keys`."""
        _, rows, places = self._fetch(keys)
        return torch.nn.functional.embedding(places, rows)


class EmbeddingBag(_Lookup):
    """Like `torch.nn.EmbeddingBag`: pools the rows of each bag of keys, leaving out `padding_idx`."""

    def __init__(
        self, table: KeyValueTable, mode: Literal["sum", "mean", "max"] = "mean", padding_idx: int | None = None
    ) -> None:
        super().__init__(table)
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"mode= must be 'sum', 'mean' or 'max', not {mode!r}")
        self.mode = mode
        self.padding_idx = padding_idx

    def forward(
        self, keys: torch.Tensor, offsets: torch.Tensor | None = None, per_sample_weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        """A row for each bag, which is a row of `keys`, or else begins at one of the `offsets`."""
        distinct, rows, places = self._fetch(keys)
        padding = [] if self.padding_idx is None else np.flatnonzero(distinct == as_keys(self.padding_idx)).tolist()
        return torch.nn.functional.embedding_bag(
            places,
            rows,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            padding_idx=padding[0] if padding else None,
        )


def array_table(module: torch.nn.Module, **options: Unpack[Options]) -> ArrayTable:
    """Starts a table with the module's trainable parameters as they are now, one after another."""
    parameters = _trainable(module)
    if not parameters:
        raise ValueError("the module has no trainable parameters; give its TableOptimizer no table")
    values = _joined(parameters)
    table = ArrayTable(len(values), **options)
    table.set(values)
    return table


class TableOptimizer:
    """Trains a module against the `table` from `array_table`, and its embeddings against theirs.

    It begins by giving the module the table's values. Buffers, such as those of batch norm, stay each trainer's own.
    """

    def __init__(self, module: torch.nn.Module, table: ArrayTable | None = None) -> None:
        self._parameters = _trainable(module)
        self._lookups = [each for each in module.modules() if isinstance(each, _Lookup)]
        self._table = table
        wanted, given = sum(each.numel() for each in self._parameters), 0 if table is None else table.length
        if wanted != given:
            raise ValueError(
                f"the module has {wanted} trainable values, and the table {given}; make it with array_table(module)"
            )
        self.pull()

    def pull(self) -> None:
        """Gives the module the table's values."""
        if self._table is not None:
            pieces = torch.from_numpy(self._table.get()).split([each.numel() for each in self._parameters])
            with torch.no_grad():
                for parameter, piece in zip(self._parameters, pieces, strict=True):
                    parameter.copy_(piece.view(parameter.shape))

    def zero_grad(self) -> None:
        """Forgets all gradients."""
        for parameter in self._parameters:
            parameter.grad = None
        for lookup in self._lookups:
            lookup.discard_gradients()

    def step(self, *, weight: float | None = None, **options: Unpack[SolverOptions]) -> None:
        """Pushes all gradients, with these options of a table's `add`, forgets them, and pulls the new values.

        A parameter without a gradient is pushed zeros.
        """
        pushes = [lookup._push(weight, options) for lookup in self._lookups]
        if self._table is not None:
            gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in self._parameters]
            pushes.append(self._table.add_async(_joined(gradients), weight=weight, **options))
        self.zero_grad()
        self.pull()
        for push in pushes:
            push.result()


def _trainable(module: torch.nn.Module) -> list[torch.Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _joined(tensors: list[torch.Tensor]) -> Any:
    return torch.cat([each.detach().to_dense().reshape(-1).to("cpu", torch.float32) for each in tensors]).numpy()
