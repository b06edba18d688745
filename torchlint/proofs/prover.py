"""Turns a claim into a proof or a gap, by interpreting the whole program around the edit."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import chain

from torchlint.findings.fix import Fix
from torchlint.findings.safety import Claim, Detached, Gap, GradOff, Offsets, Proof
from torchlint.project.index import Index
from torchlint.project.view import Project
from torchlint.proofs import callers
from torchlint.proofs.importers import importers, may_be_loaded_by_name
from torchlint.proofs.obligations import places
from torchlint.proofs.obligations.base import Obligation
from torchlint.proofs.obligations.detached import DetachedObligation
from torchlint.proofs.obligations.grad_off import GradOffObligation
from torchlint.proofs.obligations.late_cat import LateCatObligation
from torchlint.proofs.python import imports, unknown
from torchlint.proofs.state.objects import Function
from torchlint.proofs.state.variables import OwnIndex
from torchlint.proofs.state.visit import Harm, TooLarge, Unproved, WholeProgram

MAX_STEPS_PER_FILE = 2_000_000
"""Each claim has an interpretation of its own, so without this the time would grow with the square of a file's size."""
_TOO_MANY = Gap("the file has too many fixes to prove each")


class Prover:
    """For the linted file of `project`."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._text = project.text(project.path) or ""
        self._too_large: Gap | None = None
        self._steps = 0
        self._calls_at_gap: dict[object, frozenset[ast.AST | None]] = {}
        self._out_of_sight: dict[ast.AST, str] = {}
        self._outcomes: dict[Claim, Proof | Gap] = {}

    def settle(self, fixes: list[Fix]) -> list[Fix | Gap]:
        """All of a file's fixes. Over the budget none is proved, so that no pass of `--fix` uncovers more."""
        claimed = [fix for fix in fixes if not isinstance(fix.safety, (Proof, Gap))]
        settled: dict[Fix, Fix | Gap] = {}
        for count, fix in enumerate(claimed, 1):
            settled[fix] = self._settle(fix)
            if self._steps * len(claimed) > MAX_STEPS_PER_FILE * count:
                settled = {each: replace(each, safety=self._too_large or _TOO_MANY, narrower=None) for each in claimed}
                break
        return [settled.get(fix) or self._settle(fix) for fix in fixes]

    def _settle(self, fix: Fix) -> Fix | Gap:
        """The widest form of the fix that is proved, or else that does no harm in sight, or else why there is none."""
        outcome = fix.safety if isinstance(fix.safety, (Proof, Gap)) else self.prove(fix.safety)
        narrower = None
        if isinstance(outcome, Gap) and (hopeful := self._next_to_try(fix)):
            narrower = self._settle(hopeful)
        if isinstance(outcome, Gap) and outcome.is_harm:
            return narrower or outcome
        if isinstance(narrower, Fix) and narrower.safe:
            return narrower
        return replace(fix, safety=outcome, narrower=None)

    def _next_to_try(self, fix: Fix) -> Fix | None:
        """A narrower block that still holds the call that led to the gap would only find it again."""
        calls, narrower = self._calls_at_gap.get(fix.safety), fix.narrower
        while calls and narrower and isinstance(narrower.safety, GradOff):
            if all(calls.isdisjoint(ast.walk(each)) for each in self._statements(narrower.safety.statements)):
                break
            narrower = narrower.narrower
        return narrower

    def prove(self, claim: Claim) -> Proof | Gap:
        if claim not in self._outcomes:
            self._outcomes[claim] = self._too_large or self._prove(claim)
        return self._outcomes[claim]

    def _prove(self, claim: Claim) -> Proof | Gap:
        try:
            self._interpret(self._obligation(claim))
        except TooLarge as gap:
            self._too_large = Gap(str(gap))
            return self._too_large
        except Unproved as gap:
            self._calls_at_gap[claim] = gap.calls
            return Gap(str(gap), isinstance(gap, Harm))
        except RecursionError:
            return Gap("the program around it is nested too deeply to follow")
        return Proof()

    def _interpret(self, obligation: Obligation) -> None:
        program = WholeProgram(self._project, obligation, self._importers, unknown.escape)
        try:
            self._discharge(program, obligation)
        except Unproved as gap:
            raise obligation.deferred or gap from None
        finally:
            self._steps += program.steps + self._tree.size
            program.release()

    def _discharge(self, program: WholeProgram, obligation: Obligation) -> None:
        for path in self._importers:
            if imports.start_module(program, path) is None:
                raise Unproved("a file that imports it cannot be read")
        program.settle()
        is_script = any(
            each is program.activations[program.modules[self._project.path]] for each in callers.reaching(program)
        )
        if self._is_loaded_by_name and not is_script:
            for activation in callers.reaching(program):
                if isinstance(activation.function, Function):
                    callers.call_from_outside(program, activation.function)
            program.settle()
        while callers.call_the_uncalled(program):
            program.settle()
        if not obligation.edited:
            raise Unproved("no way to run it is in sight")
        obligation.finish(program)
        callers.check_what_outsiders_get(program, self._importers, self._is_loaded_by_name)
        callers.check_pickles(program)
        places.check(program)

    @cached_property
    def _importers(self) -> dict[str, bool]:
        return importers(self._project)

    @cached_property
    def _is_loaded_by_name(self) -> bool:
        return may_be_loaded_by_name(self._project)

    def _obligation(self, claim: Claim) -> Obligation:
        if isinstance(claim, GradOff):
            self._raise_known_gap(claim)
            unless = ast.parse(claim.unless, mode="eval").body if claim.unless else None
            return GradOffObligation(self._statements(claim.statements), unless, self._out_of_sight)
        if isinstance(claim, Detached):
            arithmetic = self._tree.nodes(ast.BinOp)
            operands: set[ast.AST] = {side for node in arithmetic for side in (node.left, node.right)}
            operands.update(node.value for node in self._tree.nodes(ast.AugAssign))
            return DetachedObligation(self._expressions(claim.tensors), self._expressions(claim.checked), operands)
        return LateCatObligation(self._statements([claim.loop])[0], claim.variables, self._expressions(claim.pieces))

    def _raise_known_gap(self, claim: GradOff) -> None:
        """An earlier interpretation may have shown that the block runs code out of sight."""
        if self._out_of_sight and not claim.unless:
            statements = self._statements(claim.statements)
            body = (each.body if isinstance(each, ast.FunctionDef) else [each] for each in statements)
            own = OwnIndex(*chain.from_iterable(body))
            for node, gap in self._out_of_sight.items():
                if node in own.nodes(type(node)):
                    raise Unproved(gap, [node])

    @cached_property
    def _tree(self) -> Index:
        index = self._project.index(self._project.path)
        if index is None:
            raise Unproved("this version of Python cannot read the file")
        return Index(index.tree)

    def _position(self, offset: int) -> tuple[int, int]:
        """As `ast` counts: columns are in bytes."""
        line = self._text[self._text.rfind("\n", 0, offset) + 1 : offset]
        return self._text.count("\n", 0, offset) + 1, len(line.encode(errors="surrogatepass"))

    def _within(self, offsets: Offsets, kind: type[ast.stmt | ast.expr]) -> list[ast.AST]:
        """The outermost nodes of a kind between the offsets."""
        start, end = map(self._position, offsets)
        found: list[ast.AST] = []
        pending: list[ast.AST] = [*self._tree.nodes(ast.Module)]
        for node in pending:
            if not isinstance(node, (ast.stmt, ast.expr)):
                pending += ast.iter_child_nodes(node)
                continue
            first, last = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
            if isinstance(node, kind) and start <= first and last <= end:
                found.append(node)
            elif first < end and start < last:
                pending += ast.iter_child_nodes(node)
        if not found:
            raise Unproved("the edit is not where the file's syntax tree has code")
        return found

    def _statements(self, spans: Iterable[Offsets]) -> list[ast.AST]:
        return [node for offsets in spans for node in self._within(offsets, ast.stmt)]

    def _expressions(self, spans: Iterable[Offsets]) -> list[ast.AST]:
        return [node for offsets in spans for node in self._within(offsets, ast.expr)]
