"""Keeps the most recently used files parsed, up to a total size, so that memory stays flat over any number of them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable

from torchlint.analysis.definitions import File
from torchlint.project.workspace import index_of

# Some 1.7 million characters of library code.
_MAX_MARKS = 75_000
_CHARACTERS_PER_MARK = 100
_MIN_MARKS = 100  # What any file takes, with its index and its walks.


def _marks(text: str) -> int:
    """A tree's size follows its punctuation, and not its length: docstrings take little room, and tables much."""
    return max(sum(map(text.count, "([,=")) + len(text) // _CHARACTERS_PER_MARK, _MIN_MARKS)


class RecentFiles:
    """A file that the present lint has asked for is not released until the next one starts."""

    def __init__(self) -> None:
        self._files: OrderedDict[str | None, File] = OrderedDict()
        self._in_use: set[str | None] = set()
        self._replaced: list[File] = []
        self._sizes: dict[str | None, int] = {}
        self._size = 0
        self.on_release: Callable[[File], None] = lambda file: None

    def linted(self, path: str | None, text: str) -> File | None:
        self._in_use.clear()
        while self._replaced:
            self._release(self._replaced.pop())
        return self.file(path, text)

    def file(self, path: str | None, text: str) -> File | None:
        """None if the text does not parse."""
        self._in_use.add(path)
        known = self._known(path, text)
        needed = 0 if known else _marks(text)
        while self._size + needed > _MAX_MARKS and (oldest := next(iter(self._files), path)) not in self._in_use:
            self._release(self._drop(oldest))
        if known:
            return known
        index = index_of(text)
        return self._add(File(path, index), needed) if index else None

    def pin(self, files: Iterable[File]) -> None:
        """Ask for several at once, so that none is released to make room for another."""
        self._in_use.update(file.path for file in files)

    def _release(self, file: File) -> None:
        self.on_release(file)
        file.release()

    def _known(self, path: str | None, text: str) -> File | None:
        if path not in self._files or self._files[path].text != text:
            return None
        self._files.move_to_end(path)
        return self._files[path]

    def _add(self, file: File, size: int) -> File:
        if file.path in self._files:
            self._replaced.append(earlier := self._drop(file.path))
            file.outline.parser.take_over(earlier.outline.parser)
        self._files[file.path], self._sizes[file.path] = file, size
        self._size += size
        return file

    def _drop(self, path: str | None) -> File:
        self._size -= self._sizes.pop(path)
        return self._files.pop(path)


RECENT = RecentFiles()
