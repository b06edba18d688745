"""Every file that an import may mean. Which one it is depends on how the program is started."""

from __future__ import annotations

import ast
import os
import re
import sys

from torchlint.project.index import FileIndex, Import, Index
from torchlint.project.nodes import spelling
from torchlint.project.view import Project
from torchlint.proofs.notebooks import cells_of

_NEVER_SHADOWED = frozenset({"numpy", "torch", *sys.stdlib_module_names})
_CHANGES_FOLDER = re.compile(r"\s*%?(?:cd|pushd)\b")


def meanings(project: Project, importer: str, name: str, *, is_path_changed: bool) -> list[str]:
    """For an absolute import: the files by that name above the importer, or anywhere if `sys.path` is changed."""
    if not importer or name.partition(".")[0] in _NEVER_SHADOWED:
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
    magics = (part for cell in cells_of(project, path) for part in cell.left_out)
    is_moved = path.endswith(".ipynb") and (project.names(path, "chdir") or any(map(_CHANGES_FOLDER.match, magics)))
    return bool(is_moved or project.extract(path, _uses_path))


def _uses_path(file: FileIndex) -> bool:
    if any(each == Import("sys", "path") for _, each in file.imports) or file.calls("addsitedir"):
        return True
    aliases = {name for name, each in file.imports if each == Import("sys")}
    attributes = (node for part in file.parts("sys", *aliases) for node in part.nodes(ast.Attribute))
    owners = (node.value for node in attributes if node.attr == "path")
    return any(spelling(owner).rpartition(".")[2] in ("sys", *aliases) for owner in owners)


def listed_in_all(index: FileIndex) -> set[str] | None:
    """The names in its `__all__`. None if that is computed."""
    values = [write.value for write in index.top.writes if spelling(write.target) == "__all__"]
    mentions = [node for part in index.parts("__all__") for node in part.nodes(ast.Name) if node.id == "__all__"]
    items = [item for value in values for item in getattr(value, "elts", [None])]
    is_written_out = len(mentions) == len(values) and all(type(item) is ast.Constant for item in items)
    return Index(*values).strings if is_written_out else None
