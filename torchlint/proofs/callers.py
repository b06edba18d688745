"""Who may run the edited code: functions that nothing in sight calls, and outsiders."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Iterable
from functools import partial

from torchlint.proofs.importers import is_run_by_name
from torchlint.proofs.python import attributes, calls, classes, iteration
from torchlint.proofs.state.heap import cell_of, contents, named_cells
from torchlint.proofs.state.objects import (
    DROPPED,
    NOTHING,
    UNKNOWN,
    Arguments,
    BoundMethod,
    Class,
    Function,
    Imported,
    Instance,
    Iterator,
    Key,
    Object,
    Scalar,
    Scope,
    Value,
    only,
)
from torchlint.proofs.state.visit import IMAGINED, Activation, Unproved, Visit, WholeProgram


def reaching(program: WholeProgram) -> list[Activation]:
    """The activations during which the edited code runs."""
    return with_callers(program.obligation.edited)


def with_callers(activations: Iterable[Activation]) -> list[Activation]:
    found = list(activations)
    for activation in found:
        found += [caller for caller in activation.callers if caller not in found]
    return found


def call_the_uncalled(program: WholeProgram) -> bool:
    """Have outsiders call each function that nothing in sight calls, if it holds the edit or names what leads to it.

    Whether there was any.
    """
    objects = list(program.heap.objects.values())
    called = {activation.function.node for activation in program.activations.values() if activation.function}
    leading = _leading_names(program, objects)
    count, edited = len(program.activations), set(program.obligation.nodes)
    for function in objects:
        if isinstance(function, Function) and function.node not in called:
            index = program.index_of(function.node)
            holds_edit = function.scope.path == program.project.path and not edited.isdisjoint(
                index.nodes(*map(type, edited))
            )
            if holds_edit or not (leading.isdisjoint(index.names) and leading.isdisjoint(index.strings)):
                call_from_outside(program, function)
    return len(program.activations) > count


def _leading_names(program: WholeProgram, objects: list[Object]) -> set[str]:
    """Under which the edited code can be called, and what it leaves behind be read."""
    found: set[str] = set()
    wanted = {activation.function.node for activation in reaching(program) if activation.function}
    holders = holders_of(
        objects, lambda each: each.alone == DROPPED or (isinstance(each, Function) and each.node in wanted)
    )
    for each in objects:
        if isinstance(each, (Instance, Class, Scope)):
            found.update(name for name, value in named_cells(each).items() if not holders.isdisjoint(value))
    return found


def _inside(holder: Object) -> Value:
    found = contents(holder)
    if type(holder) is BoundMethod:
        return found | holder.function.alone
    if type(holder) is Function and holder.scope.parent is not None:
        return found | holder.scope.alone
    if type(holder) is Instance:
        return found | holder.cls.alone
    return found | cell_of(holder, Key.BASES).value if type(holder) is Class else found


def holders_of(objects: list[Object], is_wanted: Callable[[Object], bool]) -> set[Object]:
    """The wanted objects, and all from which one of them can be reached."""
    found = {each for each in (*DROPPED, *objects) if is_wanted(each)}
    others = {each: _inside(each) for each in objects if not isinstance(each, (Scalar, Imported))}
    while fresh := [holder for holder, inside in others.items() if not found.isdisjoint(inside)]:
        found.update(fresh)
        for holder in fresh:
            del others[holder]
    return found


def call_from_outside(program: WholeProgram, function: Function) -> None:
    program.start(("outside", function), function.scope, partial(_call_from_outside, function))


def _call_from_outside(function: Function, visit: Visit) -> None:
    visit.node, anything = function.node, Arguments.any_of(UNKNOWN)
    visit.mode = IMAGINED
    callee, owner = function.alone, function.owner
    if owner and isinstance(function.node, ast.FunctionDef) and function.node in owner.node.body:
        made = (each for each in visit.heap.objects.values() if isinstance(each, Instance))
        instances: Value = frozenset(each for each in list(made) if owner in classes.ancestry(visit, each.cls))
        instances = frozenset(
            each for each in instances if getattr(each, "site", None) != visit.site()
        ) or classes.instantiate(visit, owner, anything)
        members = visit.read(owner, function.node.name)
        callee = attributes.bind(visit, members, owner, instances)
    result = calls.call(visit, callee, anything)
    iteration.items(visit, only(result, Iterator))


def check_pickles(program: WholeProgram) -> None:
    """Whoever loads an object can run its methods, under hooks of their own, without importing its class."""
    methods = (each for each in reaching(program) if each.function and each.function.owner)
    owners = only((each for method in methods for each in next(iter(method.arguments.values()), ())), Instance)
    is_possible = owners and program.pickled
    if is_possible and holders_of(list(program.heap.objects.values()), owners.__contains__) & program.pickled:
        raise Unproved("its object is saved whole, and whoever loads that may run it")


def check_what_outsiders_get(program: WholeProgram, imported: dict[str, bool], is_loaded_by_name: bool) -> None:
    """A module that can be imported has callers out of sight, who get what its functions return and leave behind."""

    def is_open(path: str) -> bool:
        in_package = bool(path) and (program.project.module_at(os.path.dirname(path)) or "").endswith("__init__.py")
        return is_loaded_by_name or imported.get(path, True) or in_package

    holders = holders_of(list(program.heap.objects.values()), lambda each: each.alone == DROPPED)
    running = reaching(program)
    for activation in running:
        function = activation.function
        is_entry = any(caller.is_outside for caller in activation.callers)
        if function and (is_entry or (is_open(function.scope.path) and function.scope.parent is None)):
            result = activation.scope.fields.cells.get(Key.RESULT)
            if not holders.isdisjoint(NOTHING.union(result.value if result else (), *activation.arguments.values())):
                name = getattr(function.node, "name", "lambda")
                program.obligation.on_exported(f"`{name}` leaves the graph to its callers, who may be out of sight")
    scripts = {activation.scope for activation in running if program.activations.get(activation.scope) is activation}
    for scope in program.modules.values():
        if scope in holders and (
            is_run_by_name(program.project) or (scope.path.endswith(".ipynb") and imported.get(scope.path))
            if scope in scripts
            else is_open(scope.path) or not scripts
        ):
            name = next((name for name, value in named_cells(scope).items() if not holders.isdisjoint(value)), "it")
            program.obligation.on_exported(f"the graph stays in `{name}`, which code out of sight can import")
