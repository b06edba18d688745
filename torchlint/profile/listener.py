"""The profile's place in the script's process."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager

import torch
from torch.optim import Optimizer

from torchlint.profile.recording.mode import RecordingMode
from torchlint.profile.recording.recorder import Memories, MemoryRecorder
from torchlint.profile.recording.silent_uses import silent_uses_shown_to
from torchlint.profile.recording.storages import locate
from torchlint.profile.results import INTERIM_REPORT, Role
from torchlint.runtime.child.session import Session
from torchlint.runtime.listener import Listener
from torchlint.runtime.records import Ending, Exit, Point


class _Thread(threading.local):
    mode: RecordingMode | None = None


class ProfileListener(Listener):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._recorder = MemoryRecorder(session.is_users_file, self.locate, self._save_interim_report)
        self._thread = _Thread()
        self._metered = {"cpu": 0, session.device.kind: 0}

    def locate(self, storage: torch.UntypedStorage) -> tuple[str, int] | None:
        """The kind of device that a new storage is on and the bytes that it takes there, or None to leave it out."""
        return locate(storage)

    def around_process(self) -> AbstractContextManager[object]:
        return silent_uses_shown_to(self._recorder)

    def around_thread(self) -> AbstractContextManager[object]:
        self._thread.mode = mode = RecordingMode(self._recorder)
        return mode

    def before_module(self, module: torch.nn.Module) -> None:
        self._wake()  # An update that has raised has not said that it is over.

    def after_forward(self, module: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> None:
        self._recorder.end_forward(tensors)

    def after_backward(self, roots: Sequence[torch.Tensor]) -> None:
        self._recorder.end_backward()
        if not self.session.has_optimizer:
            self._recorder.end_training_step()

    def before_update(self, optimizer: Optimizer) -> None:
        if self._recorder.begin_update(optimizer) and self._thread.mode:
            self._thread.mode.rest()

    def after_step(self, optimizers: Sequence[Optimizer]) -> None:
        self._wake()
        for optimizer in optimizers:
            self._recorder.end_update(optimizer)
        self._recorder.end_training_step()

    def on_point(self, point: Point) -> None:
        # Until its first update, a script with an optimizer is still in its first step.
        self._recorder.tracker.set_steps(point.optimizer_steps if self.session.has_optimizer else point.forward_calls)
        for device, peak in ((self.session.device.kind, point.peak_bytes), ("cpu", point.host.peak_bytes)):
            self._metered[device] = max(self._metered[device], peak)

    def finish(self, outcome: Exit, error: BaseException | None) -> Memories:
        memories = self._recorder.close(
            error if not outcome.is_clean else None,
            is_complete=outcome.ending is Ending.FINISHED,
            is_out_of_memory=outcome.ending is Ending.OUT_OF_MEMORY,
        )
        if failure := self._recorder.census_failure:
            self.session.note(f"some holders may be missing, since a search for them failed ({failure})")
        for device, memory in memories.items():
            peak = memory.peak
            if memory.request is None:
                peak.untracked = max(0, self._metered.get(device, 0) - peak.bytes)
                peak.bytes += peak.untracked
                peak.roles[Role.OTHER] += peak.untracked
        return memories

    def _wake(self) -> None:
        if self._thread.mode:
            self._thread.mode.wake()

    def _save_interim_report(self, memories: Memories) -> None:
        path = self.session.folder.path / INTERIM_REPORT
        draft = path.with_suffix(".draft")
        draft.write_bytes(pickle.dumps(memories))
        draft.replace(path)
