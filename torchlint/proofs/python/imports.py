"""Imports. A project's module is interpreted, a package with a table is trusted, and any other is out of sight."""

from __future__ import annotations

import ast
import builtins
import os

from torchlint.project import nodes
from torchlint.proofs import import_paths
from torchlint.proofs.libraries import packages
from torchlint.proofs.python import attributes, hidden_code, names
from torchlint.proofs.state.objects import NOTHING, UNKNOWN, Collection, Imported, Key, Object, Scope, Value
from torchlint.proofs.state.visit import Visit, WholeProgram
from torchlint.tables import effects

_STARRED = "starred", None
"""A module's cell for the packages of which it imports everything."""


def start_module(program: WholeProgram, path: str) -> Scope | None:
    """The module at `path`, whose top level is due to be interpreted. None if it cannot be read."""
    if path not in program.modules:
        is_folder = bool(path) and os.path.isdir(path)
        tree = None if is_folder else program.project.tree(path)
        if tree is None and not is_folder:
            return None
        scope = program.modules[path] = program.heap.make(Scope, path, tree, None)
        if tree is not None:
            if import_paths.changes_path(program.project, path):
                program.added_folders += import_paths.folders_added_by(program.project, path)
                program.heap.add(program.import_path, Key.ALL, program.heap.make(Collection, "list", path).alone)
            hidden = hidden_code.HiddenCode(program.project, path, tree)
            program.start(scope, scope, hidden.run_module, is_outside=False)
    return program.modules[path]


def _load(visit: Visit, path: str) -> Value:
    scope = start_module(visit.program, path)
    if scope is None:
        return UNKNOWN
    top_level = visit.program.activations.get(scope)
    if top_level is not None:
        visit.obligation.on_import(visit, top_level)
        visit.program.run_now(top_level)
    return scope.alone


def module(visit: Visit, name: str, level: int = 0) -> Value:
    found, parts = _likeliest(visit, name, level), name.split(".")
    project, added = visit.program.project, visit.program.added_folders
    is_changed = bool(visit.load(visit.program.import_path))
    for length in range(1, 1 if level else len(parts) + 1):  # Each package on the way runs too.
        prefix = ".".join(parts[:length])
        for path in import_paths.meanings(project, visit.scope.path, prefix, is_path_changed=is_changed):
            loaded = _load(visit, path)
            found |= loaded if prefix == name else NOTHING
    is_ours = not level and any(isinstance(each, Scope) for each in found)
    if is_ours and any(import_paths.may_lead_outside(project, folders, name) for folders in added):
        visit.obligation.on_unknown(visit)
        found |= UNKNOWN
    return found


def _likeliest(visit: Visit, name: str, level: int) -> Value:
    project, importer = visit.program.project, visit.scope.path
    parts = name.split(".") if name else []
    top = project.find_module(importer, ".".join(parts[:1]), level) if importer else None
    if not level and top is None:
        if parts[0] not in effects.PACKAGES:
            visit.obligation.on_unknown(visit)
        return packages.named(visit, name)
    # A folder without an `__init__.py` gives way to a package of its name, if that is installed.
    is_either = not level and not (top or "").endswith(".py") and parts[0] in effects.PACKAGES
    found = missing = NOTHING if is_either else UNKNOWN
    for length in range(0 if level else 1, len(parts) + 1):  # Each package on the way runs too.
        path = project.find_module(importer, ".".join(parts[:length]), level) if importer else None
        found = _load(visit, path) if path else missing
    return found | packages.named(visit, name) if is_either else found


def submodule(visit: Visit, package: Scope, name: str) -> Value | None:
    folder = package.path.removesuffix("__init__.py")
    path = None if folder.endswith(".py") else visit.program.project.module_at(os.path.join(folder, name))
    return _load(visit, path) if folder and path else None


def import_modules(visit: Visit, node: ast.Import) -> None:
    for alias in node.names:
        value, package = module(visit, alias.name), alias.name.partition(".")[0]
        names.bind(visit, alias.asname or package, value if alias.asname else module(visit, package))


def import_members(visit: Visit, node: ast.ImportFrom) -> None:
    source = module(visit, node.module or "", node.level)
    for alias in node.names:
        if alias.name != "*":
            names.bind(visit, alias.asname or alias.name, attributes.load(visit, source, alias.name))
            continue
        for each in source:
            if isinstance(each, Scope):
                for name in visit.named(each):  # `__all__` may leave it out, and then the old value stays.
                    _may_bind(visit, name, names.member(visit, each, name))
                _import_submodules(visit, each)
            for package in visit.read(each, _STARRED) if isinstance(each, Scope) else each.alone:
                import_all(visit, package)


def _import_submodules(visit: Visit, package: Scope) -> None:
    """Those that its `__all__` names. If that is computed, any module may be loaded."""
    if os.path.basename(package.path) != "__init__.py":
        return
    listed = visit.program.project.extract(package.path, import_paths.listed_in_all)
    if listed is None:
        packages.load_by_name(visit)
    for name in sorted(filter(str.isidentifier, listed or ())):
        if found := submodule(visit, package, name):
            _may_bind(visit, name, found)


def import_all(visit: Visit, package: Object) -> None:
    """Its names are not known. Those that the file never binds stay unresolved, and so unknown."""
    visit.write(visit.scope, _STARRED, package.alone)
    hidden = {name for name, value in visit.bindings.items() if not all(map(_is_never_hidden, value))}
    body = visit.scope.node.body if isinstance(visit.scope.node, ast.Module) else []
    for statement in nodes.statements(body):  # A fallback may stand in another branch.
        if isinstance(statement, nodes.DEFINITIONS) and statement not in body:
            hidden.add(statement.name)
    if isinstance(package, Imported) and package.name == "torch":
        hidden |= effects.OPERATIONS.keys() & vars(builtins)
    for name in sorted(hidden):
        _may_bind(visit, name, attributes.load(visit, package.alone, name, is_called=True))


def _is_never_hidden(held: Object) -> bool:
    """A module, or what is torch's."""
    if isinstance(held, Imported):
        return "." not in held.name or held.name.startswith("torch.")
    return isinstance(held, Scope)


def _may_bind(visit: Visit, name: str, value: Value) -> None:
    names.bind(visit, name, value.union(visit.bindings.get(name, ())))
