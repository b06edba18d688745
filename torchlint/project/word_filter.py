"""Rules files out of a search by their bytes, so that few need to be parsed. It is never evidence for anything."""

from __future__ import annotations

import contextlib
import json
import os
import re
import stat
from functools import lru_cache

from torchlint.project.lazy import cached_property
from torchlint.project.roots import MAX_FILES, Listing

MAX_SCANNED_BYTES = 50_000_000
_ASCII_WORD = re.compile(rb"\w+")
_WORDS_ONLY = bytes(byte if _ASCII_WORD.match(bytes([byte])) else 32 for byte in range(256))
_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[a-z])(\w+)")
_STEMS_BEFORE_ALL = 200
# The words of a file that could not be read.
_ANY = b"*"


def read_bytes(path: str) -> bytes | None:
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_SCANNED_BYTES:
            with open(path, "rb", buffering=0) as file:
                return file.read()
    return None


def words_of(path: str, data: bytes) -> bytes:
    """A file's distinct words in one string, which is far smaller than a set of them."""
    if path.endswith(".ipynb"):
        # Its outputs are most of a notebook. One that is damaged is taken whole.
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            data = "\n".join("".join(cell["source"]) for cell in json.loads(data)["cells"]).encode()
    words = {*data.translate(_WORDS_ONLY).split(), *_ESCAPE.findall(data)}
    return b" %b " % b" ".join(words)


@lru_cache(maxsize=MAX_FILES)
def _words_as_of(path: str, _stamp: tuple[int, int, int]) -> bytes:
    data = read_bytes(path)
    return _ANY if data is None else words_of(path, data)


def _words_on_disk(path: str) -> bytes:
    try:
        status = os.stat(path)
    except OSError:
        return words_of("", b"")  # A link to nothing, or a file that has just gone.
    return _words_as_of(path, (status.st_mtime_ns, status.st_ctime_ns, status.st_size))


class WordFilter:
    """The words of one project's files."""

    def __init__(self, listing: Listing, known: dict[str, bytes]) -> None:
        self.listing = listing
        self._words = {path: known.get(path) or _words_on_disk(path) for path in listing.files}
        self._holding: dict[bytes, set[str]] = {}
        self._stems_asked = 0

    def __contains__(self, path: str) -> bool:
        return path in self._words

    def holding(self, word: str) -> list[str]:
        """The files that may hold `word`."""
        parts = self._with_each_part(word)
        return sorted(set.intersection(*parts) if parts else self._words)

    def may_hold(self, path: str, word: str) -> bool:
        return path in self._words and all(path in paths for paths in self._with_each_part(word))

    def _with_each_part(self, word: str) -> list[set[str]]:
        return [self._with(part) for part in _ASCII_WORD.findall(word.encode(errors="replace"))]

    def _with(self, word: bytes) -> set[str]:
        if word not in self._holding and word in self._stems:
            self._stems_asked += 1
            if self._stems_asked > _STEMS_BEFORE_ALL:
                self._search_all_stems()
        if word not in self._holding:
            needle = b" %b " % word
            self._holding[word] = {path for path, words in self._words.items() if needle in words or words == _ANY}
        return self._holding[word]

    @cached_property
    def _stems(self) -> set[bytes]:
        return {os.fsencode(os.path.basename(path).partition(".")[0]) for path in self._words}

    def _search_all_stems(self) -> None:
        """Each file with a fix asks who names it, so a search for each would grow with the square of the project."""
        found: dict[bytes, set[str]] = {stem: set() for stem in self._stems}
        for path, words in self._words.items():
            for stem in self._stems if words == _ANY else self._stems.intersection(words.split()):
                found[stem].add(path)
        self._holding |= found

    def update(self, path: str) -> bool:
        """Read one file again, and say whether that changes an answer that was given."""
        old, new = self._words[path], _words_on_disk(path)
        self._words[path] = new
        before, after = (set(self._holding if words == _ANY else words.split()) for words in (old, new))
        changed = [word for word in before ^ after if word in self._holding]
        for word in changed:
            self._holding[word] ^= {path}
        return bool(changed)
