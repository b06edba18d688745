"""One version of an open file: its diagnostics, and the actions on them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from lsprotocol import types

from torchlint.findings.impact import Impact
from torchlint.lint.diagnostics import Diagnostic
from torchlint.lint.fix_passes import fix_document
from torchlint.lint.one_document import lint
from torchlint.lsp.change import Change
from torchlint.lsp.ranges import Ranges
from torchlint.lsp.rule_pages import page_uri
from torchlint.project.config import Settings
from torchlint.project.selection import SYNTAX_ERROR
from torchlint.project.workspace import Workspace, index_of
from torchlint.source.edits import Edit
from torchlint.source.loading import unsaved
from torchlint.source.script import Script

FIX_ALL = "source.fixAll.torchlint"
# Walking so many takes some 40 ms.
_SLOW_VALUES = 2_000
_SEVERITIES = {Impact.MAJOR: types.DiagnosticSeverity.Warning, Impact.MINOR: types.DiagnosticSeverity.Information}


class Buffer:
    """Create and use it inside `contained`."""

    def __init__(
        self,
        uri: str,
        text: str,
        path: Path | None,
        settings: Settings,
        workspace: Workspace,
        encoding: str | None,
        earlier: Buffer | None = None,
    ) -> None:
        """Given the `earlier` version of a file that is slow to lint, it is a draft, which offers no actions."""
        self.path = path
        self._uri = uri
        self._settings = settings
        self._workspace = workspace
        self._ranges = Ranges(text, encoding)
        self._script = Script(unsaved(text))
        text = self._script.text
        index = index_of(text) if text and earlier and earlier._is_slow and earlier._script.text != text else None
        self.is_draft = index is not None
        """Only the edited functions were checked. The others have the diagnostics that they had."""
        self.is_parsed = not self._script.unparsed
        if earlier and index:
            change = Change(earlier._script.text, text)
            edited = lint(self._script, path, settings, workspace, prove=False, rows=change.rows).diagnostics
            found = [*edited, *change.carried_over(earlier._found, index)]
            self._found: list[Diagnostic] = sorted(found, key=lambda each: (each.span.row, each.span.column, each.code))
            self._is_slow: bool = True
        else:
            linted = lint(self._script, path, settings, workspace, prove=False)
            self._found, self._is_slow = linted.diagnostics, linted.values_walked > _SLOW_VALUES

    @cached_property
    def _proved(self) -> list[Diagnostic]:
        """Proofs wait until a fix is asked for, so that typing does not wait for them."""
        if not any(found.fix for found in self._found):
            return self._found
        return lint(self._script, self.path, self._settings, self._workspace).diagnostics

    def diagnostics(self) -> list[types.Diagnostic]:
        return [self._diagnostic(found) for found in self._found]

    def quick_fixes(self, wanted: types.Range) -> Iterator[types.CodeAction]:
        """For each finding on the lines of `wanted`."""

        def is_wanted(found: Diagnostic) -> bool:
            return found.span.row - 1 <= wanted.end.line and wanted.start.line <= found.span.end_row - 1

        for found in self._proved if any(map(is_wanted, self._found)) else ():
            if found.fix and is_wanted(found):
                yield types.CodeAction(
                    title=f"{found.code}: {found.fix.message}{'' if found.fix.safe else ' (unsafe)'}",
                    kind=types.CodeActionKind.QuickFix,
                    diagnostics=[self._diagnostic(found)],
                    is_preferred=found.fix.safe,
                    edit=self._edit(self._script.file_edits(found.fix.edits)),
                )

    def fix_all(self) -> Iterator[types.CodeAction]:
        """Only the safe fixes, since editors run this on save."""
        if not any(found.is_fixable(unsafe=False) for found in self._proved):
            return
        fixed = fix_document(self._script, self.path, self._settings, self._workspace, unsafe=False)
        if fixed.error:
            raise fixed.error
        edit = self._edit(self._script.file_edits([Edit(0, len(self._script.text), fixed.after.text)]))
        yield types.CodeAction(title="torchlint: apply all safe fixes", kind=FIX_ALL, edit=edit)

    def _edit(self, edits: list[Edit]) -> types.WorkspaceEdit:
        return types.WorkspaceEdit(changes={self._uri: self._ranges.text_edits(edits)})

    def _diagnostic(self, found: Diagnostic) -> types.Diagnostic:
        page = page_uri(found.code)
        related = None
        if found.origin:
            location = types.Location(self._uri, self._ranges.of_span(found.origin.span))
            related = [types.DiagnosticRelatedInformation(location, found.origin.label)]
        return types.Diagnostic(
            range=self._ranges.of_span(found.span),
            message=found.message,
            severity=types.DiagnosticSeverity.Error if found.code == SYNTAX_ERROR else _SEVERITIES[found.impact],
            code=found.code,
            code_description=types.CodeDescription(page) if page else None,
            source="torchlint",
            related_information=related,
        )
