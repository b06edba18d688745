"""The path that an expression such as `Path(__file__).parents[1] / "lib"` stands for."""

from __future__ import annotations

import ast
import os

from torchlint.project.index import FileIndex
from torchlint.project.nodes import last_name, spelling

_SAME = frozenset({"str", "fspath", "as_posix"})
_ABSOLUTE = frozenset({"abspath", "realpath", "resolve", "absolute"})
_JOINS = frozenset({"Path", "join", "joinpath"})
_MAX_STEPS = 100


class PathExpressions:
    """Those of the file at `path`, when it is run in `working_folder`."""

    def __init__(self, index: FileIndex, path: str, working_folder: str) -> None:
        self._index, self._path, self._working_folder = index, path, working_folder
        self._steps = 0

    def absolute(self, node: ast.expr) -> str | None:
        """None unless the source shows it."""
        self._steps = 0
        try:
            return self._absolute(self._value(node))
        except _NotShown:
            return None

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._working_folder, path))

    def _value(self, node: ast.expr) -> str:
        self._steps += 1
        match node if self._steps <= _MAX_STEPS else None:
            case ast.Constant(value=str(text)) if "\0" not in text:
                return text
            case ast.Name(id="__file__"):
                return self._path
            case ast.Name(id=name):
                return self._value(self._only_value(name))
            case ast.BinOp(left, ast.Add(), right):
                return self._value(left) + self._value(right)
            case ast.BinOp(left, ast.Div(), right):
                return os.path.join(self._value(left), self._value(right))
            case ast.Attribute(owner, "parent"):
                return os.path.dirname(self._value(owner))
            case ast.Subscript(ast.Attribute(owner, "parents"), ast.Constant(value=int(count))) if count < _MAX_STEPS:
                return os.path.normpath(os.path.join(self._value(owner), *[os.pardir] * (count + 1)))
            case ast.Call(function, arguments, []):
                return self._result(function, arguments)
        raise _NotShown

    def _result(self, function: ast.expr, arguments: list[ast.expr]) -> str:
        name = last_name(function)
        if name in ("getcwd", "cwd"):
            return self._working_folder
        if isinstance(function, ast.Attribute) and spelling(function.value).partition(".")[0] not in self._modules():
            if name == "join":  # A string's.
                raise _NotShown
            arguments = [function.value, *arguments]
        path = os.path.join("", *map(self._value, arguments))
        if name in _SAME or name in _JOINS:
            return path
        if name in _ABSOLUTE:
            return self._absolute(path)
        if name == "dirname":
            return os.path.dirname(path)
        raise _NotShown

    def _modules(self) -> set[str]:
        """Its names for `os`, `os.path` and `pathlib`."""
        return {name for name, each in self._index.imports if each.module in ("os", "os.path", "pathlib")}

    def _only_value(self, name: str) -> ast.expr:
        parts = self._index.parts(name)
        stores = [node for part in parts for node in part.nodes(ast.Name) if node.id == name and _is_stored(node)]
        is_parameter = any(node.arg == name for part in parts for node in part.nodes(ast.arg))
        if len(stores) == 1 and not is_parameter and name not in self._index.imported_names:
            for node in (node for part in parts for node in part.nodes(ast.Assign) if node.targets == stores):
                return node.value
        raise _NotShown


def _is_stored(node: ast.Name) -> bool:
    return type(node.ctx) is ast.Store


class _NotShown(Exception):
    pass
