"""Runs a program under real torch, and compares what two runs computed."""

import contextlib
import io
import math
import warnings
from dataclasses import dataclass, field

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook


@dataclass
class Outcome:
    error: str | None = None
    printed: list = field(default_factory=list)
    tensors: dict = field(default_factory=dict)
    """The gradients at each optimizer step, then each module's last gradients, parameters and buffers."""


def run(program, **given):
    """`program` is a text or a syntax tree. Each keyword becomes one of its globals."""
    outcome, output, namespace = Outcome(), io.StringIO(), {"__name__": "__main__", **given}

    def record_gradients(optimizer, args, kwargs):
        for parameter in optimizer.param_groups[0]["params"]:
            outcome.tensors[f"stepped gradient {len(outcome.tensors)}"] = _copy(parameter.grad)

    # `enable_grad` and `fork_rng` undo the program's global switches.
    with (
        _one_thread(),
        torch.enable_grad(),
        torch.random.fork_rng(devices=[]),
        register_optimizer_step_pre_hook(record_gradients),
        contextlib.redirect_stdout(output),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        try:
            exec(compile(program, "<generated>", "exec"), namespace)
        except Exception as error:
            outcome.error = f"{type(error).__name__}: {error}"
    outcome.printed = output.getvalue().split()
    seen = set()
    for name, module in namespace.items():
        # By its first name only, since a fix may move a later alias into a function.
        if isinstance(module, torch.nn.Module) and module not in seen:
            seen.add(module)
            outcome.tensors |= {f"{name}.{key}.grad": _copy(value.grad) for key, value in module.named_parameters()}
            outcome.tensors |= {f"{name}.{key}": value for key, value in module.state_dict().items()}
    return outcome


def difference(before, after):
    """The first way in which `after` differs, beyond the order of float summation, or None."""
    if after.error:
        return after.error
    for name, tensor in before.tensors.items():
        if not _same_tensor(tensor, after.tensors.get(name)):
            return f"{name} differs"
    if len(before.printed) != len(after.printed) or not all(map(_same_number, before.printed, after.printed)):
        return f"printed {after.printed} instead of {before.printed}"
    return None


@contextlib.contextmanager
def _one_thread():
    """On tensors this small, more threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _copy(gradient):
    return None if gradient is None else gradient.detach().clone()


def _same_tensor(one, other):
    if one is None or other is None:
        return one is other
    return one.shape == other.shape and one.dtype == other.dtype and torch.allclose(one, other, rtol=1e-3, atol=1e-5)


def _same_number(one, other):
    return math.isclose(float(one), float(other), rel_tol=1e-3, abs_tol=1e-5)
