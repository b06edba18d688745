"""Carries out `--fix`, `--diff` or `--add-noqa` over many files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from torchlint.lint.containment import collect_if_piled_up, contained, gc_paused_for_batch
from torchlint.lint.diagnostics import FileResult
from torchlint.lint.fix_passes import MAX_PASSES, Fixed
from torchlint.lint.many_files import Batch
from torchlint.project.config import Settings
from torchlint.project.workspace import Workspace
from torchlint.source.document import Document
from torchlint.source.errors import FileError
from torchlint.source.files import read_file, replace_file
from torchlint.source.loading import load

Rewrite = Callable[[Document, Path, Settings, Workspace], Fixed]


@dataclass(frozen=True)
class FixedFile:
    path: Path
    old: bytes
    new: bytes
    findings: int


@dataclass
class CheckResult:
    results: list[FileResult]
    changes: list[FixedFile] = field(default_factory=list)


def rewrite_files(
    batch: Batch, paths: list[Path], rewrite: Rewrite, is_due: Callable[[FileResult], bool], *, write: bool
) -> CheckResult:
    """Only linting is parallel. Files change one at a time, since a fix in one can change the findings of another."""
    results = {result.path: result for result in batch.lint(paths)}
    changes: list[FixedFile] = []
    for _ in range(MAX_PASSES):
        changes_before = len(changes)
        with gc_paused_for_batch():
            for path in [result.path for result in results.values() if not result.error and is_due(result)]:
                results[path], change = _rewrite_file(batch, results[path], rewrite, write)
                if change:
                    changes.append(change)
                collect_if_piled_up()
        if not write or len(changes) == changes_before:
            break
        stale = [
            result.path
            for result in results.values()
            if not result.error and not batch.workspace.still_holds(result.dependencies)
        ]
        results.update({result.path: result for result in batch.lint(stale)})
    return CheckResult(list(results.values()), changes)


def outcome_of(path: Path, fixed: Fixed) -> tuple[FileResult, FixedFile | None]:
    error = str(fixed.error) if fixed.error else None
    result = fixed.remaining.of(path, error)
    if fixed.fixed == fixed.original:
        return result, None
    return result, FixedFile(path, fixed.original, fixed.fixed, len(fixed.applied))


def _rewrite_file(
    batch: Batch, before: FileResult, rewrite: Rewrite, write: bool
) -> tuple[FileResult, FixedFile | None]:
    path = before.path
    try:
        with contained(path):
            fixed = rewrite(load(read_file(path), path), path, batch.configs.settings(path), batch.workspace)
        result, change = outcome_of(path, fixed)
        if change and write:
            replace_file(path, old=change.old, new=change.new)
            batch.workspace.forget(path)
    except FileError as error:
        return replace(before, error=str(error)), None
    return result, change
