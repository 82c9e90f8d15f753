"""Sends PyTorch's tensors as arrays go: beside the pickle, and without the rest of the storage that they view."""

from __future__ import annotations

import pickle
import sys
from typing import Any


def reduce_tensor(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    is_plain = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    if not (is_plain and tensor.is_cpu and tensor.numel()):
        return tensor.__reduce_ex__(5)
    # The order of its axes in memory is kept, as for channels last.
    axes = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    dense = tensor.detach().resolve_conj().resolve_neg().permute(axes).contiguous()
    memory = pickle.PickleBuffer(dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy())
    form = str(tensor.dtype).removeprefix("torch."), tuple(dense.shape), axes
    return (
        _tensor,
        (memory, *form, tensor.requires_grad, type(tensor) is not torch.Tensor),
        vars(tensor) or None,
        None,
        None,
        _set_attributes,
    )


def _tensor(
    memory: Any, dtype: str, shape: tuple[int, ...], axes: list[int], requires_grad: bool, is_parameter: bool
) -> Any:
    import torch

    # Tensors have no flag that would stop a write.
    memory = bytearray(memory) if memoryview(memory).readonly else memory
    dense = torch.frombuffer(memory, dtype=getattr(torch, dtype)).view(shape)
    tensor = dense.permute([axes.index(axis) for axis in range(len(axes))]).detach()
    return torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)


def _set_attributes(tensor: Any, attributes: dict[str, Any]) -> None:
    vars(tensor).update(attributes)
