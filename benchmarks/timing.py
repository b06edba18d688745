"""Runs commands and measures them, on a machine whose speed drifts."""

from __future__ import annotations

import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO


@dataclass(frozen=True)
class Run:
    cpu: float
    wall: float
    megabytes: float
    findings: list[str]


def start(command: list[str], target: Path) -> tuple[subprocess.Popen[bytes], IO[str]]:
    output = tempfile.TemporaryFile("w+")  # noqa: SIM115 (`finished` closes it)
    return subprocess.Popen([*command, str(target)], stdout=output, stderr=subprocess.DEVNULL), output


def finished(child: subprocess.Popen[bytes], output: IO[str], began: float, options: int = 0) -> Run | None:
    pid, status, usage = os.wait4(child.pid, options)
    if not pid:
        return None
    wall, child.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
    if child.returncode not in (0, 1):
        sys.exit(f"{child.args} failed")
    with output:
        output.seek(0)
        found = sorted(re.findall(r"[^/\s]+:\d+:\d+: TL\d+.*", output.read()))
    return Run(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024, found)


def run(command: list[str], target: Path) -> Run:
    began = time.perf_counter()
    result = finished(*start(command, target), began)
    assert result is not None
    return result


def in_turns(target: Path, *jobs: tuple[list[str], float]) -> list[Run]:
    """Each command runs for its number of seconds and is paused, so that a slow spell of the machine hits them all."""
    children = [start(command, target) for command, _ in jobs]
    for child, _ in children:
        child.send_signal(signal.SIGSTOP)
    results: dict[int, Run] = {}
    try:
        while len(results) < len(jobs):
            for index in sorted(set(range(len(jobs))) - set(results)):
                child, output = children[index]
                os.kill(child.pid, signal.SIGCONT)
                time.sleep(jobs[index][1])
                if result := finished(child, output, 0, os.WNOHANG):
                    results[index] = result
                else:
                    os.kill(child.pid, signal.SIGSTOP)
    finally:
        for child, _ in children:
            child.kill()
    return [results[index] for index in range(len(jobs))]


def median_cpus(*jobs: tuple[list[str], Path], times: int = 9) -> list[float]:
    """The jobs take turns, so that a slow spell of the machine hits them all."""
    rounds = [[run(*job).cpu for job in jobs] for _ in range(times)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]
