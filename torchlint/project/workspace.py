"""A project's files as the analysis and the prover see them, with a record of what each result rests on."""

from __future__ import annotations

import ast
import hashlib
import os
import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from torchlint.project.index import FileIndex, memoised, words_in
from torchlint.project.lazy import cached_property
from torchlint.project.recent import Recent
from torchlint.project.roots import list_files, root_of
from torchlint.project.word_filter import WordFilter, read_bytes
from torchlint.source.encoding import decode
from torchlint.source.errors import ParseError
from torchlint.source.loading import load
from torchlint.source.syntax import approximate_tree, python_tree
from torchlint.source.translation import NEWLINE

MAX_NEIGHBOUR_CHARACTERS = 1_000_000
_MAX_INDEXED_CHARACTERS = 400_000
_MAX_TEXT_CHARACTERS = 5_000_000
_MAX_EXTRACTS = 100_000
T = TypeVar("T")
_INDEXES: Recent[str, FileIndex | None] = Recent(_MAX_INDEXED_CHARACTERS)
_IN_USE: WeakValueDictionary[str, FileIndex] = WeakValueDictionary()


@dataclass
class Dependencies:
    """What a file's findings rest on outside it: each question put to the disk, and a digest of the answer."""

    answers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Search:
    paths: tuple[str, ...]
    unread: tuple[str, ...] = ()
    """Files and folders that may hold a match too, and are too large, unreadable or unparsable."""

    @property
    def is_complete(self) -> bool:
        return not self.unread


def index_of(text: str, tree: ast.Module | None = None) -> FileIndex | None:
    """None if the text does not parse. A host that has its `tree` already can spare the parsing."""
    if text not in _INDEXES:
        _INDEXES.put(text, _IN_USE.get(text) or _new_index(text, tree), len(text))
    return _INDEXES.get(text)


def _new_index(text: str, given: ast.Module | None) -> FileIndex | None:
    exact = given or python_tree(text)
    tree = exact or approximate_tree(text)
    return _IN_USE.setdefault(text, FileIndex(text, tree, is_exact=tree is exact)) if tree else None


def _digest(answer: object) -> str:
    return hashlib.blake2b(str(answer).encode(errors="surrogatepass"), digest_size=8).hexdigest()


def _read(path: str) -> str | None:
    """A script's text, or the Python of a notebook. None unless all of it can be had."""
    data = read_bytes(path)
    if data is None:
        return None
    if path.endswith(".ipynb"):
        notebook = load(data, Path(path))
        text = None if notebook.unparsed else notebook.text
    else:
        try:
            text = NEWLINE.sub("\n", text) if "\r" in (text := decode(data).text) else text
        except ParseError:
            return None
    return text if text is not None and len(text) <= MAX_NEIGHBOUR_CHARACTERS else None


@memoised
def _words_of(index: FileIndex) -> str | None:
    return f" {' '.join(words_in(index.tree))} " if index.is_exact else None


def _module_file(stem: str) -> str:
    """The file behind a module's path without its suffix; the folder for a namespace package; or nothing."""
    for candidate in (os.path.join(stem, "__init__.py"), stem + ".py"):
        if os.path.isfile(candidate):
            return candidate
    return stem if os.path.isdir(stem) else ""


class Workspace:
    """Remembers what it reads. Use one for a run over many files, and `refresh` it when files may have changed."""

    def __init__(self) -> None:
        # By a digest of the text, so they never go out of date.
        self._extracts: Recent[tuple[object, ...], Any] = Recent(_MAX_EXTRACTS)
        self.refresh()

    def refresh(self) -> None:
        """Forget what may be out of date."""
        self._known_words: dict[str, bytes] = {}
        self._filters: dict[str, WordFilter] = {}
        self._texts: Recent[str, str | None] = Recent(_MAX_TEXT_CHARACTERS)
        self._answers: dict[str, tuple[str, str]] = {}
        self._search = lru_cache(maxsize=1024)(self._holding)

    def forget(self, path: Path) -> None:
        """One file's content has changed."""
        name = os.path.realpath(path)
        self._known_words.pop(name, None)
        self._texts.discard(name)
        self._answers.pop(f"text {name}", None)
        self._answers.pop(f"bytes {name}", None)
        for words in self._filters.values():
            if name in words and words.update(name):
                self._search.cache_clear()

    def learn_words(self, path: Path, words: bytes) -> None:
        """Take a file's `words_of` from someone who has them, which spares reading it."""
        self._known_words[str(path)] = words

    def still_holds(self, dependencies: Dependencies) -> bool:
        return all(self.answer(question)[1] == digest for question, digest in dependencies.answers.items())

    def text(self, path: str) -> str | None:
        if path not in self._texts:
            text = _read(path)
            self._texts.put(path, text, len(text or path))
        return self._texts.get(path)

    def word_filter(self, root: str) -> WordFilter:
        if root not in self._filters:
            self._filters[root] = WordFilter(list_files(root), self._known_words)
        return self._filters[root]

    def answer(self, question: str) -> tuple[str, str]:
        """The answer and its digest. Of an answer that is too large to keep here, only the digest."""
        if question not in self._answers:
            kind, _, subject = question.partition(" ")
            if kind == "holding":
                return self._search(subject)
            if kind == "text":
                self._answers[question] = "", _digest(self.text(subject))
            elif kind == "bytes":
                self._answers[question] = "", _digest(read_bytes(subject))
            else:
                answer = root_of(subject) if kind == "root" else _module_file(subject)
                self._answers[question] = answer, _digest(answer)
        return self._answers[question]

    def _holding(self, subject: str) -> tuple[str, str]:
        word, _, root = subject.partition(" ")
        words = self.word_filter(root)
        answer = "\0".join(words.holding(word))
        return answer, _digest((answer, words.unlisted))

    def extract(self, path: str, query: Callable[..., T], *arguments: Hashable) -> T | None:
        """The answer outlasts the file's tree, so it should be small."""
        key = (self.answer(f"text {path}")[1], query, *arguments)
        if key not in self._extracts:
            text = self.text(path)
            index = None if text is None else index_of(text)
            answer = query(index, *arguments) if index else None
            self._extracts.put(key, answer, 1 + sys.getsizeof(answer) // 200)
        return self._extracts.get(key)  # type: ignore[no-any-return]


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

    def candidates(self, word: str) -> list[str]:
        """The other files that may name `word`, for a caller that looks at their indexes one by one."""
        root = self.root()
        found = self._ask(f"holding {word} {root}") if root else ""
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
        return self._workspace.word_filter(root).unlisted if root else []

    def find_module(self, importer: str, name: str, level: int) -> str | None:
        """The file, or namespace folder, that `importer` gets by importing `name` with `level` leading dots."""
        key = importer, name, level
        if key not in self._modules:
            self._modules[key] = self._find_module(*key)
        return self._modules[key]

    def _find_module(self, importer: str, name: str, level: int) -> str | None:
        folder = os.path.dirname(importer)
        parts = name.split(".") if name else []
        if level:
            for _ in range(level - 1):
                folder = os.path.dirname(folder)
            return self.module_at(os.path.join(folder, *parts))
        if folder not in self._roots:
            self._roots[folder] = self._import_roots(folder)
        found = (self.module_at(os.path.join(base, *parts)) for base in self._roots[folder])
        candidates = [path for path in found if path and path != importer]
        return next((path for path in candidates if path.endswith(".py")), candidates[0] if candidates else None)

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
