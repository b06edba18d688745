"""One interpretation of a program, its activations, and one visit to an activation's code."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, Concatenate, NoReturn, ParamSpec, TypeVar

from torchlint.project.index import Index
from torchlint.project.view import Project
from torchlint.proofs.state.heap import Heap, Memo, Task, cell_of, is_marked, join, named_cells
from torchlint.proofs.state.objects import (
    GRAPH_TEXT,
    NOTHING,
    SCALAR,
    UNKNOWN,
    Class,
    Collection,
    Constant,
    Function,
    Key,
    Object,
    PackageData,
    Scalar,
    Scope,
    Value,
    only,
)
from torchlint.proofs.state.variables import variables_of

if TYPE_CHECKING:
    from torchlint.proofs.obligations.base import Obligation

MAX_STEPS = 200_000
"""Reads of the heap, which bound the time that a proof takes."""
_MAX_DEPTH = 20
_MAX_QUOTED = 50

# The bits of a mode, which a call passes on to its callee.
EDITED = 1
"""The code runs inside what the fix edits."""
SWITCHED = 2
"""Grad may be off."""
AUTOCAST = 4
CALLED_BACK = 8
"""No call in sight runs it, so it may run while the edited code runs."""
IMAGINED = 16
"""It runs under a call that stands for those of outsiders."""
IMPLICIT = 32
"""It runs under a special method such as `__len__`, which the edited code may call unseen."""

Bindings = dict[str, Value]
P = ParamSpec("P")
T = TypeVar("T")


class Unproved(Exception):
    """Its text is the gap."""

    def __init__(self, gap: str, calls: Iterable[ast.AST | None] = ()) -> None:
        super().__init__(gap)
        self.calls = frozenset(calls)
        """If it lies in the edited code: where, and the calls that lead there."""


class TooLarge(Unproved):
    """So it would be for any other claim about the file."""


class Harm(Unproved):
    """Code in sight would raise after the edit."""


@dataclass(eq=False)
class Activation(Task):
    """The summary of a module's top level, or of a function for one mode and kind of arguments."""

    program: WholeProgram
    scope: Scope
    mode: int = 0
    function: Function | None = None
    is_outside: bool = False
    """It stands for code out of sight."""
    is_guarded: bool = False
    """A caller may catch what it raises."""
    arguments: Bindings = field(default_factory=dict)
    callers: dict[Activation, set[ast.AST | None]] = field(default_factory=dict)
    loop_heads: dict[ast.AST, Bindings] = field(default_factory=dict)
    memos: dict[Hashable, Memo] = field(default_factory=dict)
    unresolved: set[ast.AST] = field(default_factory=set)
    given_up: set[ast.AST] = field(default_factory=set)


class WholeProgram:
    """All that the interpretation for one claim has found so far."""

    def __init__(
        self, project: Project, obligation: Obligation, scripts: Iterable[str], escape: Callable[[Visit, Value], None]
    ) -> None:
        self.escape = escape
        """What becomes of a value that is stored where code out of sight can reach it."""
        self.project = project
        self.obligation = obligation
        self.scripts = dict.fromkeys(scripts)
        """The files that may be run as `__main__`."""
        self.heap = Heap()
        self.activations: dict[Hashable, Activation] = {}
        self.modules: dict[str, Scope] = {}
        self.variants: dict[ast.AST, set[Hashable]] = {}
        """For each function, the ways of calling it that have summaries of their own."""
        self.package_members: dict[str, Value] = {}
        self.answers: dict[Hashable, Memo] = {}
        self.variables_of = cache(variables_of)
        self.index_of = cache(Index)
        self.skipped: set[str] = set()
        """Attributes that are assigned in a branch that may not be taken, and so may never be set."""
        self.leaked_mode = 0
        """Switches that last beyond a block in sight."""
        self.has_graph_text = False
        self.compared = self.heap.make(Collection, "set", "compared")
        """All that is hashed, sorted or searched for. Any object's comparisons may get any of it."""
        self.import_path = self.heap.make(Collection, "list", "sys.path")
        """Grows with each module that changes where imports are looked for. Not by strings, which the heap merges."""
        self.added_folders: list[list[str]] = []
        """What each of their changes may add."""
        self.pickled: Value = NOTHING
        self.edited_calls: set[ast.Call] = set()
        self.edited_values: set[Value] = set()
        """Those of the variables that the edited code reads."""
        self.steps = self.depth = 0

    def start(self, key: Hashable, scope: Scope, run: Callable[[Visit], object], *, is_outside: bool = True) -> None:
        """Have `run` interpreted, once for each key, as code that nothing in sight calls."""
        if key not in self.activations:
            task = Activation(lambda task: run(Visit(task)), self, scope, is_outside=is_outside)
            self.activations[key] = task
            self.heap.due.append(task)

    def release(self) -> None:
        """Break the cycles, since linting pauses the collector."""
        for each in (*self.heap.objects.values(), *self.activations.values(), self.heap, self):
            vars(each).clear()

    def run_now(self, activation: Activation) -> None:
        """A callee's first pass comes before the rest of its caller. Later ones wait, and take in more at once."""
        if not activation.has_run and self.depth < _MAX_DEPTH:
            self.depth += 1
            self.heap.run(activation)
            self.depth -= 1

    def settle(self) -> None:
        """Interpret until nothing grows. A name that then still has no value may have any."""
        while self.heap.due:
            while self.heap.due:
                if (task := self.heap.due.popleft()).is_due:
                    self.heap.run(task)
                if self.obligation.deferred:
                    raise self.obligation.deferred
            for activation in self.activations.values():
                if activation.unresolved:
                    activation.given_up |= activation.unresolved
                    self.heap.schedule(activation)


@dataclass
class Jumps:
    breaks: list[Bindings | None] = field(default_factory=list)
    continues: list[Bindings | None] = field(default_factory=list)


class Visit:
    """One pass over an activation. Its variables follow the order of statements, and the heap does not."""

    def __init__(self, activation: Activation) -> None:
        self.activation = activation
        self.program = activation.program
        self.heap = activation.program.heap
        self.obligation = activation.program.obligation
        self.scope: Scope = activation.scope
        self.mode = activation.mode
        self.own = variables_of(self.scope.node) if self.scope.parent and self.scope.node else None
        """The variables of the function, if it is one."""
        self.node: ast.AST | None = activation.scope.node
        """What is being interpreted: it names the objects that are made, and is quoted in a gap."""
        self.bindings: Bindings = dict(activation.arguments)
        self.is_live = True
        self.loops: list[Jumps] = []
        self.handlers: list[Bindings] = []
        """For each block that may catch an exception, all that the variables have held in it."""
        self.defining: Class | None = None
        self.comprehended: set[str] = set()
        self.entered: ast.AST | None = None
        """The call that is a `with` item or a decorator."""
        self.visiting: set[Hashable] = set()
        self.functions_entered = self.with_depth = 0
        self.memo = Memo(activation)
        activation.unresolved.clear()

    @property
    def is_edited(self) -> bool:
        return bool(self.mode & EDITED) and not self.obligation.deferred

    def gap(self, predicate: str) -> NoReturn:
        raise self.gap_for(predicate)

    def gap_for(self, predicate: str) -> Unproved:
        return Unproved(self.describe(predicate), self._edited_calls() if self.is_edited else ())

    def _edited_calls(self) -> set[ast.AST | None]:
        found, running = {self.node}, [self.activation]
        for activation in running:
            for caller, nodes in activation.callers.items() if activation.mode & EDITED else ():
                found |= nodes
                running += [] if caller in running else [caller]
        return found

    def describe(self, predicate: str) -> str:
        """A sentence about the code that is being interpreted."""
        file = os.path.basename(self.scope.path)
        text = file if self.node is None or isinstance(self.node, ast.Module) else quoted(self.node)
        is_elsewhere = self.scope.path != self.program.project.path
        return f"`{text}`{f' in {file}' if is_elsewhere else ''} {predicate}"

    def summarise(self, key: Hashable, run: Callable[[Visit], object]) -> None:
        """Have `run` interpreted once for each key and mode, however many places lead to it. It has no result."""
        mode = self.mode & self.obligation.minded_modes
        activations, key, node = self.program.activations, (key, mode), self.node
        if key not in activations:

            def start(activation: Activation) -> None:
                visit = Visit(activation)
                visit.node = node
                run(visit)

            scope = self.heap.make(Scope, self.scope.path, None, self.scope, key)
            activations[key] = Activation(start, self.program, scope, mode)
            self.heap.due.append(activations[key])
        activations[key].is_guarded |= bool(self.handlers)
        activations[key].callers.setdefault(self.activation, set()).add(node)
        self.program.run_now(activations[key])

    def once(self, run: Callable[..., T], node: ast.AST, *operands: Any) -> T:
        """`run(self, node, *operands)`, unless it has run before and all that it read is the same."""
        if self.memo.inputs is not None:  # The one around it has to know what is read.
            return run(self, node, *operands)
        memos, key, inputs = self.activation.memos, (run, node), (self.mode, operands)
        memo = memos.get(key)
        if memo is not None and not memo.is_stale and memo.inputs == inputs:
            bindings = self.bindings
            for name, value in memo.variables.items():
                if (now := bindings.get(name)) is not value and now != value:
                    break
            else:
                return memo.result  # type: ignore[no-any-return]
        outer = self.memo
        self.memo = memo = memos[key] = Memo(self.activation, inputs)
        memo.result = result = run(self, node, *operands)
        self.memo = outer
        return result

    def variable(self, name: str) -> Value | None:
        value = self.bindings.get(name)
        if name not in self.comprehended:
            self.memo.variables[name] = value
        return value

    def all_variables(self) -> Value:
        self.memo.is_stale = True
        return NOTHING.union(*self.bindings.values())

    def unresolved(self) -> Value:
        """The value of a name or attribute for which none has been found so far."""
        if self.node is None or self.node in self.activation.given_up:
            return UNKNOWN
        self.activation.unresolved.add(self.node)
        self.memo.is_stale = True
        return NOTHING

    def site(self, part: Hashable = None) -> Hashable:
        return self.node, self.activation, part

    @property
    def area(self) -> ast.AST | None:
        """The site of what is too common to tell apart within a function."""
        return self.scope.node if self.scope.parent and self.scope.node else self.node

    def read(self, holder: Object, key: Hashable) -> Value:
        program = self.program
        program.steps += 1
        if program.steps > MAX_STEPS:
            raise TooLarge("the program around it is too large to follow")
        cell = holder.fields.cells.get(key) or cell_of(holder, key)
        cell.readers[self.memo] = None
        return cell.value

    def write(self, holder: Object, key: Hashable, value: Value) -> None:
        if self.program.has_graph_text and value >= GRAPH_TEXT and type(holder) is not Scope:
            self.gap("keeps the text of a tensor, which would lose its `grad_fn`")
        if value and self.heap.add(holder, key, value) and holder.fields.has_escaped:
            self.program.escape(self, value)
        if key is Key.KEYS:  # They are inside it too.
            self.heap.add(holder, Key.ALL, value - only(value, Scalar))

    def load(self, holder: Object, key: str | int | None = None) -> Value:
        """What may be under a name or index; under any, if it is None."""
        if key is None:
            return self.read(holder, Key.ALL)
        found = self.read(holder, key) | self.read(holder, Key.ANY)
        return found | self.read(holder, private) if (private := private_name(key)) else found

    def named(self, holder: Object) -> dict[str, Value]:
        """What is stored under each name."""
        self.read(holder, Key.NAMES)
        return {name: self.read(holder, name) for name in named_cells(holder)}

    def store(self, holder: Object, key: str | int | None, value: Value) -> None:
        if not value:
            return
        cells = holder.fields.cells
        if type(key) is str and Key.NAMES in cells and not is_marked(holder, key):
            self.heap.wake(cells[Key.NAMES])
        self.write(holder, Key.ANY if key is None else key, value)
        self.write(holder, Key.ALL, value)
        if key is None and type(holder) is not PackageData:
            self.heap.add(holder, Key.COMPUTED, value)
        elif private := private_name(key):
            self.store(holder, private, value)

    def identify(self, value: Value) -> None:
        """It matters which object a value is, or what it equals."""
        self.obligation.on_identity(self, value)
        self.heap.add(self.program.compared, Key.KEYS, value - only(value, Scalar))

    def constant(self, value: object) -> Value:
        return self.heap.make(Constant, value).alone if isinstance(value, str) else SCALAR

    def collection(self, kind: str, items: Value = NOTHING, part: Hashable = None) -> Collection:
        made = self.heap.make(Collection, kind, self.site(part))
        self.store(made, None, items)
        return made

    def tuple_of(self, *items: Value, part: Hashable = None, kind: str = "tuple") -> Collection:
        made = self.heap.make(Collection, kind, self.site(part), len(items))
        for position, item in enumerate(items):
            self.store(made, position, item)
        return made

    def namespace(self, holder: Object) -> Value:
        """The `__dict__` of an object."""
        view = self.heap.make(Collection, "dict", ("namespace", holder))
        view.fields = holder.fields
        self.write(view, Key.KEYS, SCALAR)
        return view.alone

    def snapshot(self) -> Bindings | None:
        return dict(self.bindings) if self.is_live else None

    def resume(self, *branches: Bindings | None) -> None:
        """Go on from where any of these left off."""
        live = [branch for branch in branches if branch is not None]
        self.is_live, self.bindings = bool(live), dict(live[0]) if live else {}
        for branch in live[1:]:
            join(self.bindings, branch)


def private_name(key: object) -> str | None:
    """`_Net__cache` is also the `__cache` of class `Net`."""
    is_mangled = type(key) is str and key[:1] == "_" and key[1:2] != "_" and "__" in key
    return str(key)[str(key).index("__") :] if is_mangled else None


def quoted(node: ast.AST) -> str:
    is_definition = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))
    text = getattr(node, "name", "") if is_definition else ast.unparse(node).partition("\n")[0]
    if len(text) > _MAX_QUOTED and isinstance(node, ast.Call):
        text = f"{ast.unparse(node.func)}(...)"
    return text if len(text) <= _MAX_QUOTED else f"{text[: _MAX_QUOTED - 3]}..."


def remembered(question: Callable[Concatenate[Visit, P], T]) -> Callable[Concatenate[Visit, P], T]:
    """For a question that only reads the heap, and so has the same answer everywhere until that grows."""

    @wraps(question)
    def ask(visit: Visit, /, *subjects: P.args, **options: P.kwargs) -> T:
        key, asker = (question, subjects), visit.memo
        answer = visit.program.answers.get(key)
        if answer is None or answer.is_stale:
            visit.memo = answer = visit.program.answers[key] = Memo(None)
            answer.result = question(visit, *subjects, **options)
            visit.memo = asker
        answer.readers[asker] = None
        return answer.result  # type: ignore[no-any-return]

    return ask
