"""Lints one document: runs the engine, applies the selection and `noqa`, and places what is left."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from torchlint.findings.finding import Finding
from torchlint.findings.fix import Fix
from torchlint.findings.impact import Impact
from torchlint.findings.safety import Gap
from torchlint.lint.diagnostics import Diagnostic, FileResult, Note
from torchlint.lint.stack_room import with_stack_room
from torchlint.project.config import Settings
from torchlint.project.selection import SYNTAX_ERROR
from torchlint.project.view import Project
from torchlint.project.workspace import Dependencies, Workspace
from torchlint.source.document import Document
from torchlint.source.edits import in_order
from torchlint.source.errors import EditError
from torchlint.source.noqa import Noqa


@dataclass(frozen=True)
class Linted:
    diagnostics: list[Diagnostic]
    dependencies: Dependencies
    hidden: int = 0
    """How many minor findings are left out of `diagnostics`."""
    is_skipped: bool = False
    """Code was not read, and no finding says so."""
    values_walked: int = 0

    def of(self, path: Path, error: str | None = None) -> FileResult:
        return FileResult(path, self.diagnostics, self.dependencies, error, self.hidden, self.is_skipped)


@with_stack_room
def lint(
    document: Document,
    path: Path | None,
    settings: Settings,
    workspace: Workspace,
    *,
    honour_noqa: bool = True,
    prove: bool = True,
    rows: range | None = None,
) -> Linted:
    """Call it inside `contained`. A host that shows no fixes need not `prove` them, and then none is safe.

    With `rows` of the linted text, only the functions on them are checked.
    """
    diagnostics = [
        Diagnostic(SYNTAX_ERROR, unparsed.problem, unparsed.remedy, unparsed.span)
        for unparsed in document.unparsed
        if SYNTAX_ERROR in settings.codes and not (honour_noqa and Noqa(unparsed.span.line).silences(SYNTAX_ERROR, 0))
    ]
    is_skipped = len(diagnostics) < len(document.unparsed) or not document.is_python
    dependencies, hidden, values_walked = Dependencies(), 0, 0
    if document.text.strip():
        from torchlint.lint import engine  # it imports libcst, which a cached run never needs

        checked = engine.check(document.text, path, workspace, settings.no_grad_decorators, settings.minor, rows=rows)
        dependencies, values_walked = checked.project.dependencies, checked.values_walked
        checked.project.own_bytes = document.decoded.data
        noqa = Noqa(document.text if honour_noqa else "")
        wanted = [
            each
            for each in checked.findings
            if each.code in settings.codes and not noqa.silences(each.code, each.start)
        ]
        shown = [finding for finding in wanted if settings.minor or finding.impact is Impact.MAJOR]
        hidden = len(wanted) - len(shown)
        diagnostics += [_placed(finding, document) for finding in (proved(shown, checked.project) if prove else shown)]
    diagnostics.sort(key=lambda found: (found.span.cell or 0, found.span.row, found.span.column, found.code))
    return Linted(diagnostics, dependencies, hidden, is_skipped, values_walked)


def proved(findings: list[Finding], project: Project) -> list[Finding]:
    if not any(finding.fix for finding in findings):
        return findings
    from torchlint.proofs.prover import Prover  # most files have nothing to prove

    outcomes = iter(Prover(project).settle([finding.fix for finding in findings if finding.fix]))

    def settled(finding: Finding) -> Finding:
        fix = finding.fix and next(outcomes)
        if isinstance(fix, Gap):
            return replace(finding, fix=None, remedy=f"{finding.remedy} (by hand, because {fix.reason})")
        return replace(finding, fix=fix)

    return list(map(settled, findings))


def _placed(finding: Finding, document: Document) -> Diagnostic:
    origin = finding.origin
    return Diagnostic(
        code=finding.code,
        problem=finding.problem,
        remedy=finding.remedy,
        span=document.span(finding.start, finding.end),
        offset=finding.start,
        origin=Note(origin.label, document.span(origin.start, origin.end)) if origin else None,
        fix=_if_writable(finding.fix, document) if finding.fix else None,
        impact=finding.impact,
    )


def _if_writable(fix: Fix, document: Document) -> Fix | None:
    edits = in_order(fix.edits)
    try:
        document.file_edits(edits)
    except EditError:
        return None
    return replace(fix, edits=tuple(edits))
