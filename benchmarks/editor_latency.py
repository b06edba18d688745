"""Times `torchlint server` from an edit to its diagnostics, as an editor sees it."""

from __future__ import annotations

import asyncio
import contextlib
import re
import sys
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

# Longer than the server waits before it checks the whole of a slow file, and takes to do so.
_QUIET_SECONDS = 1.5


def _edited(text: str, version: int) -> str:
    """A new statement after each backward pass in turn. It also moves every later line."""
    places = list(re.finditer(r"(?m)^( +)\S+\.backward\(\).*\n", text))
    place = places[version % len(places)]
    return f"{text[: place.end()]}{place[1]}steps = {version}\n{text[place.end() :]}"


async def _measure(script: Path, edits: int) -> list[tuple[float, float]]:
    client, published = LanguageClient("benchmark", "1"), asyncio.Queue[None]()

    @client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    def receive(_params: types.PublishDiagnosticsParams) -> None:
        published.put_nowait(None)

    await client.start_io(sys.executable, "-m", "torchlint", "server")
    await client.initialize_async(types.InitializeParams(capabilities=types.ClientCapabilities()))
    client.initialized(types.InitializedParams())
    uri, text = script.as_uri(), script.read_text()
    client.text_document_did_open(types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "python", 0, text)))
    await published.get()
    latencies = []
    for version in range(1, edits + 1):
        text = _edited(text, version)
        change = types.TextDocumentContentChangeWholeDocument(text)
        start = time.perf_counter()
        document = types.VersionedTextDocumentIdentifier(version, uri)
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        await published.get()
        first = last = time.perf_counter() - start
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(published.get(), _QUIET_SECONDS)
            last = time.perf_counter() - start
        latencies.append((first, last))
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return latencies


def edit_latencies(script: Path, edits: int) -> list[tuple[float, float]]:
    """For each edit, the seconds until the edited function's diagnostics, and until the whole file's."""
    return asyncio.run(_measure(script, edits))
