"""Follows names to their definitions, across the project's imports."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.definitions import ClassDefinition, File, Procedure, Variable
from torchlint.analysis.recent_files import RECENT
from torchlint.project.index import FileIndex, Import
from torchlint.project.lazy import cached_property
from torchlint.project.text_filters import may_follow
from torchlint.project.view import Project
from torchlint.tables import frameworks, torch_api


@dataclass(frozen=True)
class Package:
    """A module of the project, by the path of its file or folder."""

    path: str


# A string is the full name of something outside the project.
Target = Procedure | ClassDefinition | Variable | Package | str
# It may only rule out a file whose index would fail the test too, which spares parsing it.
TextFilter = Callable[[str], bool]
T = TypeVar("T")
_LIBRARIES = frameworks.TORCH_FAMILY | frameworks.NUMERIC_PACKAGES | frameworks.RIVALS
_MAX_FILES_READ = 40
_NEUTRAL_BASES = ("builtins.", "abc.", "typing.", "typing_extensions.")


@dataclass(frozen=True)
class Lineage:
    """A class and its bases in lookup order, and the bases that lie outside the project."""

    classes: list[ClassDefinition]
    foreign: list[str]

    def method(self, name: str, after: ClassDefinition | None = None) -> Procedure | None:
        for cls in self.classes[self.classes.index(after) + 1 :] if after in self.classes else self.classes:
            if name in cls.methods:
                return cls.methods[name]
        return None

    @cached_property
    def is_module(self) -> bool:
        if any(frameworks.is_module_class(name) for name in self.foreign):
            return True
        return bool(self.unseen_bases) and self.classes[0].file.uses_torch and self.method("forward") is not None

    @property
    def is_autograd_function(self) -> bool:
        return any(name.startswith("torch.autograd.") and name.endswith("Function") for name in self.foreign)

    @property
    def has_only_torch_bases(self) -> bool:
        return all(name.startswith("torch.") for name in self.unseen_bases)

    @property
    def unseen_bases(self) -> list[str]:
        known = (*_NEUTRAL_BASES, "torch.autograd.")
        return [name for name in self.foreign if not name.startswith(known)]


def _has_method(file: FileIndex, name: str) -> bool:
    return any(function.owner for function in file.named(name))


class Resolver:
    def __init__(self, project: Project, linted: File) -> None:
        self.project = project
        self._files: dict[str, File | None] = {project.path: linted}
        self._names: dict[tuple[File, str], Target | None] = {}
        self._meanings: dict[tuple[File, str], Target | None] = {}
        self._linted = linted
        self._methods: dict[str, list[Procedure]] = {}
        self._lineages: dict[ClassDefinition, Lineage] = {}

    def file(self, path: str) -> File | None:
        if path not in self._files:
            text = self.project.text(path)
            self._files[path] = None if text is None else RECENT.file(path, text)
        return self._files[path]

    @property
    def opened(self) -> list[File]:
        return list(filter(None, self._files.values()))

    def name(self, file: File, name: str) -> Target | None:
        """What `name` means at the top level of `file`."""
        key = (file, name)
        if key not in self._meanings:
            self._meanings[key] = self._meaning(file, name)
        return self._meanings[key]

    def _meaning(self, file: File, name: str) -> Target | None:
        found = self._defined(file, name)
        if found is not None:
            return found
        if hasattr(builtins, name):
            return f"builtins.{name}"
        for star in file.namespace.star_imports:
            if star.module.startswith("torch") and torch_api.exports(star.module, name):
                return f"{star.module}.{name}"
        return None if file.has_rival else torch_api.UNBOUND_NAMES.get(name)

    def _defined(self, file: File, name: str) -> Target | None:
        key = (file, name)
        if key not in self._names:
            self._names[key] = None  # Ends import cycles.
            binding = file.namespace.binding(name)
            if binding is None:
                self._names[key] = self._starred(file, name)
            else:
                self._names[key] = self.imported(file, binding) if isinstance(binding, Import) else binding
        return self._names[key]

    def _starred(self, file: File, name: str) -> Target | None:
        for star in reversed(file.namespace.star_imports):
            package = self.imported(file, star)
            source = self.file(package.path) if isinstance(package, Package) else None
            if source and (found := self._defined(source, name)):
                return found
        return None

    def imported(self, file: File, imported: Import) -> Target | None:
        path = None
        if file.path and (imported.level or imported.module.partition(".")[0] not in frameworks.NEVER_SHADOWED):
            path = self.project.find_module(file.path, imported.module, imported.level) or self._renamed(imported)
        module: Target = Package(path) if path else "." * imported.level + imported.module
        if imported.attribute is None:
            return module
        return self.member(module, imported.attribute) or f"{imported.module}.{imported.attribute}"

    def _renamed(self, imported: Import) -> str | None:
        """A checkout that is itself a package may be imported under another name than its folder's."""
        package, *rest = imported.module.split(".")
        root = self.project.root() if rest and not imported.level and package not in _LIBRARIES else None
        if root is None or not self.project.is_package(root):
            return None
        path = self.project.module_at(os.path.join(root, *rest))
        file = self.file(path) if path else None
        return path if file and imported.attribute in file.index.defined else None

    def member(self, owner: Target, name: str) -> Target | None:
        if isinstance(owner, str):
            return f"{owner}.{name}"
        if not isinstance(owner, Package):
            return None
        file = self.file(owner.path)
        if file and file.namespace.binding(name) and (found := self._defined(file, name)):
            return found
        if not owner.path.endswith(".py") or os.path.basename(owner.path) == "__init__.py":
            folder = os.path.dirname(owner.path) if owner.path.endswith(".py") else owner.path
            if path := self.project.module_at(os.path.join(folder, name)):
                return Package(path)
        return self._defined(file, name) if file else None

    def expression(self, file: File, node: cst.CSTNode) -> Target | None:
        """What a dotted name means at the top level of `file`."""
        return self.dotted(file, syntax.dotted(node) or "")

    def dotted(self, file: File, name: str) -> Target | None:
        first, *rest = name.split(".")
        found = self.name(file, first) if first else None
        for part in rest:
            found = found and self.member(found, part)
        return found

    def methods_named(self, name: str) -> list[Procedure]:
        """Every method of the project by this name; none if they are too many to read."""
        if name not in self._methods:
            found = self._answers(name, _has_method, lambda text: may_follow(text, name, "def"))
            paths = [path for path, _ in islice(found, _MAX_FILES_READ + 1)]
            paths += [self.project.path] if _has_method(self._linted.index, name) else []
            files = map(self.file, sorted(paths)) if len(paths) <= _MAX_FILES_READ else ()
            named = ((file, each) for file in files if file for each in file.index.named(name))
            self._methods[name] = [file.procedure_of(each, None) for file, each in named if each.owner]
        return self._methods[name]

    def survey(self, word: str, query: Callable[[FileIndex, str], T], may_pass: TextFilter = bool) -> dict[str, T]:
        """What the first of the project's files that have an answer say about `word`, by path. None is kept parsed."""
        own = query(self._linted.index, word)
        others = islice(self._answers(word, query, may_pass), _MAX_FILES_READ)
        return ({self.project.path: own} if own else {}) | dict(others)

    def files_where(self, word: str, test: Callable[[FileIndex, str], bool], may_pass: TextFilter = bool) -> list[File]:
        return list(filter(None, map(self.file, self.survey(word, test, may_pass))))

    def is_named(self, word: str) -> bool:
        """Whether any code of the project uses or imports this name."""
        return self._linted.index.uses(word) or any(self._answers(word, FileIndex.uses, bool))

    def _answers(
        self, word: str, query: Callable[[FileIndex, str], T], may_pass: TextFilter
    ) -> Iterator[tuple[str, T]]:
        project = self.project
        for path in project.candidates(word):
            if may_pass(project.text(path) or "") and (answer := project.extract(path, query, word)):
                yield path, answer

    def are_related(self, one: ClassDefinition | File | None, other: ClassDefinition | File | None) -> bool:
        """Whether both are classes, and one is the other or a base of it."""
        if not isinstance(one, ClassDefinition) or not isinstance(other, ClassDefinition):
            return False
        return other in self.lineage(one).classes or one in self.lineage(other).classes

    def lineage(self, cls: ClassDefinition) -> Lineage:
        if cls not in self._lineages:
            lineage = self._lineages[cls] = Lineage([cls], [])
            for base in cls.bases:
                found = self.dotted(cls.file, base)
                if isinstance(found, ClassDefinition) and found is not cls:
                    inherited = self.lineage(found)
                    # A base that two parents share comes after both, as in Python's own order.
                    lineage.classes[1:] = [known for known in lineage.classes[1:] if known not in inherited.classes]
                    lineage.classes.extend(inherited.classes)
                    lineage.foreign.extend(inherited.foreign)
                else:
                    lineage.foreign.append(found if isinstance(found, str) else base.rpartition(".")[2])
        return self._lineages[cls]
