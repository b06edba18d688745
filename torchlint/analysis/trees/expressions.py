"""Builds bare libcst expressions from Python's own syntax tree."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import libcst as cst

from torchlint.analysis.trees.bare import maker, placed_maker
from torchlint.source.lexing import TOKEN

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "Add",
    ast.Sub: "Subtract",
    ast.Mult: "Multiply",
    ast.Div: "Divide",
    ast.FloorDiv: "FloorDivide",
    ast.Mod: "Modulo",
    ast.Pow: "Power",
    ast.MatMult: "MatrixMultiply",
    ast.BitAnd: "BitAnd",
    ast.BitOr: "BitOr",
    ast.BitXor: "BitXor",
    ast.LShift: "LeftShift",
    ast.RShift: "RightShift",
}
_OTHER_OPERATORS: dict[type[ast.AST], str] = {
    ast.And: "And",
    ast.Or: "Or",
    ast.Not: "Not",
    ast.Invert: "BitInvert",
    ast.UAdd: "Plus",
    ast.USub: "Minus",
    ast.Eq: "Equal",
    ast.NotEq: "NotEqual",
    ast.Is: "Is",
    ast.IsNot: "IsNot",
    ast.In: "In",
    ast.NotIn: "NotIn",
    ast.Lt: "LessThan",
    ast.LtE: "LessThanEqual",
    ast.Gt: "GreaterThan",
    ast.GtE: "GreaterThanEqual",
}
_OPERATOR = {kind: getattr(cst, name)() for kind, name in (OPERATORS | _OTHER_OPERATORS).items()}
ASYNC = cst.Asynchronous()
_NUMBERS = {int: maker(cst.Integer), float: maker(cst.Float), complex: maker(cst.Imaginary)}
_OPENING = re.compile(r"""(\w*)('''|\"\"\"|'|")""")
_FIELD = re.compile(r"\{(?:[^{}]|\{[^{}]*\})*\}")
_LABELLED_FIELD = re.compile(r"=\s*\}")
_COMMENT = re.compile("#.*")

make_name, make_attribute, make_argument = placed_maker(cst.Name), placed_maker(cst.Attribute), maker(cst.Arg)
make_annotation, make_from = maker(cst.Annotation), maker(cst.From)
make_tuple, make_element = maker(cst.Tuple), maker(cst.Element)
_call, _string, _concatenated = placed_maker(cst.Call), maker(cst.SimpleString), maker(cst.ConcatenatedString)
_formatted, _text = maker(cst.FormattedString), maker(cst.FormattedStringText)
_field, _ellipsis = maker(cst.FormattedStringExpression), maker(cst.Ellipsis)
_subscript, _key, _index = placed_maker(cst.Subscript), maker(cst.SubscriptElement), maker(cst.Index)
_slice, _starred = maker(cst.Slice), maker(cst.StarredElement)
_binary, _boolean, _unary = maker(cst.BinaryOperation), maker(cst.BooleanOperation), maker(cst.UnaryOperation)
_comparison, _compared, _conditional = maker(cst.Comparison), maker(cst.ComparisonTarget), maker(cst.IfExp)
_dict, _entry, _entries = maker(cst.Dict), maker(cst.DictElement), maker(cst.StarredDictElement)
_clause, _condition, _dict_comprehension = maker(cst.CompFor), maker(cst.CompIf), maker(cst.DictComp)
_lambda, _parameters, _parameter = maker(cst.Lambda), maker(cst.Parameters), maker(cst.Param)
_star, _slash = maker(cst.ParamStar), maker(cst.ParamSlash)
_walrus, _await, _yield = maker(cst.NamedExpr), maker(cst.Await), maker(cst.Yield)
_DISPLAYS = {ast.Tuple: make_tuple, ast.List: maker(cst.List), ast.Set: maker(cst.Set)}
_COMPREHENSIONS = {
    ast.ListComp: maker(cst.ListComp),
    ast.SetComp: maker(cst.SetComp),
    ast.GeneratorExp: maker(cst.GeneratorExp),
}


class RareSyntax(Exception):
    """It is left to libcst's parser."""


def between(rows: Sequence[str], row: int, column: int, last_row: int, last_column: int) -> str:
    """As `ast` counts: rows from 1, and columns in bytes."""
    if row == last_row and (text := rows[row - 1]).isascii():
        return text[column:last_column]
    encoded = [each.encode(errors="surrogatepass") for each in rows[row - 1 : last_row]]
    encoded[-1] = encoded[-1][:last_column]
    return b"\n".join(encoded)[column:].decode(errors="replace")


def source_of(rows: Sequence[str], node: Any) -> str:
    return between(rows, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


class Expressions:
    """`rows` are those of the text that was parsed, and `owner` is what the nodes hold until they have a layout."""

    def __init__(self, rows: Sequence[str], owner: object) -> None:
        self._rows = rows
        self._owner = owner
        self._is_placed = True
        self.functions: dict[cst.CSTNode, ast.AST] = {}
        """What each function and lambda was built from."""

    def expression(self, node: Any) -> Any:
        kind = type(node)
        if kind is ast.Name:
            return make_name(self._owner, self._is_placed and node, node.id)
        if kind is ast.Attribute:
            name = make_name(self._owner, None, node.attr)
            return make_attribute(self._owner, self._is_placed and node, self.expression(node.value), name)
        if node is None:
            return None
        if kind not in _BUILDERS:
            raise RareSyntax
        return _BUILDERS[kind](self, node)

    def _constant(self, node: ast.Constant) -> Any:
        value = node.value
        if type(value) in _NUMBERS:
            text = source_of(self._rows, node)
            if not text.lstrip(".")[:1].isdigit():
                raise RareSyntax
            return _NUMBERS[type(value)](self._owner, text)
        if value is ...:
            return _ellipsis(self._owner)
        if value is None or type(value) is bool:
            return make_name(self._owner, None, str(value))
        text = source_of(self._rows, node)
        return _string(self._owner, text) if text[1:-1] == value else self._strings(text, iter(()))

    def _formatted_string(self, node: ast.JoinedStr) -> Any:
        fields = [each for each in node.values if type(each) is ast.FormattedValue]
        inner = sum(type(part) is ast.FormattedValue for each in fields for part in _parts_of_format(each))
        text = source_of(self._rows, node)
        if not text.count("{") == text.count("}") == len(fields) + inner:  # Other braces make fields hard to find.
            raise RareSyntax
        if _LABELLED_FIELD.search(text):  # Python's tree gives `{x=}` a conversion that is not written.
            raise RareSyntax
        # Before Python 3.12, places in an f-string can be off.
        was_placed, self._is_placed = self._is_placed, False
        built = self._strings(text, iter(fields))
        self._is_placed = was_placed
        return built

    def _strings(self, text: str, fields: Iterator[ast.FormattedValue]) -> Any:
        """One literal, or several side by side."""
        tokens = [token for token in TOKEN.finditer(text) if token.lastgroup not in ("skipped", "newline")]
        if not tokens or any(token.lastgroup != "string" for token in tokens):
            raise RareSyntax
        *earlier, joined = (self._one_string(token[0], fields) for token in tokens)
        for left in reversed(earlier):
            joined = _concatenated(self._owner, left, joined)
        return joined

    def _one_string(self, text: str, fields: Iterator[ast.FormattedValue]) -> Any:
        opening = _OPENING.match(text)
        if opening is None or not text.endswith(opening[2]):
            raise RareSyntax
        if "f" not in opening[1].lower():
            return _string(self._owner, text)
        first, *others = _FIELD.split(text[opening.end() : -len(opening[2])])
        if "\n" in text and others:
            raise RareSyntax
        parts = [_text(self._owner, first)] if first else []
        for following in others:
            parts.append(self._field(next(fields)))
            parts += [_text(self._owner, following)] if following else []
        return _formatted(self._owner, tuple(parts), opening[0], opening[2])

    def _field(self, node: Any) -> Any:
        if type(node) is ast.Constant:
            return _text(self._owner, node.value)
        conversion = chr(node.conversion) if node.conversion > 0 else None
        spec = tuple(map(self._field, _parts_of_format(node))) if node.format_spec else None
        return _field(self._owner, self.expression(node.value), conversion, spec)

    def _call(self, node: ast.Call) -> Any:
        arguments = self.arguments(node.args, node.keywords)
        return _call(self._owner, self._is_placed and node, self.expression(node.func), arguments)

    def arguments(self, positional: Sequence[ast.expr], keywords: Sequence[ast.keyword]) -> tuple[Any, ...]:
        owner = self._owner
        given: list[ast.expr | ast.keyword] = [*positional, *keywords]
        if keywords and positional and type(positional[-1]) is ast.Starred:
            given.sort(key=lambda each: (each.lineno, each.col_offset))
        found = []
        for each in given:
            if type(each) is ast.keyword:
                keyword = make_name(owner, None, each.arg) if each.arg else None
                found.append(make_argument(owner, self.expression(each.value), keyword, "" if keyword else "**"))
            elif type(each) is ast.Starred:
                found.append(make_argument(owner, self.expression(each.value), None, "*"))
            else:
                found.append(make_argument(owner, self.expression(each), None, ""))
        return tuple(found)

    def _subscript(self, node: ast.Subscript) -> Any:
        key = node.slice
        keys = key.elts if type(key) is ast.Tuple and not self._is_in_parentheses(key) else [key]
        elements = tuple(map(self._key, keys))
        return _subscript(self._owner, self._is_placed and node, self.expression(node.value), elements)

    def _is_in_parentheses(self, node: Any) -> bool:
        """Unlike `(a), (b)`, which starts and ends with them too."""
        if not node.elts:
            return True
        first = node.elts[0]
        opened = between(self._rows, node.lineno, node.col_offset, first.lineno, first.col_offset)
        if not opened:
            return False
        rest = between(self._rows, first.end_lineno, first.end_col_offset, node.end_lineno, node.end_col_offset)
        return _COMMENT.sub("", opened).count("(") > _COMMENT.sub("", rest).partition(",")[0].count(")")

    def _key(self, node: ast.expr) -> Any:
        if type(node) is ast.Starred:
            raise RareSyntax
        if type(node) is not ast.Slice:
            return _key(self._owner, _index(self._owner, self.expression(node), None))
        return _key(self._owner, _slice(self._owner, *map(self.expression, (node.lower, node.upper, node.step))))

    def _binary(self, node: ast.BinOp) -> Any:
        return _binary(self._owner, self.expression(node.left), _OPERATOR[type(node.op)], self.expression(node.right))

    def _boolean(self, node: ast.BoolOp) -> Any:
        result, *others = map(self.expression, node.values)
        for right in others:
            result = _boolean(self._owner, result, _OPERATOR[type(node.op)], right)
        return result

    def _unary(self, node: ast.UnaryOp) -> Any:
        return _unary(self._owner, _OPERATOR[type(node.op)], self.expression(node.operand))

    def _comparison(self, node: ast.Compare) -> Any:
        pairs = zip(node.ops, node.comparators, strict=True)
        targets = [_compared(self._owner, _OPERATOR[type(each)], self.expression(right)) for each, right in pairs]
        return _comparison(self._owner, self.expression(node.left), tuple(targets))

    def _conditional(self, node: ast.IfExp) -> Any:
        return _conditional(self._owner, *map(self.expression, (node.test, node.body, node.orelse)))

    def _display(self, node: ast.Tuple | ast.List | ast.Set) -> Any:
        return _DISPLAYS[type(node)](self._owner, tuple(map(self._element, node.elts)))

    def _element(self, node: ast.expr) -> Any:
        if type(node) is ast.Starred:
            return _starred(self._owner, self.expression(node.value))
        return make_element(self._owner, self.expression(node))

    def _dict(self, node: ast.Dict) -> Any:
        owner, pairs = self._owner, zip(node.keys, map(self.expression, node.values), strict=True)
        entries = [
            _entry(owner, self.expression(key), value) if key else _entries(owner, value) for key, value in pairs
        ]
        return _dict(owner, tuple(entries))

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> Any:
        return _COMPREHENSIONS[type(node)](self._owner, self.expression(node.elt), self._clauses(node.generators))

    def _dict_comprehension(self, node: ast.DictComp) -> Any:
        if node.value is None:
            raise RareSyntax
        key, value = self.expression(node.key), self.expression(node.value)
        return _dict_comprehension(self._owner, key, value, self._clauses(node.generators))

    def _clauses(self, generators: list[ast.comprehension]) -> Any:
        inner = None
        for each in reversed(generators):
            target, items = self.expression(each.target), self.expression(each.iter)
            conditions = tuple([_condition(self._owner, self.expression(test)) for test in each.ifs])
            inner = _clause(self._owner, target, items, conditions, inner, ASYNC if each.is_async else None)
        return inner

    def _lambda(self, node: ast.Lambda) -> Any:
        built = _lambda(self._owner, self.parameters(node.args), self.expression(node.body))
        self.functions[built] = node
        return built

    def parameters(self, node: ast.arguments) -> Any:
        listed, absent = [*node.posonlyargs, *node.args], cst.MaybeSentinel.DEFAULT
        defaults = [*[None] * (len(listed) - len(node.defaults)), *node.defaults]
        positional = tuple(map(self._parameter, listed, defaults))
        by_keyword = tuple(map(self._parameter, node.kwonlyargs, node.kw_defaults))
        star = self._parameter(node.vararg, None, "*") if node.vararg else _star(self._owner) if by_keyword else absent
        stars = self._parameter(node.kwarg, None, "**") if node.kwarg else None
        count = len(node.posonlyargs)
        slash = _slash(self._owner) if count else absent
        return _parameters(self._owner, positional[count:], star, by_keyword, stars, positional[:count], slash)

    def _parameter(self, node: ast.arg, default: ast.expr | None, star: str = "") -> Any:
        name = make_name(self._owner, None, node.arg)
        return _parameter(self._owner, name, self.annotation(node.annotation), self.expression(default), star)

    def annotation(self, node: ast.expr | None) -> Any:
        return make_annotation(self._owner, self.expression(node)) if node else None

    def _walrus(self, node: ast.NamedExpr) -> Any:
        return _walrus(self._owner, self.expression(node.target), self.expression(node.value))

    def _await(self, node: ast.Await) -> Any:
        return _await(self._owner, self.expression(node.value))

    def _yield(self, node: ast.Yield | ast.YieldFrom) -> Any:
        value = self.expression(node.value)
        return _yield(self._owner, make_from(self._owner, value) if type(node) is ast.YieldFrom else value)


def _parts_of_format(field: Any) -> list[ast.expr]:
    return (
        [each for each in field.format_spec.values if getattr(each, "value", None) != ""] if field.format_spec else []
    )


_BUILDERS: dict[type, Callable[[Expressions, Any], Any]] = {
    ast.Constant: Expressions._constant,
    ast.JoinedStr: Expressions._formatted_string,
    ast.Call: Expressions._call,
    ast.Subscript: Expressions._subscript,
    ast.BinOp: Expressions._binary,
    ast.BoolOp: Expressions._boolean,
    ast.UnaryOp: Expressions._unary,
    ast.Compare: Expressions._comparison,
    ast.IfExp: Expressions._conditional,
    ast.Dict: Expressions._dict,
    ast.DictComp: Expressions._dict_comprehension,
    ast.Lambda: Expressions._lambda,
    ast.NamedExpr: Expressions._walrus,
    ast.Await: Expressions._await,
    ast.Yield: Expressions._yield,
    ast.YieldFrom: Expressions._yield,
    **dict.fromkeys(_DISPLAYS, Expressions._display),
    **dict.fromkeys(_COMPREHENSIONS, Expressions._comprehension),
}
