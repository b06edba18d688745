"""Run a script once, and gather what each of its processes found."""

from __future__ import annotations

from dataclasses import replace

from torchlint.profile.results import INTERIM_REPORT, Curve, Memory, Peak, Profile, Role
from torchlint.runtime.launch import Blueprint, Launch
from torchlint.runtime.records import Hardware, first_record
from torchlint.runtime.run import Process, Run
from torchlint.runtime.runner import OnProgress, Runner
from torchlint.source.files import display_name

LISTENER = Blueprint("torchlint.profile.listener:ProfileListener")


def explain(runner: Runner, launch: Launch, on_progress: OnProgress = lambda _: None) -> list[Profile]:
    """One profile for each process that did some work. Raises `CannotRun`."""
    run = runner.run(replace(launch, listeners=(*launch.listeners, LISTENER)), on_progress)
    return profiles_of(run, runner.device)


def profiles_of(run: Run, device: Hardware) -> list[Profile]:
    """The profile's listener must have been the run's last."""
    processes: list[Process | None] = [*run.processes] or [None]
    return [_profile_of(run, process, device) for process in processes]


def _profile_of(run: Run, process: Process | None, device: Hardware) -> Profile:
    program, outcome = run.launch.program, process.exit if process and not process.exit.is_clean else run.exit
    profile = Profile(
        name=display_name(program.path),
        device=device.kind,
        device_name=device.name,
        ended=outcome.ending.value,
        memory=_nothing(0),
        failure=None if outcome.is_clean else outcome.cause,
        traceback=outcome.traceback or None,
        was_interrupted=run.interrupted,
        notes=run.notes,
    )
    if process is None:
        return profile
    profile.steps, profile.step_unit = process.last_point.steps, process.last_point.step_unit
    profile.rank = process.rank
    profile.process = process.name if len(run.processes) > 1 else None
    memories: dict[str, Memory] | None = process.reports[-1] if process.reports else None
    if memories is None:
        memories = first_record(process.folder.path / INTERIM_REPORT) or {}
        profile.memory = _nothing(max((point.peak_bytes for point in process.timeline), default=0))
        profile.notes.append("the process was killed, so this is its memory as last recorded, not at its end")
    profile.memory = memories.get(device.kind, profile.memory)
    if device.kind != "cpu" and (host := memories.get("cpu")) is not None:
        # Idle memory is no waste on the host, which is where the remedy puts it.
        profile.host = replace(host, causes=[cause for cause in host.causes if cause.bytes_per_step], doubts=[])
    return profile


def _nothing(metered: int) -> Memory:
    roles = dict.fromkeys(Role, 0) | {Role.OTHER: metered}
    return Memory(Peak(metered, roles, [], untracked=metered), [], Curve([], [], {role: [] for role in Role}))
