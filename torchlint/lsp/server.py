"""Keeps the diagnostics of open files current, and answers requests for fixes."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from torchlint import __version__
from torchlint.lint.containment import contained
from torchlint.lint.tenure import Tenure
from torchlint.lsp.buffer import FIX_ALL, Buffer
from torchlint.project.config import ConfigError, Configs, Overrides
from torchlint.project.discovery import is_excluded
from torchlint.project.workspace import Workspace
from torchlint.source.errors import FileError

# Long enough for keystrokes that queued up during the last lint to arrive, so that only the newest text is linted.
_SETTLE_SECONDS = 0.005
# The whole of a slow file waits for a pause in typing.
_PAUSE_SECONDS = 0.3


class Server(LanguageServer):
    def __init__(self, overrides: Overrides) -> None:
        # pygls misplaces incremental changes that follow a form feed.
        super().__init__("torchlint", __version__, text_document_sync_kind=types.TextDocumentSyncKind.Full)
        self._overrides = overrides
        self._files = Workspace()
        self._tenure = Tenure()
        self._buffers: dict[str, Buffer] = {}
        self._last_parsed: dict[str, Buffer] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._last_complaint = ""

    def lint_soon(self, uri: str) -> None:
        self._cancel(uri)
        earlier = self._last_parsed.get(uri)
        self._timers[uri] = asyncio.get_running_loop().call_later(_SETTLE_SECONDS, self._lint, uri, earlier)

    def forget(self, uri: str) -> None:
        self._cancel(uri)
        self._buffers.pop(uri, None)
        self._last_parsed.pop(uri, None)
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))

    def actions(self, uri: str, wanted: types.Range, kinds: Sequence[str] | None) -> list[types.CodeAction]:
        if uri in self._timers:
            self._lint(uri)
        actions: list[types.CodeAction] = []
        if buffer := self._buffers.get(uri):
            with self._reporting_errors(), contained(buffer.path):
                if _is_wanted(types.CodeActionKind.QuickFix.value, kinds):
                    actions += buffer.quick_fixes(wanted)
                # Some editors ask on every move of the cursor, which is too often to fix the whole file.
                if _is_wanted(FIX_ALL, kinds) and (kinds or actions):
                    actions += buffer.fix_all()
        return actions

    def _lint(self, uri: str, earlier: Buffer | None = None) -> None:
        self._cancel(uri)
        self._buffers.pop(uri, None)
        document = self.workspace.get_text_document(uri)
        path = Path(name) if (name := to_fs_path(uri)) else None
        diagnostics: list[types.Diagnostic] = []
        with self._reporting_errors():
            configs = Configs(self._overrides)
            settings = configs.settings(path)
            if path is None or not (path.suffix == ".ipynb" or is_excluded(path, configs)):
                self._files.refresh()
                with self._tenure.granted(), contained(path):
                    encoding = self.workspace.position_encoding
                    buffer = Buffer(uri, document.source, path, settings, self._files, encoding, earlier)
                    diagnostics = buffer.diagnostics()
                if buffer.is_parsed:
                    self._last_parsed[uri] = buffer
                if buffer.is_draft:
                    self._timers[uri] = asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._lint, uri)
                else:
                    self._buffers[uri] = buffer
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, document.version))

    def _cancel(self, uri: str) -> None:
        if timer := self._timers.pop(uri, None):
            timer.cancel()

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (ConfigError, FileError) as error:
            if str(error) != self._last_complaint:  # or it would pop up at every keystroke
                self._last_complaint = str(error)
                self.window_show_message(types.ShowMessageParams(types.MessageType.Error, f"torchlint: {error}"))


def _is_wanted(kind: str, kinds: Sequence[str] | None) -> bool:
    return not kinds or any(kind == wanted or kind.startswith(wanted + ".") for wanted in kinds)


def create_server(overrides: Overrides) -> Server:
    server = Server(overrides)

    @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
    def did_open(params: types.DidOpenTextDocumentParams) -> None:
        server.lint_soon(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def did_change(params: types.DidChangeTextDocumentParams) -> None:
        server.lint_soon(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_SAVE)
    def did_save(params: types.DidSaveTextDocumentParams) -> None:
        # A saved helper can change the findings of any file that uses it.
        for document in server.workspace.text_documents.values():
            server.lint_soon(document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def did_close(params: types.DidCloseTextDocumentParams) -> None:
        server.forget(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix, FIX_ALL]))
    def code_action(params: types.CodeActionParams) -> list[types.CodeAction]:
        return server.actions(params.text_document.uri, params.range, params.context.only)

    return server
