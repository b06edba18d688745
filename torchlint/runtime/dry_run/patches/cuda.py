"""`torch.cuda` and `torch.accelerator`, answering for a card that is not there."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from torchlint.runtime.dry_run import cuda_kernels
from torchlint.runtime.dry_run.autocast import Autocast
from torchlint.runtime.dry_run.look_alikes import with_constructor
from torchlint.runtime.dry_run.patches import Patches
from torchlint.runtime.dry_run.storages import AllocatorUsage
from torchlint.tables.cuda import AUTOCAST, COMPUTE_CAPABILITY, CUDA_VERSION, KERNELS, NATIVE_KERNELS_OFF

_Generator = torch.Generator
_IGNORED = (
    *("_lazy_init", "init", "synchronize", "empty_cache", "empty_host_cache", "ipc_collect", "graph_pool_handle"),
    *("set_stream", "set_rng_state", "set_rng_state_all", "set_per_process_memory_fraction", "set_sync_debug_mode"),
    *("reset_peak_memory_stats", "reset_accumulated_memory_stats", "_record_memory_history", "_dump_snapshot"),
    *("_set_allocator_settings", "range_push", "range_pop", "mark"),
)
_CUDA_MODULES = (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.cuda.nvtx)
_ACCELERATOR_MODULES = (torch.accelerator, torch.accelerator.memory)


def _returning(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


class _Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.record()

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: _Event) -> float:
        return 1000 * (end._seconds - self._seconds)

    wait = synchronize = _returning(None)
    query = _returning(True)


class _Stream(nullcontext[None]):
    cuda_stream = stream_id = device_index = 0
    device = torch.device("cuda", 0)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def record_event(self, event: _Event | None = None) -> _Event:
        return event or _Event()

    wait_stream = wait_event = synchronize = _returning(None)
    is_capturing = _returning(False)
    query = _returning(True)


class _Graph(_Stream):
    """The work of a CUDA graph is done once, as it is captured."""

    capture_begin = capture_end = replay = reset = pool = _returning(None)


def _make_generator(device: Any = "cpu") -> torch.Generator:
    return _CudaGenerator() if torch.device(device).type == "cuda" else _Generator(device)


class _CudaGenerator(_Generator):
    device = torch.device("cuda", 0)


class _Card:
    """The answers that depend on the run."""

    def __init__(self, usage: AllocatorUsage, capacity_bytes: int) -> None:
        self._usage, self._capacity_bytes = usage, capacity_bytes
        self.index = 0

    def select(self, device: Any) -> int:
        previous = self.index
        if device != -1:
            self.index = torch.device(device).index or 0
        return previous

    def statistics(self, *args: Any, **kwargs: Any) -> dict[str, int]:
        figures = {"current": self._usage.live, "peak": self._usage.peak, "allocated": self._usage.allocated}
        kinds = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
        return defaultdict(int, {f"{kind}.all.{name}": value for kind in kinds for name, value in figures.items()})

    def free_and_total(self, *args: Any, **kwargs: Any) -> tuple[int, int]:
        return max(self._capacity_bytes - self._usage.live, 0), self._capacity_bytes


def patch_cuda(patches: Patches, usage: AllocatorUsage, capacity_bytes: int, device_count: int) -> None:
    card, stream = _Card(usage, capacity_bytes), _Stream()
    major, minor = COMPUTE_CAPABILITY
    properties = SimpleNamespace(
        name="dry run", major=major, minor=minor, total_memory=capacity_bytes, multi_processor_count=108
    )
    answers: dict[str, Any] = {
        **dict.fromkeys(_IGNORED, _returning(None)),
        **dict.fromkeys(("is_available", "is_bf16_supported", "is_tf32_supported"), _returning(True)),
        **dict.fromkeys(("current_device", "current_device_index", "current_device_idx"), lambda: card.index),
        **dict.fromkeys(("set_device", "set_device_index", "_exchange_device", "_maybe_exchange_device"), card.select),
        **dict.fromkeys(("current_stream", "default_stream"), _returning(stream)),
        **dict.fromkeys(("stream", "StreamContext", "device_index", "graph"), _Stream),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), card.free_and_total),
        "current_accelerator": _returning(torch.device("cuda")),
        "device_count": _returning(device_count),
        "get_device_properties": _returning(properties),
        "get_rng_state": lambda device="cuda": torch.zeros(16, dtype=torch.uint8, device="cpu"),
        "initial_seed": torch.initial_seed,
        "is_current_stream_capturing": _returning(False),
        "memory_stats": card.statistics,
        "memory_summary": _returning("A dry run has no allocator to summarize."),
        "memory_snapshot": _returning([]),
        "utilization": _returning(0),
        "CUDAGraph": _Graph,
        "Event": _Event,
        "Stream": _Stream,
    }
    for module in (*_CUDA_MODULES, *_ACCELERATOR_MODULES):
        for name in answers.keys() & vars(module).keys():
            patches.replace(module, name, answers[name])
    patches.replace(torch, "Generator", with_constructor(_Generator, _make_generator))
    patches.replace(torch, "Stream", with_constructor(torch.Stream, _Stream))
    patches.wrap(torch.autograd.profiler.profile, "__init__", _profile_host_only)
    patches.wrap(torch.nn.DataParallel, "__init__", _use_one_card)
    patches.replace(torch.nn.parallel.comm, "scatter", lambda tensor, devices, *_: (tensor.to(devices[0]),))
    patches.replace(torch._C, "_get_accelerator", _returning(torch.device("cuda")))
    patches.replace(torch.version, "cuda", torch.version.cuda or CUDA_VERSION)
    patches.replace(torch.backends.cuda, "is_built", _returning(True))
    for name, value in NATIVE_KERNELS_OFF.items():
        patches.replace_variable(name, value)
    patches.replace(torch.backends.mps, "is_available", _returning(False))
    patches.replace(torch.nn.RNNBase, "flatten_parameters", _returning(None))
    if torch.distributed.is_available():
        for module in (torch.distributed, torch.distributed.distributed_c10d):
            patches.wrap(module, "init_process_group", _join_over_gloo)
            patches.replace(module, "is_nccl_available", _returning(True))


def _profile_host_only(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    kwargs.pop("use_cuda", None)
    original(*args, **{**kwargs, "use_device": None, "use_cpu": True})


def _use_one_card(original: Callable[..., None], self: Any, module: Any, *_: Any, dim: int = 0, **__: Any) -> None:
    original(self, module, [torch.cuda.current_device()], dim=dim)


def _join_over_gloo(original: Callable[..., None], backend: Any = None, *args: Any, **kwargs: Any) -> None:
    original("gloo", *args, **{**kwargs, "device_id": None})


def patch_kernels(patches: Patches) -> None:
    autocast = Autocast()
    for policy, behaviour in AUTOCAST.items():
        for name in behaviour.operators:
            patches.override(name, "AutocastCUDA", partial(autocast.kernel, policy))
    patches.wrap(torch, "clear_autocast_cache", autocast.clear_cache)
    for row, behaviour in KERNELS.items():
        for name in behaviour.operators:
            patches.override(name, "AutogradCPU", partial(cuda_kernels.kernel, row))
