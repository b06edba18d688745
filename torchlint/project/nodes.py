"""Walking and spelling `ast` nodes, several times as fast as `ast.walk` and `ast.unparse`."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

# Operators and contexts are read from their parent. Annotations do not run.
_SKIPPED = frozenset({"ctx", "op", "ops", "annotation", "returns", "type_comment", "type_ignores", "type_params"})
_NOT_NODES = frozenset(
    {"id", "attr", "arg", "name", "asname", "module", "level", "kind", "conversion", "is_async", "simple", "rest"}
    | {"kwd_attrs", "str", "is_lazy"}
)
_COMMONEST = (ast.Name, ast.Attribute, ast.Call, ast.Constant)
_LEAVES = (ast.Constant, ast.MatchSingleton, ast.Global, ast.Nonlocal)


_STATEMENT_PARTS: list[type[ast.AST]] = [*ast.stmt.__subclasses__(), ast.ExceptHandler, ast.match_case]
# The fields that hold statements, last first.
_BLOCKS: dict[type[ast.AST], tuple[str, ...]] = {
    kind: tuple(field for field in ("finalbody", "orelse", "handlers", "cases", "body") if field in kind._fields)
    for kind in _STATEMENT_PARTS
    if kind not in DEFINITIONS
}


class _ChildFields(dict[type[ast.AST], tuple[str, ...]]):
    def __missing__(self, kind: type[ast.AST]) -> tuple[str, ...]:
        fields = () if kind in _LEAVES else kind._fields
        self[kind] = tuple(field for field in fields if field not in _SKIPPED and field not in _NOT_NODES)
        return self[kind]


_CHILD_FIELDS = _ChildFields()


def by_type(roots: Iterable[ast.AST], stop_at: tuple[type[ast.AST], ...] = ()) -> dict[type[ast.AST], list[ast.AST]]:
    """`roots` and the nodes below them, without docstrings, annotations, and nodes of the types `stop_at`."""
    found: dict[type[ast.AST], list[ast.AST]] = {}
    names, attributes, calls, constants = (found.setdefault(kind, []) for kind in _COMMONEST)
    pending = list(roots)
    add = pending.append
    for node in pending:
        # Linting spends much of its time in this loop, so the commonest types are spelt out.
        if type(node) is ast.Name:
            names.append(node)
            continue
        if type(node) is ast.Attribute:
            attributes.append(node)
            add(node.value)
            continue
        if type(node) is ast.Constant:
            constants.append(node)
            continue
        if type(node) is ast.Call:
            calls.append(node)
            add(node.func)
            pending += node.args
            pending += node.keywords
            continue
        kind = type(node)
        if node is None or kind in stop_at or (type(node) is ast.Expr and type(node.value) is ast.Constant):
            continue
        if kind in found:
            found[kind].append(node)
        else:
            found[kind] = [node]
        for field in _CHILD_FIELDS[kind]:
            child = getattr(node, field)
            if type(child) is list:
                pending += child
            elif child is not None:
                add(child)
    return found


def spelling(node: ast.AST) -> str:
    """An expression's outline: `self.heads[]` for `self.heads[i]`, and `f().data` for `f(x).data`."""
    spelt = ""
    while True:
        if type(node) is ast.Name:
            return node.id + spelt
        if type(node) is ast.Attribute:
            spelt, node = f".{node.attr}{spelt}", node.value
        elif type(node) is ast.Call:
            spelt, node = f"(){spelt}", node.func
        elif type(node) is ast.Subscript:
            spelt, node = f"[]{spelt}", node.value
        else:
            return spelt


def last_name(node: ast.AST) -> str:
    """The final identifier of a name, attribute, call or subscript: `heads` in `self.heads[i](x)`."""
    while True:
        if type(node) is ast.Attribute:
            return node.attr
        if type(node) is ast.Call:
            node = node.func
        elif type(node) is ast.Subscript:
            node = node.value
        else:
            return node.id if type(node) is ast.Name else ""


def own_attribute(node: ast.AST) -> str | None:
    """`name`, if the node is `self.name`."""
    is_own = type(node) is ast.Attribute and type(node.value) is ast.Name and node.value.id == "self"
    return node.attr if is_own else None  # type: ignore[attr-defined]


def is_constant(node: ast.AST | None, value: object) -> bool:
    return type(node) is ast.Constant and type(node.value) is type(value) and node.value == value


def is_number(node: ast.AST) -> bool:
    return type(node) is ast.Constant and type(node.value) in (int, float)


def is_docstring(node: ast.AST) -> bool:
    """Any constant that stands as a statement, wherever it is."""
    return type(node) is ast.Expr and type(node.value) is ast.Constant


def without_subscripts(node: ast.expr) -> ast.expr:
    while type(node) is ast.Subscript:
        node = node.value
    return node


def first_row(node: ast.AST) -> int:
    """That of its first decorator, if it has one."""
    row: int = (getattr(node, "decorator_list", None) or [node])[0].lineno
    return row


def end_of(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def statements(block: Iterable[ast.stmt]) -> list[ast.stmt]:
    """The statements of a block and of the blocks inside it, in order, without those inside definitions."""
    found: list[ast.stmt] = []
    pending: list[ast.AST] = [*block]
    pending.reverse()
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt):
            found.append(node)
        for field in _BLOCKS.get(type(node), ()):
            pending += getattr(node, field)[::-1]
    return found


def unpacked(target: ast.expr) -> Iterator[ast.expr]:
    """The single targets in `a, (b, *c)`."""
    if isinstance(target, (ast.Tuple, ast.List)):
        for element in target.elts:
            yield from unpacked(element)
    else:
        yield target.value if type(target) is ast.Starred else target
