"""Verifies a script's automatic fixes, or a repair made by hand."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from torchlint.project.config import Configs, Overrides
from torchlint.project.workspace import Workspace
from torchlint.runtime.launch import Launch, Line, Program
from torchlint.runtime.records import Ending
from torchlint.runtime.runner import Runner
from torchlint.runtime.words import counted
from torchlint.source.files import read_file
from torchlint.verify.coverage import edited_lines
from torchlint.verify.outcome import Outcome, Verdict
from torchlint.verify.repairs import Repair, Repairs
from torchlint.verify.scripts import Scripts, parse
from torchlint.verify.trial import OnProgress, Trial

_Subset = tuple[Repair, ...]


class Verifier:
    """Its methods may raise `CannotRun`, `FileError` and `ConfigError`."""

    def __init__(self, runner: Runner, *, unsafe: bool = False, ignored: re.Pattern[str] | None = None) -> None:
        self._runner = runner
        self._ignored = ignored
        self.configs = Configs(Overrides(minor=True))
        workspace = Workspace()
        self.scripts = Scripts(self.configs, workspace)
        self.repairs = Repairs(self.configs, workspace, unsafe=unsafe)

    def against(self, launch: Launch, other: Path, progress: OnProgress = lambda *_: None) -> Outcome:
        script, other = launch.program.path, other.resolve()
        trees = parse(script), parse(other)
        edited = edited_lines(script, *trees) if launch.steps and script.suffix == ".py" else set()
        trial = self._trial(launch, edited, progress)
        repaired = Program(other, import_folders=(script.parent,))
        if launch.program.module is not None:
            repaired = replace(launch.program, sources={script: read_file(other)})
        outcome = trial.with_causes(trial.judge(repaired), repaired)
        if trial.original.exit.ending is Ending.STOPPED and (unreached := edited - trial.original.reached_lines):
            rows = ", ".join(str(row) for _, row in sorted(unreached))
            return outcome.noted(f"not tried, since they had not run when --steps ended it: the edits to line {rows}")
        return outcome

    def fixes(self, launch: Launch, progress: OnProgress = lambda *_: None, *, must_run: bool = True) -> Outcome:
        """Unless `must_run`, a script is left alone if neither it nor what it is seen to import has a fix."""
        script = launch.program.path
        parse(script)
        files = self.scripts.files_of(script)
        offered = self._offered(files)
        if not offered and not must_run:
            return Outcome(script, self._runner.device, Verdict.NOTHING_TO_FIX, self._why_no_fix(files))
        trial = self._trial(launch, map(self.repairs.line_to_watch, offered), progress)
        # Only a run shows what Hydra or a registry loads by name.
        files = list(dict.fromkeys([*files, *self.scripts.in_project(trial.original.loaded_files, script)]))
        if (all_offered := self._offered(files)) != offered:
            offered = all_offered
            trial = self._trial(launch, map(self.repairs.line_to_watch, offered), progress)
        lines = trial.original.reached_lines
        reached = tuple(repair for repair in offered if self.repairs.line_to_watch(repair) in lines)
        unreached = tuple(repair for repair in offered if repair not in reached)
        if offered and not trial.original.exit.is_clean:
            # It may have died before the code that the remaining fixes are for.
            outcome = self._try(trial, launch.program, offered)
            return replace(outcome, confirmed=tuple(repair for repair in outcome.confirmed if repair in reached))
        if reached:
            return replace(self._try(trial, launch.program, reached), unreached=unreached)
        if trial.original.exit.is_clean:
            reason = "no fix applies to the code that ran" if offered else self._why_no_fix(files)
            outcome = replace(trial.conclude(Verdict.NOTHING_TO_FIX, reason), unreached=unreached)
        else:
            outcome = trial.failure("the original", trial.original).noted(self._why_no_fix(files))
        return trial.with_causes(outcome, launch.program)

    def _offered(self, files: Sequence[Path]) -> _Subset:
        return tuple(repair for file in files for repair in self.repairs.of(file))

    def _why_no_fix(self, files: Sequence[Path]) -> str:
        withheld = sum(map(self.repairs.withheld, files))
        return "no fix applies" + (f"; --unsafe-fixes would try {counted(withheld, 'fix')}" if withheld else "")

    def _trial(self, launch: Launch, watched: Iterable[Line], progress: OnProgress) -> Trial:
        self._runner.discard_runs()
        program = replace(launch.program, watched_lines=frozenset(watched))
        return Trial(self._runner, replace(launch, program=program), self._ignored, progress)

    def _try(self, trial: Trial, program: Program, repairs: _Subset) -> Outcome:
        @cache
        def fixed(subset: _Subset) -> Program:
            return replace(program, sources={path: file.fixed for path, file in self.repairs.applied(subset).items()})

        @cache
        def judge(subset: _Subset) -> Outcome:
            stage = "fixed" if subset == repairs else f"with {len(subset)} of {len(repairs)} fixes"
            return trial.judge(fixed(subset), stage)

        outcome = trial.with_causes(replace(judge(repairs), tried=repairs), fixed(repairs))
        if not outcome.verdict.is_bad:
            return replace(outcome, confirmed=repairs if outcome.verdict is Verdict.SAVES else ())
        if not trial.has_baseline or outcome.verdict is Verdict.UNPROVEN:
            return outcome
        if trial.is_out_of_memory and outcome.verdict is Verdict.FAILED:
            return outcome  # Fewer fixes would only run out of memory too.
        sound = _sound_subset((), repairs, lambda subset: not judge(subset).verdict.is_bad)
        return replace(
            outcome,
            at_fault=tuple(repair for repair in repairs if repair not in sound),
            confirmed=sound if sound and judge(sound).verdict is Verdict.SAVES else (),
        )


def _sound_subset(sound: _Subset, candidates: _Subset, passes: Callable[[_Subset], bool]) -> _Subset:
    """Extend `sound` by every candidate that it passes with, halving the candidates where it does not."""
    if passes(sound + candidates):
        return sound + candidates
    if len(candidates) == 1:
        return sound
    half = len(candidates) // 2
    return _sound_subset(_sound_subset(sound, candidates[:half], passes), candidates[half:], passes)


def writable(outcomes: Sequence[Outcome]) -> list[Repair]:
    """The fixes that some script confirms and none speaks against: scripts can share a module."""
    doubted = {
        repair
        for outcome in outcomes
        if outcome.verdict.is_bad
        for repair in outcome.at_fault or outcome.tried
        if outcome.at_fault or outcome.after is not None
    }
    confirmed = dict.fromkeys(repair for outcome in outcomes for repair in outcome.confirmed)
    return [repair for repair in confirmed if repair not in doubted]
