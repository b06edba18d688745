"""A project as one linted file sees it, with a record of what its result rests on."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from torchlint.project.index import FileIndex, memoised, words_in
from torchlint.project.lazy import cached_property
from torchlint.project.text_filters import Use
from torchlint.project.word_filter import read_bytes
from torchlint.project.workspace import Dependencies, Workspace, index_of

_NO_FILE = "-"
T = TypeVar("T")


@dataclass(frozen=True)
class Search:
    paths: tuple[str, ...]
    unread: tuple[str, ...] = ()
    """Files and folders that may hold a match too, and are too large, unreadable or unparsable."""

    @property
    def is_complete(self) -> bool:
        return not self.unread


@memoised
def _words_of(index: FileIndex) -> str | None:
    return f" {' '.join(words_in(index.tree))} " if index.is_exact else None


class Project:
    """One linted file's view of the workspace. It notes each question, so that a cached result can be checked.

    `text` stands for the file at `path`, which may be unsaved. Without a path, that text is the whole project.
    """

    def __init__(self, workspace: Workspace, path: str | None, text: str = "") -> None:
        self._workspace = workspace
        self._text = text
        self.path = path or ""
        self.own_bytes: bytes | None = None
        """All of the linted file, which may not be what is on disk."""
        self.dependencies = Dependencies()
        self._indexes: dict[str, FileIndex | None] = {}
        self._modules: dict[tuple[str, str, int], str | None] = {}
        self._roots: dict[str, list[str]] = {}

    def _ask(self, question: str) -> str:
        answer, self.dependencies.answers[question] = self._workspace.answer(question)
        return answer

    @cached_property
    def is_saved(self) -> bool:
        return bool(self.path) and self._workspace.text(self.path) == self._text

    def relies_on(self, dependencies: Dependencies) -> bool:
        """Make another result's dependencies this one's too, if they still hold."""
        holds = self._workspace.still_holds(dependencies)
        self.dependencies.answers.update(dependencies.answers if holds else {})
        return holds

    def text(self, path: str) -> str | None:
        if path == self.path:
            return self._text
        self._ask(f"text {path}")
        return self._workspace.text(path)

    def bytes_of(self, path: str) -> bytes | None:
        """For what a file's linted text leaves out, such as a notebook's magics."""
        if path == self.path and self.own_bytes is not None:
            return self.own_bytes
        self._ask(f"bytes {path}")
        return read_bytes(path)

    def index(self, path: str) -> FileIndex | None:
        """It is kept for as long as this view is."""
        if path not in self._indexes:
            text = self.text(path)
            self._indexes[path] = None if text is None else index_of(text)
        return self._indexes[path]

    def tree(self, path: str) -> ast.Module | None:
        text = self.text(path)
        index = None if text is None else self._indexes.get(path) or index_of(text)
        return index.tree if index and index.is_exact else None

    def extract(self, path: str, query: Callable[..., T], *arguments: Hashable) -> T | None:
        """What `query` makes of a file's index, worked out once for a run. None if the file cannot be read."""
        if path == self.path:
            index = self.index(path)
            return query(index, *arguments) if index else None
        self._ask(f"text {path}")
        return self._workspace.extract(path, query, *arguments)

    def root(self) -> str | None:
        return self._ask(f"root {os.path.dirname(self.path)}") if self.path else None

    def candidates(self, word: str, use: Use | None = None) -> list[str]:
        """The other files that may name `word`, or `use` it so, for a caller that looks at their indexes one by one."""
        root = self.root()
        kind = f"using {use}" if use else "holding"
        found = self._ask(f"{kind} {word} {root}") if root else ""
        return [path for path in found.split("\0") if path and path != self.path]

    def files_naming(self, word: str) -> Search:
        """The files that have `word` as an identifier, or as a word in a string that is not a docstring."""
        found = dict(self.each_naming(word))
        return Search(tuple(filter(found.get, found)), tuple(path for path in found if not found[path]))

    def each_naming(self, word: str) -> Iterator[tuple[str, bool]]:
        """The same, each with whether it was read. A search that stops early parses no more of a large project."""
        for path in (self.path, *self.candidates(word)):
            if (is_named := self.names(path, word)) is not False:
                yield path, bool(is_named)
        yield from ((path, False) for path in self.unlisted())

    def names(self, path: str, word: str) -> bool | None:
        """None if the file cannot be read."""
        words = self.extract(path, _words_of)
        return None if words is None else f" {word} " in words

    def unlisted(self) -> list[str]:
        """The folders whose files no search has seen."""
        root = self.root()
        return self._workspace.word_filter(root).listing.unlisted if root else []

    def find_module(self, importer: str, name: str, level: int) -> str | None:
        """The file, or namespace folder, that `importer` gets by importing `name` with `level` leading dots."""
        key = importer, name, level
        if key not in self._modules:
            self._modules[key] = self._find_module(*key)
        return self._modules[key]

    def _find_module(self, importer: str, name: str, level: int) -> str | None:
        folder = os.path.dirname(importer)
        if level:
            for _ in range(level - 1):
                folder = os.path.dirname(folder)
            return self.module_at(os.path.join(folder, *filter(None, name.split("."))))
        candidates = self.modules_above(importer, name)
        return next((path for path in candidates if path.endswith(".py")), candidates[0] if candidates else None)

    def modules_above(self, importer: str, name: str) -> list[str]:
        """What an absolute import finds from each folder that may be on `sys.path`, likeliest first."""
        folder = os.path.dirname(importer)
        if folder not in self._roots:
            self._roots[folder] = self._import_roots(folder)
        found = (self.module_at(os.path.join(base, *filter(None, name.split(".")))) for base in self._roots[folder])
        return [path for path in found if path and path != importer]

    def modules_anywhere(self, name: str) -> list[str]:
        """The project's files whose paths end as the dotted name does."""
        root = self.root()
        return list(filter(None, self._ask(f"named {name} {root}").split("\0"))) if root else []

    def links(self) -> list[tuple[str, str]]:
        """The project's symbolic links, and where they lead."""
        root = self.root()
        paths = self._ask(f"linked {root}").split("\0") if root else []
        return list(zip(paths[::2], paths[1::2], strict=False))

    def candidates_above(self, word: str) -> list[str]:
        """The files directly in the folders above the project that may name `word`, which is an identifier."""
        root = self.root()
        return list(filter(None, self._ask(f"above {word} {root}").split("\0"))) if root else []

    def enclosing(self) -> Project | None:
        """The outermost project, if this one lies in another. Its answers count among this one's dependencies."""
        root = self.root()
        outermost = self._ask(f"outermost {root}") if root else None
        return self.seen_from(os.path.join(outermost, _NO_FILE)) if outermost and outermost != root else None

    def seen_from(self, path: str) -> Project:
        other = Project(self._workspace, path, self.text(path) or "")
        other.dependencies = self.dependencies
        return other

    def module_at(self, stem: str) -> str | None:
        return self._ask(f"module {stem}") or None

    def is_package(self, folder: str) -> bool:
        return (self.module_at(folder) or "").endswith("__init__.py")

    def _import_roots(self, folder: str) -> list[str]:
        """Folders that may be on `sys.path`: from the script's own up to the project's root. Packages come last."""
        root = self.root() or folder
        folders = [folder]
        while len(folders[-1]) > len(root):
            folders.append(os.path.dirname(folders[-1]))
        packages = [base for base in folders if self.is_package(base)]
        outside = [os.path.dirname(root)] if root in packages else []
        return [*(base for base in folders if base not in packages), os.path.join(root, "src"), *outside, *packages]
