"""The tracker and the censuses of one process, and the reports that come of them."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer

from torchlint.profile.causes.memory import describe_memory
from torchlint.profile.causes.record import Record
from torchlint.profile.holders.census import Occasion
from torchlint.profile.holders.schedule import Schedule
from torchlint.profile.recording.operators import Operator
from torchlint.profile.recording.stacks import Stacks, is_model_in_eval_mode
from torchlint.profile.recording.storages import Locate, storages_of
from torchlint.profile.recording.tracker import Tracker
from torchlint.profile.recording.updates import Updates
from torchlint.profile.results import FailedAllocation, Memory, Role
from torchlint.runtime.child.endings import is_out_of_memory

Memories = dict[str, Memory]
"""By kind of device."""

_FIRST_INTERIM_REPORT = 32 << 20
_REQUEST = re.compile(r"tried to allocate ([\d.]+) (bytes|[KMGT]iB)", re.IGNORECASE)
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB")
_MOST_SHOWN_INPUTS = 3


class MemoryRecorder:
    def __init__(
        self, is_users_file: Callable[[str], bool], locate: Locate, on_interim_report: Callable[[Memories], None]
    ) -> None:
        """Interim reports come as memory rises, for a process that the system will kill without warning."""
        self.tracker = Tracker(Stacks(is_users_file), locate)
        self._updates = Updates(self.tracker)
        self._schedule = Schedule(self.tracker)
        self._on_interim_report = on_interim_report
        self._next_interim_report = _FIRST_INTERIM_REPORT
        self._is_closed = False
        self._training_steps = 0
        self._at_failure: tuple[int, Memories] | None = None

    @property
    def census_failure(self) -> str | None:
        return self._schedule.failure

    def operator_ran(self, operator: Operator, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        tracker = self.tracker
        with tracker.lock:
            if self._is_closed:
                return
            tracker.record(operator, inputs, outputs)
            if (site := tracker.notable) is not None:
                tracker.notable = None
                if self._schedule.is_due(site):
                    self._take_census(inputs)

    def operator_failed(self, operator: Operator, inputs: list[Tensor], error: Exception) -> None:
        """Describe what is alive now: by the time that the script has ended, it has let go of much."""
        if self._is_closed or not is_out_of_memory(error):
            return
        with self.tracker.lock, contextlib.suppress(MemoryError):
            stack = self.tracker.record_failure(operator, inputs)
            self._schedule.take_census(Occasion.ALLOCATION, inputs)
            shown = [f"{str(each.dtype).removeprefix('torch.')}{list(each.shape)}" for each in inputs]
            request = FailedAllocation(
                operator.name,
                ", ".join(shown[:_MOST_SHOWN_INPUTS]),
                stack.place,
                stack.within,
                _bytes_asked(error),
                in_backward=torch._C._current_graph_task_id() != -1,
                in_eval_mode=is_model_in_eval_mode(),
            )
            memories = self._describe(is_complete=False, request=request)
            self._at_failure = self.tracker.now, memories

    def touch(self, tensor: Tensor) -> None:
        with self.tracker.lock:
            self.tracker.touch(tensor)

    def storage_resized(self, storage: torch.UntypedStorage) -> None:
        with self.tracker.lock:
            self.tracker.forget(storage)

    def note_parameter(self, parameter: Tensor) -> None:
        """A layer's arithmetic often sees only a view of its weight."""
        for storage in storages_of(parameter):
            if (allocation := self.tracker.alive.get(storage._cdata)) is not None:
                allocation.role, allocation.site.has_weights = Role.PARAMETERS, True

    def end_forward(self, outputs: Sequence[Tensor]) -> None:
        with self.tracker.lock:
            self.tracker.settle()
            if self._schedule.is_due_after_forward():
                self._take_census(outputs)

    def end_backward(self) -> None:
        with self.tracker.lock:
            self.tracker.end_backward()

    def begin_update(self, optimizer: Optimizer) -> bool:
        """Whether it is routine, so that its operators need not be shown."""
        with self.tracker.lock:
            return self._updates.begin(optimizer)

    def end_update(self, optimizer: Optimizer) -> None:
        with self.tracker.lock:
            self._updates.end(optimizer)

    def end_training_step(self) -> None:
        with self.tracker.lock:
            self._training_steps += 1
            self.tracker.settle()
            self._schedule.after_training_step(self._training_steps)

    def close(self, error: BaseException | None, *, is_complete: bool, is_out_of_memory: bool) -> Memories:
        with self.tracker.lock:
            self._is_closed = True
            if is_out_of_memory and self._at_failure is not None:
                return self._at_failure[1]
            if error is None:  # What an exception has released on its way may have been needed.
                self.tracker.settle()
            self.tracker.now += 2
            unwound = [frame for frame, _ in traceback.walk_tb(error.__traceback__)] if error else []
            self._schedule.take_census(Occasion.END, unwound=unwound)
            return self._describe(is_complete=is_complete)

    def _take_census(self, temporaries: Sequence[Tensor]) -> None:
        self._schedule.take_census(Occasion.ALLOCATION, temporaries)
        if (level := sum(each.level for each in self.tracker.ledgers.values())) > self._next_interim_report:
            self._next_interim_report = level * 5 // 4
            self._on_interim_report(self._describe(is_complete=False))

    def _describe(self, *, is_complete: bool, request: FailedAllocation | None = None) -> Memories:
        ledgers = self.tracker.ledgers
        main = max(ledgers, key=lambda device: device != "cpu", default=None)
        memories = {}
        for device, ledger in ledgers.items():
            record = Record(
                self.tracker,
                ledger,
                is_host=device == "cpu",
                is_complete=is_complete,
                request=request if device == main else None,
            )
            schedule = self._schedule if device == main else None
            memories[device] = describe_memory(record, schedule)
        return memories


def _bytes_asked(error: Exception) -> int | None:
    found = _REQUEST.search(str(error))
    return None if found is None else int(float(found[1]) * 1024 ** _UNITS.index(found[2]))
