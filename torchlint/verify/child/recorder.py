"""Writing down what the script computes: outputs, losses, gradients, parameters and buffers."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from torchlint.verify.child import arrays
from torchlint.verify.child.graph_nodes import leaves_of
from torchlint.verify.child.modules import Modules, Named
from torchlint.verify.job import RunFolder, append_record
from torchlint.verify.results import TOLERANCE, Digest, Kind, Result, StepEnd

HALF_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2}
_VALUES_PER_STEP = 4096
_VALUES_AT_END = 2**18
_FIRST_STEPS = 32
_FIRST_CALLS = 128
_MOST_FREE_LEAVES = 256


def is_sampled(number: int, first: int) -> bool:
    """True up to `first`, then ever more rarely, so that the records grow with the logarithm of the run."""
    return number <= first or number % 2 ** (number // (first // 4)).bit_length() == 0


class Recorder:
    def __init__(self, folder: RunFolder) -> None:
        self.optimizer_steps = 0
        self.forward_calls = 0
        self._folder = folder
        self._process = os.getpid()
        self._finished = False
        self._modules = Modules(on_death=self._record_final_state)
        self._tolerance = TOLERANCE
        self._calls: Counter[str] = Counter()
        self._eval_calls: Counter[str] = Counter()
        self._forward_calls_at_backward = 0
        self._optimizer_numbers = WeakIdKeyDictionary()
        self._optimizers_made = 0
        self._held = WeakIdKeyDictionary()
        self._free_leaf_keys = WeakIdKeyDictionary()
        self._free_leaves_seen: Counter[str] = Counter()
        self._free_leaf_results: dict[tuple[Kind, str], Result] = {}

    def install(self) -> None:
        self._modules.install()

    @property
    def has_optimizer(self) -> bool:
        return self._optimizers_made > 0

    def add_optimizer(self, optimizer: Optimizer) -> None:
        if optimizer not in self._optimizer_numbers:
            self._optimizers_made += 1
            self._optimizer_numbers[optimizer] = self._optimizers_made
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                self._held[parameter] = True

    def note_precision(self, tensor: torch.Tensor) -> None:
        """Under autocast a float32 gradient is only as precise as the half-precision values behind it."""
        self._tolerance = max(self._tolerance, HALF_TOLERANCES.get(tensor.dtype, 0))

    def record_output(self, module: nn.Module, tensors: Sequence[torch.Tensor]) -> None:
        key, label = self._modules.identify(module)
        self._calls[key] += 1
        self._eval_calls[key] += not module.training
        # Evaluation is rare, and would otherwise tend to fall between the sampled steps.
        if self._is_sampled_call(key) or (not module.training and is_sampled(self._eval_calls[key], _FIRST_CALLS)):
            for part, tensor in enumerate(tensors):
                if (digest := self._digest(tensor)) is not None:
                    self._write(Result(Kind.OUTPUT, key, label, digest, self._calls[key], part, optional=True))

    def record_loss(self, loss: torch.Tensor) -> None:
        self._calls["loss"] += 1
        if self._is_sampled_call("loss") and (digest := self._digest(loss.reshape(()))) is not None:
            self._write(Result(Kind.LOSS, "loss", "", digest, self._calls["loss"], optional=True))

    def record_backward(self, roots: Sequence[torch.Tensor]) -> None:
        """With no optimizer to say when gradients are complete, take them after each backward."""
        self._forward_calls_at_backward = self.forward_calls
        if self.has_optimizer:
            return
        state = list(self._modules.state())
        if is_sampled(self.forward_calls, _FIRST_STEPS):
            for result in self._gradients(state, _VALUES_PER_STEP, call=self.forward_calls):
                self._write(result)
        owned = {id(named.tensor) for named in state}
        for leaf in leaves_of(roots):
            if id(leaf) not in owned:
                self._record_free_leaf(leaf)

    def held_by(self, optimizer: Optimizer) -> list[Named]:
        self.add_optimizer(optimizer)
        owned = {id(named.tensor): named for named in reversed(list(self._modules.state()))}
        held = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        free = [parameter for parameter in held if id(parameter) not in owned]
        for index, parameter in enumerate(free):
            key = f"tensor {index} of optimizer #{self._optimizer_numbers[optimizer]}"
            owned[id(parameter)] = Named(Kind.PARAMETER, key, key, parameter)
        return [owned[id(parameter)] for parameter in held]

    def record_gradients(self, held: list[Named]) -> None:
        if self._is_sampled_step():
            for result in self._gradients(held, _VALUES_PER_STEP):
                self._write(result)

    def end_step(self, held: list[Named]) -> None:
        if self._is_sampled_step():
            buffers = [named for named in self._modules.state() if named.kind is Kind.BUFFER]
            for result in self._values([*held, *buffers], _VALUES_PER_STEP):
                self._write(result)
        self._close_step()
        self.optimizer_steps += 1

    def finish(self) -> None:
        self._close_step()
        self._record_final_state(list(self._modules.state()))
        if not self.has_optimizer:
            for result in self._free_leaf_results.values():
                append_record(self._folder.final_results, result)
        self._finished = True

    def _close_step(self) -> None:
        self._write(StepEnd(dict(self._calls), self.forward_calls, self._forward_calls_at_backward))
        self._calls.clear()

    def _record_final_state(self, state: list[Named]) -> None:
        if self._finished or os.getpid() != self._process:
            return
        results = list(self._values(state, _VALUES_AT_END))
        if not self.optimizer_steps:
            counted = [named for named in state if not self.has_optimizer or named.tensor in self._held]
            results += self._gradients(counted, _VALUES_AT_END)
        for result in results:
            append_record(self._folder.final_results, result)

    def _record_free_leaf(self, leaf: torch.Tensor) -> None:
        """A tensor outside any module is known by its first value, since a rewrite may add leaves of its own."""
        if leaf not in self._free_leaf_keys:
            digest = self._digest(leaf)
            if digest is None or self._free_leaves_seen.total() >= _MOST_FREE_LEAVES:
                return
            first_value = hashlib.sha256(digest.values.tobytes()).hexdigest()
            self._free_leaves_seen[first_value] += 1
            # Later leaves may be computed values, which rounding alone would give another key.
            optional = self._calls["loss"] > 1
            self._free_leaf_keys[leaf] = f"{first_value} #{self._free_leaves_seen[first_value]}", optional
        key, optional = self._free_leaf_keys[leaf]
        label = f"a tensor of shape {tuple(leaf.shape)}"
        for kind, tensor in ((Kind.GRADIENT, leaf.grad), (Kind.PARAMETER, leaf)):
            digest = None if tensor is None else self._digest(tensor)
            self._free_leaf_results[kind, key] = Result(kind, key, label, digest, optional=optional)

    def _values(self, state: Iterable[Named], limit: int) -> Iterable[Result]:
        for kind, key, label, tensor in state:
            if (digest := self._digest(tensor, limit)) is not None:
                yield Result(kind, key, label, digest)

    def _gradients(self, state: Iterable[Named], limit: int, call: int = 0) -> Iterable[Result]:
        for kind, key, label, tensor in state:
            if kind is Kind.PARAMETER and tensor.is_leaf:
                digest = None if tensor.grad is None else self._digest(tensor.grad, limit)
                yield Result(Kind.GRADIENT, key, label, digest, call, optional=call > 0)

    def _digest(self, tensor: torch.Tensor, limit: int = _VALUES_PER_STEP) -> Digest | None:
        array = arrays.read(tensor)
        if array is None:
            return None
        tolerance = max(self._tolerance, HALF_TOLERANCES.get(tensor.dtype, 0))
        return Digest.of(array, limit, tolerance if array.dtype.kind == "f" else 0)

    def _is_sampled_step(self) -> bool:
        return is_sampled(self.optimizer_steps + 1, _FIRST_STEPS)

    def _is_sampled_call(self, key: str) -> bool:
        return self._is_sampled_step() and is_sampled(self._calls[key], _FIRST_CALLS)

    def _write(self, record: Result | StepEnd) -> None:
        append_record(self._folder.step_results, record)
