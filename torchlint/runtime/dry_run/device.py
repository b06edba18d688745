"""The fake device, as one context manager."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import torch
import torch._dynamo  # Its tables of torch's functions must be built from the originals.

from torchlint.runtime.dry_run.autocast import AUTOCAST_KEY
from torchlint.runtime.dry_run.decisions import Decisions
from torchlint.runtime.dry_run.operators import FakeOperators
from torchlint.runtime.dry_run.patches import Patches
from torchlint.runtime.dry_run.patches.checkpoints import patch_checkpoints
from torchlint.runtime.dry_run.patches.cuda import patch_cuda, patch_kernels
from torchlint.runtime.dry_run.patches.placement import patch_placement
from torchlint.runtime.dry_run.patches.values import patch_modes, patch_reads, patch_storages
from torchlint.runtime.dry_run.shapes import Shapes
from torchlint.runtime.dry_run.storages import SimulatedMemory


class FakeDevice:
    """Fakes a CUDA device, or with `kind` "cpu" only skips the computing."""

    def __init__(self, kind: str, is_users_file: Callable[[str], bool], capacity_bytes: int, count: int = 1) -> None:
        self._is_cuda = kind == "cuda"
        self._capacity_bytes, self._count = capacity_bytes, count
        self._shapes = Shapes()
        self.ledger = SimulatedMemory()
        self.usage = self.ledger.device if self._is_cuda else self.ledger.host
        self.decisions = Decisions(is_users_file)
        self.skipped_compile = False

    def install(self) -> ExitStack:
        """Patch torch for the whole process, until the result is closed. Each thread then needs `in_thread`."""
        with ExitStack() as undo:
            patches = Patches(undo)
            patch_reads(patches, self.decisions)
            patch_storages(patches, self.ledger)
            patch_modes(patches, lambda: setattr(self, "skipped_compile", True))
            patch_checkpoints(patches)
            if self._is_cuda:
                patch_placement(patches)
                patch_cuda(patches, self.usage, self._capacity_bytes, self._count)
                patch_kernels(patches)
            return undo.pop_all()

    @contextmanager
    def in_thread(self, on_operator: Callable[[], None] = lambda: None) -> Iterator[None]:
        # CPU tensors do not carry CUDA's autocast key. `torch.autocast` still switches it, by excluding it.
        with (
            torch._C._IncludeDispatchKeyGuard(AUTOCAST_KEY) if self._is_cuda else nullcontext(),
            FakeOperators(self.ledger, self._shapes, self.decisions, on_operator),
        ):
            yield
