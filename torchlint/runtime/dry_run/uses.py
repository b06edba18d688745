"""What the code that reads a made-up value does with it, from its bytecode and its source."""

from __future__ import annotations

import ast
import bisect
import dis
import linecache
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

_CONDITIONAL_JUMP = re.compile(r"POP_JUMP_(?:FORWARD_|BACKWARD_)?IF_(TRUE|FALSE)")
_TAKE_SIZES = frozenset(
    {"range", "arange", "zeros", "ones", "empty", "full", "rand", "randn", "randperm", "eye", "linspace"}
    | {"new_zeros", "new_ones", "new_empty", "new_full", "view", "reshape", "expand", "repeat", "narrow"}
    | {"split", "chunk", "topk", "pad", "interpolate"}
)


@dataclass
class DecidingRows:
    """The rows of a file whose values go into a test or a size: directly, or through a name in the same function."""

    feeding_tests: set[int] = field(default_factory=set)
    feeding_sizes: set[int] = field(default_factory=set)
    in_while_loops: set[int] = field(default_factory=set)
    """The tests of `while` loops, and of the `if`s that break out of them."""


@lru_cache(maxsize=4096)
def answer_that_passes(code: CodeType, offset: int) -> bool | None:
    """If the value at `offset` is tested at once, and just one of the two ways raises or exits, the other."""
    instructions = [each for each in dis.get_instructions(code) if each.opname not in ("EXTENDED_ARG", "NOT_TAKEN")]
    offsets = [each.offset for each in instructions]
    at = bisect.bisect_right(offsets, offset) - 1
    if not _CONDITIONAL_JUMP.fullmatch(instructions[at].opname):
        at += 1
        while instructions[at].opname in ("TO_BOOL", "CALL") and instructions[at - 1].opname != "CALL":
            at += 1
        at += instructions[at].opname == "TO_BOOL"
    jump = _CONDITIONAL_JUMP.fullmatch(instructions[at].opname)
    if jump is None:
        return None
    fails_on_jump = _fails(instructions[bisect.bisect_left(offsets, instructions[at].argval) :])
    fails_otherwise = _fails(instructions[at + 1 :])
    return None if fails_on_jump == fails_otherwise else (jump[1] == "TRUE") == fails_otherwise


def _fails(instructions: list[dis.Instruction]) -> bool:
    for instruction in instructions:
        name = instruction.opname
        if name == "RAISE_VARARGS" or (name != "LOAD_CONST" and instruction.argval in ("exit", "quit")):
            return True
        if "JUMP" in name or name.startswith(("RETURN", "FOR_ITER")):
            break
    return False


@lru_cache(maxsize=256)
def rows_of(filename: str) -> DecidingRows:
    rows = DecidingRows()
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except SyntaxError:  # A notebook's cell with magics.
        return rows
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef)):
            scope = list(_nodes_in(node))
            tests = [each.test for each in scope if isinstance(each, (ast.If, ast.While, ast.IfExp))]
            rows.feeding_tests |= _rows_feeding(tests, scope)
            rows.feeding_sizes |= _rows_feeding([size for each in scope for size in _sizes_in(each)], scope)
        elif isinstance(node, ast.While):
            exits = [
                each.test
                for each in _nodes_in(node)
                if isinstance(each, ast.If) and isinstance(each.body[-1], (ast.Break, ast.Return))
            ]
            rows.in_while_loops |= _rows_feeding([node.test, *exits], [])
    return rows


def _nodes_in(scope: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(scope):
        if not isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield child
            yield from _nodes_in(child)


def _sizes_in(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Slice):
        return [bound for bound in (node.lower, node.upper) if bound]
    if isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in _TAKE_SIZES:
        return node.args
    return []


def _rows_feeding(uses: list[ast.expr], scope: list[ast.AST]) -> set[int]:
    names = {node.id for use in uses for node in ast.walk(use) if isinstance(node, ast.Name)}
    sources = [
        node.value
        for node in scope
        if isinstance(node, ast.Assign)
        and any(getattr(each, "id", None) in names for target in node.targets for each in ast.walk(target))
    ]
    return {row for node in uses + sources for row in range(node.lineno, (node.end_lineno or node.lineno) + 1)}
