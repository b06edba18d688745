"""Times `torchlint server` from an edit to its diagnostics, as an editor sees it."""

from __future__ import annotations

import asyncio
import sys
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient


async def _measure(script: Path, edits: int) -> list[float]:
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
        # An edit inside a training loop, which also moves every later line.
        edited = text.replace(".backward()", f".backward()  # {version}" + "\n" * version, 1)
        change = types.TextDocumentContentChangeWholeDocument(edited)
        start = time.perf_counter()
        document = types.VersionedTextDocumentIdentifier(version, uri)
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        await published.get()
        latencies.append(time.perf_counter() - start)
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return latencies


def edit_latencies(script: Path, edits: int) -> list[float]:
    return asyncio.run(_measure(script, edits))
