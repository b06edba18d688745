"""The files that may import or run the linted one."""

from __future__ import annotations

import ast
import os
import re
from collections import deque
from collections.abc import Collection, Iterator

from torchlint.project.index import FileIndex, Index
from torchlint.project.text_filters import has_import_line
from torchlint.project.view import Project
from torchlint.proofs import import_paths
from torchlint.proofs.notebooks import cells_of
from torchlint.proofs.state.visit import Unproved
from torchlint.tables import effects

MAX_IMPORTERS = 60


def importers(project: Project) -> dict[str, bool]:
    """The linted file and all that import it, at any remove, each with whether another file imports it."""
    found = {project.path: False}
    for other, path in _suspects(project, found):
        if _imports(project, other, path) or _lists_for_star(project, other, path):
            found[path] = True
            found.setdefault(other, False)
        if _runs_unseen(project, other, path):
            raise Unproved(f"{os.path.basename(other)} may run `{_stem(path)}` in a way that is not followed")
        if len(found) > MAX_IMPORTERS:
            raise Unproved("too many files import it to follow them all")
    _check_other_ways_in(project, found)
    return found


def _check_other_ways_in(project: Project, paths: Collection[str]) -> None:
    """Through a link, or from outside its project, a file has importers that are not followed."""
    outer = project.enclosing()
    whole = outer or project
    for path in paths:
        for alias in (link + path.removeprefix(target) for link, target in whole.links() if _is_in(path, target)):
            if any(_reaches(whole.seen_from(other), alias) for other in whole.candidates(_stem(alias))):
                raise Unproved(f"{os.path.basename(path)} is imported through a symbolic link")
        for other in _outer_importers(project, outer, path):
            raise Unproved(f"{os.path.basename(other)}, outside its project, may import it")


def _outer_importers(project: Project, outer: Project | None, path: str) -> Iterator[str]:
    stem, root = _stem(path), project.root() or ""
    around = [each for each in outer.candidates(stem) if not _is_in(each, root)] if outer else []
    above = project.candidates_above(stem) if stem.isidentifier() else []
    for other in dict.fromkeys((*around, *above)):
        view = project.seen_from(other)
        # Unless it is of the project around, it has to name a folder on the way here, or any `utils` would count.
        way = os.path.relpath(os.path.dirname(path), os.path.commonpath([path, other])).split(os.sep)
        is_around = other in around and _is_in(root, view.root() or "")
        if (is_around or any(folder in (view.text(other) or "") for folder in way)) and _reaches(view, path):
            yield other
    yield from outer.unlisted() if outer else ()


def _reaches(user: Project, path: str) -> bool:
    return _imports(user, user.path, path) or _runs_unseen(user, user.path, path)


def _is_in(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def _suspects(project: Project, found: dict[str, bool]) -> Iterator[tuple[str, str]]:
    """Each file that may reach one of `found`, which grows meanwhile, paired with that one.

    The likely importers come first, so that a search that finds too many parses few others.
    """
    searched, unlikely = 0, deque[tuple[str, str]]()
    while searched < len(found) or unlikely:
        if searched == len(found):
            yield unlikely.popleft()
            continue
        path, searched = list(found)[searched], searched + 1
        if not (stem := _stem(path)):
            continue
        package = [each for each in [_package_of(path)] if project.is_package(os.path.dirname(each))]
        for other in filter(path.__ne__, dict.fromkeys((project.path, *package, *project.candidates(stem)))):
            if has_import_line(project.text(other) or "", stem):
                yield other, path
            else:
                unlikely.append((other, path))
        for folder in project.unlisted():
            raise _unread(folder)


def _stem(path: str) -> str:
    folder, file = os.path.split(path)
    return os.path.basename(folder) if file == "__init__.py" else os.path.splitext(file)[0]


def _package_of(path: str) -> str:
    module = os.path.dirname(path) if os.path.basename(path) == "__init__.py" else path
    return os.path.join(os.path.dirname(module), "__init__.py")


def _unread(path: str) -> Unproved:
    return Unproved(f"{os.path.basename(path)} may import it, and was not read")


def _imports(project: Project, importer: str, path: str) -> bool:
    """By its name, unless that is shown to mean another file."""
    stem = _stem(path)
    imported = project.extract(importer, _imported_paths) if stem.isidentifier() else []
    if imported is None:
        raise _unread(importer)
    for parts, level in imported:
        for length in (at + 1 for at, part in enumerate(parts) if part == stem):
            name = ".".join(parts[:length])
            found = project.find_module(importer, name, level)
            is_package_member = not level and length > 1 and parts[0] in effects.PACKAGES
            if found == path or not (is_package_member or (found or "").endswith(".py")):
                return True
            has_name = not level and path in project.modules_anywhere(name)
            is_changed = has_name and import_paths.is_changed_near(project, importer)
            if not level and path in import_paths.meanings(project, importer, name, is_path_changed=is_changed):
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


def _lists_for_star(project: Project, package: str, path: str) -> bool:
    """`from package import *` imports the submodules that its `__all__` names."""
    if package != _package_of(path) or "__all__" not in (project.text(package) or ""):
        return False
    listed = project.extract(package, import_paths.listed_in_all)
    return listed is None or _stem(path) in listed


def _runs_unseen(project: Project, other: str, path: str) -> bool:
    """By `exec`, a loader, a magic, or an import in a string. It then has all that the file defines, out of sight."""
    name = os.path.splitext(os.path.basename(path))[0]
    if "exec" in (project.text(other) or "") and project.extract(other, _executes, name):
        return True
    if project.extract(other, _loads, _stem(path)):
        return True
    stem = re.escape(_stem(path))
    imports = rf"""(?:^|[;"'])[ \t]*(?:from [\w.]*\b{stem}\b[\w.]* import|(?:from \S+ )?import [\w., ]*\b{stem}\b)"""
    runs = rf"(?:^[ \t]*%?run |%run|%aimport|run_line_magic)[^\n]{{0,200}}?(?<!\w){stem}(?!\w)"
    hidden = [part for cell in cells_of(project, other) for part in cell.left_out]
    hidden += project.extract(other, _code_in_strings) or ()
    return any(re.search(f"{imports}|{runs}", code, re.MULTILINE) for code in hidden)


def _executes(index: FileIndex, name: str) -> bool:
    spelt = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)").search
    return index.has("exec") and any(any(map(spelt, part.strings)) for part in index.parts(name))


def _loads(index: FileIndex, stem: str) -> bool:
    """A loader is given the name, or the file has it as a path or a dotted name."""
    calls = [call for part in index.parts(*effects.LOADERS) for call in part.calls_of(*effects.LOADERS)]
    if any(stem in re.findall(r"\w+", text) for text in Index(*calls).strings):
        return True
    spelt = re.compile(rf"(?<!\w){re.escape(stem)}\.py$|\w\.{re.escape(stem)}$").search
    return bool(calls) and any(any(map(spelt, part.strings)) for part in index.parts(stem))


def _code_in_strings(index: FileIndex) -> list[str]:
    """The strings that may be imports, and the magics that an exported notebook calls."""
    found = [text for part in index.parts("import ") for text in part.strings if "import " in text]
    magics = (call for part in index.parts("run_line_magic") for call in part.calls_of("run_line_magic"))
    return [*found, *map(ast.unparse, magics)]


def may_be_loaded_by_name(project: Project) -> bool:
    return any(any(project.each_naming(word)) for word in sorted(effects.LOADER_WORDS))


def is_run_by_name(project: Project) -> bool:
    """Whether other code may run the linted script, and then read its variables."""
    stem = os.path.splitext(os.path.basename(project.path))[0]
    naming = set(project.files_naming(stem).paths if stem.isidentifier() else project.candidates(stem)) - {project.path}
    runners = (path for word in ("exec", *effects.LOADER_WORDS) for path in project.files_naming(word).paths)
    return any(path.endswith(".ipynb") for path in naming) or not naming.isdisjoint(runners)
