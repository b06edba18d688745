"""Lints many files: from the cache where it can, and in several processes where that pays."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from torchlint.lint.cache import Cache, cache_folder
from torchlint.lint.containment import InternalError, collect_if_piled_up, contained, gc_paused_for_batch
from torchlint.lint.diagnostics import FileResult
from torchlint.lint.one_document import lint
from torchlint.project.config import Configs, Settings
from torchlint.project.workspace import Workspace
from torchlint.source.errors import FileError
from torchlint.source.files import read_file
from torchlint.source.loading import load

# Below this much source for each, starting processes costs more than it saves.
_BYTES_PER_PROCESS = 100_000
_MAX_DEFAULT_PROCESSES = 16


@dataclass(frozen=True)
class _Task:
    path: Path
    settings: Settings
    cache: Cache | None


@dataclass
class _FileLinter:
    workspace: Workspace = field(default_factory=Workspace)

    def __call__(self, task: _Task) -> FileResult:
        try:
            with contained(task.path):
                data = read_file(task.path)
                linted = lint(load(data, task.path), task.path, task.settings, self.workspace)
        except FileError as error:
            return FileResult(task.path, error=str(error))
        finally:
            collect_if_piled_up()
        if task.cache and not linted.is_skipped:
            task.cache.put(task.path, data, task.settings, linted)
        return linted.of(task.path)


@dataclass
class Batch:
    configs: Configs
    jobs: int | None = None
    use_cache: bool = True
    on_progress: Callable[[int, int], None] | None = None
    workspace: Workspace = field(default_factory=Workspace)

    def __post_init__(self) -> None:
        self._cache_of = functools.cache(lambda root: Cache(cache_folder(root)))

    def lint(self, paths: Iterable[Path]) -> list[FileResult]:
        """A result for each path, in order. Raises `ConfigError` before it lints anything."""
        tasks = [_Task(path, self.configs.settings(path), self._cache(path)) for path in paths]
        # All are read first, since checking one takes the words of the others.
        cached = [result for task in tasks if (result := self._from_cache(task))]
        results = {result.path: result for result in cached if self._still_holds(result)}
        with gc_paused_for_batch():
            for result in self._run([task for task in tasks if task.path not in results]):
                results[result.path] = result
                if self.on_progress:
                    self.on_progress(len(results), len(tasks))
        return [results[task.path] for task in tasks]

    def _cache(self, path: Path) -> Cache | None:
        if not self.use_cache or not os.path.isfile(path):  # a pipe can be read only once
            return None
        return self._cache_of(self.configs.for_folder(path.parent).root)

    def _from_cache(self, task: _Task) -> FileResult | None:
        if task.cache:
            with contextlib.suppress(FileError), contained(task.path):
                if linted := task.cache.get(task.path, read_file(task.path), task.settings, self.workspace):
                    return linted.of(task.path)
        return None

    def _still_holds(self, result: FileResult) -> bool:
        with contextlib.suppress(FileError), contained(result.path):
            return self.workspace.still_holds(result.dependencies)
        return False

    def _run(self, tasks: list[_Task]) -> Iterator[FileResult]:
        count = min(self.jobs or _worthwhile_processes(tasks), len(tasks))
        if count <= 1:
            return map(_FileLinter(self.workspace), tasks)
        from torchlint.lint.workers import in_processes

        import_module("torchlint.lint.engine")  # once, for forked processes to share
        return in_processes(_FileLinter(), tasks, count, _died)


def _died(task: _Task, cause: str) -> FileResult:
    return FileResult(task.path, error=str(InternalError(task.path, cause)))


def _worthwhile_processes(tasks: list[_Task]) -> int:
    size = 0
    for task in tasks:
        with contextlib.suppress(OSError):
            size += task.path.stat().st_size
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_DEFAULT_PROCESSES, size // _BYTES_PER_PROCESS)
