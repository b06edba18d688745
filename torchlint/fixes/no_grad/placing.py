"""Chooses what to turn grad off for: the function, a loop or a statement."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import libcst as cst

from torchlint.analysis import regions, syntax
from torchlint.analysis.call_graph import Context
from torchlint.analysis.need import Need
from torchlint.analysis.subject import Subject
from torchlint.findings.safety import Gap, GradOff
from torchlint.fixes.no_grad import blocks
from torchlint.fixes.shared import evaluation
from torchlint.fixes.shared.composer import Composer
from torchlint.fixes.shared.editor import IMPORTS_TORCH, Editor
from torchlint.source.edits import Edit
from torchlint.tables import names

_Lines = list[cst.BaseStatement | None]
_IsFree = Callable[[cst.CSTNode], bool]

_MAX_INDENTED = 15
_REPORTING = frozenset({"debug", "info", "log", "print", "write"})
_SHOWING = frozenset({"display", "imshow", "plot", "print"})
_END_OF_CELL = re.compile(r".*\n([ \t]*#.*\n)*[ \t]*(\n|\Z)")
_OPPOSITES: dict[type[cst.BaseCompOp], type[cst.BaseCompOp]] = {
    one: other
    for pair in ((cst.Equal, cst.NotEqual), (cst.Is, cst.IsNot), (cst.In, cst.NotIn))
    for one, other in (pair, pair[::-1])
}
_DESCRIPTORS = frozenset({"contextmanager", "asynccontextmanager"})


@dataclass(frozen=True)
class Placement:
    edits: list[Edit]
    safety: GradOff | Gap


def placements(
    subject: Subject,
    sites: Sequence[cst.CSTNode],
    tolerated: Need,
    condition: str | None = None,
    contexts: Sequence[Context] = (),
) -> Iterator[Placement]:
    """Ways to cover the sites, the neatest first, in which nothing is suspected to be needed more than `tolerated`.

    That is asked in all contexts, unless some are given.
    """
    editor = Editor(subject)
    named = editor.name_for("torch.set_grad_enabled" if condition else "torch.no_grad", *sites)
    if named is None:
        return
    switch, imports = f"{named[0]}({condition or ''})", named[1]

    @cache
    def is_free(node: cst.CSTNode) -> bool:
        # A branch that no caller in sight takes is still there for others.
        if any(regions.trains(subject, context, node) for context in subject.alone):
            return False
        return all(regions.needs_grad(subject, each, node) <= tolerated for each in contexts or subject.everywhere)

    def placed(edits: list[Edit], covered: Sequence[cst.CSTNode]) -> Placement:
        claim = GradOff(tuple(editor.offsets(each) for each in covered), condition)
        return Placement([*imports, *edits], claim if editor.has_loaded_torch else IMPORTS_TORCH)

    function = subject.procedure.node
    if (
        condition is None
        and type(function) is cst.FunctionDef
        and _can_decorate(subject, function)
        and is_free(function)
    ):
        yield placed([decorator(editor, function, switch)], [function])
    choices = [[_plain_line(editor, site) for site in sites]] if condition else _choices(editor, sites, switch, is_free)
    if choices[0][0] is None:
        if hoisted := None if condition else _hoist(editor, sites[0], switch, is_free):
            yield Placement([*imports, *hoisted], Gap("it moves the call ahead of the rest of its statement"))
        return
    offered = []
    for choice in choices:
        lines = list(dict.fromkeys(filter(None, choice)))
        for runs in (blocks.runs_of(editor, lines, None if condition else is_free), blocks.runs_of(editor, lines)):
            if runs not in offered:
                offered.append(runs)
                edits = [edit for run in runs for edit in blocks.under(editor, run, switch)]
                yield placed(edits, [line for run in runs for line in run])


def _choices(editor: Editor, sites: Sequence[cst.CSTNode], switch: str, is_free: _IsFree) -> list[_Lines]:
    """The line to cover for each site. A whole loop is indented only if it is short, or has calls all over it."""
    wide, narrow = _Lines(), _Lines()
    for site in sites:
        widest, line = _widest(editor, site, is_free), _plain_line(editor, site)
        # Indenting a long message for the sake of one value in it would hide the change.
        is_hoisted = widest is line and _is_long_report(editor, line) and _hoist(editor, site, switch, is_free)
        wide.append(None if is_hoisted else widest)
        narrow.append(wide[-1] and line)
    if any(outer and not line for outer, line in zip(wide, narrow, strict=True)):
        return [wide]
    lines = list(dict.fromkeys(filter(None, narrow)))
    outer = [line for line in dict.fromkeys(wide) if line and line not in lines]
    if any(blocks.is_under_switch(each) for line in outer for each in syntax.walk(line)):
        return [narrow]
    height = sum(blocks.height(editor, line) for line in outer)
    allowed = 1 + height // _MAX_INDENTED if height > _MAX_INDENTED else 0  # A further block for each long stretch.
    is_narrow = allowed and len(blocks.runs_of(editor, lines, is_free)) <= allowed
    return [narrow, wide] if is_narrow else [wide, narrow]


def _is_long_report(editor: Editor, line: cst.BaseStatement | None) -> bool:
    statement = line.body[0] if type(line) is cst.SimpleStatementLine else None
    is_report = type(statement) is cst.Expr and syntax.last_name(statement.value) in _REPORTING
    return line is not None and is_report and blocks.height(editor, line) > 2


def flag_for(test: cst.CSTNode, holds: bool) -> str:
    """The argument of `set_grad_enabled` that keeps grad on where `test` holds, or fails. It takes only a `bool`."""
    if type(test) is cst.UnaryOperation and type(test.operator) is cst.Not:
        return flag_for(test.expression, not holds)
    syntax.lay_out(test)
    text = re.sub(r"\s*\n\s*", " ", syntax.unparse(test.with_changes(lpar=(), rpar=())))
    if holds:
        return text if type(test) is cst.Comparison else f"bool({text})"
    if type(test) is cst.Comparison and len(test.comparisons) == 1:
        comparison = test.comparisons[0]
        if opposite := _OPPOSITES.get(type(comparison.operator)):
            return flag_for(test.with_changes(comparisons=[comparison.with_changes(operator=opposite())]), True)
    return f"not {text}" if isinstance(test, cst.Name | cst.Attribute | cst.Call | cst.Subscript) else f"not ({text})"


def decorator(editor: Editor, function: cst.FunctionDef, switch: str) -> Edit:
    """It goes last, next to the `def`, so that `@staticmethod` and `@app.route` get the wrapped function."""
    start = editor.line_start(editor.span(function).start)
    return Edit(start, start, f"{editor.indent_at(start)}@{switch}\n")


def _can_decorate(subject: Subject, function: cst.FunctionDef) -> bool:
    # The decorator does not cover a coroutine's body, and TorchScript cannot compile a decorated function.
    procedure = subject.procedure
    is_scripted = any("jit" in syntax.words(each) for each in procedure.decorators) or procedure.name == "forward"
    return not function.asynchronous and not is_scripted and _DESCRIPTORS.isdisjoint(procedure.decorator_names)


def _suspends(node: cst.CSTNode) -> bool:
    """A block around a `yield` or an `await` would turn grad off for other code."""
    return any(isinstance(each, cst.Yield | cst.Await | cst.Asynchronous) for each in syntax.walk(node))


def _is_displayed(editor: Editor, line: cst.BaseStatement) -> bool:
    """Whether it may end a notebook's cell, which shows the value of an expression only if that is in no block."""
    last = line.body[-1] if type(line) is cst.SimpleStatementLine else None
    if type(last) is not cst.Expr or editor.indent(line) or not (editor.procedure.file.path or "").endswith(".ipynb"):
        return False
    following = editor.text[editor.span(line).end :]
    return syntax.last_name(last.value) not in _SHOWING and bool(_END_OF_CELL.match(following))


def _can_nest(editor: Editor, line: cst.BaseStatement) -> bool:
    return not _suspends(line) and not _is_displayed(editor, line)


def _plain_line(editor: Editor, site: cst.CSTNode) -> cst.BaseStatement | None:
    line = editor.line(site)
    return line if type(line) is cst.SimpleStatementLine and _can_nest(editor, line) else None


def _widest(editor: Editor, site: cst.CSTNode, is_free: _IsFree) -> cst.BaseStatement | None:
    subject = editor.subject
    around_site = [each for each in subject.ancestors(site) if each is not subject.procedure.node]
    loops = [each for each in around_site if isinstance(each, cst.For | cst.While)]
    statement = subject.statement(site)
    one_liners = [each for each in around_site[:6] if type(getattr(each, "body", None)) is cst.SimpleStatementSuite]
    for candidate in (*reversed(loops), statement, *one_liners):
        line = editor.line(candidate)
        defines = line and any(isinstance(each, cst.FunctionDef | cst.ClassDef) for each in syntax.walk(line))
        if line is not None and not defines and _can_nest(editor, line) and is_free(candidate):
            return line
    holder = subject.parents.get(statement)
    if type(holder) is cst.SimpleStatementLine and _can_nest(editor, holder) and all(map(is_free, holder.body)):
        return holder
    return None


def _hoist(editor: Editor, site: cst.CSTNode, switch: str, is_free: _IsFree) -> list[Edit] | None:
    """Move the call to a statement of its own, where that does not change what runs, or in which order."""
    subject, line = editor.subject, editor.line(site)
    if type(line) is not cst.SimpleStatementLine or type(site) is not cst.Call or _suspends(site) or not is_free(site):
        return None
    around_site = subject.ancestors(site)
    lazy = (cst.IfExp, cst.BooleanOperation, cst.BaseComp, cst.Lambda, cst.FormattedString)
    if any(isinstance(each, lazy) for each in around_site[: around_site.index(line)]):
        return None
    site = next(
        (each for each in around_site if _is_number(each) and is_free(each) and _is_long_report(editor, line)), site
    )
    start = editor.span(site).start
    earlier = [each for each in syntax.walk(line) if type(each) is cst.Call and editor.span(each).end <= start]
    earlier = [each for each in earlier if not evaluation.is_pure(subject.alone[0].frame, each)]
    earlier = [each for each in earlier if not any(outer in earlier for outer in subject.ancestors(each))]
    is_conditional = any(isinstance(each, (*lazy, cst.NamedExpr)) for each in syntax.walk(line))
    if len(earlier) > 1 or (earlier and is_conditional):
        return None
    lines, edits = list[str](), list[Edit]()
    for call in (*earlier, site):
        name = editor.fresh_name(_name_for_result(call))
        name = f"other_{name}" if any(name == edit.replacement for edit in edits) else name
        assignment = f"{name} = {Composer(subject).moved(call)}"
        lines += [f"with {switch}:", editor.step + assignment] if call is site else [assignment]
        edits.append(editor.replace(call, name))
    return [editor.insert_before(line, *lines), *edits]


def _is_number(node: cst.CSTNode) -> bool:
    return type(node) is cst.Call and syntax.last_name(node) == "item"


def _name_for_result(call: cst.CSTNode) -> str:
    if type(call) is cst.Call and type(call.func) is cst.Attribute and _is_number(call):
        maker = syntax.last_name(call.func.value)
        return "loss_value" if names.is_loss(maker) else f"{maker}_value"
    maker = syntax.last_name(call).strip("_")
    return f"{'model' if maker in ('', 'forward', 'self') else maker}_output"
