"""Runs the analysis and every rule on one text."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from torchlint.analysis.call_graph import CallGraph
from torchlint.analysis.definitions import File, Procedure
from torchlint.analysis.recent_files import RECENT
from torchlint.analysis.subject import Subject, Subjects
from torchlint.analysis.trees.parsing import Unreadable
from torchlint.findings.finding import Finding
from torchlint.project.index import FunctionIndex
from torchlint.project.view import Project
from torchlint.project.workspace import Workspace
from torchlint.rules import RULES
from torchlint.rules.shared import screens


@dataclass(frozen=True)
class Checked:
    findings: list[Finding]
    project: Project
    """The view that they rest on."""
    values_walked: int


def check(
    text: str,
    path: Path | None,
    workspace: Workspace,
    no_grad_decorators: Collection[str] = (),
    shows_minor: bool = True,
    *,
    screened: bool = True,
    rows: range | None = None,
) -> Checked:
    """Lint `text`, which is known to parse, as if it were the content of `path`.

    Every rule runs, since one finding can stand for another; selection and `noqa` come afterwards. `screened=False`
    walks every function, to test the screens. With `rows`, only the functions on them are checked.
    """
    name = os.path.realpath(path) if path else None
    project, file = Project(workspace, name, text), RECENT.linted(name, text)
    if file is None:
        raise ValueError("libcst parses this text, but it cannot be indexed")
    rules = [rule.module for rule in RULES.values() if hasattr(rule.module, "check")]
    subjects = Subjects(CallGraph(project, file, frozenset(no_grad_decorators)), shows_minor)
    found: dict[Finding, None] = {}
    for procedure, applicable in _work(file, rules, screened, rows):
        with contextlib.suppress(Unreadable):  # A finding needs libcst's parser, which rejects a little valid code.
            for subject in _with_inner_functions(subjects[procedure]):
                found.update((finding, None) for rule in applicable for finding in rule.check(subject))
    values_walked = subjects.call_graph.values_walked
    subjects.release()
    return Checked(sorted(found, key=lambda finding: (finding.start, finding.code)), project, values_walked)


def _work(
    file: File, rules: list[ModuleType], screened: bool, rows: range | None
) -> Iterator[tuple[Procedure, list[ModuleType]]]:
    """Each function, and the top level, with the rules that its index does not rule out."""
    if not file.uses_torch and (file.has_rival or (screened and not screens.may_handle_tensors(file.index))):
        return
    functions: Iterable[FunctionIndex] = (file.index.top, *file.index.functions)
    if file.is_test:  # Tests build graphs on purpose, and on inputs that are too small to matter.
        rules = [rule for rule in rules if hasattr(rule, "APPLIES_TO_TESTS_WITH")]
        words = [word for rule in rules for word in rule.APPLIES_TO_TESTS_WITH]
        functions = (file.index.top, *file.index.functions_holding(*words)) if screened else functions
    tests = {rule.applies for rule in rules}
    wanted = None if rows is None else file.index.functions_on(rows)
    for function in functions:
        if wanted is not None and function not in wanted:
            continue
        passed = {test for test in tests if not screened or test(function)}
        if passed and (procedure := file.procedure_of(function, None)).is_readable:
            yield procedure, [rule for rule in rules if rule.applies in passed]


def _with_inner_functions(subject: Subject) -> list[Subject]:
    frames = subject.alone[0].frame.descendants() if subject.procedure.index.has_inner_function else ()
    inner = {
        frame.procedure: None
        for frame in frames
        if frame.procedure.parent and _root(frame.procedure) is subject.procedure
    }
    return [subject, *(subject.subjects[procedure] for procedure in inner)]


def _root(procedure: Procedure) -> Procedure:
    return _root(procedure.parent) if procedure.parent else procedure
