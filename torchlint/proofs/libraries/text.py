"""The text and the pickle of a tensor say whether it has a graph. Once that is dropped, they may only be shown."""

from __future__ import annotations

import re
from string import Formatter

from torchlint.proofs.state.objects import (
    DROPPED,
    GRAPH_TEXT,
    SCALAR,
    BoundMethod,
    BuiltinMethod,
    Constant,
    Imported,
    Key,
    Object,
    PackageData,
    Scalar,
    Tensor,
    Value,
)
from torchlint.proofs.state.visit import Visit, remembered
from torchlint.tables import effects

_TEXT_FIELD = re.compile(r"%(\(.*?\))?[^a-zA-Z%]*[hlL]?[ars]")


@remembered
def tells_of_graph(visit: Visit, value: Value) -> bool:
    """Whether the dropped graph, or its text, is anywhere inside a value."""
    found = list(value)
    for each in found:
        if type(each) is Tensor and visit.read(each, Key.GRAPH) >= DROPPED:
            return True
        if not isinstance(each, Scalar):
            inner = (each.receivers if type(each) is BoundMethod else visit.load(each)) - value
            value |= inner
            found += inner
    return value >= GRAPH_TEXT


def of(visit: Visit, value: Value, *, is_numeric: bool = False) -> Value:
    """Its text. In a format for numbers, a tensor gives only its number."""
    shown = frozenset([each for each in value if not (is_numeric and type(each) is Tensor)])
    if shown <= SCALAR or not tells_of_graph(visit, shown):
        return SCALAR
    visit.program.has_graph_text = True
    return SCALAR | GRAPH_TEXT


def by_percent(visit: Visit, templates: Value, given: Value) -> Value:
    is_numeric = all(type(each) is Constant and not _TEXT_FIELD.search(str(each.value)) for each in templates)
    return SCALAR if is_numeric else of(visit, templates | given)


def by_format(visit: Visit, template: Scalar, given: Value) -> Value:
    try:
        fields = Formatter().parse(str(template.value) if isinstance(template, Constant) else "{}")
        is_numeric = all(name is None or (spec and "{" not in spec and not how) for _, name, spec, how in fields)
    except ValueError:
        is_numeric = False
    return of(visit, template.alone | given, is_numeric=is_numeric)


def forbid(visit: Visit, value: Value) -> None:
    """The program takes the value apart, or keeps it where it is not followed."""
    if value >= GRAPH_TEXT:
        visit.gap("uses the text of a tensor, which would lose its `grad_fn`")


def may_take(callee: Object) -> bool:
    """Whether a function of a package only shows the text that it is given, or puts it into another."""
    if isinstance(callee, Imported):
        return callee.name in effects.TO_TEXT or effects.only_shows(callee.name)
    if isinstance(callee, BuiltinMethod) and isinstance(callee.receiver, PackageData):
        return not callee.receiver.keeps and callee.name in effects.SHOWING_METHODS
    return isinstance(callee, BuiltinMethod) and isinstance(callee.receiver, Scalar) and callee.name == "format"


def capture(visit: Visit) -> None:
    """The program may get back what it shows."""
    visit.write(_output(visit), Key.HOOKS, SCALAR)


def _output(visit: Visit) -> PackageData:
    return visit.heap.make(PackageData, "output", None)


def write_out(visit: Visit, given: Value, *, is_shown: bool) -> None:
    """A package reads a value, and may save it or make text of it."""
    if (not is_shown or visit.read(_output(visit), Key.HOOKS)) and tells_of_graph(visit, given):
        visit.gap("may record whether the tensor has a graph, for code that reads it back")
