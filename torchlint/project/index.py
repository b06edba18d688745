"""What each function of a file defines, calls, names and assigns, read from its syntax tree when first asked for.

Comments, docstrings, annotations and layout are not in the index, so nothing that rests on it can depend on them.
"""

from __future__ import annotations

import ast
import re
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from itertools import accumulate
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar, overload

from torchlint.project import nodes
from torchlint.project.lazy import cached_property
from torchlint.project.nodes import last_name, spelling

N = TypeVar("N", bound=ast.AST)
I = TypeVar("I", bound="Index | FileIndex")  # noqa: E741
T = TypeVar("T")
_DECLARATIONS = frozenset({*nodes.DEFINITIONS, ast.Import, ast.ImportFrom})
_ID, _ATTR, _FUNC = attrgetter("id"), attrgetter("attr"), attrgetter("func")
_WORD = re.compile(r"\w+")


def memoised(query: Callable[[I], T]) -> Callable[[I], T]:
    """Keep a query's answer with the index that it is about. It should hold no part of that index, or both linger."""

    @wraps(query)
    def remembering(index: I) -> T:
        answers = index.answers
        if query not in answers:
            answers[query] = query(index)
        return answers[query]  # type: ignore[no-any-return]

    return remembering


class Import(NamedTuple):
    """`from module import attribute`, or the module itself where there is no attribute."""

    module: str
    attribute: str | None = None
    level: int = 0


class Write(NamedTuple):
    """One target of an assignment, with the whole value. `operator` is that of `+=` and its like."""

    target: ast.expr
    value: ast.expr
    operator: ast.operator | None = None


class Index:
    """Some statements or expressions, with the functions inside them."""

    _stop_at: tuple[type[ast.AST], ...] = ()

    def __init__(self, *roots: ast.AST) -> None:
        self._roots = roots
        self.answers: dict[object, Any] = {}

    @cached_property
    def _nodes(self) -> dict[type[ast.AST], list[ast.AST]]:
        return nodes.by_type(self._roots, self._stop_at)

    @overload
    def nodes(self, kind: type[N], /) -> Sequence[N]: ...
    @overload
    def nodes(self, *kinds: type[ast.AST]) -> Sequence[Any]: ...
    def nodes(self, *kinds: type[ast.AST]) -> Sequence[Any]:
        """Its nodes of these exact types, outer ones first."""
        found = self._nodes
        if len(kinds) == 1:
            return found.get(kinds[0], ())
        return [node for kind in kinds if kind in found for node in found[kind]]

    @cached_property
    def size(self) -> int:
        """How many nodes it has. A typical line has about ten."""
        return sum(map(len, self._nodes.values()))

    @cached_property
    def variables(self) -> set[str]:
        return set(map(_ID, self._nodes[ast.Name]))

    @cached_property
    def attributes(self) -> set[str]:
        """The names that follow a dot."""
        return set(map(_ATTR, self._nodes[ast.Attribute]))

    @cached_property
    def names(self) -> set[str]:
        """Its variables, attributes, keyword arguments and parameters, and what it defines."""
        found = self.variables | self.attributes
        found.update([node.arg for node in self.nodes(ast.keyword, ast.arg) if node.arg])
        found.update(self.defined)
        return found

    def has(self, *names: str) -> bool:
        return not self.names.isdisjoint(names)

    def mentions(self, *parts: str) -> bool:
        """Whether one of `parts` occurs within one of its names, as `grad` does in `requires_grad`."""
        return any(map(self._joined_names.__contains__, parts))

    @cached_property
    def _joined_names(self) -> str:
        return " ".join(self.names)

    @cached_property
    def assigned(self) -> set[str]:
        """The variables that it binds."""
        return {node.id for node in self.nodes(ast.Name) if type(node.ctx) is ast.Store}

    @cached_property
    def has_inner_function(self) -> bool:
        return any(node not in self._roots for node in self.nodes(ast.Lambda, *nodes.FUNCTIONS))

    @cached_property
    def defined(self) -> list[str]:
        """The names of its functions and classes."""
        return [node.name for node in self.nodes(*nodes.DEFINITIONS)]

    @cached_property
    def strings(self) -> set[str]:
        return {node.value for node in self.nodes(ast.Constant) if type(node.value) is str}

    @cached_property
    def callees(self) -> set[str]:
        """The `spelling` of all that it calls: `self.model`, `layers[]`, `f().detach`."""
        return set(map(spelling, self._functions))

    @cached_property
    def called(self) -> set[str]:
        """The functions and methods that it calls by name, without their owners."""
        methods = {each.attr for each in self._functions if type(each) is ast.Attribute}
        return methods.union([each.id for each in self._functions if type(each) is ast.Name])

    @cached_property
    def _functions(self) -> list[ast.expr]:
        return list(map(_FUNC, self._nodes[ast.Call]))

    def calls(self, *names: str) -> bool:
        return not self.called.isdisjoint(names)

    def calls_of(self, *names: str) -> list[ast.Call]:
        if self.called.isdisjoint(names):
            return []
        return [node for node in self.nodes(ast.Call) if last_name(node.func) in names]

    @cached_property
    def writes(self) -> list[Write]:
        """Its assignments. The targets of `for` and `with` are not among them."""
        found = []
        for node in self.nodes(ast.Assign):
            for target in node.targets:
                if type(target) is ast.Name or type(target) is ast.Attribute:
                    found.append(Write(target, node.value))
                else:
                    found += [Write(single, node.value) for single in nodes.unpacked(target)]
        for other in self.nodes(ast.AugAssign, ast.AnnAssign, ast.NamedExpr):
            if other.value:
                found.append(Write(other.target, other.value, getattr(other, "op", None)))
        return found

    @cached_property
    def has_loop(self) -> bool:
        """A comprehension counts."""
        return not self._nodes.keys().isdisjoint((*nodes.LOOPS, ast.comprehension))

    @cached_property
    def repeated(self) -> Index:
        """Its loops and comprehensions."""
        if not self.has_loop:
            return _NOTHING
        found: Sequence[ast.stmt | ast.expr] = self.nodes(*nodes.LOOPS, *nodes.COMPREHENSIONS)
        outermost, end = [], (0, 0)
        for node in sorted(found, key=lambda node: (node.lineno, node.col_offset)):
            if (node.lineno, node.col_offset) >= end:
                outermost.append(node)
                end = nodes.end_of(node)
        repeated = Index(*outermost)
        repeated._stop_at = self._stop_at
        return repeated


_NOTHING = Index()


class FunctionIndex(Index):
    """A function or method with its decorators, or a file's top level without its functions and classes."""

    def __init__(
        self, file: FileIndex, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Module, owner: ClassIndex | None
    ) -> None:
        super().__init__(node)
        self._file = weakref.ref(file)
        self._owner = owner and weakref.ref(owner)
        self.node = node
        if isinstance(node, ast.Module):
            self.name, self._stop_at = "", nodes.DEFINITIONS
        else:
            self.name = node.name

    @property
    def file(self) -> FileIndex:
        """Held weakly: without cycles, a tree is freed at once although the collector is paused."""
        file = self._file()
        assert file is not None
        return file

    @property
    def owner(self) -> ClassIndex | None:
        return self._owner() if self._owner else None

    @cached_property
    def decorators(self) -> set[str]:
        """The last name of each: `no_grad` for `@torch.no_grad()`."""
        return set(map(last_name, getattr(self.node, "decorator_list", ())))


class ClassIndex(Index):
    """A class without its methods and inner classes."""

    _stop_at = nodes.DEFINITIONS

    def __init__(self, node: ast.ClassDef) -> None:
        super().__init__(*node.decorator_list, *node.bases, *node.keywords, *node.body)
        self.node = node
        self.name = node.name
        self.members: list[FunctionIndex | ClassIndex] = []


DefinitionIndex = FunctionIndex | ClassIndex


class FileIndex:
    """`definitions` are those of the top level. `functions` and `classes` include the members of classes."""

    def __init__(self, text: str, tree: ast.Module, *, is_exact: bool = True) -> None:
        self.is_exact = is_exact
        """False for the tree that stands for a file with mistakes, or with syntax newer than this Python."""
        self.text = text
        self.tree = tree
        self._holding: dict[str, list[int] | None] = {}
        self._parts: dict[tuple[str, ...], list[Index]] = {}
        self.answers: dict[object, Any] = {}
        self.top = FunctionIndex(self, tree, None)
        self.functions: list[FunctionIndex] = []
        self.classes: list[ClassIndex] = []
        self.definitions = self._define(tree.body, None)

    def _define(self, block: list[ast.stmt], owner: ClassIndex | None) -> list[FunctionIndex | ClassIndex]:
        found: list[FunctionIndex | ClassIndex] = []
        for node in nodes.statements(block):
            if isinstance(node, nodes.FUNCTIONS):
                self.functions.append(FunctionIndex(self, node, owner))
                found.append(self.functions[-1])
            elif isinstance(node, ast.ClassDef):
                self.classes.append(cls := ClassIndex(node))
                found.append(cls)
                cls.members = self._define(node.body, cls)
        return found

    @cached_property
    def functions_by_name(self) -> dict[str, list[FunctionIndex]]:
        found: dict[str, list[FunctionIndex]] = {}
        for function in self.functions:
            found.setdefault(function.name, []).append(function)
        return found

    def named(self, name: str) -> list[FunctionIndex]:
        return self.functions_by_name.get(name, [])

    @cached_property
    def defined(self) -> set[str]:
        """The names of its functions and classes, the inner ones too."""
        return {node.name for node in self._statements if isinstance(node, nodes.DEFINITIONS)}

    @cached_property
    def _extents(self) -> tuple[list[int], list[int]]:
        """Where each function starts, and where each ends."""
        lengths = [0, *accumulate(map(len, self.text.split("\n")))]
        before = (nodes.first_row(each.node) - 1 for each in self.functions)
        last = (getattr(each.node, "end_lineno", 0) for each in self.functions)
        return [lengths[row] + row for row in before], [lengths[row] + row for row in last]

    @cached_property
    def _by_row(self) -> dict[int, FunctionIndex]:
        """The rows with code."""
        found = {row: self.top for row, line in enumerate(self.text.split("\n"), 1) if line.strip()}
        for each in self.functions:
            found |= dict.fromkeys(range(nodes.first_row(each.node), getattr(each.node, "end_lineno", 0) + 1), each)
        return found

    def functions_on(self, rows: range) -> set[FunctionIndex]:
        """Those that have one of these rows. The top level has the rest."""
        return {self._by_row[row] for row in rows if row in self._by_row} or {self.top}

    def functions_holding(self, *words: str) -> list[FunctionIndex]:
        """The functions to ask about `words`. Their text only ever rules one out, which spares walking it."""
        positions = {position for word in words for position in self._positions_holding(word) or ()}
        return [self.functions[position] for position in sorted(positions)]

    def _positions_holding(self, word: str) -> list[int] | None:
        """None if the word is nowhere in the file. The search skips the rest of each function that has it."""
        if word not in self._holding:
            positions, found = list[int](), self.text.find(word)
            self._holding[word] = positions if found >= 0 else None
            while found >= 0 and (position := bisect_right(self._extents[1], found)) < len(self.functions):
                start, end = self._extents[0][position], self._extents[1][position]
                if found >= start:
                    positions.append(position)
                found = self.text.find(word, end if found >= start else start)
        return self._holding[word]

    def parts(self, *words: str) -> list[Index]:
        """All of the file, in parts; with `words`, only the parts to ask about them."""
        if words not in self._parts:
            is_absent = words and all(self._positions_holding(word) is None for word in words)
            functions = self.functions_holding(*words) if words else self.functions
            self._parts[words] = [] if is_absent else [self.top, *functions, *self.classes]
        return self._parts[words]

    def has(self, *names: str) -> bool:
        return any(part.has(*names) for part in self.parts(*names))

    def uses(self, *names: str) -> bool:
        """Whether it has one of these names, or imports something by it."""
        imported = (part for _, each in self.imports for part in (each.attribute, *each.module.split(".")))
        return any(part in names for part in imported) or self.has(*names)

    def mentions(self, *parts: str) -> bool:
        return any(part.mentions(*parts) for part in self.parts(*parts))

    def calls(self, *names: str) -> bool:
        return any(part.calls(*names) for part in self.parts(*names))

    @cached_property
    def _statements(self) -> list[ast.stmt]:
        """Its imports and definitions, at any depth."""
        found: list[ast.stmt] = []
        blocks = [self.tree.body]
        for block in blocks:
            for node in nodes.statements(block):
                if type(node) in _DECLARATIONS:
                    blocks.append(getattr(node, "body", []))
                    found.append(node)
        return found

    @cached_property
    def import_statements(self) -> list[ast.Import | ast.ImportFrom]:
        """Those inside functions too."""
        return [node for node in self._statements if isinstance(node, (ast.Import, ast.ImportFrom))]

    @cached_property
    def imported_names(self) -> set[str]:
        return {name for name, _ in self.imports}

    @cached_property
    def imports(self) -> list[tuple[str, Import]]:
        return [found for node in self.import_statements for found in bound_by(node)]

    @cached_property
    def imported_modules(self) -> list[str]:
        """The absolute ones, in full: `torch.nn` for `import torch.nn` and for `from torch.nn import Linear`."""
        found: list[str] = []
        for node in self.import_statements:
            if isinstance(node, ast.Import):
                found += [alias.name for alias in node.names]
            elif node.module and not node.level:
                found.append(node.module)
        return found


def bound_by(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Import]]:
    """The names that an import binds; `*` for a star import."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            attribute = None if alias.name == "*" else alias.name
            yield alias.asname or alias.name, Import(node.module or "", attribute, node.level)
        else:
            package = alias.name.partition(".")[0]
            yield alias.asname or package, Import(alias.name if alias.asname else package)


def words_in(tree: ast.Module) -> set[str]:
    """Every identifier of a file, those in annotations too, and the words of its strings other than docstrings."""
    texts: list[str] = []
    pending: list[Any] = [tree]
    for item in pending:
        kind = type(item)
        if kind is ast.Name:
            texts.append(item.id)
        elif kind is str:
            texts.append(item)
        elif kind is list:
            pending += item
        elif isinstance(item, ast.AST) and not (kind is ast.Expr and nodes.is_docstring(item)):
            for field in item._fields:
                if field != "ctx" and (child := getattr(item, field, None)):
                    pending.append(child)
    return set(_WORD.findall(" ".join(set(texts))))
