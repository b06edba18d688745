"""Choosing a device, and bringing it to the same state for every run."""

from __future__ import annotations

import random

import numpy as np
import torch

from torchlint.verify.child.cpu_meter import CpuMeter
from torchlint.verify.child.cuda_meter import CudaMeter
from torchlint.verify.child.meter import Meter
from torchlint.verify.job import Device, Ready

OLDEST_TORCH = (2, 4)


def choose(wanted: str | None) -> Ready:
    version = str(torch.__version__)
    if tuple(int(part) for part in version.split(".")[:2]) < OLDEST_TORCH:
        return Ready(None, f"verify needs torch 2.4 or later, and this is {version}")
    if wanted == "cpu" or (wanted is None and not torch.cuda.is_available()):
        return Ready(Device.cpu(version))
    if not torch.cuda.is_available():
        return Ready(None, f"--device cuda: torch {version} finds no CUDA device")
    if torch.cuda.get_allocator_backend() != "native":
        return Ready(None, "only CUDA's native allocator counts requested bytes; unset PYTORCH_CUDA_ALLOC_CONF")
    properties = torch.cuda.get_device_properties(0)
    return Ready(Device("cuda", properties.name, properties.total_memory, version))


def prepare(device: str) -> Meter:
    """Warm `device` up, seed every generator, and return a meter that is yet to be started."""
    if device == "cuda":
        torch.use_deterministic_algorithms(True, warn_only=True)
        # The switch above would also fill `torch.empty` with NaN, which is not how the script normally runs.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    _warm_up(device)
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    return CudaMeter() if device == "cuda" else CpuMeter()


def _warm_up(device: str) -> None:
    """cuBLAS keeps a workspace for each thread that has used it, and backward has a thread of its own."""
    weight = torch.ones(8, 8, device=device, requires_grad=True)
    bias = torch.ones(8, device=device, requires_grad=True)
    torch.autograd.grad(torch.nn.functional.linear(weight @ weight, weight, bias).sum(), [weight, bias])
