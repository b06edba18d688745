"""Finds the first result in which two runs differ."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from torchlint.verify.job import Ending, read_records
from torchlint.verify.results import Digest, Kind, Result, StepEnd
from torchlint.verify.runner import Run

# A gradient that is zero on paper, as for a bias before BatchNorm, is rounding noise from the others.
_GRADIENT_NOISE = 1e-5

_Identity = tuple[Kind, str, int, int]


@dataclass(frozen=True)
class Difference:
    kind: Kind
    label: str
    step: int | None
    """The optimizer step, from 1; None for the state at the end, and where there is no optimizer."""
    detail: str

    def __str__(self) -> str:
        subject = f"the {self.kind.value} {self.label}".rstrip()
        if self.label and self.kind in (Kind.OUTPUT, Kind.GRADIENT):
            subject = f"the {self.kind.value} of {self.label}"
        return f"{subject} {self.detail}" + (f" at step {self.step}" if self.step else "")


@dataclass
class _Step:
    results: dict[_Identity, Result] = field(default_factory=dict)
    end: StepEnd | None = None
    """None if the run died in this step."""


def first_difference(before: Run, after: Run) -> Difference | None:
    return next(_differences(before, after), None)


def has_results(run: Run) -> bool:
    paths = run.folder.step_results, run.folder.final_results
    return any(isinstance(record, Result) for path in paths for record in read_records(path))


def comparable_steps(before: Run, after: Run) -> int:
    ends = [run.timeline[-1] for run in (before, after) if run.timeline]
    if len(ends) < 2:
        return 0
    by_optimizer = any(end.optimizer_steps for end in ends)
    return min(end.optimizer_steps if by_optimizer else end.forward_calls for end in ends)


def _differences(before: Run, after: Run) -> Iterator[Difference]:
    taken, taken_after = (run.timeline[-1].optimizer_steps if run.timeline else 0 for run in (before, after))
    last = _Step(), _Step()
    for number, last in enumerate(zip(_steps(before), _steps(after), strict=False), 1):
        # What follows the last step is comparable only if it is the last on both sides.
        if number <= min(taken, taken_after) or (taken == taken_after and (before.exit.is_clean or not taken)):
            yield from _in_step(*last, number if number <= taken else None)
    if taken_after < taken or (before.exit.is_clean and taken_after > taken):
        yield Difference(Kind.STEPS, "", None, f"is {taken_after} instead of {taken}")
    if before.exit.is_clean and after.exit.is_clean:
        ours, theirs = (_by_identity(read_records(run.folder.final_results)) for run in (before, after))
        if before.exit.ending is Ending.STOPPED and _is_further_in_backward(*last):
            ours = {identity: result for identity, result in ours.items() if result.kind is not Kind.GRADIENT}
        yield from _compare(ours, theirs, None)


def _is_further_in_backward(before: _Step, after: _Step) -> bool:
    """Stopped inside a loop, a backward per iteration has gradients that one backward after the loop has yet to get."""
    return bool(before.end and after.end and after.end.forward_calls_at_backward > before.end.forward_calls_at_backward)


def _steps(run: Run) -> Iterator[_Step]:
    step = _Step()
    for record in read_records(run.folder.step_results):
        if isinstance(record, StepEnd):
            step.end = record
            yield step
            step = _Step()
        else:
            step.results[_identity(record)] = record
    if not run.exit.is_clean:
        yield step


def _identity(result: Result) -> _Identity:
    return result.kind, result.key, result.call, result.part


def _by_identity(results: Iterator[Result]) -> dict[_Identity, Result]:
    return {_identity(result): result for result in results}


def _in_step(before: _Step, after: _Step, number: int | None) -> Iterator[Difference]:
    aligned = {identity: result for identity, result in before.results.items() if _is_aligned(result, before, after)}
    return _compare(aligned, after.results, number)


def _is_aligned(result: Result, before: _Step, after: _Step) -> bool:
    """A rewrite may split, merge or drop calls. Their values then have no counterparts, and the gradients decide."""
    if before.end is None or after.end is None:
        return result.kind is not Kind.LOSS
    if result.kind in (Kind.OUTPUT, Kind.LOSS):
        return before.end.calls.get(result.key) == after.end.calls.get(result.key)
    return not result.call or before.end.forward_calls == after.end.forward_calls


def _compare(ours: dict[_Identity, Result], theirs: dict[_Identity, Result], step: int | None) -> Iterator[Difference]:
    gradients = [result.digest for result in ours.values() if result.kind is Kind.GRADIENT and result.digest]
    noise = _GRADIENT_NOISE * max((digest.magnitude for digest in gradients), default=0)
    for identity, result in ours.items():
        if identity not in theirs:
            if not result.optional and result.digest is not None:
                yield Difference(result.kind, result.label, step, "is missing")
            continue
        detail = _mismatch(result.digest, theirs[identity].digest, noise if result.kind is Kind.GRADIENT else 0)
        if detail and not _came_in_another_call(result, theirs):
            yield Difference(result.kind, result.label, step, detail)


def _came_in_another_call(result: Result, theirs: dict[_Identity, Result]) -> bool:
    """Swapping two loops reorders calls and changes nothing."""
    return result.kind is Kind.OUTPUT and any(
        (other.kind, other.key, other.part) == (result.kind, result.key, result.part)
        and not _mismatch(result.digest, other.digest, 0)
        for other in theirs.values()
    )


def _mismatch(ours: Digest | None, theirs: Digest | None, noise: float) -> str | None:
    if ours is None or theirs is None:
        if ours is not None and ours.values.any():
            return "is missing"
        return "is new" if theirs is not None and theirs.values.any() else None
    if ours.shape != theirs.shape:
        return f"has shape {theirs.shape} instead of {ours.shape}"
    distance = ours.distance(theirs)
    if distance == 0:
        return None
    magnitude = max(ours.magnitude, theirs.magnitude)
    if distance <= max(max(ours.tolerance, theirs.tolerance) * magnitude, noise):
        return None
    if ours.values.size == 1:
        return f"is {theirs.values[0]:.6g} instead of {ours.values[0]:.6g}"
    return f"is off by {distance:.3g} (its largest magnitude is {magnitude:.3g})"
