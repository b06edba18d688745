"""Classes and functions that a program leaves unused. What a library does not use itself is for its users."""

from __future__ import annotations

import ast
import os

from torchlint.analysis.subject import Subject
from torchlint.project.index import DefinitionIndex, FileIndex, FunctionIndex, Index
from torchlint.project.nodes import last_name
from torchlint.project.view import Project

# With these, code reaches a definition without naming it.
_LOOKUPS = frozenset({"eval", "exec", "globals", "locals", "Fire", "fire.Fire"})
_CALLED_UNSEEN = frozenset({"forward", "backward", "run"})


def is_dead(subject: Subject) -> bool:
    """Whether only dead code names the function, or its class, in a file that is otherwise used by name."""
    procedure, call_graph = subject.procedure.outermost, subject.subjects.call_graph
    project, file = call_graph.resolver.project, procedure.file.index
    if not procedure.name or procedure.file is not call_graph.file:
        return False
    users = _with_users(file, procedure.owner.name if procedure.owner else procedure.name)
    suspects = [] if any(_may_be_entry(each) or _names(file.top, each) for each in users) else [users]
    if procedure.owner and call_graph.resolver.lineage(procedure.owner).has_only_torch_bases:
        suspects += [[each] for each in file.named(procedure.name)[:1] if _is_uncalled_method(file, each)]
    importers = _importers(project, file) if any(suspects) else None
    if importers is None or not (importers or "__main__" in file.top.strings):
        return False
    return any(
        not importers or not any(_is_used_elsewhere(project, each) for each in unused) for unused in suspects if unused
    )


def _is_uncalled_method(file: FileIndex, method: FunctionIndex) -> bool:
    """As far as its own file shows. `Module` has methods that Python or torch call, and `getattr` may reach any."""
    if method.name.endswith("__") or method.name in _CALLED_UNSEEN or _may_be_entry(method):
        return False
    return not _uses(file, method.name, is_method=True) and not _computes_names(file)


def _with_users(file: FileIndex, name: str) -> list[DefinitionIndex]:
    """The definition, those of its file that name it, those that name them, and so on."""
    found = [each for each in file.definitions if each.name == name]
    for used in found:
        if _names(file.top, used):
            break
        others = (each for each in file.definitions if each not in found)
        found += [each for each in others if any(_names(part, used) for part in _parts(each))]
    return found


def _parts(definition: DefinitionIndex) -> list[DefinitionIndex]:
    return [definition, *(part for member in getattr(definition, "members", ()) for part in _parts(member))]


def _names(code: Index, definition: DefinitionIndex) -> bool:
    return any(definition.name in words for words in (code.variables, code.attributes, code.strings))


def _may_be_entry(definition: DefinitionIndex) -> bool:
    """A decorator may register it, and a training loop is there to be run."""
    is_decorated = bool(getattr(definition.node, "decorator_list", ()))
    return is_decorated or any(part.calls("backward") for part in _parts(definition))


def _is_used_elsewhere(project: Project, definition: DefinitionIndex) -> bool:
    is_method = isinstance(definition, FunctionIndex) and definition.owner is not None
    search = project.files_naming(definition.name)
    others = (path for path in search.paths if path != project.path)
    return not search.is_complete or any(
        project.extract(path, _uses, definition.name, is_method) is not False for path in others
    )


def _uses(file: FileIndex, name: str, is_method: bool) -> bool:
    """To import a name is not to use it, and a file that defines the same name means its own."""
    parts = file.parts(name)
    if any(name in part.attributes or name in part.strings for part in parts):
        return True
    if is_method or name in (each.name for each in file.definitions):
        return False
    is_renamed = any(each.attribute == name != bound for bound, each in file.imports)
    return is_renamed or any(name in part.variables for part in parts)


def _importers(project: Project, file: FileIndex) -> list[str] | None:
    """The files that import names from it. None where anything in it may be reached, as in a library."""
    root, module = project.root(), os.path.splitext(os.path.basename(project.path))[0]
    if (root and project.module_at(os.path.join(root, "setup"))) or module == "__init__" or _looks_up(file):
        return None
    found = []
    for path in project.files_naming(module).paths if module.isidentifier() else ():
        if path == project.path or (other := project.index(path)) is None:
            continue
        takes_names = any(each.module.rpartition(".")[2] == module for _, each in other.imports)
        if takes_names or _takes_whole(other, module):
            if path.endswith("__init__.py") or _looks_up(other) or _computes_names(other):
                return None
            found.append(path)
    return found


def _takes_whole(file: FileIndex, module: str) -> bool:
    imported = (alias.name for statement in file.import_statements for alias in statement.names)
    return any(name.rpartition(".")[2] == module for name in imported)


def _looks_up(file: FileIndex) -> bool:
    return any(not _LOOKUPS.isdisjoint(part.callees) for part in (file.top, *file.functions))


def _computes_names(file: FileIndex) -> bool:
    """`getattr(models, name)` and `models.__dict__[name]` reach anything in a module or an object."""
    parts = file.parts("getattr", "__dict__")
    names = (each for part in parts for call in part.calls_of("getattr") for each in call.args[1:2])
    entries = (each.value for part in parts for each in part.nodes(ast.Subscript))
    return any(type(each) is not ast.Constant for each in names) or "__dict__" in map(last_name, entries)
