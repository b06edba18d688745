"""The files of a run, read and indexed once, and the answers that results rest on."""

from __future__ import annotations

import ast
import hashlib
import os
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from torchlint.project.index import FileIndex
from torchlint.project.recent import Recent
from torchlint.project.roots import files_above, list_files, marked_above, root_of
from torchlint.project.text_filters import FILTERS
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
_MAX_SEARCHES = 1024
T = TypeVar("T")
_INDEXES: Recent[str, FileIndex | None] = Recent(_MAX_INDEXED_CHARACTERS)
_IN_USE: WeakValueDictionary[str, FileIndex] = WeakValueDictionary()


@dataclass
class Dependencies:
    """What a file's findings rest on outside it: each question put to the disk, and a digest of the answer."""

    answers: dict[str, str] = field(default_factory=dict)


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


def _module_file(stem: str) -> str:
    """The file behind a module's path without its suffix; the folder for a namespace package; or nothing."""
    for candidate in (os.path.join(stem, "__init__.py"), stem + ".py"):
        if os.path.isfile(candidate):
            return candidate
    return stem if os.path.isdir(stem) else ""


def _passes(text: str, use: str, word: str) -> bool:
    return word in text and FILTERS[use](text, word)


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
        self._search = lru_cache(maxsize=_MAX_SEARCHES)(self._holding)
        self._filtered: Recent[tuple[str, str, str], set[str]] = Recent(_MAX_SEARCHES)
        self._files_above = cache(files_above)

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
        text = self.text(name) or ""
        for (use, word, root), paths in self._filtered.items():
            if name in paths or word in text:
                paths.discard(name)
                if _passes(text, use, word) and self.word_filter(root).may_hold(name, word):
                    paths.add(name)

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
            if kind == "using":
                return self._using(*subject.split(" ", 2))
            if kind == "text":
                self._answers[question] = "", _digest(self.text(subject))
            elif kind == "bytes":
                self._answers[question] = "", _digest(read_bytes(subject))
            else:
                answer = self._of_layout(kind, subject)
                self._answers[question] = answer, _digest(answer)
        return self._answers[question]

    def _of_layout(self, kind: str, subject: str) -> str:
        if kind == "module":
            return _module_file(subject)
        if kind == "root":
            return root_of(subject)
        if kind == "outermost":
            return [subject, *marked_above(subject)][-1]
        if kind == "linked":
            return "\0".join(chain.from_iterable(self.word_filter(subject).listing.links()))
        name, _, root = subject.partition(" ")
        if kind == "above":
            return "\0".join(WordFilter(self._files_above(root), {}).holding(name))
        stem = os.path.join(os.sep, *name.split("."))
        endings = (stem + ".py", os.path.join(stem, "__init__.py"))
        return "\0".join(path for path in self.word_filter(root).listing.files if path.endswith(endings))

    def _holding(self, subject: str) -> tuple[str, str]:
        word, _, root = subject.partition(" ")
        words = self.word_filter(root)
        answer = "\0".join(words.holding(word))
        return answer, _digest((answer, words.listing.unlisted))

    def _using(self, use: str, word: str, root: str) -> tuple[str, str]:
        """Scripts name their functions alike, so that each would otherwise read all the others."""
        key = use, word, root
        if key not in self._filtered:
            holding = self.word_filter(root).holding(word)
            self._filtered.put(key, {path for path in holding if _passes(self.text(path) or "", use, word)}, 1)
        answer = "\0".join(sorted(self._filtered.get(key)))
        return answer, _digest(answer)

    def extract(self, path: str, query: Callable[..., T], *arguments: Hashable) -> T | None:
        """The answer outlasts the file's tree, so it should be small."""
        key = (self.answer(f"text {path}")[1], query, *arguments)
        if key not in self._extracts:
            text = self.text(path)
            index = None if text is None else index_of(text)
            answer = query(index, *arguments) if index else None
            self._extracts.put(key, answer, 1 + sys.getsizeof(answer) // 200)
        return self._extracts.get(key)  # type: ignore[no-any-return]
