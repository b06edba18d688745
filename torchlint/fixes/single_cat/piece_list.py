"""The list that takes the place of one growing tensor: how it starts, grows and ends."""

from __future__ import annotations

import re
from dataclasses import dataclass

import libcst as cst

from torchlint.analysis import emptiness, operations, syntax
from torchlint.analysis.call_graph import Context
from torchlint.analysis.facts import Loop, Store
from torchlint.analysis.values import Data, Grad
from torchlint.findings.safety import Gap
from torchlint.fixes.shared import evaluation, variables
from torchlint.fixes.shared.composer import Composer, atom
from torchlint.fixes.shared.declined import Declined, given, require
from torchlint.fixes.shared.freshness import Sharing
from torchlint.source.edits import Edit
from torchlint.tables import torch_api

_EMPTY = re.compile(r"\[\]|\w+\.(?:\w*Tensor\(\)|(?:\w*[tT]ensor\(\[\]|(?:empty|zeros)\(\(?0\b).*)(?:\.\w+\(.*\))?")
_PLAIN_FACTORIES = {name for name in torch_api.FACTORIES if not name.endswith(("_like", "_numpy"))}
_PLAIN_OPTIONS = frozenset({"device", "dtype", "fill_value", "non_blocking", "size"})
_CONVERSIONS = frozenset({"bool", "cpu", "cuda", "double", "float", "half", "int", "long", "to", "type", "type_as"})


@dataclass
class _Growth:
    """`cat([*before, x, *after])`."""

    call: cst.Call
    before: list[cst.BaseExpression]
    after: list[cst.BaseExpression]


def choice_around(composer: Composer, statement: cst.CSTNode) -> cst.If | None:
    """The `if` with a plain `else` that the statement is directly in."""
    choice = next((each for each in composer.subject.ancestors(statement)[:4] if type(each) is cst.If), None)
    return choice if choice and type(choice.orelse) is cst.Else and composer.line(choice) else None


def assigned(block: cst.BaseSuite) -> dict[str | None, cst.BaseExpression]:
    """The value that a block gives to each variable; nothing if it does anything else."""
    statements = list(syntax.statements(block.body))
    found = {
        syntax.dotted(each.targets[0].target): each.value
        for each in statements
        if type(each) is cst.Assign and len(each.targets) == 1
    }
    return found if len(found) == len(statements) else {}


def _options(call: cst.Call) -> list[cst.Arg]:
    """The arguments of a concatenation, other than its tensors."""
    return [each for each in call.args if each.value is not syntax.first_argument(call, "tensors")]


def _is_empty(seed: cst.BaseExpression) -> bool:
    return bool(_EMPTY.fullmatch(syntax.unparse(seed)))


def _is_placeholder(seed: cst.BaseExpression) -> bool:
    return syntax.is_literal(seed) or syntax.unparse(seed) == "[]"


def _leaves(statement: cst.CSTNode) -> bool:
    """Whether a `break` or a `continue` in it may skip the statements that follow it."""
    is_loop = isinstance(statement, cst.For | cst.While) and statement.orelse is None
    return not is_loop and any(isinstance(each, cst.Break | cst.Continue) for each in variables.jumps(statement))


class PieceList:
    def __init__(self, composer: Composer, context: Context, store: Store, loop: Loop) -> None:
        if not isinstance(loop.node, cst.For | cst.While):
            raise Declined("the loop is a comprehension")
        subject = composer.subject
        self.subject, self.frame, self.store, self.loop = subject, context.frame, store, loop.node
        self.composer = composer
        self.name = syntax.dotted(store.target) or ""
        self.sharing = Sharing(subject, context, loop)
        self.empty_tests = emptiness.tests_in(self.loop, self.name)
        self.none_checks = [each for each in syntax.walk(self.loop) if self._asks_for_none(each) is not None]
        self.seed = variables.definition(subject, self.loop, self.name)
        self.is_private = "." not in self.name and not variables.is_shared(subject, self.name)
        self.pieces: list[cst.BaseExpression] = []
        """Those that go into the list as they are."""
        self.gap: Gap | None = None
        self.growths: list[_Growth] = []
        self.restarts = self.starts_at_once = False
        self._check_exits()
        last = self.name.rpartition(".")[2].strip("_") or "tensor"
        self.parts = self.name if self.is_private and self._can_be_list() else composer.new_name(f"{last}_parts")

    def _can_be_list(self) -> bool:
        """Whether the variable itself can hold the pieces, as people write it, which leaves no list to delete."""
        everywhere = list(syntax.walk(self.subject.procedure.node))
        if any(type(each) is cst.AnnAssign and syntax.dotted(each.target) == self.name for each in everywhere):
            return False
        inner = (each for each in everywhere[1:] if isinstance(each, cst.FunctionDef | cst.Lambda | cst.ClassDef))
        if any(variables.mentions(each, self.name) for each in inner):
            return False
        # After a loop that never ran, the variable has to get its old value back.
        bindings = variables.bindings(self.loop, self.name)
        always_grows = not self.none_checks and all(self._growth(getattr(each, "value", None)) for each in bindings)
        return always_grows or self._is_unbound() or (self.seed is not None and _is_placeholder(self.seed))

    def first_gap(self) -> Gap | None:
        """Only the plainest form is claimed to be the same: in the others, that turns on shapes and counts."""
        if self.gap:
            return self.gap
        if self.restarts or self.none_checks:
            return Gap("a lone piece, which used to be the result itself, is now copied")
        if not self.is_private:
            return Gap(f"other code can see `{self.name}` before the loop ends")
        if self.seed is None or not self.sharing.is_fresh(self.seed):
            return Gap(f"a loop that never runs would replace `{self.name}` by a copy")
        call = self.growths[0].call
        if evaluation.operation(self.frame, call)[0].endswith("stack"):
            return Gap("the first tensor alone decides how the pieces are stacked")
        dimensions = (getattr(each.value, "expression", each.value) for each in _options(call))
        return None if all(map(syntax.is_literal, dimensions)) else Gap("the dimension is now read after the loop")

    def inside_loop(self) -> list[Edit]:
        composer, edits = self.composer, list[Edit]()
        rewritten: set[cst.CSTNode] = set()
        for statement in variables.bindings(self.loop, self.name):
            if statement not in rewritten:
                whole, lines = self._rewrite_assignment(statement)
                rewritten.update(syntax.walk(whole))
                is_block = type(whole) is cst.If
                edits.append(
                    composer.replace_statement(composer.own_line(whole), lines)
                    if is_block or composer.comments(whole)
                    else composer.replace(whole, "; ".join(lines))
                )
        return edits + self.rewrite_tests(rewritten)

    def rewrite_tests(self, rewritten: set[cst.CSTNode]) -> list[Edit]:
        edits = []
        for check in self.none_checks:
            if check not in rewritten:
                is_test = getattr(self.subject.parents[check], "test", None) is check
                started = self.parts if is_test else f"bool({self.parts})"
                text = f"not {self.parts}" if self._asks_for_none(check) else started
                edits.append(self.composer.replace(check, text))
        return edits

    def around_loop(self) -> tuple[list[Edit], list[str]]:
        """The edits that start the list, and the lines that end it."""
        composer, line = self.composer, self.composer.own_line(self.loop)
        start = self._start(bool(self.none_checks))
        ending = self._ending(start)
        if self.parts != self.name:
            ending += composer.releasing(self.parts, line)
        elif self.seed is not None and self._is_seed_for_loop_alone(self.seed, line):
            text = start if start == "[]" else f"[{composer.written(self.seed)}]"
            return [] if text == composer.written(self.seed) else [composer.overwrite(self.seed, text)], ending
        return [composer.before_loop(line, [f"{self.parts} = {start}"])], ending

    def _is_seed_for_loop_alone(self, seed: cst.BaseExpression, line: cst.BaseStatement) -> bool:
        """Whether the statement that sets the seed can start the list: the loop is the next to see the variable."""
        composer, statement = self.composer, self.subject.statement(seed)
        siblings, first = composer.siblings(line), composer.line(seed)
        if first not in siblings or first is None or len(syntax.targets(statement)) > 1:
            return False
        between = siblings[siblings.index(first) + 1 : siblings.index(line)]
        # A blank line at the top level may end a notebook's cell, and the next may be run again on its own.
        gap = composer.text[composer.span(first).end : composer.span(line).start]
        if not composer.indent(line) and "\n\n" in gap:
            return False
        return not any(variables.mentions(each, self.name) or _leaves(each) for each in between)

    def last_line(self) -> cst.BaseStatement:
        """The loop, or the last of the `cat`s after it that join its other lists."""
        line = self.composer.own_line(self.loop)
        siblings = self.composer.siblings(line)
        lists = {name for name, _ in variables.mutations(self.loop)}
        for each in siblings[siblings.index(line) + 1 :]:
            operations = [evaluation.operation(self.frame, call) for call in evaluation.calls(each)]
            joined = [operands[0] for name, operands in operations if operands and name in torch_api.CONCATENATIONS]
            is_join = len(joined) == len(operations) == 1 and syntax.dotted(joined[0]) in lists
            is_release = cst.Del in map(type, syntax.walk(each)) and variables.bound(each) <= lists
            is_shown = cst.Expr in map(type, syntax.walk(each))  # A notebook shows it only at the end of its cell.
            if not (is_release or is_join) or is_shown or variables.mentions(each, self.name) or variables.jumps(each):
                break
            line = each
        return line

    def _check_exits(self) -> None:
        require(self.loop.orelse is None, "the loop has an `else`")
        around = self.subject.ancestors(self.loop)
        require(
            not any(isinstance(each, cst.Try | cst.TryStar) for each in around), "an exception would skip the `cat`"
        )
        leaves = any(not isinstance(each, cst.Break | cst.Continue) for each in variables.jumps(self.loop))
        require(self.is_private or not leaves, f"other code can see `{self.name}` before the loop ends")
        owners = {self.name.rsplit(".", depth)[0] for depth in range(1, self.name.count(".") + 1)}
        require(owners.isdisjoint(variables.bound(self.loop)), f"`{self.name}` belongs to another object each time")

    def _asks_for_none(self, node: cst.CSTNode) -> bool | None:
        """True for `x is None`, and False for `x is not None`. A test for emptiness asks the same."""
        if node in self.empty_tests:
            return self.empty_tests[node]
        if type(node) is cst.Comparison and syntax.dotted(node.left) == self.name and len(node.comparisons) == 1:
            return isinstance(node.comparisons[0].operator, cst.Is | cst.Equal)
        return None

    def _asks_for_first(self, test: cst.BaseExpression) -> bool | None:
        """The same for `i == 0` and `i > 0`, where `i` counts the iterations."""
        loop = self.loop
        if type(loop) is not cst.For or type(loop.iter) is not cst.Call:
            return None
        counter = next(syntax.target_names(loop.target), "")
        starts_at_zero = len(loop.iter.args) == len(syntax.positional(loop.iter)) == 1
        is_counted = starts_at_zero and syntax.last_name(loop.iter) in ("range", "enumerate")
        is_counted = is_counted and counter not in variables.bound(loop.body)
        if not is_counted or type(test) is not cst.Comparison or not syntax.is_name(test.left, counter):
            return None
        comparison = test.comparisons[0]
        if len(test.comparisons) > 1 or syntax.unparse(comparison.comparator) != "0":
            return None
        return {cst.Equal: True, cst.NotEqual: False, cst.GreaterThan: False}.get(type(comparison.operator))

    def _growth(self, node: cst.CSTNode | None) -> _Growth | None:
        name = evaluation.operation(self.frame, node)[0] if node else ""
        if name not in torch_api.CONCATENATIONS or type(node) is not cst.Call:
            return None
        elements = getattr(syntax.first_argument(node, "tensors"), "elements", ())
        at = [position for position, each in enumerate(elements) if syntax.dotted(each.value) == self.name]
        if not at:
            return None
        require(len(at) == 1 and all(type(each) is cst.Element for each in elements), "the pieces are unpacked")
        pieces = [each.value for each in elements]
        return _Growth(node, pieces[: at[0]], pieces[at[0] + 1 :])

    def _rewrite_assignment(self, statement: cst.CSTNode) -> tuple[cst.CSTNode, list[str]]:
        """The statement to replace, which may be the `if` around this one, and its new lines."""
        if type(statement) is not cst.Assign or len(statement.targets) > 1:
            raise Declined(f"the loop sets `{self.name}` in other ways too")
        require(syntax.dotted(statement.targets[0].target) == self.name, f"the loop unpacks into `{self.name}`")
        value = statement.value
        choice = choice_around(self.composer, statement)
        if choice:
            first, second = assigned(choice.body), assigned(cst.ensure_type(choice.orelse, cst.Else).body)
            if first.keys() == second.keys() == {self.name}:
                growth = self.start_or_grow(self.asks_for_start(choice), first[self.name], second[self.name])
                if growth:
                    self.starts_at_once |= self._asks_for_none(choice.test) is None
                    return choice, self.grow(growth)
        if type(value) is cst.IfExp:
            growth = self.start_or_grow(self.asks_for_start(value), value.body, value.orelse)
            self.starts_at_once |= self._asks_for_none(value.test) is None
            return statement, self.grow(given(growth, f"the loop sets `{self.name}` in other ways too"))
        if growth := self._growth(value):
            return statement, self.grow(growth)
        require(all(syntax.dotted(each) != self.name for each in syntax.walk(value)), "each result is converted")
        require(not evaluation.is_plain(self.frame.values.get(value)), f"the loop empties `{self.name}`")
        self._check_first_piece(value)
        self.restarts, self.gap = True, Gap(f"the loop starts `{self.name}` afresh, and then a lone piece is copied")
        if choice and self._asks_for_first(choice.test) is not None:
            is_first_arm = statement in syntax.walk(choice.body)
            self.starts_at_once |= self._asks_for_first(choice.test) == is_first_arm and self._always_runs(choice)
        return statement, [f"{self.parts} = [{self._piece(value)}]"]

    def _always_runs(self, statement: cst.CSTNode) -> bool:
        is_direct = self.composer.line(statement) in self.loop.body.body
        return is_direct and not any(type(each) is cst.Continue for each in variables.jumps(self.loop))

    def asks_for_start(self, choice: cst.If | cst.IfExp) -> bool | None:
        """True if the test holds for the first piece alone, and False if it holds for all the others."""
        is_start = self._asks_for_none(choice.test)
        return self._asks_for_first(choice.test) if is_start is None and self._always_runs(choice) else is_start

    def start_or_grow(
        self, is_start: bool | None, if_true: cst.BaseExpression, if_false: cst.BaseExpression
    ) -> _Growth | None:
        """`piece if x is None else cat([x, piece])`, which is one `append`."""
        first, growth = (if_true, self._growth(if_false)) if is_start else (if_false, self._growth(if_true))
        pieces = [*growth.before, *growth.after] if growth else []
        if is_start is None or len(pieces) != 1 or not syntax.same(pieces[0], first):
            return None
        self._check_first_piece(first)
        self.restarts = True
        return growth

    def _check_first_piece(self, piece: cst.BaseExpression) -> None:
        is_overwritten = not self.sharing.is_fresh(piece) and self.sharing.is_changed(piece)
        require(not is_overwritten, "the first piece is changed in place before it is copied")

    def grow(self, growth: _Growth) -> list[str]:
        self.growths.append(growth)
        around = self.subject.ancestors(growth.call)
        is_tried = any(isinstance(each, cst.Try | cst.TryStar) for each in around)
        require(not is_tried, "a piece that does not fit would now raise outside the `try`")
        require(not self._relies_on_switch(growth), "the `cat` would move out of the block that turns grad off")
        require(not growth.before or not growth.after, "the tensor grows at both ends")
        pieces = [self._piece(each) for each in growth.before or growth.after]
        listed = f"[{', '.join(pieces)}]"
        if growth.before:
            return [f"{self.parts}.insert(0, {pieces[0]})" if len(pieces) == 1 else f"{self.parts}[:0] = {listed}"]
        return [f"{self.parts}.append({pieces[0]})" if len(pieces) == 1 else f"{self.parts}.extend({listed})"]

    def _relies_on_switch(self, growth: _Growth) -> bool:
        """Whether a `no_grad` block in the loop is what drops a graph that the seed or a piece comes in with."""
        around = self.subject.ancestors(growth.call)
        block = next((each for each in around[: around.index(self.loop)] if type(each) is cst.With), None)
        if block is None or self.store.grad is Grad.ON:
            return False
        inside = self.frame.extents.get(block, range(0))
        seed = self.frame.values.get(self.seed) if self.seed else self.store.holder
        operands = [seed, *map(self.frame.values.get, growth.before + growth.after)]
        return any(type(value) is Data and value.computed and value.serial not in inside for value in operands)

    def _piece(self, node: cst.BaseExpression) -> str:
        """`cat` copied each piece, and a list does not: one that changes, or pins a larger tensor, is cloned."""
        text = self.composer.moved(node)
        if self.sharing.needs_copy(node):
            self.gap = Gap("the piece that it clones is not shown to be a tensor, or to be cloned in time")
            return f"{atom(text)}.clone()"
        self.pieces.append(node)
        return text

    def _start(self, may_be_none: bool) -> str:
        """The list before the loop. The seed stays in it, since it decides the dtype, and is all an empty loop has."""
        seed = self.seed
        if self.empty_tests:
            is_empty = seed is not None and _is_empty(seed)
            require(is_empty and self.restarts, f"`{self.name}` is not shown to start empty and be replaced")
            self.gap = Gap("an empty first piece, which used to be replaced, now has a say in the dtype")
            return "[]"
        is_placeholder = seed is not None and (syntax.is_literal(seed) or isinstance(seed, cst.List | cst.Tuple))
        if (
            self.starts_at_once
            or (self.restarts and self._is_unbound())
            or (is_placeholder and (self.restarts or may_be_none))
        ):
            require(not may_be_none or syntax.is_name(seed, "None"), f"`{self.name}` may not start as `None`")
            return "[]"
        require(may_be_none or seed is not None or not self.restarts, f"`{self.name}` may not exist before the loop")
        is_own = seed is not None and self.sharing.is_fresh(seed)
        if not is_own and seed is not None:
            require(not self.sharing.is_changed(seed), "the loop changes the first piece in place")
        return f"[] if {self.name} is None else [{self.name}]" if may_be_none and not is_own else f"[{self.name}]"

    def _is_like_its_copy(self, seed: cst.BaseExpression | None) -> bool:
        """Only a factory's tensor is sure to be contiguous and have no graph, for a loop that never runs."""
        if type(seed) is not cst.Call or any(each.star == "**" for each in seed.args):
            return False
        if not _PLAIN_OPTIONS.issuperset(each.keyword.value for each in seed.args if each.keyword):
            return False
        name, operands = evaluation.operation(self.frame, seed)
        if name in _CONVERSIONS and operands:
            return self._is_like_its_copy(operands[0])
        return _is_empty(seed) if name in torch_api.LEGACY_FACTORIES else name in _PLAIN_FACTORIES

    def _is_unbound(self) -> bool:
        """Whether only this loop, which runs once, gives the variable a value."""
        procedure = self.subject.procedure
        is_repeated = any(isinstance(each, cst.For | cst.While) for each in self.subject.ancestors(self.loop))
        is_local = (
            self.name.isidentifier() and self.name not in variables.parameters(procedure) | procedure.file.shared_names
        )
        is_only = variables.bindings(procedure.node, self.name) == variables.bindings(self.loop, self.name)
        return is_local and is_only and not is_repeated

    def _ending(self, start: str) -> list[str]:
        require(self.growths, "the pieces are not written out in the call")
        call = self.growths[0].call
        options = [self.composer.written(each.value) for each in _options(call)]
        for other in (growth.call for growth in self.growths):
            is_same = [self.composer.written(each.value) for each in _options(other)] == options
            require(is_same and syntax.same(other.func, call.func), "the tensor grows along several dimensions")
        changed = variables.changed(self.loop)
        for argument in _options(call):
            is_fixed = evaluation.is_pure(self.frame, argument) and changed.isdisjoint(variables.names(argument))
            require(is_fixed and not syntax.is_name(argument.keyword, "out"), "the dimension may change in the loop")
        keywords = [f"{each.keyword.value}=" if each.keyword else "" for each in _options(call)]
        arguments = ", ".join([self.parts, *(key + text for key, text in zip(keywords, options, strict=True))])
        joined = f"{self.composer.source(call.func)}({arguments})"
        adds_dimension = evaluation.operation(self.frame, call)[0].endswith("stack")  # Even to a lone piece.
        if adds_dimension or (self.first_gap() is None and not self._is_like_its_copy(self.seed)):
            has_len = operations.target_of(self.subject, cst.Name("len")) == "builtins.len"
            are_several = f"len({self.parts}) > 1" if has_len else f"{self.parts}[1:]"
            joined += f" if {are_several} else {self.parts}[0]"
        if start == f"[{self.name}]":
            return [f"{self.name} = {joined}"]
        if self.parts == self.name and self.seed is not None and syntax.is_literal(self.seed):
            joined = f"({joined})" if joined.endswith("[0]") else joined
            return [f"{self.name} = {joined} if {self.parts} else {self.composer.source(self.seed)}"]
        return self.composer.nested(f"if {self.parts}:", [f"{self.name} = {joined}"])
