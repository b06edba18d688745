"""Runs commands and measures them, on a machine whose speed drifts."""

from __future__ import annotations

import math
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO


@dataclass(frozen=True)
class Run:
    cpu: float
    megabytes: float
    findings: list[str]
    wall: float = math.nan
    """Its turns together, where it took turns."""


def start(command: list[str], target: Path) -> tuple[subprocess.Popen[bytes], IO[str]]:
    output = tempfile.TemporaryFile("w+")  # noqa: SIM115 (`finished` closes it)
    arguments = [*command, str(target)]
    return subprocess.Popen(arguments, stdout=output, stderr=subprocess.DEVNULL, start_new_session=True), output


def finished(child: subprocess.Popen[bytes], output: IO[str], options: int = 0) -> Run | None:
    pid, status, usage = os.wait4(child.pid, options)
    if not pid:
        return None
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode not in (0, 1):
        sys.exit(f"{child.args} failed")
    with output:
        output.seek(0)
        found = sorted(re.findall(r"[^/\s]+:\d+:\d+: TL\d+.*", output.read()))
    return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, found)


def run(command: list[str], target: Path) -> Run:
    result = finished(*start(command, target))
    assert result is not None
    return result


def in_turns(*jobs: tuple[list[str], Path, float]) -> list[Run]:
    """Each command runs for its number of seconds and is paused, so that a slow spell of the machine hits them all.

    Give turns in proportion to the expected times, so that all end together.
    """
    children = []
    walls = [0.0] * len(jobs)
    results: dict[int, Run] = {}
    try:
        for command, target, _ in jobs:
            children.append(start(command, target))
            os.killpg(children[-1][0].pid, signal.SIGSTOP)
        while len(results) < len(jobs):
            for index in sorted(set(range(len(jobs))) - set(results)):
                child, output = children[index]
                began = time.perf_counter()
                os.killpg(child.pid, signal.SIGCONT)
                time.sleep(jobs[index][2])
                walls[index] += time.perf_counter() - began
                if result := finished(child, output, os.WNOHANG):
                    results[index] = replace(result, wall=walls[index])
                else:
                    os.killpg(child.pid, signal.SIGSTOP)
    finally:
        for child, _ in children:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)
    return [results[index] for index in range(len(jobs))]


def median_cpus(*jobs: tuple[list[str], Path], times: int) -> list[float]:
    """For runs that are too short to pause: they alternate."""
    rounds = [[run(*job).cpu for job in jobs] for _ in range(times)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]
