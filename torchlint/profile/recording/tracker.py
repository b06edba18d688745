"""The record of every storage: where it was made, when it was last used and when it was released.

`record` runs after nearly every operator, so it is written for speed, and avoids `id`, which raises an audit event.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch._C import _current_autograd_node, _current_graph_task_id
from torch._C._autograd import _get_sequence_nr
from torch.nn import Parameter

from torchlint.profile.recording.ledger import Ledger
from torchlint.profile.recording.operators import Operator
from torchlint.profile.recording.piles import Time
from torchlint.profile.recording.sites import Allocation, Site
from torchlint.profile.recording.stacks import Stack, Stacks
from torchlint.profile.recording.storages import Locate, storages_of
from torchlint.profile.results import Role

OLD = 3
"""The age, in passes, from which a storage is no longer part of the step that made it."""
_LONG_WAIT = 8
_REMEMBERED_NODES = 1 << 16
_MOST_VIEWS = 100
_MOST_SOURCES = 32
_LAST_OUTPUT = 3
_FULL_PRECISION = (torch.float32, torch.float64)
_PARAMETERS, _GRADIENTS = Role.PARAMETERS, Role.GRADIENTS

Untracked = list[tuple[Tensor, UntypedStorage]]


class _Thread(threading.local):
    next_node = 0
    """Autograd numbers the nodes of each thread apart."""


class Tracker:
    """It holds no tensor and no storage. Call its methods with `lock` held."""

    def __init__(self, stacks: Stacks, locate: Locate) -> None:
        self.stacks = stacks
        self.lock = threading.RLock()
        self.ledgers: dict[str, Ledger] = {}
        self.alive: dict[int, Allocation] = {}
        self.now = 0
        self.passes = 0
        self.steps = 0
        self.parameter_reads = 0
        self.has_updated = False
        """Whether an optimizer has made a step."""
        self.step_ends: deque[int] = deque(maxlen=4)
        self.notable: Site | None = None
        """Set when a site's pile rises, or it allocates near the peak."""
        self._locate = locate
        # A release can come at any instant and in any thread, so it only queues its record.
        self._released: deque[Allocation] = deque()
        self._on_release = self._released.append
        self._sites: dict[tuple[object, ...], Site] = {}
        self._node_stacks: list[Stack | None] = [None] * _REMEMBERED_NODES
        self._thread = _Thread()
        self._backward = -1
        self._backward_end = 0
        self._is_in_backward = False
        self._made_by_backward: dict[int, Allocation] = {}

    @property
    def time(self) -> Time:
        return Time(self.now, self.passes, self.steps, self.parameter_reads)

    def set_steps(self, steps: int) -> None:
        if steps != self.steps:
            self.steps = steps
            self.step_ends.append(self.now)

    def stack_of_node(self, node: Any) -> Stack | None:
        return self._node_stacks[int(node._sequence_nr()) % _REMEMBERED_NODES]

    def settle(self, *, in_backward: bool = False) -> None:
        """Enter the releases since the last operator. They count as having come before the next one."""
        released, alive = self._released, self.alive
        while released:
            allocation = released.popleft()
            if alive.get(allocation.key) is allocation:
                del alive[allocation.key]
                self._made_by_backward.pop(allocation.key, None)
                site = allocation.site
                site.ledger.release(allocation, self.now + 1, self.passes)
                if in_backward and (age := self.passes - allocation.born_pass) >= OLD and age > site.backward_age:
                    site.backward_age = age

    def end_backward(self) -> None:
        self.settle(in_backward=True)
        for allocation in self._made_by_backward.values():
            allocation.role = _GRADIENTS
        self._made_by_backward.clear()

    def forget(self, storage: UntypedStorage) -> None:
        """It counts as released, and as new with whatever size it has when an operator next meets it."""
        if (allocation := self.alive.get(storage._cdata)) is not None:
            allocation.holder = None
            self._released.append(allocation)
            self.settle()

    def share_with_fork(self) -> None:
        for site in self.ledgers["cpu"].sites if "cpu" in self.ledgers else ():
            if site.count and site.role is Role.OTHER and not site.was_loaded:
                site.is_shared = True

    def touch(self, tensor: Tensor) -> None:
        """A use that is no operator, such as saving to a file."""
        for storage in storages_of(tensor):
            if (allocation := self.alive.get(storage._cdata)) is not None:
                if self.passes - allocation.used_pass > _LONG_WAIT:
                    allocation.end_wait(self.now)
                allocation.used, allocation.used_pass = self.now, self.passes
                allocation.site.was_read = True
                allocation.site.reused += self.passes - allocation.born_pass >= OLD

    def record(self, operator: Operator, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """Called after an operator, while its inputs and outputs are all alive."""
        task = _current_graph_task_id()
        in_backward = task != -1
        if self._released:
            self.settle(in_backward=in_backward)
        self.now += 1
        if in_backward:
            if task > self._backward:
                self._backward, self._is_in_backward = task, True
                self.passes += 1
        elif self._is_in_backward:
            self._is_in_backward, self._backward_end = False, self.now - 1
            self.passes += 1
        stack = None
        if _get_sequence_nr() != self._thread.next_node:
            stack = self._note_new_nodes(operator.writes and bool(inputs) and inputs[0]._is_view())
        unknown: Untracked = []
        read = self._known(inputs, unknown)
        if in_backward and operator.writes and read and read[0].role is _GRADIENTS:
            del read[0]  # Adding to a gradient is no use of it: one that nothing else reads is idle.
        sources = self._use(operator, read, in_backward, stack is not None) if read else None
        if outputs and inputs and outputs[0] is inputs[0] and len(outputs) == 1:
            written = read[:1]
        else:
            written = self._known(outputs, unknown)
        if sources:
            for allocation in written:
                allocation.sources = sources
        if unknown:
            has_graph = stack is not None and torch.is_grad_enabled()
            # What a checkpoint recomputes has a stack of its own.
            in_backward = in_backward and not has_graph
            stack = (self._stack_of_running_node() if in_backward else stack) or self.stacks.at(sys._getframe(2))
            self._allocate(unknown, (stack, operator, in_backward, has_graph), read, sources or None)

    def record_failure(self, operator: Operator, inputs: list[Tensor]) -> Stack:
        """An operator could not allocate. The last moment becomes what is alive now."""
        self.record(operator, inputs, [])
        for ledger in self.ledgers.values():
            self.now += 1
            ledger.add_moment(self.now, ledger.sites[-1], self.steps, self.passes)
        return self._stack_of_running_node() or self.stacks.at(sys._getframe())

    def _note_new_nodes(self, writes_into_view: bool) -> Stack:
        """What these nodes allocate in backward will belong to this line. All but the last are of views."""
        # No further out than the dispatch mode: in a device's backward thread, that has no Python caller.
        stack, next_node, thread = self.stacks.at(sys._getframe(3)), _get_sequence_nr(), self._thread
        first = thread.next_node if 0 < next_node - thread.next_node < _MOST_VIEWS else next_node - 1
        for node in range(first, next_node):
            self._node_stacks[node % _REMEMBERED_NODES] = stack
        thread.next_node = next_node
        if writes_into_view:
            # A write into a view gets its node, `CopySlices`, only after the operator.
            self._node_stacks[next_node % _REMEMBERED_NODES] = stack
            thread.next_node += 1
        return stack

    def _stack_of_running_node(self) -> Stack | None:
        node = _current_autograd_node()
        return None if node is None else self.stack_of_node(node)

    def _known(self, tensors: list[Tensor], unknown: Untracked) -> list[Allocation]:
        known, alive = [], self.alive
        for tensor in tensors:
            for storage in storages_of(tensor):
                allocation = alive.get(storage._cdata)
                if allocation is None or allocation() is not storage or allocation.nbytes != storage.nbytes():
                    unknown.append((tensor, storage))
                    continue
                if type(tensor) is not Tensor and allocation.role is not _PARAMETERS and isinstance(tensor, Parameter):
                    allocation.role, allocation.site.has_weights = _PARAMETERS, True
                known.append(allocation)
        return known

    def _use(self, operator: Operator, read: list[Allocation], in_backward: bool, makes_node: bool) -> dict[Site, int]:
        """Returns the old storages that the result is made from, unless this operator puts them to work."""
        is_work = in_backward or operator.is_model_work
        sources: dict[Site, int] = {}
        for allocation in read:
            site = allocation.site
            if allocation.role is _PARAMETERS:
                is_work = True
                if not in_backward and not operator.writes and operator.name != "clone":
                    self.parameter_reads += 1
                    if allocation.read_pass == self.passes:
                        self.passes += 1
                    allocation.read_pass = self.passes
            if self.passes - allocation.used_pass > _LONG_WAIT:
                allocation.end_wait(self.now)
            allocation.used, allocation.used_pass = self.now, self.passes
            if in_backward:
                site.was_in_backward = allocation.was_in_backward = True
            else:
                site.was_read = True
            if age := self.passes - allocation.born_pass:
                if makes_node and site.has_graph and not 0 < self._backward_end < allocation.born:
                    site.is_carried = True
                if age >= OLD:
                    site.reused += 1
                    if age > sources.get(site, 0):
                        sources[site] = age
                    if in_backward:
                        site.after_backward = True
                        if age > site.backward_age:
                            site.backward_age = age
            if allocation.sources and len(sources) < _MOST_SOURCES:
                sources = allocation.sources | sources
        if operator.name == "copy_" and read[0].role is _PARAMETERS:
            read[-1].site.was_loaded = True
        if is_work and sources:
            for site, age in sources.items():
                if age > site.served_age:
                    site.served_age = age
            return {}
        return sources

    def _allocate(
        self,
        unknown: Untracked,
        origin: tuple[Stack, Operator, bool, bool],
        read: list[Allocation],
        sources: dict[Site, int] | None,
    ) -> None:
        now, passes = self.now, self.passes
        grown: dict[Ledger, Site] = {}
        for position, (tensor, storage) in enumerate(unknown):
            key, nbytes = storage._cdata, storage.nbytes()
            if (earlier := self.alive.get(key)) is not None:
                if earlier() is storage and earlier.nbytes == nbytes:  # The operator has it twice.
                    continue
                del self.alive[key]  # It was resized, or another thread has released it just now.
                earlier.site.ledger.release(earlier, now, passes)
            if (located := self._locate(storage)) is None:
                continue
            device, size = located
            site_key = (origin, position if position < _LAST_OUTPUT else _LAST_OUTPUT, device)
            site = self._sites.get(site_key) or self._sites.setdefault(site_key, self._new_site(origin, device, tensor))
            allocation = self.alive[key] = Allocation(storage, self._on_release)
            allocation.born_pass = allocation.used_pass = passes
            extended = _extended(read, site, size) if site.operator.joins else None
            if extended is not None:
                site, allocation.born_pass = extended.site, extended.born_pass
            allocation.key, allocation.site, allocation.nbytes, allocation.size = key, site, nbytes, size
            is_parameter = type(tensor) is not Tensor and isinstance(tensor, Parameter)
            allocation.role = _PARAMETERS if is_parameter else site.role
            allocation.born = allocation.used = now
            allocation.read_pass, allocation.was_in_backward = -1, False
            allocation.sources, allocation.holder = sources, None
            if site.in_backward:
                self._made_by_backward[key] = allocation
            if site.add(size, (now, passes, self.steps, self.parameter_reads), extended is not None):
                self.notable = site
            grown[site.ledger] = site
        for ledger, site in grown.items():
            if ledger.add_moment(now, site, self.steps, passes):
                self.notable = self.notable or site

    def _new_site(self, origin: tuple[Stack, Operator, bool, bool], device: str, tensor: Tensor) -> Site:
        stack, operator, in_backward, has_graph = origin
        ledger = self.ledgers.get(device) or self.ledgers.setdefault(device, Ledger())
        if stack.in_optimizer:
            role = Role.OPTIMIZER
        elif stack.copies_parameter:
            role = Role.PARAMETERS
        else:
            role = Role.ACTIVATIONS if has_graph or in_backward or stack.in_module else Role.OTHER
        is_full = tensor.dtype in _FULL_PRECISION
        site = Site(len(ledger.sites), ledger, stack, operator, role, in_backward, has_graph, is_full)
        site.has_weights = stack.copies_parameter
        ledger.sites.append(site)
        return site


def _extended(read: list[Allocation], site: Site, size: int) -> Allocation | None:
    """The earlier result of the same line that a join makes longer, as in `outputs = cat([outputs, batch])`."""
    for allocation in read:
        origin = allocation.site
        if (
            size // 2 <= allocation.size < size
            and origin.operator.joins
            and origin.ledger is site.ledger
            and origin.stack.places == site.stack.places
            and origin.stack.within == site.stack.within
        ):
            return allocation
    return None
