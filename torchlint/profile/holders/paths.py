"""The way from a name to an object, written as the user would write it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum, auto
from typing import NamedTuple


class Via(IntEnum):
    """What kind of reference a step follows."""

    GLOBAL = auto()
    LOCAL = auto()
    ARGUMENT = auto()
    LIBRARY = auto()
    """A name in a library's code."""
    INSTANCE = auto()
    """No good name, so the object's class."""
    CYCLE = auto()
    """No name: garbage that refers to itself."""
    ATTRIBUTE = auto()
    ITEM = auto()
    BOUNDED_ITEM = auto()
    BOUNDED_ATTRIBUTE = auto()
    """Of an object that also has a number named like a capacity."""
    DATASET = auto()
    SUBMODULE = auto()
    WEIGHT = auto()
    GRADIENT = auto()
    OPTIMIZER_STATE = auto()
    STALE_STATE = auto()
    """An entry of an optimizer's state whose key is no longer among its parameters."""
    REPEATER = auto()
    HOOK = auto()
    CLOSURE = auto()
    PARTIAL = auto()
    GENERATOR = auto()
    TRACEBACK = auto()
    CACHE = auto()
    BOUNDED_CACHE = auto()
    NUMPY = auto()


class Access(NamedTuple):
    text: str
    via: Via
    scope: str = ""
    """For a local name, its function."""

    @property
    def is_item(self) -> bool:
        return self.text.startswith("[")


AccessPath = tuple[Access, ...]
_ANY_ITEM = "[*]"
_LONGEST_KEY = 40


def item_text(key: object) -> str:
    if type(key) is int or (type(key) is str and len(key) <= _LONGEST_KEY):
        return f"[{key!r}]"
    return _ANY_ITEM


def shape_of(path: AccessPath) -> AccessPath:
    """What the paths to the items of one container have in common."""
    return tuple([Access(_ANY_ITEM, step.via) if step.text[:1] == "[" else step for step in path])


def unify(paths: Iterable[AccessPath]) -> AccessPath:
    """One path that covers them all: `[*]` where only a subscript differs, and cut where anything else does."""
    unified = []
    for steps in zip(*paths, strict=False):
        first = steps[0]
        if all(step == first for step in steps):
            unified.append(first)
        elif all(step.is_item for step in steps):
            unified.append(first._replace(text=_ANY_ITEM))
        else:
            break
    return tuple(unified)


def dominant(weighted: Iterable[tuple[AccessPath, int]]) -> AccessPath:
    """The longest path that leads to most of the weight."""
    paths = list(weighted)
    total, depth = sum(weight for _, weight in paths), 0
    while True:
        branches: dict[AccessPath, list[tuple[AccessPath, int]]] = defaultdict(list)
        for path, weight in paths:
            if len(path) > depth:
                branches[shape_of(path[depth : depth + 1])].append((path, weight))
        best = max(branches.values(), key=lambda branch: sum(weight for _, weight in branch), default=[])
        steps = unify(path[depth : depth + 1] for path, _ in best)
        # Which weight of a module is the largest says nothing, and neither does "any of its layers".
        is_vague = any(step.via is Via.WEIGHT or step == Access(_ANY_ITEM, Via.SUBMODULE) for step in steps)
        if is_vague or 3 * sum(weight for _, weight in best) <= 2 * total:
            return unify(path[: max(depth, 1)] for path, _ in paths if depth or path[0] == paths[0][0][0])
        paths, depth = best, depth + 1


def container_of(path: AccessPath) -> AccessPath:
    """Up to the first subscript: the thing that a user would clear or delete."""
    end = next((index for index, step in enumerate(path) if step.is_item), len(path))
    return path[:end]


def written(path: AccessPath) -> str:
    text = "".join(step.text for step in path)
    return f"{path[0].scope}(): {text}" if path[0].via is Via.LIBRARY and path[0].scope else text
