"""Running fixed sources in place of the files on disk, and noting which watched lines run."""

from __future__ import annotations

import ast
import builtins
import linecache
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from types import CodeType

from torchlint.verify.job import Program, RunFolder, append_record

_MARKER = "__torchlint_reached__"


class Sources:
    def __init__(self, program: Program, folder: RunFolder) -> None:
        self._program = program
        self._folder = folder
        self._unreached = {(str(path), row) for path, row in program.watched_lines}
        self._special = {*program.sources, *(path for path, _ in program.watched_lines)}

    def install(self) -> None:
        """Patch the loader, not the finders: that also covers modules which the script loads by path."""
        get_code = SourceFileLoader.get_code

        def substituting(loader: SourceFileLoader, name: str) -> CodeType | None:
            if Path(loader.path).resolve() in self._special:
                return self.compile(loader.path)
            return get_code(loader, name)

        SourceFileLoader.get_code = substituting  # type: ignore[assignment,method-assign]
        setattr(builtins, _MARKER, self._mark_reached)

    def compile(self, filename: str) -> CodeType:
        path = Path(filename).resolve()
        source = self._program.sources[path] if path in self._program.sources else path.read_bytes()
        tree = ast.parse(source, filename)
        for watched_path, row in self._program.watched_lines:
            if watched_path == path:
                _insert_marker(tree, path, row)
        # Tracebacks and TorchScript read source through this cache; an entry with no time is never refreshed.
        linecache.cache[filename] = (len(source), None, [f"{line}\n" for line in _lines(source)], filename)
        return compile(tree, filename, "exec", dont_inherit=True)

    def _mark_reached(self, path: str, row: int) -> None:
        if (path, row) in self._unreached:
            self._unreached.remove((path, row))
            append_record(self._folder.reached_lines, (Path(path), row))


def _lines(source: bytes) -> list[str]:
    return decode_source(source).split("\n")


def _insert_marker(tree: ast.Module, path: Path, row: int) -> None:
    """Call the marker just before the innermost statement that covers `row`."""
    covering = [
        (block, index)
        for block in _blocks(tree)
        for index, statement in enumerate(block)
        if statement.lineno <= row <= (statement.end_lineno or statement.lineno)
    ]
    if covering:
        block, index = covering[-1]
        call = ast.Call(ast.Name(_MARKER, ast.Load()), [ast.Constant(str(path)), ast.Constant(row)], [])
        block.insert(index, ast.fix_missing_locations(ast.copy_location(ast.Expr(call), block[index])))


def _blocks(tree: ast.Module) -> Iterator[list[ast.stmt]]:
    for node in ast.walk(tree):
        for _, value in ast.iter_fields(node):
            if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
                yield value
