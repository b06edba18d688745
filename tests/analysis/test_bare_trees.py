"""Trees that are built from Python's own are the ones that libcst's parser makes."""

import argparse
import ast
import dataclasses
import inspect
import textwrap
import typing
from pathlib import Path

import libcst as cst
import pytest
from marked import FIXTURES, assert_marked

from torchlint.analysis import syntax
from torchlint.analysis.definitions import File
from torchlint.analysis.trees import bare, parsing
from torchlint.project.workspace import index_of

BUILT = [
    "x[a, b], x[(a, b)], x[(a), (b)], x[((a), b)], x[a,], x[()], x[:, ::2, 1:], x[(a,), b], x[(*a, b)]",
    "x[(  # )\n a), b], x[(a  # ,\n ), b]",
    "f(a, k=1, *b, **c), f(*a, b), f(v for v in w), f((v for v in w), 1)",
    "(a and b) and c, a and b and c, a or b and not c, a < b is not c, -a ** ~b, a @ b // c",
    "1, 0x1F, 1_0, 1., .5, 1e-3, 2j, ..., None, True",
    "'a', r'\\d', b'x', '''a\nb''', 'a' \"b\" 'c', ('a'  # 'b'\n f'{c}'), '', '\\n'",
    "f'a{b!r}\\n{c:>{d}.2f}{e[0]}{g(\"h\", 1.5)}', rf'{a}', f'', F\"\"\"{a}\"\"\", f'{a, b}', f'{a:}'",
    "größe = 'é' + f'ü{ß[1]}' + ä.ö(1.5, 'x')",
    "a = b = c; d += 1; e: int; f: int = 1;",
    "del a\ndel a,\ndel (a)\ndel (a, b)\ndel a, b[0]",
    "if a: b; c\nelif d: e\nelse:\n    if f: pass",
    "for a, *b in c: break\nelse: pass\nwhile a: continue\nelse: pass",
    "with a, b as (c, d): pass\nwith (a, b): pass\nwith (a, b) as c: pass\nwith (a as b): pass",
    "try: pass\nexcept A as b: raise\nexcept: raise A from b\nelse: pass\nfinally: assert a, b",
    "import a.b as c, d\nfrom ...e import (f as g, h)\nfrom . import i\nglobal j, k",
    "@a.b(c)\nasync def g(a, /, b=1, *c: int, d, e=2, **f) -> int:\n    async with a: yield\n    await a",
    "def g(*, a): yield from (b := a)\nclass A(B, *c): pass\nclass D(E, k=1, **f): pass",
    "lambda: 0, lambda a, *b, c=1: (a if b else c)",
    "[a for a in b if c if d for e in f], {a: b for a in c}, {a for a in b}, {a: b, **c}, {*a}, [], {}",
]
PARSED = [
    "match a:\n    case [b]: pass",
    "f'{{{a}}}', f'{ {1: 2}[a] }'",
    "f'{a=}'",
    "\N{MICRO SIGN} = 1",
    "f'''{a}\n{b[1]}'''",
    "if a: \\\n    b",
]


def function_of(body):
    return f"class Outer:\n    def method(self):\n{textwrap.indent(body, ' ' * 8)}\n"


def procedures(text):
    file = File(None, index_of(text))
    classes = (file.class_of(each, None).scope for each in file.index.classes)
    return [file.top, *(file.procedure_of(each, None) for each in file.index.functions), *classes]


def assert_as_parsed(procedure):
    """The same code, and then the same text and places, before and after it has a layout."""
    fragment = procedure.fragment
    nodes = list(syntax.walk(fragment.tree))
    placed = {node: (fragment.span(node), syntax.unparse(node)) for node in nodes if bare.place_of(node)}
    values = {node: node.value for node in nodes if isinstance(getattr(node, "value", None), str)}
    fields = [(node, getattr(node, name, None)) for node in nodes for name in ("star", "conversion")]
    fragment.lay_out()
    assert fragment.tree.deep_equals(cst.parse_module(fragment.tree.code))
    assert values == {node: node.value for node in values}
    assert fields == [(node, getattr(node, name, None)) for node in nodes for name in ("star", "conversion")]
    assert all(fragment.span(node) == span for node, (span, _) in placed.items())
    assert all(syntax.unparse(node).split() == text.split() for node, (_, text) in placed.items())


@pytest.mark.parametrize("body", [*BUILT, *PARSED])
def test_each_kind_of_syntax_comes_out_as_libcst_parses_it(body):
    text = function_of(body)
    method = procedures(text)[1]
    assert (bare.owner_of(method.node) is not None) == (body in BUILT)
    assert_as_parsed(method)
    written = ast.parse("if 1:\n" + text.partition("\n")[2])
    assert ast.dump(ast.parse(method.fragment.tree.code)) == ast.dump(written)


@pytest.mark.parametrize("source", [argparse, dataclasses, typing, *FIXTURES[::5]], ids=lambda each: str(each)[-40:])
def test_real_code_comes_out_as_libcst_parses_it(source):
    for procedure in procedures(source.read_text("utf-8") if isinstance(source, Path) else inspect.getsource(source)):
        assert_as_parsed(procedure)


def test_a_function_that_an_edit_has_moved_keeps_its_tree_and_has_new_places():
    text = function_of("return größe(a)")
    before, after = (File(None, index_of(each)) for each in (text, "\n# new\n" + text))
    kept = before.procedure_of(before.index.functions[0], None).node
    after.outline.parser.take_over(before.outline.parser)
    method = after.procedure_of(after.index.functions[0], None)
    span = method.fragment.span(method.body[0].body[0].value)
    assert method.node is kept
    assert after.text[span.start : span.end] == "größe(a)"


def test_a_function_that_libcst_rejects_hides_no_other_finding(monkeypatch):
    def parse(text, real=parsing.parse_module):
        return real("(" if "rejected" in text else text)

    monkeypatch.setattr(parsing, "parse_module", parse)
    score = "(model, x):\n    model.eval()\n    return model(x).item()"
    assert_marked(f"import torch\ndef rejected{score}\ndef score{score}  # expect: TL401\n", Path("script.py"))


@pytest.mark.parametrize("flag", ["args.train", "args['train']", "is_training(args)", "(args.phase == 'train')"])
def test_a_message_can_quote_a_test_that_has_no_layout_yet(flag):
    text = (
        f"import torch\ndef run(model, loader, args):\n    model.train({flag})\n    for x in loader:\n"
        f"        loss = model(x).sum()  # expect: TL401\n        if {flag}:\n            loss.backward()\n"
        "        print(loss.item())\n"
    )
    assert_marked(text, Path("script.py"))
