"""Holders, and what to do about them, in words."""

from __future__ import annotations

from torchlint.profile.holders.holder import Holder
from torchlint.profile.holders.paths import AccessPath, Via, written

_MOST_OTHERS = 2
# The first whose kind of reference lies on the path says what the holder is.
_MECHANISMS: tuple[tuple[tuple[Via, ...], str, str], ...] = (
    (
        (Via.CYCLE,),
        "no name leads to it, but it is in a reference cycle, which only the garbage collector frees",
        "break the cycle, or make one of its references a weakref",
    ),
    ((Via.HOOK,), "a hook keeps it", "register the hook once, or call remove() on its handle"),
    (
        (Via.TRACEBACK,),
        "an exception's traceback keeps the variables of its frames",
        "keep the message and not the exception, and retry outside the except block",
    ),
    (
        (Via.GENERATOR,),
        "an unfinished generator keeps its variables",
        "close or drop the generator when you are done with it",
    ),
    (
        (Via.CACHE, Via.BOUNDED_CACHE),
        "a cache keeps its arguments and results",
        "give it a small maxsize, or clear it (a tensor is a key by identity, not by value)",
    ),
    (
        (Via.STALE_STATE,),
        "an optimizer's state keeps the parameters that were replaced",
        "delete their entries from its state",
    ),
    (
        (Via.REPEATER,),
        "itertools.cycle keeps every item, to repeat it",
        "write `while True: yield from loader`, which also shuffles anew",
    ),
    (
        (Via.CLOSURE,),
        "a bound method or a closure keeps it",
        "let the closure take only the values that it needs, or drop it",
    ),
    ((Via.PARTIAL,), "a partial keeps its arguments", "bind only what the call needs, or drop the partial after it"),
)


def named(holder: Holder | None) -> str | None:
    if holder is None or not holder.path:
        return None
    return graph_of(holder.path) if holder.is_graph else written(holder.path)


def graph_of(path: AccessPath) -> str:
    return f"the graph of {written(path)}"


def mechanism(holder: Holder | None) -> tuple[str, str | None]:
    """What to add to the problem, and the remedy, if the way in which it is held says more than its path."""
    if holder is None or holder.is_graph:
        return "", None
    if holder.viewed:
        noun, copy = ("NumPy views", ".copy()") if holder.passes(Via.NUMPY) else ("views", ".clone()")
        share = "under 1%" if 100 * holder.viewed < holder.bytes else f"{holder.viewed / holder.bytes:.0%}"
        return f": {noun} of {share} keep their whole base", f"store a {copy} of the part that you need, or its .item()"
    for vias, how, remedy in _MECHANISMS:
        if holder.passes(*vias):
            return f": {how}", remedy
    return "", None


def also(paths: list[AccessPath], words: str) -> str:
    names = list(dict.fromkeys(written(path) for path in paths if path))
    more = f" and {len(names) - _MOST_OTHERS} more" if len(names) > _MOST_OTHERS else ""
    return f" ({words} {', '.join(names[:_MOST_OTHERS])}{more})" if names else ""
