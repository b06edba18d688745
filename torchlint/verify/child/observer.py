"""Following an unmodified script through torch's hooks: its forward calls, backward calls and optimizer steps."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any, NoReturn

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from torchlint.verify.child.graph_nodes import GraphNodes
from torchlint.verify.child.meter import Meter
from torchlint.verify.child.modules import has_parameters
from torchlint.verify.child.recorder import Recorder
from torchlint.verify.child.replay import Replay
from torchlint.verify.job import Job, Point, RunFolder, append_record

_DEEPEST_OUTPUT = 4


class Observer:
    def __init__(self, job: Job, folder: RunFolder, meter: Meter, stop: Callable[[], NoReturn]) -> None:
        self._step_limit = job.steps
        self._folder = folder
        self._meter = meter
        self._stop = stop
        self._recorder = Recorder(folder)
        self._replay = Replay(job, folder)
        self._nodes = GraphNodes()
        self._most_nodes = 0
        self._open_calls: list[int] = []
        self._thread: int | None = threading.get_ident()
        self._finished = False

    def start(self) -> None:
        self._recorder.install()
        register_module_forward_pre_hook(self._before_forward)
        register_module_forward_hook(self._after_forward, always_call=True)
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        self._wrap_backward()
        self._wrap_optimizer_construction()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave_forked_worker)
        self._meter.start()

    def finish(self, *, with_results: bool) -> None:
        self._finished = True
        self._count_nodes([], thorough=True)
        self._add_point()
        self._meter.stop()
        if with_results:
            self._recorder.finish()

    def _leave_forked_worker(self) -> None:
        self._thread = None
        self._meter.stop()

    def _is_script_level(self) -> bool:
        """False in other threads and processes, and inside backward, where checkpointing repeats forward calls."""
        return (
            threading.get_ident() == self._thread
            and torch._C._current_graph_task_id() == -1
            and not torch._C._is_tracing()
        )

    def _stop_at_limit(self, steps_done: int) -> None:
        if self._step_limit is not None and steps_done >= self._step_limit:
            self._stop()

    def _before_forward(self, module: nn.Module, args: Any) -> None:
        if not self._is_script_level():
            return
        if self._finished:
            self._stop()
        # Stopping before a call, not after the previous one, lets that step run its backward.
        if not self._open_calls and not self._recorder.has_optimizer and has_parameters(module):
            self._stop_at_limit(self._recorder.forward_calls)
        self._open_calls.append(id(module))

    def _after_forward(self, module: nn.Module, args: Any, output: Any) -> None:
        if not self._is_script_level() or id(module) not in self._open_calls:
            return
        while self._open_calls.pop() != id(module):
            pass
        if isinstance(output, torch.Tensor):
            self._recorder.note_precision(output)
        if self._open_calls or output is None:
            return
        tensors = list(_tensors_in(output))
        self._recorder.record_output(module, tensors)
        self._count_nodes(tensors)
        # Losses and transforms are modules too, but calling one is no step.
        self._recorder.forward_calls += has_parameters(module)
        self._add_point()

    def _wrap_backward(self) -> None:
        backward = torch.autograd.backward

        @functools.wraps(backward)
        def observed(tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any) -> None:
            if self._finished or not self._is_script_level():
                return backward(tensors, grad_tensors, *args, **kwargs)
            roots = list(_tensors_in(tensors))
            self._count_nodes(roots)
            given = grad_tensors if isinstance(grad_tensors, list | tuple) else [grad_tensors] * len(roots)
            for root, gradient in zip(roots, given, strict=False):
                if gradient is None and root.numel() == 1:
                    self._recorder.record_loss(root.detach())
            backward(tensors, grad_tensors, *args, **kwargs)
            self._recorder.record_backward(roots)
            return self._add_point()

        torch.autograd.backward = observed

    def _wrap_optimizer_construction(self) -> None:
        construct = Optimizer.__init__

        @functools.wraps(construct)
        def observed(optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> None:
            construct(optimizer, *args, **kwargs)
            self._recorder.add_optimizer(optimizer)

        Optimizer.__init__ = observed  # type: ignore[assignment,method-assign]

    def _before_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        if not self._is_script_level() or _is_inner_step(sys._getframe(1)):
            return None
        if self._finished:
            self._stop()
        # With a closure, as in Lightning and L-BFGS, the gradients come to exist inside the step.
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": self._then_take_gradients(kwargs["closure"], optimizer)}
        if len(args) > 1 and callable(args[1]):
            return (args[0], self._then_take_gradients(args[1], optimizer), *args[2:]), kwargs
        self._take_gradients(optimizer)
        return None

    def _then_take_gradients(self, closure: Callable[..., Any], optimizer: Optimizer) -> Callable[..., Any]:
        def observed(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            self._take_gradients(optimizer)
            return loss

        return observed

    def _take_gradients(self, optimizer: Optimizer) -> None:
        held = self._recorder.held_by(optimizer)
        self._recorder.record_gradients(held)
        self._replay.exchange(held)

    def _after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if self._is_script_level() and not _is_inner_step(sys._getframe(1)):
            self._recorder.end_step(self._recorder.held_by(optimizer))
            self._count_nodes([])
            self._add_point()
            self._stop_at_limit(self._recorder.optimizer_steps)

    def _count_nodes(self, tensors: list[torch.Tensor], *, thorough: bool = False) -> None:
        self._most_nodes = max(self._most_nodes, self._nodes.count(tensors, thorough=thorough))

    def _add_point(self) -> None:
        recorder = self._recorder
        point = Point(recorder.optimizer_steps, recorder.forward_calls, *self._meter.read(), self._most_nodes)
        append_record(self._folder.timeline, point)
        self._most_nodes = 0


def _is_inner_step(hook_caller: FrameType) -> bool:
    """Whether a wrapper or a subclass is calling the step that it builds on, which runs the hooks a second time."""
    frame = hook_caller.f_back
    while frame is not None and frame.f_code is not hook_caller.f_code:
        frame = frame.f_back
    return frame is not None


def _tensors_in(value: object, depth: int = _DEEPEST_OUTPUT) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item, depth - 1)
    elif depth and hasattr(type(value), "__dataclass_fields__"):
        yield from _tensors_in(getattr(value, "__dict__", None), depth - 1)
