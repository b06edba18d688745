import asyncio
import os
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from lsprotocol import types
from pygls.uris import to_fs_path
from pytest_lsp import make_test_lsp_client
from samples import CALLER, HELPER_THAT_DETACHES, HELPER_THAT_KEEPS, LEAK, LEAK_FIXED, LEAK_ROW, MINOR, VOLATILE

pytestmark = pytest.mark.asyncio

EVERYWHERE = types.Range(types.Position(0, 0), types.Position(999, 0))
CODECS = {"utf-16": ("utf-16-le", 2), "utf-8": ("utf-8", 1)}


class Editor:
    def __init__(self, client, uri, encoding):
        self.client, self.uri, self.encoding = client, uri, encoding
        self.version, self.text = 0, ""

    async def type(self, text):
        self.version, self.text = self.version + 1, text
        if self.version == 1:
            item = types.TextDocumentItem(self.uri, "python", self.version, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        else:
            document = types.VersionedTextDocumentIdentifier(version=self.version, uri=self.uri)
            change = types.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        return await self.diagnostics()

    async def diagnostics(self):
        published = self.client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        await asyncio.wait_for(published, timeout=120)
        return list(self.client.diagnostics[self.uri])

    async def actions(self, kind, where=EVERYWHERE):
        context = types.CodeActionContext([], only=[kind])
        params = types.CodeActionParams(types.TextDocumentIdentifier(self.uri), where, context)
        return list(await self.client.text_document_code_action_async(params))

    def after(self, action):
        codec, unit = CODECS[self.encoding]
        lines = [line.encode(codec) for line in re.findall(r"[^\n]*\n?", self.text)]

        def offset(position):
            return sum(map(len, lines[: position.line])) + position.character * unit

        data = b"".join(lines)
        for edit in reversed(action.edit.changes[self.uri]):
            data = data[: offset(edit.range.start)] + edit.new_text.encode(codec) + data[offset(edit.range.end) :]
        return data.decode(codec)


@asynccontextmanager
async def editing(project, uri=None, encoding="utf-16"):
    client = make_test_lsp_client()
    environment = os.environ | {"XDG_CACHE_HOME": str(project.root.parent / "cache")}
    await client.start_io(sys.executable, "-m", "torchlint", "server", env=environment)
    capabilities = types.ClientCapabilities(general=types.GeneralClientCapabilities(position_encodings=[encoding]))
    try:
        await client.initialize_session(types.InitializeParams(capabilities, root_uri=project.root.as_uri()))
        yield Editor(client, uri or (project.root / "train.py").as_uri(), encoding)
    finally:
        await client.shutdown_session()
        await client.stop()
    assert client._server.returncode == 0


async def test_a_finding_links_to_its_page_and_goes_when_fixed(project):
    async with editing(project) as editor:
        (diagnostic,) = await editor.type(LEAK)
        assert (diagnostic.code, diagnostic.range.start) == ("TL101", types.Position(LEAK_ROW - 1, 4))
        assert Path(to_fs_path(diagnostic.code_description.href)).read_text("utf-8").startswith("# TL101")
        assert await editor.actions("quickfix", types.Range(types.Position(0, 0), types.Position(0, 1))) == []
        (action,) = await editor.actions("quickfix", diagnostic.range)
        assert editor.after(action) == LEAK_FIXED
        assert await editor.type(LEAK_FIXED) == []


async def test_minor_findings_are_information_and_only_on_request(project):
    async with editing(project) as editor:
        assert await editor.type(MINOR) == []
        project.configure("minor = true")
        (diagnostic,) = await editor.type(MINOR + "\n")
        assert diagnostic.severity == types.DiagnosticSeverity.Information


@pytest.mark.parametrize(("encoding", "column"), [("utf-16", 10), ("utf-8", 12)])
async def test_positions_are_the_editors(project, encoding, column):
    def odd(text):
        return ("\f# \u2028\n" + text).replace("    total +=", "    '\U0001f600'; total +=").replace("\n", "\r\n")

    async with editing(project, encoding=encoding) as editor:
        (diagnostic,) = await editor.type(odd(LEAK))
        assert diagnostic.range.start == types.Position(LEAK_ROW, column)
        for kind in ("quickfix", "source.fixAll"):
            (action,) = await editor.actions(kind)
            assert editor.after(action) == odd(LEAK_FIXED)


async def test_fix_all_takes_every_safe_fix_and_no_other(project):
    async with editing(project, uri="untitled:Untitled-1") as editor:
        await editor.type(LEAK + LEAK + VOLATILE)
        (action,) = await editor.actions("source.fixAll.torchlint")
        assert editor.after(action) == LEAK_FIXED + LEAK_FIXED + VOLATILE
        assert [action.title.endswith("(unsafe)") for action in await editor.actions("quickfix")] == [
            False,
            False,
            True,
        ]


async def test_half_typed_code_is_survived(project):
    async with editing(project) as editor:
        for length in range(0, len(LEAK), 7):
            assert {diagnostic.code for diagnostic in await editor.type(LEAK[:length])} <= {"TL001", "TL101"}
        assert [diagnostic.code for diagnostic in await editor.type(LEAK)] == ["TL101"]
        assert editor.client.messages == []


def slow_to_lint(caller):
    steps = "        loss = loss + model(x).pow(2).mean() * 2 - 1\n" * 400
    return (
        "import torch\n\n"
        "def score(model, x):\n    model.eval()\n    return model(x).item()\n\n"
        f"{caller}\n\n"
        f"def train(model, loader):\n    total = 0\n    for x in loader:\n        loss = 0\n{steps}"
        "        loss.backward()\n        total += loss\n    print(total)\n"
    )


def places(diagnostics):
    return [(each.code, each.range.start.line) for each in diagnostics]


async def test_a_slow_file_gets_the_edited_function_first_and_the_rest_after_a_pause(project):
    caller = "def report(model, x):\n    print(score(model, x))"
    async with editing(project) as editor:
        assert places(await editor.type(slow_to_lint(caller))) == [("TL401", 4), ("TL101", 414)]
        switched = slow_to_lint(f"@torch.no_grad()\n{caller}")
        assert places(await editor.type(switched)) == [("TL401", 4), ("TL101", 415)]
        assert places(await editor.diagnostics()) == [("TL101", 415)]
        assert [each.code for each in await editor.type(switched + "(")] == ["TL001"]
        assert await editor.type(switched.replace("total += loss", "total += loss.item()")) == []


async def test_a_fix_never_comes_from_a_draft(project):
    async with editing(project) as editor:
        await editor.type(slow_to_lint(""))
        await editor.type(slow_to_lint("a = 1\nb = 2"))
        fixed = [editor.after(action) for action in await editor.actions("quickfix")]
        assert editor.text.replace("total += loss", "total += loss.detach()") in fixed


async def test_saving_a_helper_updates_its_callers_and_closing_clears(project):
    helper = project.write("helpers.py", HELPER_THAT_DETACHES)
    async with editing(project) as editor:
        assert await editor.type(CALLER) == []
        helper.write_text(HELPER_THAT_KEEPS)
        saved = types.DidSaveTextDocumentParams(types.TextDocumentIdentifier(helper.as_uri()))
        editor.client.text_document_did_save(saved)
        assert len(await editor.diagnostics()) == 1
        editor.client.text_document_did_close(
            types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(editor.uri))
        )
        assert await editor.diagnostics() == []


async def test_the_config_is_followed_and_a_bad_one_is_shown_once(project):
    async with editing(project) as editor:
        for config in ("exclude = ['train.py']", "ignore = ['TL101']", "selct = []", "selct = []"):
            project.configure(config)
            assert await editor.type(LEAK) == []
        (shown,) = editor.client.messages
        assert "did you mean `select`" in shown.message
