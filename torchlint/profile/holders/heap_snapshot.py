"""A walk forwards from the program's names to its tensors."""

from __future__ import annotations

import heapq
import sys
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch

from torchlint.profile.holders.frames import variables
from torchlint.profile.holders.paths import Access, AccessPath, Via, item_text
from torchlint.profile.holders.references import ITEMS, Reference, References, namespace, references_for
from torchlint.profile.recording.stacks import OWN_FILES, Stacks

_MOST_OBJECTS = 300_000
_LONGEST_PATH = 40
# Costs, which decide between two ways to one object. An outer frame's name lasts longer, so it is the likelier holder.
_STEP = 4
_PRIVATE_STEP = 11
_INNER_FRAME = 5
_LIBRARY_FRAME = 1_000
_LATE_ITEM = 2_000
_EARLY_ITEMS = 2_000

Referrer = tuple[Any, Via, object]
"""The link before it, and a reference without its target. The first link has its function's name there."""


class Root(NamedTuple):
    cost: int
    scope: str
    reference: Reference


class Sighting(NamedTuple):
    tensor: torch.Tensor
    link: Referrer
    rank: tuple[int, int]
    """Lower for the name that a user would look to first."""
    array_bytes: int | None
    """Of the NumPy array that it was reached through."""


@dataclass
class HeapSnapshot:
    """It refers to all that it has seen, so drop it before the script goes on."""

    stacks: Stacks
    optimizers: list[torch.optim.Optimizer] = field(default_factory=list)
    visited: dict[int, object] = field(default_factory=dict)
    _references: dict[type, References | None] = field(default_factory=dict)
    _instances: dict[int, tuple[object, bool, Referrer]] = field(default_factory=dict)
    _users_types: dict[type, bool] = field(default_factory=dict)

    def walk(self, roots: Iterable[Root]) -> Iterator[Sighting]:
        """Every reference to a tensor from an object that no earlier walk has entered."""
        queue: list[tuple[int, int, int, int, Referrer, object, int | None]] = []
        order = 0
        for cost, scope, (via, name, value) in roots:
            order += 1
            queue.append((cost, order, cost, 0, (scope, via, name), value, None))
        heapq.heapify(queue)
        known, visited = self._references, self.visited
        while queue and len(visited) < _MOST_OBJECTS:
            cost, _, root_cost, depth, link, value, array_bytes = heapq.heappop(queue)
            kind = type(value)
            if issubclass(kind, torch.Tensor):
                yield Sighting(value, link, (root_cost, cost), array_bytes)  # type: ignore[arg-type]
            if id(value) in visited or depth > _LONGEST_PATH:
                continue
            visited[id(value)] = value
            if self._is_users(kind) and _is_roundabout(link):
                link = ("", Via.INSTANCE, f"<{kind.__name__}>")
            if kind is types.FunctionType:
                link, depth = self._without_repeats(value.__code__, link, depth)  # type: ignore[attr-defined]
            elif self._is_users(kind) and not issubclass(kind, torch.nn.Module):
                link, depth = self._without_repeats(kind, link, depth)
            if issubclass(kind, torch.optim.Optimizer):
                self.optimizers.append(value)  # type: ignore[arg-type]
            if kind is not np.ndarray or array_bytes is None:
                array_bytes = value.nbytes if kind is np.ndarray else None  # type: ignore[attr-defined]
            for position, (via, name, target) in enumerate(self._references_of(value)):
                if known.get(type(target), True) is None and not isinstance(target, type | types.ModuleType):
                    continue
                is_private = via is Via.CLOSURE or (via not in ITEMS and type(name) is str and name[:1] in "_<")
                further = _LATE_ITEM if position > _EARLY_ITEMS else _PRIVATE_STEP if is_private else _STEP
                order += 1
                entry = (cost + further, order, root_cost, depth + 1, (link, via, name), target, array_bytes)
                heapq.heappush(queue, entry)

    def _without_repeats(self, kind: object, link: Referrer, depth: int) -> tuple[Referrer, int]:
        """All the nodes of a linked list, a tree or a chain of wrappers get the path of its second."""
        above, steps = link[0], 1
        while type(above) is tuple and self._instances.get(id(above), (None,))[0] is not kind:
            above, steps = above[0], steps + 1
        is_repeat = type(above) is tuple
        if is_repeat and self._instances[id(above)][1]:
            return above, depth - steps
        self._instances[id(link)] = kind, is_repeat, link
        return link, depth

    def _references_of(self, value: Any) -> Iterable[Reference]:
        kind = type(value)
        if issubclass(kind, type):
            return namespace(list(vars(value).items()), Via.ATTRIBUTE) if self._is_users(value) else ()
        if kind not in self._references:
            self._references[kind] = references_for(kind)
        references = self._references[kind]
        try:
            return list(references(value)) if references else ()
        except Exception:  # Another thread is changing it, or its class is stranger than its bases say.
            return ()

    def _is_users(self, kind: type) -> bool:
        if kind not in self._users_types:
            name = vars(kind).get("__module__")
            self._users_types[kind] = any(each.get("__name__") == name for each in self.stacks.namespaces.values())
        return self._users_types[kind]


def _is_roundabout(link: Referrer) -> bool:
    """Whether an object's class says more than the way to it: `self`, or a way through a library's private names."""
    before, via, name = link
    if type(before) is not tuple:
        return via is Via.LIBRARY or name == "self"
    is_private = False
    while type(before) is tuple:
        if via is not Via.ATTRIBUTE:
            return False
        is_private = is_private or str(name).startswith("_")
        before, via, name = before
    return is_private or via is Via.LIBRARY


def roots_of(stacks: Stacks, threads: Iterable[list[FrameType]]) -> Iterator[Root]:
    """The user's globals, and the variables of each thread's frames, which come outermost first."""
    stacks.find_users_modules()
    for names in list(stacks.namespaces.values()):
        module_name = str(names.get("__name__"))
        is_main = module_name in ("__main__", "__mp_main__")
        for via, name, value in namespace(list(names.items()), Via.GLOBAL):
            yield Root(0 if is_main else 1, "", (via, name if is_main else f"{module_name}.{name}", value))
    yield Root(_INNER_FRAME, "", (Via.INSTANCE, "<the exception being handled>", sys.exc_info()[1]))
    for frames in threads:
        cost = 0
        for depth, frame in enumerate(frames):
            code = frame.f_code
            scope = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
            if stacks.is_users_file(code.co_filename):
                cost += _INNER_FRAME * bool(code.co_varnames)
                arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
                for name, value in variables(frame).items():
                    yield Root(cost, scope, (Via.ARGUMENT if name in arguments else Via.LOCAL, name, value))
            elif not code.co_filename.startswith(OWN_FILES):
                for name, value in variables(frame).items():
                    # What a module is about to return gets its name from the caller.
                    if name != "result" or frame.f_globals.get("__name__") != torch.nn.Module.__module__:
                        yield Root(_LIBRARY_FRAME + depth, scope, (Via.LIBRARY, name, value))


def path_of(link: Referrer) -> AccessPath:
    steps = []
    before, via, name = link
    while type(before) is tuple:
        if via in ITEMS or type(name) is int:
            steps.append(Access(item_text(name), via))
        elif type(name) is list:  # The key of a ModuleDict.
            steps.append(Access(item_text(name[0]), via))
        else:
            steps.append(Access(f".{name}" if name else "", via))
        before, via, name = before
    steps.append(Access(str(name), via, before))
    return tuple(reversed(steps))
