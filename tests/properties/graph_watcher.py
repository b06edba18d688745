"""Records what autograd really did during a run: which nodes were built where, kept, and executed by a backward.

A node is known by its sequence number, which torch counts up as it builds them.
"""

import contextlib
import weakref
from dataclasses import dataclass
from unittest import mock

import torch


@dataclass(frozen=True)
class Evaluation:
    """One evaluation of the watched expression."""

    nodes: range
    backwards: range
    """Indices into `Watcher.backwards`."""


class _Tap(torch.autograd.Function):
    """An identity node, which only the store that it is handed to can keep alive or lead a backward to."""

    @staticmethod
    def forward(ctx, value):
        return value.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Watcher:
    def __init__(self):
        self.backwards = []
        """For each backward pass, the nodes that it executed."""
        self.evaluations = []
        self.stores = 0
        self.taps = set()
        self.most_stores_alive = 0
        self._live_taps = []

    def executed(self, start=0, stop=None):
        return set().union(*self.backwards[start:stop])

    def enter(self):
        return torch._C._autograd._get_sequence_nr(), len(self.backwards)

    def leave(self, entered, value):
        self.evaluations.append(Evaluation(*map(range, entered, self.enter())))
        return value

    def begin_store(self):
        self.stores += 1

    def tap(self, value):
        if type(value) is tuple:
            return tuple(map(self.tap, value))
        if not (torch.is_tensor(value) and value.grad_fn):
            return value
        with torch.enable_grad():
            value = _Tap.apply(value)
        self.taps.add(value.grad_fn._sequence_nr())
        self._live_taps.append((self.stores, weakref.ref(value.grad_fn)))
        alive = {store for store, node in self._live_taps if node() is not None}
        self.most_stores_alive = max(self.most_stores_alive, len(alive))
        return value

    @contextlib.contextmanager
    def watching_backwards(self):
        with (
            mock.patch.object(torch.autograd, "backward", self._watched(torch.autograd.backward)),
            mock.patch.object(torch.autograd, "grad", self._watched(torch.autograd.grad)),
        ):
            yield

    def _watched(self, differentiate):
        def watched(roots, *args, **kwargs):
            executed = set()
            self.backwards.append(executed)
            with contextlib.ExitStack() as hooks:
                # Hooks, since `grad` executes only a part of what it can reach.
                for node in _reachable([roots] if torch.is_tensor(roots) else roots):
                    number = node._sequence_nr()
                    hooks.enter_context(node.register_prehook(lambda _, number=number: executed.add(number)))
                return differentiate(roots, *args, **kwargs)

        return watched


def _reachable(roots):
    """The nodes behind `roots`, except those of leaves, which every graph shares."""
    seen, pending = set(), [root.grad_fn for root in roots]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen and not hasattr(node, "variable"):
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return seen
