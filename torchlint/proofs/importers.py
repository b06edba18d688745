"""The files that may import or run the linted one."""

from __future__ import annotations

import ast
import os
import re
from collections import deque
from collections.abc import Iterator

from torchlint.project.index import FileIndex
from torchlint.project.workspace import Project
from torchlint.proofs.state.visit import Unproved
from torchlint.tables import effects

MAX_IMPORTERS = 60


def importers(project: Project) -> dict[str, bool]:
    """The linted file and all that import it, at any remove, each with whether another file imports it."""
    found = {project.path: _is_run_by_magic(project, project.path)}
    for other, path in _suspects(project, found):
        stem = _stem(path)
        if _imports(project, other, path, stem):
            found[path] = True
            if other not in found:
                found[other] = _is_run_by_magic(project, other)
        elif "exec" in (project.text(other) or "") and project.names(other, "exec") and project.names(other, stem):
            found[path] = True  # It may run the file's text.
        if len(found) > MAX_IMPORTERS:
            raise Unproved("too many files import it to follow them all")
    return found


def _suspects(project: Project, found: dict[str, bool]) -> Iterator[tuple[str, str]]:
    """Each file that spells the name of one of `found`, which grows meanwhile, paired with that one.

    The likely importers come first, so that a search that finds too many parses few others.
    """
    searched, unlikely = 0, deque[tuple[str, str]]()
    while searched < len(found) or unlikely:
        if searched == len(found):
            yield unlikely.popleft()
            continue
        path, searched = list(found)[searched], searched + 1
        if not (stem := _stem(path)).isidentifier():
            continue
        for other in filter(path.__ne__, (project.path, *project.candidates(stem))):
            if _has_import_of(project.text(other) or "", stem):
                yield other, path
            else:
                unlikely.append((other, path))
        for folder in project.unlisted():
            raise _unread(folder)


def _stem(path: str) -> str:
    folder, file = os.path.split(path)
    return os.path.basename(folder) if file == "__init__.py" else os.path.splitext(file)[0]


def _has_import_of(text: str, stem: str) -> bool:
    return any(stem in re.findall(r"\w+", line) for line in text.split("\n") if stem in line and "import " in line)


def _unread(path: str) -> Unproved:
    return Unproved(f"{os.path.basename(path)} may import it, and was not read")


def _imports(project: Project, importer: str, path: str, stem: str) -> bool:
    """By its name, unless that is shown to mean another file: `sys.path` may have been changed."""
    imported = project.extract(importer, _imported_paths)
    if imported is None:
        raise _unread(importer)
    for parts, level in imported:
        for length in (at + 1 for at, part in enumerate(parts) if part == stem):
            found = project.find_module(importer, ".".join(parts[:length]), level)
            is_package_member = not level and length > 1 and parts[0] in effects.PACKAGES
            if found == path or not (is_package_member or (found or "").endswith(".py")):
                return True
    return False


def _imported_paths(index: FileIndex) -> list[tuple[list[str], int]] | None:
    """The parts of each imported name, and its number of leading dots."""
    if not index.is_exact:
        return None
    found = []
    for node in index.import_statements:
        base, level = (node.module or "", node.level) if isinstance(node, ast.ImportFrom) else ("", 0)
        found += [([*filter(None, base.split(".")), *alias.name.split(".")], level) for alias in node.names]
    return found


def may_be_loaded_by_name(project: Project) -> bool:
    return any(any(project.each_naming(word)) for word in sorted(effects.LOADER_WORDS))


def is_run_by_name(project: Project) -> bool:
    """Whether other code may run the linted script, and then read its variables."""
    stem = os.path.splitext(os.path.basename(project.path))[0]
    naming = set(project.files_naming(stem).paths if stem.isidentifier() else project.candidates(stem)) - {project.path}
    runners = (path for word in ("exec", *effects.LOADER_WORDS) for path in project.files_naming(word).paths)
    is_of_notebook = any(path.endswith(".ipynb") for path in naming) or _is_run_by_magic(project, project.path)
    return is_of_notebook or not naming.isdisjoint(runners)


def _is_run_by_magic(project: Project, path: str) -> bool:
    """A notebook's text leaves out its `%run`, which gives it all that the file defines."""
    stem = os.path.splitext(os.path.basename(path))[0]
    magic = re.compile(rf"(?:%run|run_line_magic)\b[^\n]{{0,200}}?(?<!\w){re.escape(stem)}(?!\w)")
    others = set(project.candidates("run_line_magic")).union(
        each for each in project.candidates("run") if each.endswith(".ipynb")
    )
    saved = (project.bytes_of(other) or b"" for other in project.candidates(stem) if other in others)
    return any(magic.search(data.decode(errors="replace")) for data in saved)
