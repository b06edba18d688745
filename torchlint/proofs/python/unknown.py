"""Code out of sight. It may call, change, keep and backpropagate whatever it is given, then or later."""

from __future__ import annotations

from functools import partial

from torchlint.proofs.libraries import switches, tensors
from torchlint.proofs.python import attributes, calls, classes, iteration
from torchlint.proofs.state.heap import contents, named_cells
from torchlint.proofs.state.objects import (
    DROPPED,
    GRAPH_TEXT,
    KEPT,
    NOTHING,
    ROUTINES,
    UNKNOWN,
    Arguments,
    BoundMethod,
    BuiltinMethod,
    Class,
    Function,
    GraphKind,
    Imported,
    Instance,
    Iterator,
    Key,
    Object,
    Scalar,
    Tensor,
    TensorMethod,
    Unknown,
    Value,
    Wrapper,
    only,
)
from torchlint.proofs.state.visit import CALLED_BACK, SWITCHED, Unproved, Visit

_ACTIVE = (Function, BoundMethod, BuiltinMethod, TensorMethod, Wrapper, Class, Instance, Iterator)


def run(visit: Visit, given: Value = NOTHING) -> Value:
    """Whatever the prover does not interpret comes here."""
    visit.obligation.on_unknown(visit)
    escape(visit, given)
    return UNKNOWN


def escape(visit: Visit, value: Value) -> None:
    pending = list(value)
    for each in pending:
        if each in DROPPED or each in GRAPH_TEXT:
            raise Unproved(visit.describe("hands the graph to code that is out of sight"))
        if isinstance(each, (Scalar, Unknown, GraphKind, Imported)) or each.fields.has_escaped:
            continue
        each.fields.has_escaped = True
        pending += contents(each)
        if isinstance(each, Tensor):
            visit.heap.add(each, Key.GRAPH, KEPT)
            tensors.overwrite(visit, each.alone, at_any_time=True)
        elif isinstance(each, Class):  # Anything in it may be replaced but its methods.
            for name, member in named_cells(each).items():
                visit.heap.add(each, name, NOTHING if member == only(member, Class, *ROUTINES) else UNKNOWN)
        else:
            for key in (Key.ANY, Key.ALL, Key.KEYS, Key.HOOKS):
                visit.heap.add(each, key, UNKNOWN)
        if isinstance(each, Wrapper):
            visit.program.leaked_mode |= switches.mode_of(each)
        if isinstance(each, _ACTIVE):
            visit.program.start(("escaped", each), visit.scope, partial(_use, each, visit.node))


def _closure(visit: Visit, function: Function) -> Value:
    found, scope = NOTHING, function.scope
    if scope.parent is None:
        return found
    free = sorted(visit.program.index_of(function.node).names - visit.program.variables_of(function.node).local)
    while scope.parent is not None:
        found, scope = found.union(*(visit.read(scope, name) for name in free)), scope.parent
    return found


def _use(escaped: Object, cause: object, visit: Visit) -> None:
    visit.node = cause  # type: ignore[assignment]
    visit.mode |= SWITCHED | CALLED_BACK
    visit.handlers.append({})  # It may catch what they raise.
    anything = Arguments.any_of(UNKNOWN)
    if isinstance(escaped, Function):
        escape(visit, _closure(visit, escaped))
    if isinstance(escaped, Iterator):
        escape(visit, iteration.items(visit, escaped.alone))
    elif isinstance(escaped, Instance):
        for name in classes.member_names(visit, escaped.cls):
            escape(visit, attributes.load(visit, escaped.alone, name))
    else:
        escape(visit, calls.call(visit, escaped.alone, anything))
