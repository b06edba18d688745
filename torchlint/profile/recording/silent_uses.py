"""The uses of tensors that go past torch's dispatcher, and would otherwise leave them looking idle."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchlint.profile.recording.mode import tensors_in
from torchlint.profile.recording.operators import COMPILED_GRAPH
from torchlint.runtime.imports import after_import

if TYPE_CHECKING:
    from torchlint.profile.recording.recorder import MemoryRecorder

# Saving, pickling, NumPy and foreign kernels read through these.
_READS = ("__reduce_ex__", "__dlpack__", "data_ptr", "numpy", "tolist")


@contextlib.contextmanager
def silent_uses_shown_to(recorder: MemoryRecorder) -> Iterator[None]:
    with contextlib.ExitStack() as patches:

        def patch(owner: type, name: str, wrap: Callable[[MemoryRecorder, Any], Any]) -> None:
            original = getattr(owner, name)
            patches.callback(setattr, owner, name, original)
            setattr(owner, name, functools.wraps(original)(wrap(recorder, original)))

        for name in _READS:
            patch(Tensor, name, _as_read)
        patch(torch.UntypedStorage, "resize_", _as_resize)
        after_import(
            "torch._inductor.output_code", lambda module: patch(module.CompiledFxGraph, "__call__", _as_operator)
        )
        os.register_at_fork(before=recorder.tracker.share_with_fork)
        yield


def _as_read(recorder: MemoryRecorder, method: Callable[..., Any]) -> Callable[..., Any]:
    def read(tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            recorder.touch(tensor)
        return method(tensor, *args, **kwargs)

    return read


def _as_resize(recorder: MemoryRecorder, method: Callable[..., Any]) -> Callable[..., Any]:
    """FSDP frees and restores gathered weights in this way."""

    def resize(storage: torch.UntypedStorage, size: int, /) -> Any:
        result = method(storage, size)
        if not torch.compiler.is_compiling():
            recorder.storage_resized(storage)
        return result

    return resize


def _as_operator(recorder: MemoryRecorder, call: Callable[..., Any]) -> Callable[..., Any]:
    def run(graph: object, inputs: list[object]) -> Any:
        # The graph empties the list in order to free its inputs early, so they cannot be kept until it is done.
        recorder.operator_ran(COMPILED_GRAPH, tensors_in(inputs), [])
        outputs = call(graph, inputs)
        recorder.operator_ran(COMPILED_GRAPH, [], tensors_in(outputs or ()))
        return outputs

    return run
