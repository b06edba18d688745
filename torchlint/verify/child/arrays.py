"""Reading tensors without taking anything from the allocator that is being measured."""

from __future__ import annotations

import numpy as np
import torch
from torch._C._functorch import is_functorch_wrapped_tensor
from torch._subclasses.fake_tensor import FakeTensor

from torchlint.verify.results import Array


class HiddenValues(Exception):
    """The tensor has values, and they cannot be had."""


def read(tensor: torch.Tensor) -> Array | None:
    """The values of `tensor`, perhaps as a view; None if it has none, as on `meta` or inside `vmap`."""
    if tensor.is_meta or is_functorch_wrapped_tensor(tensor) or isinstance(tensor, FakeTensor):
        return None
    try:
        tensor = getattr(tensor, "_local_tensor", tensor).detach()  # A rank's shard of a `DTensor`.
        if tensor.is_nested:
            return np.concatenate([_read_dense(part).reshape(-1) for part in tensor.unbind()])
        if tensor.is_quantized:
            return _read_dense(tensor.dequantize())
        return _read_dense(tensor) if tensor.layout == torch.strided else _read_sparse(tensor.to_sparse_coo())
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise HiddenValues from error


def _read_sparse(tensor: torch.Tensor) -> Array:
    values = _read_dense(tensor._values())
    dense = np.zeros(tuple(tensor.shape), values.dtype)
    np.add.at(dense, tuple(_read_dense(tensor._indices())), values)
    return dense


def _read_dense(tensor: torch.Tensor) -> Array:
    if tensor.device.type != "cpu":
        tensor = copy_to_host(tensor)
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.float()
    # `Tensor.numpy` would forbid the script to resize this storage; DLPack leaves no trace.
    if tensor.dtype == torch.bfloat16:
        bits = np.from_dlpack(tensor.view(torch.int16)).astype(np.int32)
        bits <<= 16
        return bits.view(np.float32)
    array = np.from_dlpack(tensor)
    return array.astype(np.float32) if tensor.dtype == torch.float16 else array


def copy_to_host(tensor: torch.Tensor) -> torch.Tensor:
    """Copy the span of storage that `tensor` covers: `.cpu()` would first gather a strided one on the device."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    span = tensor.as_strided((last + 1 if tensor.numel() else 0,), (1,))
    # NumPy's memory is not the host meter's business.
    host = torch.from_numpy(np.empty(max(1, span.numel()) * span.element_size(), np.uint8)).view(span.dtype)
    return host[: span.numel()].copy_(span).as_strided(tensor.shape, tensor.stride())
