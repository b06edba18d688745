"""Writing down what the script computes: outputs, losses, gradients, parameters and buffers."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from torchlint.runtime.child.hooks import has_parameters
from torchlint.runtime.child.session import Session
from torchlint.runtime.records import append_record
from torchlint.verify.child import arrays
from torchlint.verify.child.graph_nodes import leaves_of
from torchlint.verify.child.modules import Modules, Named
from torchlint.verify.results import TOLERANCE, Array, Digest, Kind, Result, ResultFiles, StepEnd

HALF_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2}
_TF32_TOLERANCE = 5e-3
_VALUES_PER_STEP = 4096
_VALUES_AT_END = 2**18
_FIRST_STEPS = 32
_FIRST_CALLS = 128
_MOST_FREE_LEAVES = 256
_SLOW_SETTINGS = ("lr", "weight_decay")
"""A change in these can take many steps to move a weight by more than rounding does."""


def is_sampled(number: int, first: int) -> bool:
    """True up to `first`, then ever more rarely, so that the records grow with the logarithm of the run."""
    return number <= first or number % 2 ** (number // (first // 4)).bit_length() == 0


class _Totals:
    """Statistics of some arrays that do not depend on how their elements are shared out among them."""

    def __init__(self) -> None:
        self.elements = 0
        self._sum, self._least, self._greatest = 0.0, np.inf, -np.inf

    def add(self, array: Array) -> None:
        self.elements += array.size
        with np.errstate(all="ignore"):
            self._sum += float(array.sum(dtype=None if array.dtype.kind == "f" else np.float64))
            self._least = np.minimum(self._least, array.min())
            self._greatest = np.maximum(self._greatest, array.max())

    def values(self) -> Array:
        return np.array([self._sum / self.elements, self._least, self._greatest])


def _may_use_tf32(module: nn.Module) -> bool:
    """cuDNN does by default, and matrix products if the script asks."""
    matmul = torch.backends.cuda.matmul
    is_asked = matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32
    return bool(is_asked) or isinstance(module, nn.modules.conv._ConvNd | nn.RNNBase)


def _tolerance_for(tensor: torch.Tensor, least: float) -> float:
    is_rounded = tensor.is_floating_point() or tensor.is_complex() or tensor.is_quantized
    return max(least, HALF_TOLERANCES.get(tensor.dtype, 0)) if is_rounded else 0


class ResultRecorder:
    def __init__(self, session: Session, files: ResultFiles) -> None:
        self.modules = Modules(on_death=self._record_final_state)
        self.tolerance = TOLERANCE
        self.unreadable: str | None = None
        self._session = session
        self._files = files
        self._finished = False
        self._totals: dict[tuple[str, str, int], _Totals] = defaultdict(_Totals)
        self._calls: Counter[str] = Counter()
        self._eval_calls: Counter[str] = Counter()
        self._forward_calls_at_backward = 0
        self._optimizer_numbers = WeakIdKeyDictionary()
        self._optimizers_made = 0
        self._held = WeakIdKeyDictionary()
        self._free_leaf_keys = WeakIdKeyDictionary()
        self._free_leaves_seen: Counter[str] = Counter()
        self._free_leaf_results: dict[tuple[Kind, str], Result] = {}

    def add_optimizer(self, optimizer: Optimizer) -> None:
        if optimizer not in self._optimizer_numbers:
            self._optimizers_made += 1
            self._optimizer_numbers[optimizer] = self._optimizers_made
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                self._held[parameter] = True

    def note_precision(self, module: nn.Module, output: object) -> None:
        """Under autocast, or with TF32, a float32 gradient is only as precise as the values behind it."""
        if isinstance(output, torch.Tensor):
            self.tolerance = max(self.tolerance, HALF_TOLERANCES.get(output.dtype, 0))
        if self._session.device.kind == "cuda" and self.tolerance < _TF32_TOLERANCE and _may_use_tf32(module):
            self.tolerance = _TF32_TOLERANCE

    def record_output(self, module: nn.Module, tensors: Sequence[torch.Tensor]) -> None:
        key, label = self.modules.identify(module)
        self._calls[key] += 1
        self._eval_calls[key] += not module.training
        # Evaluation is rare, and would otherwise tend to fall between the sampled steps.
        is_kept = self._is_sampled_call(key) or (
            not module.training and is_sampled(self._eval_calls[key], _FIRST_CALLS)
        )
        # A loss, which is a mean over its batch, does not add up over the batch's parts.
        is_totalled = has_parameters(module) and (self._is_sampled_step() or not module.training)
        for part, tensor in enumerate(tensors if is_kept or is_totalled else ()):
            if (array := self._read(tensor, label)) is not None:
                if is_kept:
                    digest = Digest.of(array, _VALUES_PER_STEP, _tolerance_for(tensor, self.tolerance))
                    self._write(Result(Kind.OUTPUT, key, label, digest, self._calls[key], part, optional=True))
                if is_totalled and array.size > 1:
                    self._totals[key, label, part].add(array)

    def record_loss(self, loss: torch.Tensor) -> None:
        self._calls["loss"] += 1
        if self._is_sampled_call("loss") and (digest := self.digest(loss.reshape(()))) is not None:
            self._write(Result(Kind.LOSS, "loss", "", digest, self._calls["loss"], optional=True))

    def record_backward(self, roots: Sequence[torch.Tensor]) -> None:
        """With no optimizer to say when gradients are complete, take them after each backward."""
        self._forward_calls_at_backward = self._session.forward_calls
        if self._session.has_optimizer:
            return
        state = list(self.modules.state())
        if is_sampled(self._session.forward_calls, _FIRST_STEPS):
            for result in self._gradients(state, _VALUES_PER_STEP, call=self._session.forward_calls):
                self._write(result)
        owned = {id(named.tensor) for named in state}
        for leaf in leaves_of(roots):
            if id(leaf) not in owned:
                self._record_free_leaf(leaf)

    def held_by(self, *optimizers: Optimizer) -> list[Named]:
        owned = {id(named.tensor): named for named in reversed(list(self.modules.state()))}
        found = []
        for optimizer in optimizers:
            self.add_optimizer(optimizer)
            held = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            free = [parameter for parameter in held if id(parameter) not in owned]
            for index, parameter in enumerate(free):
                key = f"tensor {index} of optimizer #{self._optimizer_numbers[optimizer]}"
                owned[id(parameter)] = Named(Kind.PARAMETER, key, key, parameter)
            found += [owned[id(parameter)] for parameter in held]
        return found

    def record_update(self, optimizer: Optimizer) -> None:
        """The gradients and the settings that it is about to use."""
        if not self._is_sampled_step():
            return
        held = self.held_by(optimizer)
        for result in self._gradients(held, _VALUES_PER_STEP):
            self._write(result)
        names = {id(named.tensor): named for named in held}
        for group in optimizer.param_groups:
            # By its first trained weight, since a repair may regroup them or leave the frozen ones out.
            first = next((names[id(each)] for each in group["params"] if each.grad is not None), None)
            for name in _SLOW_SETTINGS:
                if first and isinstance(value := group.get(name), int | float):
                    digest = Digest.of(np.array(float(value)), 1, TOLERANCE)
                    key, label = f"{first.key} {name}", f"{name} of {first.label}"
                    self._write(Result(Kind.SETTING, key, label, digest, optional=True))

    def end_step(self, held: list[Named]) -> None:
        if self._is_sampled_step():
            buffers = [named for named in self.modules.state() if named.kind is Kind.BUFFER]
            for result in self._values([*held, *buffers], _VALUES_PER_STEP):
                self._write(result)
        self._close_step()

    def finish(self, *, is_complete: bool) -> None:
        if is_complete:
            self._close_step()
            self._record_final_state(list(self.modules.state()))
            for result in () if self._session.has_optimizer else self._free_leaf_results.values():
                append_record(self._files.final, result)
        self._finished = True

    def _close_step(self) -> None:
        for (key, label, part), totals in self._totals.items():
            digest = Digest.of(totals.values(), _VALUES_PER_STEP, self.tolerance)
            self._write(Result(Kind.OUTPUT, key, label, digest, part=part, optional=True, elements=totals.elements))
        self._totals.clear()
        self._write(StepEnd(dict(self._calls), self._session.forward_calls, self._forward_calls_at_backward))
        self._calls.clear()

    def _record_final_state(self, state: list[Named]) -> None:
        if self._finished:
            return
        results = list(self._values(state, _VALUES_AT_END))
        if not self._session.optimizer_steps:
            counted = [named for named in state if not self._session.has_optimizer or named.tensor in self._held]
            results += self._gradients(counted, _VALUES_AT_END)
        for result in results:
            append_record(self._files.final, result)

    def _record_free_leaf(self, leaf: torch.Tensor) -> None:
        """A tensor outside any module is known by its first value, since a rewrite may add leaves of its own."""
        if leaf not in self._free_leaf_keys:
            digest = self.digest(leaf)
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
            digest = None if tensor is None else self.digest(tensor)
            self._free_leaf_results[kind, key] = Result(kind, key, label, digest, optional=optional)

    def _values(self, state: Iterable[Named], limit: int) -> Iterable[Result]:
        for kind, key, label, tensor in state:
            if (digest := self.digest_of_state(tensor, limit, label)) is not None:
                yield Result(kind, key, label, digest, optional=" copy #" in key)

    def _gradients(self, state: Iterable[Named], limit: int, call: int = 0) -> Iterable[Result]:
        for kind, key, label, tensor in state:
            if kind is Kind.PARAMETER and tensor.is_leaf:
                digest = None if tensor.grad is None else self.digest(tensor.grad, limit, label)
                yield Result(Kind.GRADIENT, key, label, digest, call, optional=call > 0)

    def digest(self, tensor: torch.Tensor, limit: int = _VALUES_PER_STEP, label: str | None = None) -> Digest | None:
        array = self._read(tensor, label)
        return None if array is None else Digest.of(array, limit, _tolerance_for(tensor, self.tolerance))

    def digest_of_state(
        self, tensor: torch.Tensor, limit: int = _VALUES_PER_STEP, label: str | None = None
    ) -> Digest | None:
        """It is as precise as its own type, until an output or a gradient has been seen to round otherwise."""
        array = self._read(tensor, label)
        return None if array is None else Digest.of(array, limit, _tolerance_for(tensor, TOLERANCE))

    def _read(self, tensor: torch.Tensor, label: str | None) -> Array | None:
        try:
            return arrays.read(tensor)
        except arrays.HiddenValues:
            self.unreadable = self.unreadable or label
            return None

    def _is_sampled_step(self) -> bool:
        return is_sampled(self._session.optimizer_steps + 1, _FIRST_STEPS)

    def _is_sampled_call(self, key: str) -> bool:
        return self._is_sampled_step() and is_sampled(self._calls[key], _FIRST_CALLS)

    def _write(self, record: Result | StepEnd) -> None:
        append_record(self._files.steps, record)
