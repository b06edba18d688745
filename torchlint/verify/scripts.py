"""Telling scripts from the modules that they import, without running either."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchlint.project.config import Configs
from torchlint.project.discovery import discover, is_excluded
from torchlint.project.view import Project
from torchlint.project.workspace import Workspace
from torchlint.runtime.launch import cell_filename
from torchlint.source.errors import FileError
from torchlint.source.files import display_name, read_file
from torchlint.source.loading import load

_NEVER_SCRIPTS = frozenset({"__init__.py", "conftest.py", "setup.py"})
_DYNAMIC_IMPORTS = frozenset({"import_module", "__import__", "spec_from_file_location"})


def parse(path: Path) -> ast.Module:
    """Raises `FileError`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            data = read_file(path)
            return ast.parse(_notebook_text(data, path) if path.suffix.lower() == ".ipynb" else data)
    except SyntaxError as error:
        raise FileError(f"{display_name(path)}:{error.lineno or 1}: does not parse: {error.msg}") from error
    except (MemoryError, RecursionError, ValueError) as error:
        raise FileError(f"{display_name(path)}: does not parse: {error or 'nested too deeply'}") from error


def _notebook_text(data: bytes, path: Path) -> str:
    document = load(data, path)
    for unparsed in document.unparsed:
        raise FileError(f"{cell_filename(Path(display_name(path)), unparsed.span.cell)}: {unparsed.problem}")
    return document.text


class Scripts:
    """Paths are resolved."""

    def __init__(self, configs: Configs, workspace: Workspace) -> None:
        self._configs = configs
        self._workspace = workspace
        self._imports: dict[tuple[Path, Path], list[Path]] = {}

    def among(self, files: Sequence[Path]) -> list[Path]:
        """The files with a `__main__` guard, and those that do something and that no other imports."""
        imported = {module for file in files for module in self._imported_by(file, file)}
        scripts = []
        for file in files:
            tree = _tree_or_empty(file)
            is_active = file not in imported and any(_does_something(statement) for statement in tree.body)
            if file.name not in _NEVER_SCRIPTS and (is_active or any(map(_is_main_guard, tree.body))):
                scripts.append(file)
        return scripts

    def files_of(self, script: Path) -> list[Path]:
        """The script, and the project's modules that it may come to import."""
        files = {script: None}
        pending = [script]
        while pending:
            for module in self._imported_by(pending.pop(), script):
                if module not in files:
                    files[module] = None
                    pending.append(module)
        if any(_imports_dynamically(_tree_or_empty(file)) for file in files):
            nearby = discover([script.parent], self._configs).files
            files.update(dict.fromkeys(file.resolve() for file in nearby if file.suffix == ".py"))
        return [file for file in files if file == script or not is_excluded(file, self._configs)]

    def in_project(self, files: Sequence[Path], script: Path) -> list[Path]:
        """Those of the modules that `script` was seen to load which are the user's to fix."""
        ours = [file for file in files if file.is_relative_to(Path.cwd()) or file.is_relative_to(script.parent)]
        return [file for file in ours if file.is_file() and not is_excluded(file, self._configs)]

    def _imported_by(self, file: Path, script: Path) -> list[Path]:
        if (file, script.parent) not in self._imports:
            project = Project(self._workspace, str(script))
            found = {
                project.find_module(str(importer), name, level)
                for name, level in _imported_names(_tree_or_empty(file))
                for importer in ((file,) if level else (script, file))
            }
            modules = {Path(path).resolve() for path in found if path and path.endswith(".py")}
            self._imports[file, script.parent] = sorted(modules - {file})
        return self._imports[file, script.parent]


def _tree_or_empty(path: Path) -> ast.Module:
    try:
        return parse(path)
    except FileError:
        return ast.Module([], [])


def _imported_names(tree: ast.Module) -> Iterator[tuple[str, int]]:
    """Each name that may be a module, with the packages above it, and its number of leading dots."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base, level = (node.module, node.level) if isinstance(node, ast.ImportFrom) else (None, 0)
            for alias in node.names:
                parts = [*(base.split(".") if base else ()), *alias.name.split(".")]
                yield from ((".".join(parts[:length]), level) for length in range(0 if level else 1, len(parts) + 1))


def _imports_dynamically(tree: ast.Module) -> bool:
    called = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    return any(getattr(callee, "attr", getattr(callee, "id", "")) in _DYNAMIC_IMPORTS for callee in called)


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and any(
        isinstance(node, ast.Constant) and node.value == "__main__" for node in ast.walk(statement.test)
    )


def _does_something(statement: ast.stmt) -> bool:
    """Definitions and assignments make a library; a loop or a call for its effect makes a script."""
    if isinstance(statement, ast.Try | ast.If):
        return any(_does_something(inner) for inner in statement.body)
    is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    return is_call or isinstance(statement, ast.For | ast.While | ast.With)
