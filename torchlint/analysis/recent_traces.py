"""Keeps the latest walks for the files that follow. A script is a caller of every file that it uses."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

from torchlint.analysis.definitions import File
from torchlint.analysis.facts import Trace
from torchlint.analysis.recent_files import RECENT
from torchlint.analysis.resolver import Resolver
from torchlint.project.workspace import Dependencies

_MAX_VALUES = 60_000


@dataclass(frozen=True)
class _Kept:
    trace: Trace
    files: list[File]
    dependencies: Dependencies


class RecentTraces:
    """A trace is shared only among files that are saved, since it must not depend on which one is being linted."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, _Kept] = OrderedDict()
        self._keys_by_file: dict[File, dict[Hashable, None]] = {}
        self._replaced: list[Trace] = []
        self._values = 0
        RECENT.on_release = self._release_with

    def get(self, key: Hashable, resolver: Resolver) -> Trace | None:
        """The trace, if all that it rests on is as it was. The linted file's result then rests on that too."""
        kept = self._kept.get(key)
        if kept is None or not resolver.project.is_saved:
            return None
        RECENT.pin(kept.files)
        if any(resolver.file(file.path or "") is not file for file in kept.files):
            return None
        if not resolver.project.relies_on(kept.dependencies):
            return None
        self._kept.move_to_end(key)
        return kept.trace

    def put(self, key: Hashable, trace: Trace, resolver: Resolver) -> None:
        if not resolver.project.is_saved:
            self._replaced.append(trace)
            return
        if key in self._kept:
            self._replaced.append(self._drop(key))
        dependencies = Dependencies(dict(resolver.project.dependencies.answers))
        self._kept[key] = _Kept(trace, resolver.opened, dependencies)
        self._values += len(trace.values)
        for file in self._kept[key].files:
            self._keys_by_file.setdefault(file, {})[key] = None

    def trim(self) -> None:
        """Free what is not kept. Call it between files, when no analysis holds a trace."""
        while self._values > _MAX_VALUES:
            self._drop(next(iter(self._kept))).release()
        while self._replaced:
            self._replaced.pop().release()

    def _release_with(self, file: File) -> None:
        """The present lint has asked for every file of the traces that it uses, so these are not among them."""
        for key in list(self._keys_by_file.get(file, ())):
            self._drop(key).release()

    def _drop(self, key: Hashable) -> Trace:
        kept = self._kept.pop(key)
        self._values -= len(kept.trace.values)
        for file in kept.files:
            del self._keys_by_file[file][key]
            if not self._keys_by_file[file]:
                del self._keys_by_file[file]
        return kept.trace


TRACES = RecentTraces()
