"""Puts new statements together from pieces of the old text."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.subject import Subject
from torchlint.analysis.trees.parsing import TextRange
from torchlint.fixes.shared.declined import given, require
from torchlint.fixes.shared.editor import Editor
from torchlint.source.edits import Edit

LINE_LENGTH = 120
_ROOM_AROUND = 30
_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.Constant)
_STRINGS = (cst.SimpleString, cst.FormattedString)

Substitutions = Mapping[cst.CSTNode, str]


def _parsed(text: str) -> ast.expr | None:
    try:
        return ast.parse(text, mode="eval").body
    except SyntaxError:
        return None


def standalone(text: str) -> str:
    """An expression that may have relied on the brackets around it to span several lines."""
    return text if "\n" not in text or _parsed(text) else f"({text})"


def atom(text: str) -> str:
    """An expression that an operator or a method call can be put next to."""
    if isinstance(_parsed(text), _ATOMS):
        return text
    is_enclosed = text.startswith("(") and text.endswith(")") and _parsed(f"[{text[1:-1]}]")
    return text if is_enclosed else f"({text})"


class Composer(Editor):
    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self._new_names: set[str] = set()

    def new_name(self, *choices: str) -> str:
        """The first of `choices` that is free, and that this fix has not taken yet."""
        numbered = (f"{choices[0]}_{number}" for number in range(2, 100))
        free = (name for name in (*choices, *numbered) if name not in self._new_names and self.fresh_name(name) == name)
        name = given(next(free, None), f"the name `{choices[0]}` is taken")
        self._new_names.add(name)
        return name

    def own_line(self, node: cst.CSTNode) -> cst.BaseStatement:
        return given(self.line(node), "the statement shares its line with another")

    def outer_span(self, node: cst.CSTNode) -> TextRange:
        """Where `node` is, with its parentheses."""
        if isinstance(node, cst.BaseExpression) and node.lpar:
            return TextRange(self.span(node.lpar[0]).start, self.span(node.rpar[-1]).end)
        return self.span(node)

    def written(self, node: cst.CSTNode, substitutions: Substitutions | None = None) -> str:
        """The text of `node` with its parentheses, and with other text for some of the nodes in it."""
        whole, pieces = self.outer_span(node), []
        done = whole.start
        inner = [each for each in syntax.walk(node) if each in substitutions] if substitutions else []
        for each in sorted(inner, key=lambda each: self.span(each).start):
            span = self.span(each)
            if substitutions and span.start >= done:
                pieces += [self.text[done : span.start], substitutions[each]]
                done = span.end
        return "".join([*pieces, self.text[done : whole.end]])

    def moved(self, node: cst.CSTNode) -> str:
        """The text of an expression for a new statement: on one line if it fits, since its old alignment is lost."""
        text = self.written(node)
        joined = re.sub(r"\s*\n\s*", " ", re.sub(r"(?<=[(\[{])\s*\n\s*|\s*\n\s*(?=[)\]}])", "", text))
        is_plain = not re.search(r"""#|\\|'''|\"{3}""", text)
        indent = self.indent(self.subject.statement(node))
        return joined if is_plain and len(indent + joined) <= LINE_LENGTH - _ROOM_AROUND else text

    def overwrite(self, node: cst.CSTNode, text: str) -> Edit:
        span = self.outer_span(node)
        return Edit(span.start, span.end, text)

    def nested(self, header: str, lines: Sequence[str]) -> list[str]:
        return [header, *(self.step + line for line in lines)]

    def replace_statement(self, line: cst.BaseStatement, lines: Sequence[str]) -> Edit:
        """The comments inside the old statement go above the new ones, unless those have them already."""
        if not lines:
            return self.delete(line)
        lost = [comment for comment in self.comments(line) if not any(comment in text for text in lines)]
        return self.replace(line, f"\n{self.indent(line)}".join([*lost, *lines]))

    def remove_lines(self, first: cst.CSTNode, last: cst.CSTNode | None = None) -> Edit:
        """Remove statements that have moved, with the comment after them."""
        return Edit(self.line_start(self.span(first).start), self.line_end(self.span(last or first).end) + 1, "")

    def releasing(self, name: str, after: cst.BaseStatement) -> list[str]:
        """`del name` for a list of tensors that has been copied, unless the function is about to return."""
        siblings = self.siblings(after)
        rest = list(syntax.statements(siblings[siblings.index(after) + 1 :]))
        is_last = not rest and after in self.procedure.body and not self.procedure.is_top_level
        returns_at_once = bool(rest) and type(rest[0]) is cst.Return and cst.Call not in map(type, syntax.walk(rest[0]))
        return [] if is_last or returns_at_once else [f"del {name}"]

    def head(self, line: cst.CSTNode) -> int:
        """Where a statement's lines start, with the comment that stands directly above it."""
        start = self.line_start(self.span(line).start)
        while start and self.text[self.line_start(start - 1) : start].startswith(self.indent(line) + "#"):
            start = self.line_start(start - 1)
        return start

    def before_loop(self, loop: cst.CSTNode, lines: Sequence[str]) -> Edit:
        return Edit(self.head(loop), self.head(loop), self.insert_before(loop, *lines).replacement)

    def after_loop(self, loop: cst.CSTNode, lines: Sequence[str]) -> Edit:
        """Insert below the comments that end the loop's body."""
        edit = self.insert_after(loop, *lines)
        comments = re.compile(rf"(?:(?:\n[ \t]*)*\n{self.indent(loop)}[ \t]+#.*)*").match(self.text, edit.start)
        end = comments.end() if comments else edit.start
        return Edit(end, end, edit.replacement)

    def insert_above(self, line: cst.CSTNode, lines: Sequence[str]) -> Edit:
        """Like `insert_before`, and makes a block of the body of a one-line loop."""
        if type(line) is not cst.SimpleStatementSuite:
            return self.insert_before(line, *lines)
        start = self.span(line.body[0]).start
        indent = self.indent(self.subject.parents[line]) + self.step
        return Edit(len(self.text[:start].rstrip(" \t")), start, "".join(f"\n{indent}{row}" for row in [*lines, ""]))

    def split_line(self, line: cst.SimpleStatementLine, instead: Mapping[cst.CSTNode, Sequence[str]]) -> Edit:
        """Give each statement of `a; b; c` its own line, with other lines `instead` of some."""
        rows = [row for each in line.body for row in instead.get(each, [self.source(each)])]
        return self.replace_statement(line, rows)

    def comments(self, node: cst.CSTNode) -> list[str]:
        span = self.span(node)
        return [found.group() for found in self._outside_strings(node, r"#.*", span)]

    def _outside_strings(self, node: cst.CSTNode, pattern: str, span: TextRange) -> Iterator[re.Match[str]]:
        strings = [self.span(each) for each in syntax.walk(node, _STRINGS) if isinstance(each, _STRINGS)]
        search, at = re.compile(pattern).search, span.start
        while found := search(self.text, at, span.end):
            inside = next((each for each in strings if each.start <= found.start() < each.end), None)
            at = inside.end if inside else found.end()
            if inside is None:
                yield found

    def rows(self, first: cst.CSTNode, last: cst.CSTNode) -> list[str]:
        """The lines of some statements, with their comments and without their indentation."""
        start, end = self.span(first).start, self.line_end(self.span(last).end)
        text = self.text[start:end]
        require(not re.search(r"'''|\"\"\"|\\\n", text), "a string or a backslash continues over several lines")
        return [row.removeprefix(self.indent(first)) for row in text.split("\n")]

    def call(self, function: str, arguments: Sequence[str], site: cst.CSTNode) -> str:
        """A call to stand where `site` does, over several lines if one would be too long."""
        span, indent, joined = self.span(site), self.indent(site), ", ".join(arguments)
        around = span.start - self.line_start(span.start) + self.line_end(span.end) - span.end
        if around + len(function) + len(joined) + 2 <= LINE_LENGTH:
            return f"{function}({joined})"
        inner = indent + self.step
        if len(inner) + len(joined) > LINE_LENGTH:
            joined = f",\n{inner}".join(arguments) + ","
        return f"{function}(\n{inner}{joined}\n{indent})"

    def quoted(self, text: str) -> str:
        """A string literal, in the quotes that the file prefers."""
        procedure = re.sub(r'(?s)""".*?"""|\'\'\'.*?\'\'\'|#[^\n]*', "", self.text)
        return f"'{text}'" if procedure.count("'") > procedure.count('"') else f'"{text}"'

    def torch(self, name: str) -> tuple[str, list[Edit]]:
        """How to spell `torch.<name>` here, and the import that this needs."""
        first, _, rest = name.partition(".")
        spelt, edits = given(self.name_for(f"torch.{first}"), "`torch` means something else here")
        return f"{spelt}.{rest}" if rest else spelt, edits
