"""What `verify` watches in each process of a script."""

from __future__ import annotations

import contextlib
import random
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from torchlint.runtime.child.session import Session
from torchlint.runtime.listener import Listener
from torchlint.runtime.records import Ending, Exit, Point, RunFolder, append_record
from torchlint.verify.child.gradient_replay import GradientReplay
from torchlint.verify.child.graph_nodes import GraphNodes
from torchlint.verify.child.plotted import Plotted
from torchlint.verify.child.probes import Readings, steadied
from torchlint.verify.child.recorder import ResultRecorder
from torchlint.verify.child.tracked import print_tracked_numbers
from torchlint.verify.child.variables import pending_variables
from torchlint.verify.results import Report, ResultFiles


class ResultListener(Listener):
    def __init__(
        self,
        session: Session,
        readings_from: Path | None = None,
        save_gradients: bool = False,
        gradients_from: Path | None = None,
    ) -> None:
        """The paths are the folders of earlier runs."""
        super().__init__(session)

        def files_in(run: Path) -> ResultFiles:
            return ResultFiles(RunFolder(run).process(session.name))

        self._files = ResultFiles(session.folder)
        source = self._files if readings_from is None else files_in(readings_from)
        self._readings = Readings(source.readings, is_recording=readings_from is None)
        self._recorder = ResultRecorder(session, self._files)
        self._replay = GradientReplay(
            save_to=self._files.gradients if save_gradients else None,
            load_from=gradients_from and files_in(gradients_from).gradients,
        )
        self._nodes = GraphNodes()
        self._most_nodes = 0
        self._plotted = Plotted()

    @contextlib.contextmanager
    def around_process(self) -> Iterator[None]:
        seed = 0 if self.session.name == "main" else zlib.crc32(self.session.name.encode())
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        print_tracked_numbers()
        self._plotted.follow()
        with self._recorder.modules.registering(), steadied(self._readings):
            yield

    def on_optimizer(self, optimizer: Optimizer) -> None:
        self._recorder.add_optimizer(optimizer)

    def before_module(self, module: nn.Module) -> None:
        if self.session.device.kind == "cuda" and torch.backends.cudnn.benchmark:
            torch.backends.cudnn.benchmark = False
            self.session.note("cudnn.benchmark was turned off: it fills free memory, and would set both peaks")

    def after_module(self, module: nn.Module, output: object) -> None:
        self._recorder.note_precision(module, output)

    def after_forward(self, module: nn.Module, tensors: Sequence[torch.Tensor]) -> None:
        self._recorder.record_output(module, tensors)
        self._count_nodes(tensors)

    def before_backward(self, roots: Sequence[torch.Tensor]) -> None:
        self._count_nodes(roots)
        for root in roots:
            if root.numel() == 1:
                self._recorder.record_loss(root.detach())

    def after_backward(self, roots: Sequence[torch.Tensor]) -> None:
        self._recorder.record_backward(roots)

    def before_update(self, optimizer: Optimizer) -> None:
        self._recorder.record_update(optimizer)
        self._replay.exchange(self._recorder.held_by(optimizer))

    def before_update_in_backward(self, optimizer: Optimizer) -> None:
        self._recorder.record_update(optimizer)

    def after_step(self, optimizers: Sequence[Optimizer]) -> None:
        self._recorder.end_step(self._recorder.held_by(*optimizers))
        self._count_nodes([])

    def on_point(self, point: Point) -> None:
        if self.session.outcome is not None:
            self._count_nodes([], thorough=True)
        append_record(self._files.graph_nodes, self._most_nodes)
        self._most_nodes = 0

    def finish(self, outcome: Exit, error: BaseException | None) -> Report:
        self._recorder.finish(is_complete=outcome.is_clean)
        self._plotted.read_open()
        stopped_in = sys._getframe() if outcome.ending is Ending.STOPPED else None
        variables, pending = pending_variables(stopped_in, self._recorder.digest_of_state)
        return Report(self._recorder.tolerance, self._recorder.unreadable, variables, pending, self._plotted.digests)

    def _count_nodes(self, tensors: Sequence[torch.Tensor], *, thorough: bool = False) -> None:
        self._most_nodes = max(self._most_nodes, self._nodes.count(tensors, thorough=thorough))
