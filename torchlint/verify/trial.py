"""Runs an original once, and judges any number of repaired versions against it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from torchlint.verify.comparison import Difference, comparable_steps, first_difference, has_results
from torchlint.verify.figures import Figures
from torchlint.verify.job import Device, Ending, Job, Point, Program
from torchlint.verify.outcome import Outcome, Verdict
from torchlint.verify.printed import count_printed_numbers, first_printed_difference
from torchlint.verify.results import Kind
from torchlint.verify.runner import Run, Runner
from torchlint.verify.words import counted

Progress = Callable[[str, Point | None], None]


@dataclass(frozen=True)
class Options:
    arguments: tuple[str, ...] = ()
    steps: int | None = None
    timeout: float = 600


class Trial:
    def __init__(self, runner: Runner, original: Program, options: Options, progress: Progress) -> None:
        self._runner = runner
        self._device = runner.device
        self._progress = progress
        self._job = Job(original, options.arguments, runner.device.kind, options.steps, options.timeout)
        self._notes: tuple[str, ...] = ()
        self.original = self._run("original")
        if self._device.kind == "cuda" and self.original.exit.is_clean and not self._before.allocated_bytes:
            self._move_to_gpu()

    def _move_to_gpu(self) -> None:
        self._job = replace(self._job, default_to_device=True)
        self._notes = ("the script puts nothing on the GPU itself, so it ran with CUDA as the default device",)
        self.original = self._run("original, on the GPU")
        if not self.has_baseline and self._runner.wanted_device is None:
            self._device = Device.cpu(self._device.torch_version)
            self._job = replace(self._job, device="cpu", default_to_device=False)
            self._notes = (f"measured on the CPU: with CUDA as the default device it {self.original.exit.cause}",)
            self.original = self._run("original, on the CPU")

    @property
    def is_out_of_memory(self) -> bool:
        return self.original.exit.ending is Ending.OUT_OF_MEMORY

    @property
    def has_baseline(self) -> bool:
        return self.original.exit.is_clean or self.is_out_of_memory

    def conclude(self, verdict: Verdict, reason: str) -> Outcome:
        """An outcome with the original's figures alone."""
        return Outcome(
            self._job.program.script,
            self._device,
            verdict,
            reason,
            self._before,
            original_out_of_memory=self.is_out_of_memory,
            notes=self._notes,
        )

    def judge(self, repaired: Program, stage: str = "fixed") -> Outcome:
        if not self.has_baseline:
            return self._failure("the original", self.original)
        run = self._run(stage, program=repaired)
        if not run.exit.is_clean:
            failure = self._failure("the fixed script", run)
            if run.exit.ending is Ending.CRASHED and not self._runs_twice:
                return _unrepeatable(failure, f"the second time it {self._repeat.exit.cause or 'finished'}")
            return failure
        after = self._figures(run)
        outcome = replace(
            self.conclude(*self._weigh(after)), after=after, compared_steps=comparable_steps(self.original, run)
        )
        return self._check_results(outcome, run, repaired)

    def _weigh(self, after: Figures) -> tuple[Verdict, str]:
        if self.is_out_of_memory:
            return Verdict.SAVES, f"the original {self.original.exit.cause}, and the fixed script does not"
        if after.costs_more_than(self._before):
            return Verdict.COSTS_MORE, "the same results, and a higher peak"
        if after.saves_on(self._before):
            return Verdict.SAVES, "the same results"
        return Verdict.NO_SAVING, "the same results, and no figure is more than 5% lower"

    def _check_results(self, outcome: Outcome, run: Run, repaired: Program) -> Outcome:
        reference = self.original
        difference = first_difference(reference, run)
        if difference is not None and _may_be_drift(difference, reference) and self._runs_twice:
            replayed = self._run("fixed, in step", program=repaired, replay_from=self._repeat.folder.path)
            if replayed.exit.is_clean:
                reference, run = self._repeat, replayed
                difference = first_difference(reference, run)
                if difference is None:
                    outcome = _noted(outcome, "rounding makes the runs drift apart; kept in step, they agree")
        if difference is not None:
            return self._blame(outcome, difference)
        if not reference.exit.is_clean:
            steps = counted(outcome.compared_steps, outcome.after.step_unit if outcome.after else "step")
            outcome = replace(outcome, has_evidence=outcome.compared_steps > 0)
            return _noted(outcome, f"the results could be compared over {steps}" + _agreement(outcome))
        if not has_results(reference) and not count_printed_numbers(reference):
            note = (
                "the script showed no result to compare: no module, backward call or printed number in its main thread"
            )
            return _noted(replace(outcome, has_evidence=False), note)
        if count_printed_numbers(reference) != count_printed_numbers(run):
            return _noted(outcome, "the two print different amounts, so what they print was not compared")
        if first_printed_difference(reference, run) is None:
            return outcome
        other_original = self._repeat if reference is self.original else self.original
        if (difference := first_printed_difference(reference, run, other_original)) is not None:
            return _changed(outcome, difference)
        return _noted(outcome, "the original prints other numbers from run to run; those lines were not compared")

    def _blame(self, outcome: Outcome, difference: Difference) -> Outcome:
        own = first_difference(self.original, self._repeat)
        if own is None or (difference.step is not None and (own.step is None or difference.step < own.step)):
            return _changed(outcome, difference)
        return _unrepeatable(outcome, str(own))

    def _failure(self, side: str, run: Run) -> Outcome:
        outcome = self.conclude(Verdict.FAILED, f"{side} {run.exit.cause}")
        if run.exit.ending is Ending.TIMED_OUT:
            figures = self._figures(run)
            done = counted(figures.steps, figures.step_unit)
            return _noted(outcome, f"it had made {done}; --steps stops a long run, and --timeout waits longer")
        return _noted(outcome, *(f"stderr: {line}" for line in run.stderr_tail))

    @cached_property
    def _repeat(self) -> Run:
        return self._run("original, again", save_gradients=True)

    @property
    def _runs_twice(self) -> bool:
        """A script may trip over what its first run left behind."""
        return self._repeat.exit.ending is self.original.exit.ending

    @property
    def _before(self) -> Figures:
        return self._figures(self.original)

    def _figures(self, run: Run) -> Figures:
        return Figures.of(run.timeline, self._device.capacity_bytes)

    def _run(self, stage: str, **changes: object) -> Run:
        return self._runner.run(replace(self._job, **changes), partial(self._progress, stage))  # type: ignore[arg-type]


def _may_be_drift(difference: Difference, original: Run) -> bool:
    """Nothing can have drifted before the first update."""
    has_updates = bool(original.timeline) and original.timeline[-1].optimizer_steps > 0
    return has_updates and (difference.step != 1 or difference.kind is Kind.PARAMETER)


def _agreement(outcome: Outcome) -> str:
    return ", and agree" if outcome.compared_steps else "; run with less data to confirm the fix"


def _changed(outcome: Outcome, difference: Difference) -> Outcome:
    return replace(outcome, verdict=Verdict.CHANGED, reason=str(difference), difference=difference)


def _unrepeatable(outcome: Outcome, how: str) -> Outcome:
    reason = f"the fix cannot be judged, since the original differs from itself between two seeded runs: {how}"
    return replace(outcome, verdict=Verdict.FAILED, reason=reason, repeatable=False)


def _noted(outcome: Outcome, *notes: str) -> Outcome:
    return replace(outcome, notes=(*outcome.notes, *notes))
