"""Choosing the device to measure on."""

from __future__ import annotations

import torch

from torchlint.runtime.records import Hardware, Ready

_OLDEST_TORCH = (2, 4)


def choose(wanted: str | None) -> Ready:
    version = str(torch.__version__)
    if tuple(int(part) for part in version.split(".")[:2]) < _OLDEST_TORCH:
        return Ready(None, f"running a script needs torch 2.4 or later, and this is {version}")
    if wanted == "cpu" or (wanted is None and not torch.cuda.is_available()):
        return Ready(Hardware.cpu(version))
    if not torch.cuda.is_available():
        return Ready(None, f"--device cuda: torch {version} finds no CUDA device")
    if torch.cuda.get_allocator_backend() != "native":
        return Ready(None, "only CUDA's native allocator counts requested bytes; unset PYTORCH_CUDA_ALLOC_CONF")
    properties = torch.cuda.get_device_properties(0)
    return Ready(Hardware("cuda", properties.name, properties.total_memory, version))
