"""Run a script dry, and say with its profile what the figures rest on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchlint.profile.explain import profiles_of
from torchlint.profile.report.places import where
from torchlint.profile.results import MadeUp, Place, Profile
from torchlint.runtime.dry_run.caveats import Caveats
from torchlint.runtime.launch import Blueprint, Launch
from torchlint.runtime.runner import OnProgress, Runner
from torchlint.runtime.words import counted, size

_CARD_BYTES = 80 << 30
_STEPS_AHEAD = 1000
_MOST_LISTED = 8
_LEFT_OUT = {
    "cuda": "the CUDA context, the workspaces of cuBLAS and cuDNN, and fragmentation",
    "cpu": "the scratch buffers of most operators",
}


def estimate(runner: Runner, launch: Launch, on_progress: OnProgress, kind: str, budget: int | None) -> list[Profile]:
    """As `explain`, on a fake device of `kind` that says that it has `budget` bytes. `runner` is one for the CPU."""
    device = runner.device
    if kind == "cuda":
        device = replace(device, kind=kind, name="CUDA", capacity_bytes=budget or _CARD_BYTES)
    listeners = (
        Blueprint("torchlint.runtime.dry_run.listener:DryRunListener", {"device": device}),
        Blueprint("torchlint.profile.dry_run.listener:EstimatingListener"),
    )
    meter = Blueprint("torchlint.runtime.dry_run.listener:DryRunMeter")
    run = runner.run(replace(launch, listeners=listeners, meter=meter, makes_up_values=True), on_progress)
    profiles = profiles_of(run, device)
    reports = [process.reports for process in run.processes] or [[]]
    for profile, report in zip(profiles, reports, strict=True):
        caveats: Caveats = report[0] if report else Caveats()
        profile.estimate = True
        profile.made_up = [
            MadeUp(each.kind, Place(each.filename, each.row), each.library) for each in caveats.decisions
        ]
        profile.notes = [*_notes(profile, caveats, budget), *profile.notes]
    return profiles


def _notes(profile: Profile, caveats: Caveats, budget: int | None) -> Iterator[str]:
    yield f"this was a dry run, so every figure is an estimate; left out are {_LEFT_OUT[profile.device]}"
    if profile.device == "cuda" and not profile.memory.peak.bytes and not profile.failure:
        yield "the script put nothing on the device, so this says nothing of whether it fits; try --device cpu"
    growth = max(caveats.rise_per_step, sum(cause.bytes_per_step for cause in profile.memory.causes))
    if caveats.was_cut_short:
        reason = "it is long" if growth or not profile.steps else "its peak had settled"
        yield f"the run was stopped because {reason}; later code was not reached, and --steps N goes further"
    elif profile.ended == "stopped":
        yield "later code was not reached"
    if growth and profile.ended == "stopped":
        yield _projection(profile, growth, budget)
    if caveats.cards > 1:
        yield f"the script put tensors on {caveats.cards} cards, which are counted as one"
    if caveats.skipped_compile:
        yield "torch.compile was skipped; compiled code often keeps fewer activations"
    for kind in ("branch", "shape"):
        places = list(dict.fromkeys(where(each.place) for each in profile.made_up if each.kind == kind))
        if places:
            rest = len(places) - _MOST_LISTED
            more = f", and {rest} more in --output-format json" if rest > 0 else ""
            yield f"a made-up value decided a {kind} at {', '.join(places[:_MOST_LISTED])}{more}"


def _projection(profile: Profile, growth: int, budget: int | None) -> str:
    peak, unit = profile.memory.peak.bytes, profile.step_unit
    text = (
        f"memory was still growing, by about {size(growth)} with each {unit}; if that goes on, the projected peak is "
        f"{size(peak + _STEPS_AHEAD * growth)} after {counted(_STEPS_AHEAD, unit)} more"
    )
    if budget is not None and peak <= budget:
        text += f", and it passes the budget at {unit} {profile.steps + (budget - peak) // growth + 1:,}"
    return text
