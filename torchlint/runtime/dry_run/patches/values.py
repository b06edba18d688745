"""Where values leave torch or are copied without an operator, and the modes that would hide operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchlint.runtime.dry_run import stand_ins
from torchlint.runtime.dry_run.decisions import Decisions
from torchlint.runtime.dry_run.numbers import marker
from torchlint.runtime.dry_run.operators import LARGEST_COMPUTED_FLOATS
from torchlint.runtime.dry_run.pages import is_readable, reserve
from torchlint.runtime.dry_run.patches import Patches
from torchlint.runtime.dry_run.storages import FLOAT_STAND_IN, SimulatedMemory, contents, contents_of, storage_of


def patch_reads(patches: Patches, decisions: Decisions) -> None:
    mark = marker(decisions)

    def item(original: Callable[..., Any], tensor: Tensor) -> Any:
        return mark(original(tensor)) if contents(tensor).is_made_up else original(tensor)

    def tolist(original: Callable[..., Any], tensor: Tensor) -> Any:
        if not contents(tensor).is_made_up:
            return original(tensor)
        stand_ins.fill(tensor)
        decisions.note_read(is_whole=not tensor.is_floating_point())
        return mark(original(tensor))

    def as_array(original: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if contents(tensor).is_made_up:
            stand_ins.fill(tensor)
            decisions.note_read(is_whole=not tensor.is_floating_point())
            if not is_readable(storage_of(tensor)):
                tensor = torch.zeros((), dtype=tensor.dtype, device="cpu").expand(tensor.shape)
        return original(tensor, *args, **kwargs)

    def as_float(original: Callable[..., Any], tensor: Tensor) -> Any:
        stand_ins.fill(tensor)  # `torch.tensor([loss])` reads its elements with dispatch modes off.
        return original(tensor)

    def as_bool(original: Callable[..., Any], tensor: Tensor) -> Any:
        is_number = tensor.dtype != torch.bool and contents(tensor).is_made_up  # Reading a bool is a branch already.
        return decisions.branch(original(tensor)) if is_number else original(tensor)

    def as_text(original: Callable[..., Any], tensor: Tensor, **options: Any) -> Any:
        if contents(tensor).is_made_up:  # torch's formatter branches on every value.
            return f"tensor(<made up>, size={tuple(tensor.shape)}, dtype={tensor.dtype})"
        return original(tensor, **options)

    patches.undo.enter_context(torch.serialization.safe_globals([int, float]))  # A marked number is pickled as a call.
    patches.wrap(Tensor, "item", item)
    patches.wrap(Tensor, "tolist", tolist)
    patches.wrap(Tensor, "numpy", as_array)
    patches.wrap(Tensor, "__float__", as_float)
    patches.wrap(Tensor, "__bool__", as_bool)
    patches.wrap(Tensor, "__repr__", as_text)


def patch_storages(patches: Patches, ledger: SimulatedMemory) -> None:
    def resize(original: Callable[..., Any], storage: torch.UntypedStorage, nbytes: int) -> torch.UntypedStorage:
        """FSDP frees and restores its gathered weights this way."""
        note = contents_of(storage)
        if not note.is_ours:
            original(storage, nbytes)
            return storage
        if note.is_filled and storage.resizable() and nbytes <= LARGEST_COMPUTED_FLOATS:
            original(storage, nbytes)
        else:
            for size in (0, nbytes):  # torch swaps only with an empty storage, or one of the same size.
                storage._swap_data_ptr_(reserve(size))  # type: ignore[attr-defined]
            note.make_up(note.stand_in or FLOAT_STAND_IN)
        ledger.enter(storage, note.device)
        return storage

    patches.wrap(torch.UntypedStorage, "resize_", resize)
    patches.replace(torch.UntypedStorage, "clone", copy_storage)


def copy_storage(storage: torch.UntypedStorage, device: torch.device | None = None) -> torch.UntypedStorage:
    """`copy.deepcopy` and `torch.load` copy whole storages, whose dtype is unknown."""
    note = contents_of(storage)
    as_bytes = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    if note.is_filled and (note.is_ours or storage.nbytes() <= LARGEST_COMPUTED_FLOATS):
        return as_bytes.to(device, copy=True).untyped_storage()
    copy = torch.empty_like(as_bytes, device=device).untyped_storage()
    contents_of(copy).make_up(FLOAT_STAND_IN if note.is_filled else note.stand_in)
    return copy


class _NoGradForInference:
    """In inference mode a composite operator reaches a dispatch mode whole, with the tensors inside it unseen."""

    def __init__(self, is_on: bool) -> None:
        self._is_on = is_on

    def __enter__(self) -> None:
        self._was_enabled = torch.is_grad_enabled()
        torch._C._set_grad_enabled(not self._is_on)

    def __exit__(self, *_: object) -> None:
        torch._C._set_grad_enabled(self._was_enabled)


def patch_modes(patches: Patches, on_compile: Callable[[], None]) -> None:
    def compile_nothing(original: Callable[..., Any], model: Any = None, **_: Any) -> Any:
        on_compile()
        return original(model, backend="eager")

    patches.replace(torch._C, "_InferenceMode", _NoGradForInference)
    patches.undo.enter_context(torch.compiler.set_stance("force_eager"))
    patches.wrap(torch, "compile", compile_nothing)
    # TorchScript's fused kernels would compute.
    patches.undo.callback(torch._C._set_graph_executor_optimize, torch._C._get_graph_executor_optimize(False))
    # The Transformer fast path is one operator, and nested tensors take their shape from a mask.
    patches.replace(torch.backends.mha, "_is_fastpath_enabled", False)
