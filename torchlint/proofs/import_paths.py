"""Every file that an import may mean. Which one it is depends on how the program is started."""

from __future__ import annotations

import ast
import os
import re
from pathlib import Path

from torchlint.project.index import FileIndex, Import, Index
from torchlint.project.nodes import spelling
from torchlint.project.view import Project
from torchlint.proofs.notebooks import cells_of
from torchlint.proofs.path_expressions import PathExpressions
from torchlint.tables import frameworks

_CHANGES_FOLDER = re.compile(r"\s*%?(?:cd|pushd)\b(.*)")


def meanings(project: Project, importer: str, name: str, *, is_path_changed: bool) -> list[str]:
    """For an absolute import: the files by that name above the importer, or anywhere if `sys.path` is changed."""
    if not importer or name.partition(".")[0] in frameworks.NEVER_SHADOWED:
        return []
    above = [path for path in project.modules_above(importer, name) if path.endswith(".py")]
    anywhere = project.modules_anywhere(name) if is_path_changed else []
    return [path for path in dict.fromkeys((*above, *anywhere)) if path != importer]


def is_changed_near(project: Project, importer: str) -> bool:
    """By the importer, a helper beside it, or a script in a folder above."""
    near = (path for path in project.candidates("sys") if importer.startswith(os.path.dirname(path) + os.sep))
    return any(changes_path(project, path) for path in (importer, *near))


def changes_path(project: Project, path: str) -> bool:
    """A notebook also imports from its working directory."""
    is_moved = path.endswith(".ipynb") and (project.names(path, "chdir") or _moves(project, path))
    return bool(is_moved or project.extract(path, _uses_path))


def folders_added_by(project: Project, changer: str) -> list[list[str]]:
    """For each of a file's changes to the path, the folders that it may mean. An unknown one has an empty list."""
    root = project.root() or ""
    starts = [folder for folder in map(str, Path(changer).parents) if len(folder) >= len(root)]
    if not starts:
        return [[]]
    # A relative folder may be added after a move.
    starts += [folder for start in starts for folder in _folders_from(project, changer, start) if folder]
    readings = zip(*(_folders_from(project, changer, start) for start in dict.fromkeys(starts)), strict=True)
    return [[folder for folder in each if folder and project.module_at(folder)] for each in readings]


def may_lead_outside(project: Project, folders: list[str], name: str) -> bool:
    """Whether adding one of `folders` may make `name` mean a file that is not among the project's."""
    if name.partition(".")[0] in frameworks.NEVER_SHADOWED:
        return False
    found = {project.module_at(os.path.join(folder, *name.split("."))) or "" for folder in folders}
    return not folders or any(path.endswith(".py") for path in found.difference(project.modules_anywhere(name)))


def _folders_from(project: Project, path: str, start: str) -> list[str | None]:
    """If the program is started in `start`. None for each that the source does not show."""
    moves = [os.path.normpath(os.path.join(start, target)) for target in _moves(project, path)]
    return [*moves, *(project.extract(path, _folders_in_code, path, start) or ())]


def _moves(project: Project, path: str) -> list[str]:
    """The arguments of a notebook's `%cd`."""
    magics = (part for cell in cells_of(project, path) for part in cell.left_out)
    return [found[1].strip(" '\"") or "~" for found in map(_CHANGES_FOLDER.match, magics) if found]


def _folders_in_code(file: FileIndex, path: str, start: str) -> list[str | None]:
    uses, parts = set(_path_attributes(file)), file.parts()
    uses.difference_update(each for part in parts for test in part.nodes(ast.Compare) for each in test.comparators)
    calls = [call for part in parts for call in part.calls_of("chdir")]
    for call in (call for part in parts for call in part.calls_of("append", "insert")):
        if (owner := getattr(call.func, "value", None)) in uses:
            uses.discard(owner)
            calls.append(call)
    expressions = PathExpressions(file, path, start)
    folders = [expressions.absolute(call.args[-1]) if call.args else None for call in calls]
    return [*folders, None] if uses or _uses_path_indirectly(file) else folders


def _uses_path(file: FileIndex) -> bool:
    return _uses_path_indirectly(file) or bool(_path_attributes(file))


def _uses_path_indirectly(file: FileIndex) -> bool:
    return any(each == Import("sys", "path") for _, each in file.imports) or file.calls("addsitedir")


def _path_attributes(file: FileIndex) -> list[ast.expr]:
    """Each `sys.path`."""
    aliases = {"sys", *(name for name, each in file.imports if each == Import("sys"))}
    attributes = (node for part in file.parts(*sorted(aliases)) for node in part.nodes(ast.Attribute))
    return [node for node in attributes if node.attr == "path" and spelling(node.value).rpartition(".")[2] in aliases]


def listed_in_all(index: FileIndex) -> set[str] | None:
    """The names in its `__all__`. None if that is computed."""
    values = [write.value for write in index.top.writes if spelling(write.target) == "__all__"]
    mentions = [node for part in index.parts("__all__") for node in part.nodes(ast.Name) if node.id == "__all__"]
    items = [item for value in values for item in getattr(value, "elts", [None])]
    is_written_out = len(mentions) == len(values) and all(type(item) is ast.Constant for item in items)
    return Index(*values).strings if is_written_out else None
