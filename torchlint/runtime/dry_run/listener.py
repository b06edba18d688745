"""The dry run's place in the script's process. It comes first among the listeners, so that its mode is the lowest."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import ClassVar

import torch

from torchlint.runtime.child.session import Session
from torchlint.runtime.dry_run.caveats import Caveats
from torchlint.runtime.dry_run.settling import Settling
from torchlint.runtime.dry_run.storages import AllocatorUsage
from torchlint.runtime.listener import Listener
from torchlint.runtime.records import Ending, Exit, Hardware, Point, Reading, append_record

_KNOWN_TORCH = "torch 2.13 or 2.14"


class DryRunListener(Listener):
    def __init__(self, session: Session, device: Hardware) -> None:
        super().__init__(session)
        session.device = device
        cards = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        with self._refusing_unknown_torch():
            from torchlint.runtime.dry_run.device import FakeDevice

            self._fake = FakeDevice(device.kind, session.is_users_file, device.capacity_bytes, cards)
        self._settling = Settling(self._fake.usage)
        self._was_cut_short = False
        DryRunMeter.usage = self._fake.usage

    @contextmanager
    def _refusing_unknown_torch(self) -> Iterator[None]:
        """The fake device stands on private parts of torch, and finds all of them before the script starts."""
        try:
            yield
        except (ImportError, AttributeError) as error:
            refusal = f"--dry-run does not work with torch {torch.__version__} ({error}); it needs {_KNOWN_TORCH}"
            append_record(self.session.run_folder.refusal, refusal)
            raise SystemExit from None

    def around_process(self) -> AbstractContextManager[object]:
        with self._refusing_unknown_torch():
            return self._fake.install()

    def around_thread(self) -> AbstractContextManager[object]:
        return self._fake.in_thread(self._count_operator)

    def on_point(self, point: Point) -> None:
        session = self.session
        steps = point.optimizer_steps if session.has_optimizer else point.forward_calls
        if steps == self._settling.steps:
            return
        self._settling.note_steps(steps)
        if session.launch.steps is None and self._settling.has_seen_enough(max(steps, point.forward_calls)):
            self._was_cut_short = True
            session.launch = replace(session.launch, steps=steps)

    def _count_operator(self) -> None:
        self._settling.operators += 1
        is_due = self._settling.is_stepless and self.session.launch.steps is None and self.session.outcome is None
        if is_due and torch._C._current_graph_task_id() == -1:
            self._was_cut_short = True
            self.session.stop()

    def finish(self, outcome: Exit, error: BaseException | None) -> Caveats:
        is_stopped = outcome.ending is Ending.STOPPED
        return Caveats(
            tuple(self._fake.decisions.found),
            was_cut_short=self._was_cut_short and is_stopped,
            rise_per_step=self._settling.rise_per_step if is_stopped else 0,
            skipped_compile=self._fake.skipped_compile,
            cards=len(self._fake.ledger.devices - {None}),
        )


class DryRunMeter:
    """Reads what the allocator would hold. A meter is built without its session, so the listener leaves that here."""

    usage: ClassVar[AllocatorUsage]

    def start(self) -> None:
        pass

    def read(self) -> Reading:
        usage = self.usage
        peak, usage.recent_peak = usage.recent_peak, usage.live
        return Reading(peak, usage.live, usage.allocated)

    def stop(self) -> None:
        pass
