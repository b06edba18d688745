"""Builds edits to one function's text, in the file's own style."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from itertools import chain, count

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.definitions import Procedure
from torchlint.analysis.subject import Subject
from torchlint.analysis.trees.parsing import TextRange
from torchlint.findings.safety import Gap, Offsets
from torchlint.project.index import FunctionIndex, Import, bound_by
from torchlint.project.lazy import cached_property
from torchlint.source.edits import Edit
from torchlint.tables import frameworks

_INDENT = re.compile(r"[ \t\f]*")
_ATOMS = (cst.Name, cst.Attribute, cst.Subscript, cst.Call)
_BLOCKS = (cst.IndentedBlock, cst.Module)

IMPORTS_TORCH = Gap("it imports torch into a file that loads without it")


class Editor:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.procedure = subject.procedure
        self.text = subject.procedure.file.text
        self.procedure.fragment.lay_out()

    def span(self, node: cst.CSTNode) -> TextRange:
        return self.procedure.fragment.span(node)

    def offsets(self, node: cst.CSTNode) -> Offsets:
        span = self.span(node)
        return span.start, span.end

    def source(self, node: cst.CSTNode) -> str:
        span = self.span(node)
        return self.text[span.start : span.end]

    def replace(self, node: cst.CSTNode, text: str) -> Edit:
        span = self.span(node)
        return Edit(span.start, span.end, text)

    def line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def line_end(self, offset: int) -> int:
        end = self.text.find("\n", offset)
        return len(self.text) if end < 0 else end

    def indent_at(self, offset: int) -> str:
        found = _INDENT.match(self.text, self.line_start(offset))
        return found.group().rpartition("\f")[2] if found else ""

    def indent(self, node: cst.CSTNode) -> str:
        return self.indent_at(self.span(node).start)

    @cached_property
    def step(self) -> str:
        """One level of indentation, as the nearest code has it."""
        for node in syntax.walk(self.procedure.node):
            body = getattr(node, "body", None)
            if type(body) is cst.IndentedBlock and isinstance(node, cst.BaseCompoundStatement):
                outer, inner = self.indent(node), self.indent(body.body[0])
                if inner.startswith(outer) and inner != outer:
                    return inner[len(outer) :]
        found = re.search(r":\n+([ \t]+)\S", self.text)
        return found.group(1) if found else "    "

    def line(self, node: cst.CSTNode) -> cst.BaseStatement | None:
        """The statement around `node`, if that has its lines to itself."""
        statement = self.subject.statement(node)
        if isinstance(statement, cst.BaseSmallStatement):
            holder = self.subject.parents[statement]
            return holder if type(holder) is cst.SimpleStatementLine and len(holder.body) == 1 else None
        is_placed = isinstance(statement, cst.BaseStatement) and isinstance(
            self.subject.parents.get(statement), _BLOCKS
        )
        return statement if is_placed and isinstance(statement, cst.BaseStatement) else None

    def siblings(self, line: cst.BaseStatement) -> list[cst.BaseStatement]:
        block = self.subject.parents[line]
        return list(block.body) if isinstance(block, _BLOCKS) else [line]

    def insert_before(self, line: cst.CSTNode, *lines: str) -> Edit:
        start = self.line_start(self.span(line).start)
        return Edit(start, start, "".join(f"{self.indent(line)}{text}\n" if text else "\n" for text in lines))

    def insert_after(self, line: cst.CSTNode, *lines: str) -> Edit:
        end = self.line_end(self.span(line).end)
        return Edit(end, end, "".join(f"\n{self.indent(line)}{text}" if text else "\n" for text in lines))

    def delete(self, line: cst.BaseStatement) -> Edit:
        """Remove a statement, keeping a comment after it, and a `pass` where its block would be empty."""
        span = self.span(line)
        rest = self.text[span.end : self.line_end(span.end)]
        if len(self.siblings(line)) == 1:
            return Edit(span.start, span.end, "pass")
        if "#" in rest:
            return Edit(span.start, span.end + rest.index("#"), "")
        return Edit(self.line_start(span.start), min(self.line_end(span.end) + 1, len(self.text)), "")

    def nest(self, lines: list[cst.BaseStatement], header: str) -> list[Edit]:
        """Put statements under a new block header."""
        edit = self.indented(self.line_start(self.span(lines[0]).start), lines)
        return [Edit(edit.start, edit.end, f"{self.indent(lines[0])}{header}\n{edit.replacement}")]

    def indented(self, start: int, lines: list[cst.BaseStatement]) -> Edit:
        """Indent from `start` to the end of the statements. Lines inside strings are data, and stay as they are."""
        end = self.line_end(self.span(lines[-1]).end)
        strings = [
            self.span(node)
            for line in lines
            for node in syntax.walk(line, (cst.FormattedString,))
            if isinstance(node, cst.SimpleString | cst.FormattedString) or type(node).__name__ == "TemplatedString"
        ]
        indent, rows, offset = self.indent(lines[0]), [], start
        for row in self.text[start:end].split("\n"):
            rest = row.rpartition("\f")[2] if row.lstrip(" \t").startswith("\f") else row
            is_data = any(span.start < offset < span.end for span in strings)
            if is_data or not row.strip() or not rest.startswith(indent):
                rows.append(row)
            else:
                rows.append(row[: len(row) - len(rest)] + indent + self.step + rest[len(indent) :])
            offset += len(row) + 1
        return Edit(start, end, "\n".join(rows))

    def append_call(self, node: cst.BaseExpression, call: str) -> list[Edit]:
        """`x` becomes `x.call`, and `a + b` becomes `(a + b).call`."""
        span = self.span(node)
        if isinstance(node, _ATOMS):
            return [Edit(span.end, span.end, f".{call}")]
        if node.lpar:
            end = self.span(node.rpar[0]).end
            return [Edit(end, end, f".{call}")]
        return [Edit(span.start, span.start, "("), Edit(span.end, span.end, f").{call}")]

    def remove_argument(self, call: cst.Call, argument: cst.Arg) -> Edit:
        at, span = list(call.args).index(argument), self._argument_span(argument)
        if at + 1 < len(call.args):
            following = self._argument_span(call.args[at + 1]).start
            return Edit(span.start, following, _comments(self.text[span.end : following], self.indent_at(following)))
        closing = self.span(call).end - 1
        start = self._argument_span(call.args[at - 1]).end if at else self.text.rindex("(", 0, span.start) + 1
        around = self.text[start : span.start] + self.text[span.end : closing]
        return Edit(span.start, self._after_comma(span.end), "") if "#" in around else Edit(start, closing, "")

    def _after_comma(self, offset: int) -> int:
        found = re.compile(r"\s*,").match(self.text, offset)
        return found.end() if found else offset

    def _argument_span(self, argument: cst.Arg) -> TextRange:
        value = argument.value
        return TextRange(self.span(argument).start, self.span(value.rpar[-1] if value.rpar else value).end)

    def fresh_name(self, wanted: str) -> str:
        taken = self.procedure.outermost.index.names | self.procedure.file.index.imported_names
        candidates = chain([wanted], (f"{wanted}_{n}" for n in count(2)))
        return next(
            name for name in candidates if name not in taken and not self.procedure.file.namespace.binding(name)
        )

    def name_for(self, full_name: str, *uses: cst.CSTNode) -> tuple[str, list[Edit]] | None:
        """How to spell something of torch's here, such as `torch.no_grad`, with the import that it needs if any.

        It is to be used at `uses`, or else at the end of the function.
        """
        start = min((self.span(each).start for each in uses), default=len(self.text))
        row = self.text.count("\n", 0, start) + 1
        shadowed = self._local_names(row) | self._rebound_names
        for name, imported in self._imports_above(row):
            known = f"{imported.module}.{imported.attribute}" if imported.attribute else imported.module
            is_reachable = full_name == known or (
                full_name.startswith(known + ".") and "." not in full_name[len(known) + 1 :]
            )
            if is_reachable and not imported.level and name not in shadowed and self._is_sole(name, imported):
                return name + full_name[len(known) :], []
        module, _, last = full_name.rpartition(".")
        if module == "torch" and module not in shadowed and self._has_torch_by_star(row):
            return full_name, []
        name, statement = (module, f"import {module}") if module == "torch" else (last, f"from {module} import {last}")
        if name in shadowed or self.procedure.file.namespace.binding(name):
            return None
        return (full_name if module == "torch" else last), [self._add_import(statement, module.partition(".")[0])]

    def _has_torch_by_star(self, row: int) -> bool:
        """Whether `from common import *` is how this function gets the `torch` that it uses already."""
        file = self.procedure.file
        stars = sum(name == "*" for name, _ in self._imports_above(row))
        is_starred = 0 < stars == len(file.namespace.star_imports) and not file.namespace.binding("torch")
        return is_starred and any(each.value == "torch" for each in syntax.variables(self.procedure.outermost.node))

    @cached_property
    def has_loaded_torch(self) -> bool:
        """If not, the file may be meant to load without torch, which an added import would end."""
        imports = self._imports_above(self.text.count("\n") + 1)
        return any(each.module.partition(".")[0] in frameworks.TORCH_FAMILY for _, each in imports)

    @cached_property
    def _rebound_names(self) -> set[str]:
        """The file's variables that something other than an import sets or deletes, as `for t in` or `del t`."""
        file = self.procedure.file.index
        declared = (each for function in file.functions_holding("global") for each in function.nodes(ast.Global))
        written = {each.id for each in file.top.nodes(ast.Name) if type(each.ctx) is not ast.Load}
        written.update(each.name for each in file.top.nodes(ast.ExceptHandler) if each.name)
        return written.union(*(each.names for each in declared), (each.name for each in file.definitions))

    def _is_sole(self, name: str, imported: Import) -> bool:
        """Whether no other import may take the name over. Only an alias is likely to be among a star's names."""
        if name == imported.module:
            return True
        rivals = (name,) if name == imported.attribute else (name, "*")
        imports = self.procedure.file.index.imports
        later = imports[imports.index((name, imported)) :]
        return not any(other != imported and bound in rivals for bound, other in later)

    def _local_names(self, row: int) -> set[str]:
        """Those that may not mean on that row, or in a decorator above it, what they do at the top level."""
        found, procedure = set(), self.procedure
        while procedure is not None and not procedure.is_top_level:
            parameters = syntax.walk(procedure.node.params)  # type: ignore[union-attr]
            found |= procedure.local_names | {each.name.value for each in parameters if type(each) is cst.Param}
            found |= {*procedure.index.assigned, *procedure.index.defined} - {procedure.name}
            found |= _imported(procedure.index.nodes(ast.Import, ast.ImportFrom)) - self._imported_above(procedure, row)
            if isinstance(procedure.index, FunctionIndex) and procedure.index.owner:
                owner = procedure.index.owner
                found |= owner.assigned | {each.name for each in owner.members}
            procedure = procedure.parent  # type: ignore[assignment]
        return found

    @staticmethod
    def _imported_above(procedure: Procedure, row: int) -> set[str]:
        """A function's own `import torch.onnx` makes `torch` its variable, which is unbound until then."""
        body = procedure.index.node.body if isinstance(procedure.index, FunctionIndex) else []
        return _imported(each for each in body if isinstance(each, ast.Import | ast.ImportFrom) and each.lineno < row)

    def _imports_above(self, row: int) -> list[tuple[str, Import]]:
        """Those that are sure to have run before this code: at the top level, unconditional, and above it."""
        procedure, found = self.procedure.outermost, list[tuple[str, Import]]()
        start = len(self.text) if procedure.is_top_level else procedure.fragment.span(procedure.node).start
        last_row = min(row, self.text.count("\n", 0, start) + 1)
        for statement in procedure.file.index.tree.body:
            for each in statement.body if type(statement) is ast.Try and _must_succeed(statement) else [statement]:
                if isinstance(each, ast.Import | ast.ImportFrom) and each.lineno <= last_row:
                    found += bound_by(each)
        return sorted(found, key=lambda pair: pair[1].attribute is None)

    @cached_property
    def head_lines(self) -> list[cst.SimpleStatementLine]:
        """The docstring and the imports that the file starts with, past magics and lines that set up the imports."""
        found: list[cst.SimpleStatementLine] = []
        for line in self.procedure.file.whole_top.tree.body:
            if type(line) is not cst.SimpleStatementLine:
                break
            first = line.body[0]
            is_docstring = type(first) is cst.Expr and isinstance(first.value, cst.BaseString) and not found
            if is_docstring or isinstance(first, cst.Import | cst.ImportFrom):
                found.append(line)
            elif not _sets_up_imports(first):
                break
        return found

    def _add_import(self, statement: str, package: str) -> Edit:
        top, leading = self.procedure.file.whole_top, self.head_lines
        related = [line for line in leading if re.match(rf"(?:from|import) {package}\b", syntax.unparse(line.body[0]))]
        if leading:
            anchor = related[0] if related and statement.startswith("import") else (related or leading)[-1]
            if related and statement.startswith("import"):
                start = self.line_start(top.span(anchor).start)
                return Edit(start, start, statement + "\n")
            end = self.line_end(top.span(anchor).end)
            return Edit(end, end, "\n" + statement)
        start = 0
        while self.text.startswith("#", start) and "\n" in self.text[start:]:
            start = self.text.index("\n", start) + 1
        gap = "\n\n" if self.text.startswith(("def ", "class ", "@"), start) else ""
        return Edit(start, start, f"{statement}\n{gap}")


def _sets_up_imports(statement: cst.CSTNode) -> bool:
    """`sys.path.append(...)` or `os.environ[...] = ...`, which later imports rely on; or what stands for a magic."""
    is_magic = type(statement) is cst.Expr and syntax.is_name(statement.value, "None")
    used = {each.value for each in syntax.variables(statement)}
    return is_magic or (
        "torch" not in used and not used.isdisjoint({"matplotlib", "os", "sys", "warnings", "__file__"})
    )


def _imported(statements: Iterable[ast.Import | ast.ImportFrom]) -> set[str]:
    return {name for each in statements for name, _ in bound_by(each)}


def _must_succeed(attempt: ast.Try) -> bool:
    """Its handlers all raise, unlike those around an optional import."""
    return all(type(handler.body[-1]) is ast.Raise for handler in attempt.handlers)


def _comments(between: str, indent: str) -> str:
    return "".join(f"{comment}\n{indent}" for comment in re.findall(r"#.*", between))
