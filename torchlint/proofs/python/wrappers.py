"""What the standard library's decorators and `partial` make of a function."""

from __future__ import annotations

from torchlint.proofs.libraries import switches
from torchlint.proofs.python import calls, unknown
from torchlint.proofs.state.objects import (
    NOTHING,
    SCALAR,
    UNKNOWN,
    Arguments,
    BoundMethod,
    Class,
    Key,
    Value,
    Wrapper,
)
from torchlint.proofs.state.visit import Visit

KINDS = {
    "builtins.property": "property",
    "builtins.staticmethod": "staticmethod",
    "builtins.classmethod": "classmethod",
    "functools.partial": "partial",
}
DESCRIPTORS = frozenset({"property", "staticmethod", "classmethod"})
METHODS = frozenset({"setter", "getter", "deleter"})


def wrap(visit: Visit, kind: str, arguments: Arguments) -> Value:
    wrapper = visit.heap.make(Wrapper, kind, visit.site())
    visit.write(wrapper, Key.INNER, arguments.get(0) if kind == "partial" else arguments.everything)
    if kind == "partial":
        given = arguments.without_first()
        visit.write(wrapper, "args", visit.tuple_of(*given.positional).alone)
        if given.more_positional:
            visit.write(wrapper, "args", visit.collection("tuple", given.more_positional).alone)
        keywords = visit.collection("dict", given.more_keywords)
        for keyword, value in given.keywords.items():
            visit.store(keywords, keyword, value)
        visit.write(wrapper, "keywords", keywords.alone)
    return wrapper.alone


def call(visit: Visit, wrapper: Wrapper, arguments: Arguments) -> Value:
    inner = visit.read(wrapper, Key.INNER)
    if wrapper.kind == "transparent":
        for each in arguments.get(0) - UNKNOWN if inner else ():  # `wraps` copies the attributes.
            visit.store(each, None, NOTHING.union(*map(visit.load, inner)))
        return arguments.get(0)
    if wrapper.kind == "type":  # Of something that is no instance of the project's classes.
        return unknown.run(visit, arguments.everything)
    if wrapper.kind in switches.KINDS:
        return switches.call(visit, wrapper, arguments)
    if wrapper.kind == "partial":
        arguments = _completed(visit, wrapper, arguments)
    return calls.call(visit, inner, arguments)


def _completed(visit: Visit, partial: Wrapper, later: Arguments) -> Arguments:
    whole = Arguments(keywords=dict(later.keywords), more_keywords=later.more_keywords)
    calls.spread(visit, whole, visit.read(partial, "args"))
    for value in later.positional:
        whole.add(value)
    whole.more_positional |= later.more_positional
    calls.spread_keywords(visit, whole, visit.read(partial, "keywords"))
    return whole


def describe(visit: Visit, wrapper: Wrapper, cls: Class, instances: Value) -> Value:
    """Reading a descriptor from `instances`, or from the class if there are none."""
    inner = visit.read(wrapper, Key.INNER)
    if wrapper.kind == "staticmethod":
        return inner
    if wrapper.kind == "classmethod":
        return NOTHING.union(*(visit.heap.make(BoundMethod, each, cls.alone).alone for each in inner))
    if not instances:
        return wrapper.alone
    return calls.call(visit, inner - SCALAR, Arguments.of(instances))
