"""The figures of a run, worked out from its timeline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from torchlint.runtime.records import Hardware, Point, read_records
from torchlint.runtime.run import Process
from torchlint.runtime.words import change
from torchlint.verify.results import ResultFiles

CLEARLY = 0.05
# Less than this a step is a list of scalars, such as a loss curve.
_SMALLEST_LEAK_BYTES = 1024
_FEWEST_STEPS_FOR_GROWTH = 4
_MOST_STEPS_IN_DETAIL = 10


@dataclass(frozen=True)
class Figures:
    peak_bytes: int
    allocated_bytes: int
    graph_nodes: int
    steps: int
    step_unit: str
    bytes_per_step: float
    nodes_per_step: float
    steps_to_fill: int | None
    """For a leak, the step at which the peak would reach the device's capacity."""
    curve: tuple[tuple[float, int], ...]
    """Peak bytes over steps. A short run has fractions too, for what happens inside a step."""
    host_peak_bytes: int | None
    """Of tensors in host memory, where the device is a GPU."""

    @classmethod
    def of(cls, process: Process, device: Hardware, *, on_host: bool = False) -> Figures:
        """With `on_host`, of the host's tensors in a run on a GPU."""
        timeline = [Point(*point[:2], *point.host) for point in process.timeline] if on_host else process.timeline
        last = timeline[-1] if timeline else Point()
        steps = _split_into_steps(timeline)
        complete = steps[: last.steps]
        nodes = list(read_records(ResultFiles(process.folder).graph_nodes))
        counts = iter(nodes)
        peak = max((point.peak_bytes for point in timeline), default=0)
        growth = _growth([step[-1].live_bytes for step in complete])
        is_leak = growth >= _SMALLEST_LEAK_BYTES
        return cls(
            peak_bytes=peak,
            allocated_bytes=last.allocated_bytes,
            graph_nodes=max(nodes, default=0),
            steps=len(complete),
            step_unit=last.step_unit,
            bytes_per_step=growth,
            nodes_per_step=_growth([max(islice(counts, len(step)), default=0) for step in complete]),
            steps_to_fill=len(complete) + max(0, int((device.capacity_bytes - peak) / growth)) if is_leak else None,
            curve=_curve(steps),
            host_peak_bytes=None if device.kind == "cpu" else max((one.host.peak_bytes for one in timeline), default=0),
        )

    def costs_more_than(self, before: Figures) -> bool:
        return self.peak_bytes > before.peak_bytes * (1 + CLEARLY)


def savings(before: Figures, after: Figures) -> str:
    """The figures that clearly fell, in words; empty if none did."""
    figures = {
        "peak": (before.peak_bytes, after.peak_bytes),
        "host peak": (before.host_peak_bytes or 0, after.host_peak_bytes or 0),
        "allocated bytes": (before.allocated_bytes, after.allocated_bytes),
        "graph nodes": (before.graph_nodes, after.graph_nodes),
    }
    fallen = {name: change(*pair) for name, pair in figures.items() if pair[1] < pair[0] * (1 - CLEARLY)}
    words = ", ".join(f"{name} {how}" for name, how in fallen.items())
    return f"{words}, but the same peak" if fallen and "peak" not in fallen else words


def _split_into_steps(timeline: Sequence[Point]) -> list[list[Point]]:
    """Each step ends with the point that completes it; whatever follows the last step comes as one more."""
    by_optimizer = bool(timeline) and timeline[-1].optimizer_steps > 0
    steps: list[list[Point]] = [[]]
    for point in timeline:
        steps[-1].append(point)
        if (point.optimizer_steps if by_optimizer else point.forward_calls) >= len(steps):
            steps.append([])
    return [step for step in steps if step]


def _curve(steps: Sequence[Sequence[Point]]) -> tuple[tuple[float, int], ...]:
    if len(steps) > _MOST_STEPS_IN_DETAIL:
        return tuple((number, max(point.peak_bytes for point in step)) for number, step in enumerate(steps, 1))
    return tuple(
        (number + position / len(step), point.peak_bytes)
        for number, step in enumerate(steps)
        for position, point in enumerate(step, 1)
    )


def _growth(values: Sequence[int]) -> float:
    """How fast the high-water mark rises, if it does so in both halves of the run.

    The first step builds the optimizer's state, and what is let go after each epoch fills nothing.
    """
    if len(values) < _FEWEST_STEPS_FOR_GROWTH:
        return 0
    middle, last = len(values) // 2, len(values) - 1
    start, halfway, end = (max(values[: index + 1]) for index in (1, middle, last))
    return max(0, min((halfway - start) / (middle - 1), (end - halfway) / (last - middle)))
