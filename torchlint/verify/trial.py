"""Runs an original once, and judges any number of repaired versions against it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from torchlint.profile.explain import explain
from torchlint.profile.results import Waste
from torchlint.runtime.launch import Blueprint, Launch, Program
from torchlint.runtime.records import Ending, Hardware, Point
from torchlint.runtime.run import Run
from torchlint.runtime.runner import Runner
from torchlint.runtime.words import counted
from torchlint.verify.comparison.difference import Difference
from torchlint.verify.comparison.runs import Comparison, compare, has_lower_precision
from torchlint.verify.comparison.tensors import comparable_steps
from torchlint.verify.comparison.written import keep_written_files
from torchlint.verify.figures import Figures, savings
from torchlint.verify.outcome import Measured, Outcome, Verdict
from torchlint.verify.results import Kind

OnProgress = Callable[[str, Point | None], None]

_LISTENER = "torchlint.verify.child.listener:ResultListener"
_RESULTS = frozenset({Kind.OUTPUT, Kind.LOSS, Kind.GRADIENT, Kind.PRINTED, Kind.WRITTEN, Kind.PLOTTED})
_NO_RESULT = "there was no result to compare: no module's output, gradient, printed number or written file"
_IGNORE = "if that is no result, leave it out with --ignore-output REGEX"


class Trial:
    def __init__(self, runner: Runner, launch: Launch, ignored: re.Pattern[str] | None, progress: OnProgress) -> None:
        self._runner = runner
        self._ignored = ignored
        self._progress = progress
        self._launch = launch
        self.original = self._run("original", launch.program)
        self._launch = replace(launch, nproc=self.original.launch.nproc)

    @property
    def is_out_of_memory(self) -> bool:
        return self.original.exit.ending is Ending.OUT_OF_MEMORY

    @property
    def has_baseline(self) -> bool:
        return self.original.exit.is_clean or self.is_out_of_memory

    def conclude(self, verdict: Verdict, reason: str, repaired: Run | None = None) -> Outcome:
        """An outcome with the figures of the original, and of `repaired` if there is one."""
        device = self._runner.device
        runs = [self.original, *filter(None, [repaired])]
        notes = [note for run in runs for note in run.notes]
        points = [process.last_point for run in runs for process in run.processes]
        on_host = device.kind != "cpu" and not any(point.allocated_bytes for point in points)
        if on_host:
            device = Hardware.cpu(device.torch_version)
            notes.append("the script puts nothing on the GPU, so these are the host's figures")
        measured = tuple(
            Measured(processes[0].name, *(Figures.of(one, device, on_host=on_host) for one in processes))
            for processes in zip(*(run.processes for run in runs), strict=False)
        )
        return Outcome(
            self._launch.program.path,
            device,
            verdict,
            reason,
            measured,
            original_out_of_memory=self.is_out_of_memory,
            notes=tuple(dict.fromkeys(notes)),
        )

    def failure(self, side: str, run: Run) -> Outcome:
        outcome = self.conclude(Verdict.FAILED, f"{side} {run.exit.cause}")
        if run.exit.ending is Ending.TIMED_OUT:
            last = max((process.last_point for process in run.processes), default=Point())
            done = counted(last.steps, last.step_unit)
            return outcome.noted(f"it had made {done}; --steps stops a long run, and --timeout waits longer")
        if run.exit.traceback:
            return replace(outcome, traceback=run.exit.traceback)
        return outcome.noted(*(f"stderr: {line}" for line in run.stderr_tail))

    def judge(self, repaired: Program, stage: str = "fixed") -> Outcome:
        if not self.has_baseline:
            return self.failure("the original", self.original)
        run = self._rerun(stage, repaired)
        if run.exit.ending is Ending.OUT_OF_MEMORY:
            reason = f"the fixed script {run.exit.cause}"
            if self.is_out_of_memory:
                reason = f"both ran out of memory, so the fix is not enough: {reason}"
            return replace(self.conclude(Verdict.FAILED, reason, run), fixed_out_of_memory=True)
        if not run.exit.is_clean:
            failure = self.failure("the fixed script", run)
            if run.exit.ending is Ending.CRASHED and not self._runs_twice:
                return _unrepeatable(failure, f"the second time it {self._repeat.exit.cause or 'finished'}")
            return failure
        outcome = self.conclude(Verdict.SAVES, "", run)
        pairs = zip(self.original.processes, run.processes, strict=False)
        steps = min((comparable_steps(*pair) for pair in pairs), default=0)
        outcome = self._check_results(replace(self._weigh(outcome), compared_steps=steps), run, repaired)
        return (
            self._check_shorter(outcome, repaired) if self.is_out_of_memory and not outcome.verdict.is_bad else outcome
        )

    def with_causes(self, outcome: Outcome, program: Program) -> Outcome:
        """Profile `program`, the last that was run for `outcome`, if it still grows or ran out of memory."""
        is_unfixed = outcome.after is None
        has_died = outcome.original_out_of_memory if is_unfixed else outcome.fixed_out_of_memory
        if not (has_died or (outcome.growing and not outcome.verdict.is_bad)):
            return outcome
        launch = replace(self._launch, program=program)
        profiles = explain(self._runner, launch, partial(self._progress, "finding what holds the memory"))
        causes = {
            cause.place: cause for one in profiles for cause in one.causes if has_died or cause.kind is Waste.GROWS
        }
        return replace(outcome, causes=tuple(causes.values()))

    def _weigh(self, outcome: Outcome) -> Outcome:
        if self.is_out_of_memory:
            return replace(outcome, reason=f"the original {self.original.exit.cause}, and the fixed script does not")
        same = "the same results"
        if self.original.exit.ending is Ending.STOPPED and outcome.before is not None:
            same += f" over the first {counted(outcome.before.steps, outcome.before.step_unit)}"
        pairs = [(before, after) for _, before, after in outcome.measured if after is not None]
        if any(after.costs_more_than(before) for before, after in pairs):
            return replace(outcome, verdict=Verdict.COSTS_MORE, reason=f"{same}, and a higher peak")
        if fallen := next(filter(None, (savings(*pair) for pair in pairs)), None):
            return replace(outcome, reason=f"{same}; {fallen}")
        return replace(outcome, verdict=Verdict.NO_SAVING, reason=f"{same}, and no figure is more than 5% lower")

    def _check_results(self, outcome: Outcome, run: Run, repaired: Program) -> Outcome:
        reference = self.original
        found = compare(reference, run, ignored=self._ignored)
        if _may_be_drift(found, reference) and self._runs_twice:
            replayed = self._rerun("fixed, in step", repaired, gradients_from=self._repeat.folder.path)
            if replayed.exit.is_clean:
                reference, run = self._repeat, replayed
                found = compare(reference, run, ignored=self._ignored)
                if found.difference is None:
                    outcome = outcome.noted("rounding makes the runs drift apart; kept in step, they agree")
        if found.difference is not None and found.difference.kind in (Kind.PRINTED, Kind.WRITTEN):
            again = self._repeat if reference is self.original else self.original
            # A first run stands apart when it fills a download cache, and says so.
            later = compare(again, run, ignored=self._ignored) if again.exit.is_clean else found
            found = later if later.difference is None else compare(reference, run, again, self._ignored)
        if found.difference is not None:
            if has_lower_precision(run, reference):
                outcome = outcome.noted("the repair computes in a lower precision, and is held to the original's")
            return self._blame(outcome, found)
        if found.evidence.missing is not None:
            return _unproven(outcome, f"{found.evidence.missing}; {_IGNORE}")
        if not found.evidence.compared & _RESULTS:
            advice = "; run with less data to confirm the fix" if self.is_out_of_memory else ""
            if reference.exit.ending is Ending.STOPPED:
                advice = "; if the repair changes the number of calls, leave --steps out"
            return _unproven(outcome, _NO_RESULT + advice)
        return outcome

    def _check_shorter(self, outcome: Outcome, repaired: Program) -> Outcome:
        """An original that died has no final state, but it has one if it is stopped first."""
        assert outcome.after is not None
        if steps := min(process.last_point.optimizer_steps for process in self.original.processes):
            shorter = Trial(self._runner, replace(self._launch, steps=steps), self._ignored, self._progress)
            other = shorter.judge(repaired) if shorter.original.exit.is_clean else outcome
            if other.verdict in (Verdict.CHANGED, Verdict.UNPROVEN):
                return replace(outcome, verdict=other.verdict, reason=other.reason, difference=other.difference)
        compared = counted(outcome.compared_steps, outcome.after.step_unit)
        return outcome.noted(f"the results could be compared over {compared}, and agree")

    def _blame(self, outcome: Outcome, found: Comparison) -> Outcome:
        difference = found.difference
        assert difference is not None
        changed = replace(outcome, verdict=Verdict.CHANGED, reason=str(difference), difference=difference)
        if difference.kind in (Kind.PRINTED, Kind.WRITTEN):
            agreeing = [f"{kind.value}s" for kind in (Kind.OUTPUT, Kind.GRADIENT) if kind in found.evidence.compared]
            subject = "what is printed" if difference.kind is Kind.PRINTED else "a written file"
            only = f"the {' and '.join(agreeing)} agree, and only {subject} differs; " if agreeing else ""
            return changed.noted(only + _IGNORE)
        if difference.kind is Kind.VARIABLE:
            reason = f"--steps ended the run before {difference.label} was used, and by then it {difference.detail}"
            return _unproven(changed, f"{reason}; run to the end to compare what comes of it")
        own = compare(self.original, self._repeat, ignored=self._ignored).difference
        if own is None or not own.kind.is_computed or _is_earlier(difference, own):
            return changed
        return _unrepeatable(outcome, str(own))

    @cached_property
    def _repeat(self) -> Run:
        return self._rerun("original, again", self._launch.program, save_gradients=True)

    @property
    def _runs_twice(self) -> bool:
        """With no shield, a script may trip over what its first run left behind."""
        return self._repeat.exit.ending is self.original.exit.ending

    def _rerun(self, stage: str, program: Program, **options: Path | bool) -> Run:
        return self._run(stage, program, readings_from=self.original.folder.path, **options)

    def _run(self, stage: str, program: Program, **options: Path | bool) -> Run:
        launch = replace(self._launch, program=program, listeners=(Blueprint(_LISTENER, options),))
        run = self._runner.run(launch, partial(self._progress, stage))
        if run.interrupted:
            raise KeyboardInterrupt
        keep_written_files(run)
        return run


def _may_be_drift(found: Comparison, original: Run) -> bool:
    """Nothing can have drifted before the first update, nor if every tensor agreed to the bit."""
    has_updates = any(process.last_point.optimizer_steps for process in original.processes)
    if found.difference is None or found.evidence.is_exact or not has_updates:
        return False
    return found.difference.step != 1 or found.difference.kind is Kind.PARAMETER


def _is_earlier(one: Difference, other: Difference) -> bool:
    return one.step is not None and (other.step is None or one.step < other.step)


def _unproven(outcome: Outcome, reason: str) -> Outcome:
    return replace(outcome, verdict=Verdict.UNPROVEN, reason=reason)


def _unrepeatable(outcome: Outcome, how: str) -> Outcome:
    reason = f"the fix cannot be judged, since the original differs from itself between two seeded runs: {how}"
    return replace(_unproven(outcome, reason), repeatable=False)
