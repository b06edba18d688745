"""`torchlint PATH...`: lint, and fix if asked."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TextIO

from torchlint.cli.check_options import parse_options
from torchlint.cli.terminal import Progress, complain, style_for
from torchlint.lint.containment import contained
from torchlint.lint.diagnostics import FileResult
from torchlint.lint.fix_files import CheckResult, FixedFile, Rewrite, outcome_of, rewrite_files
from torchlint.lint.fix_passes import add_noqa, fix_document
from torchlint.lint.many_files import Batch
from torchlint.lint.one_document import lint
from torchlint.project.config import ConfigError, Configs, Overrides
from torchlint.project.discovery import discover, is_excluded
from torchlint.project.selection import SYNTAX_ERROR
from torchlint.project.workspace import Workspace
from torchlint.report import concise, statistics, summary
from torchlint.report.text import counted
from torchlint.source.errors import FileError
from torchlint.source.files import display_name, read_stream
from torchlint.source.loading import load


def main(argv: list[str]) -> int:
    options = parse_options(argv)
    configs = Configs(Overrides(options.select, options.ignore, options.exclude, options.minor))
    try:
        outcome = _run_on_stdin(options, configs) if options.stdin else _run_on_files(options, configs)
    except (ConfigError, FileError) as error:
        complain(str(error))
        return 2
    errors = [result.error for result in outcome.results if result.error]
    for message in errors:
        complain(message)
    has_failed = _show_diff(outcome) if options.diff else _show_findings(outcome, options)
    return 2 if errors else int(has_failed and not options.exit_zero)


def _rewrite(options: Namespace) -> Rewrite | None:
    if options.add_noqa:
        return add_noqa
    return partial(fix_document, unsafe=options.unsafe_fixes) if options.fix or options.diff else None


def _returns_source(options: Namespace) -> bool:
    """Whether stdout carries the rewritten input, so that findings must go to stderr."""
    return bool(options.stdin and (options.fix or options.add_noqa) and not options.diff)


def _run_on_files(options: Namespace, configs: Configs) -> CheckResult:
    def is_due(result: FileResult) -> bool:
        return bool(result.diagnostics) if options.add_noqa else result.has_fix(unsafe=options.unsafe_fixes)

    found = discover(map(Path, options.paths or ["."]), configs, force_exclude=options.force_exclude)
    progress = Progress(sys.stderr)
    batch = Batch(configs, options.jobs, not options.no_cache, progress.update)
    try:
        if rewrite := _rewrite(options):
            outcome = rewrite_files(batch, found.files, rewrite, is_due, write=not options.diff)
        else:
            outcome = CheckResult(batch.lint(found.files))
    finally:
        progress.clear()
    outcome.results[:0] = [FileResult(path, error=error) for path, error in found.unreadable.items()]
    return outcome


def _run_on_stdin(options: Namespace, configs: Configs) -> CheckResult:
    path = Path(os.path.abspath(options.stdin_filename or "-"))
    data = read_stream(sys.stdin.buffer, path)
    outcome = CheckResult([])
    try:
        if not (options.force_exclude and is_excluded(path, configs)):
            outcome = _run_on_data(data, path, _rewrite(options), configs)
    finally:
        # Whatever went wrong: an editor replaces its buffer with what it gets.
        if _returns_source(options):
            sys.stdout.buffer.write(outcome.changes[0].new if outcome.changes else data)
    return outcome


def _run_on_data(data: bytes, path: Path, rewrite: Rewrite | None, configs: Configs) -> CheckResult:
    settings = configs.settings(path)
    with contained(path):
        document = load(data, path)
        if rewrite is None:
            linted = lint(document, path, settings, Workspace())
            return CheckResult([linted.of(path)])
        result, change = outcome_of(path, rewrite(document, path, settings, Workspace()))
    return CheckResult([result], [change] if change else [])


def _show_findings(outcome: CheckResult, options: Namespace) -> bool:
    stream: TextIO = sys.stderr if _returns_source(options) else sys.stdout
    results = outcome.results
    if options.statistics:
        stream.write(statistics.render(results, unsafe=options.unsafe_fixes, as_json=options.output_format == "json"))
    else:
        stream.write(import_module(f"torchlint.report.{options.output_format}").render(results, style_for(stream)))
    stream.flush()
    if options.output_format in ("full", "concise"):
        if outcome.changes:
            print(f"{'Silenced' if options.add_noqa else 'Fixed'} {_extent(outcome.changes)}.", file=sys.stderr)
        print(summary.render(results, unsafe=options.unsafe_fixes), file=sys.stderr)
    return any(result.diagnostics for result in results)


def _show_diff(outcome: CheckResult) -> bool:
    from torchlint.report import diff

    patch = b"".join(diff.patch(display_name(change.path), change.old, change.new) for change in outcome.changes)
    if sys.stdout.isatty():
        sys.stdout.write(diff.for_terminal(patch, style_for(sys.stdout)))
    else:
        sys.stdout.buffer.write(patch)
    sys.stdout.flush()
    unparsed = [
        FileResult(result.path, [found for found in result.diagnostics if found.code == SYNTAX_ERROR])
        for result in outcome.results
    ]
    sys.stderr.write(concise.render(unparsed, style_for(sys.stderr)))
    print(f"This would settle {_extent(outcome.changes)}." if patch else "Nothing would change.", file=sys.stderr)
    return bool(patch) or any(result.diagnostics for result in unparsed)


def _extent(changes: list[FixedFile]) -> str:
    findings, files = sum(change.findings for change in changes), len({change.path for change in changes})
    return f"{counted(findings, 'finding')} in {counted(files, 'file')}"
