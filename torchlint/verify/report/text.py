"""The `full` report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, starmap

from torchlint.profile.report.places import where
from torchlint.runtime.records import Hardware
from torchlint.runtime.words import change, counted, printable, size
from torchlint.source.files import display_name
from torchlint.verify.figures import Figures
from torchlint.verify.outcome import Outcome, Verdict
from torchlint.verify.repairs import Repair

BLOCKS = "▁▂▃▄▅▆▇█"
ASCII_BLOCKS = "_.:-=+*#"
_SPARKLINE_WIDTH = 48
_MOST_LISTED = 8
_MOST_CAUSES = 3


def describe(outcome: Outcome, blocks: str = BLOCKS) -> str:
    verdict = outcome.verdict.value + (", but still grows," if _is_leak_left(outcome) else "")
    head = f"{display_name(outcome.script)}: {verdict} on {device_name(outcome.device)}"
    lines = [*_growth(outcome), outcome.reason, *_explanations(outcome), *outcome.traceback.splitlines()]
    before, after = outcome.before, outcome.after
    if before is not None and after is not None:
        table = _table(before, after, outcome)
        lines += ["", *table, *_processes(outcome), "", *_sparklines(before, after, blocks)]
    elif before is not None and (outcome.original_out_of_memory or not outcome.verdict.is_bad):
        lines.append(f"peak {size(before.peak_bytes)} over {counted(before.steps, before.step_unit)}")
    for side, figures, is_at_risk in (
        ("original", before, not outcome.original_out_of_memory and (after is not None or _is_leak_left(outcome))),
        ("fixed script", after, _is_leak_left(outcome)),
    ):
        if figures is not None and figures.steps_to_fill is not None and is_at_risk:
            room = size(outcome.device.capacity_bytes)
            steps = counted(int(float(f"{figures.steps_to_fill:.2g}")), figures.step_unit)
            lines.append(f"at this rate the {side} would fill the device's {room} in about {steps}")
    return "\n".join([printable(head), *(f"  {printable(line)}".rstrip() for line in lines)])


def full_reason(outcome: Outcome) -> str:
    return "; ".join([*map(str.strip, _growth(outcome)), outcome.reason])


def _is_leak_left(outcome: Outcome) -> bool:
    return bool(outcome.still_grows) and not outcome.verdict.is_bad


def _growth(outcome: Outcome) -> Iterator[str]:
    if _is_leak_left(outcome):
        subject = "the script grows" if outcome.after is None else "the fixed script still grows"
        yield f"{subject} by {size(outcome.still_grows)} a step"
        yield from _causes(outcome)


def _causes(outcome: Outcome) -> Iterator[str]:
    for cause in outcome.causes[:_MOST_CAUSES]:
        holder = f"{cause.holder} holds " if cause.holder else ""
        yield f"  {holder}{size(cause.bytes)} from {where(cause.place)}: {cause.message}"


def _processes(outcome: Outcome) -> Iterator[str]:
    for name, before, after in outcome.measured if len(outcome.measured) > 1 else ():
        if after is not None:
            ours, theirs = before.peak_bytes, after.peak_bytes
            yield _row(f"peak of {name}", size(ours), size(theirs), change(ours, theirs))


def summarise(outcomes: Sequence[Outcome]) -> str:
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    counts = ", ".join(f"{verdicts[verdict]} {verdict.value}" for verdict in Verdict if verdicts[verdict])
    return f"{counted(len(outcomes), 'script')} on {device_name(outcomes[0].device)}: {counts}"


def device_name(device: Hardware) -> str:
    model = "" if device.kind == "cpu" else f"{device.name}, "
    return f"{device.kind} ({model}torch {device.torch_version})"


def sparkline(values: Sequence[int], top: int, blocks: str = BLOCKS) -> str:
    """Each character shows the highest value in its share of `values`."""
    if not values:
        return ""
    edges = [column * len(values) // _SPARKLINE_WIDTH for column in range(_SPARKLINE_WIDTH + 1)]
    heights = (max(values[start : max(end, start + 1)]) for start, end in pairwise(edges))
    return "".join(blocks[round(max(height, 0) / max(top, 1) * (len(blocks) - 1))] for height in heights)


def _explanations(outcome: Outcome) -> Iterator[str]:
    if not _is_leak_left(outcome):
        yield from _causes(outcome)
    if outcome.tried:
        yield f"fixes: {_listed(outcome.tried)}"
    if outcome.at_fault and len(outcome.tried) > 1:
        yield f"at fault: {_listed(outcome.at_fault)}"
    if outcome.at_fault and outcome.confirmed:
        yield f"the same results and a saving with only: {_listed(outcome.confirmed)}"
    if outcome.is_meant:
        codes = " and ".join(sorted({repair.code for repair in outcome.at_fault}))
        yield f"this is meant: the fix of {codes} changes gradients by design"
    if outcome.unreached:
        yield f"not tried, since their code did not run: {_listed(outcome.unreached)}"
    yield from outcome.notes


def _listed(repairs: Sequence[Repair]) -> str:
    more = f" and {len(repairs) - _MOST_LISTED} more" if len(repairs) > _MOST_LISTED else ""
    return ", ".join(map(str, repairs[:_MOST_LISTED])) + more


def _table(before: Figures, after: Figures, outcome: Outcome) -> Iterable[str]:
    nodes = "{:,.0f}".format
    rows = [("", "before", "after", "")]
    for title, ours, theirs, write in (
        ("peak", before.peak_bytes, after.peak_bytes, size),
        ("host peak", before.host_peak_bytes, after.host_peak_bytes, size),
        ("allocated", before.allocated_bytes, after.allocated_bytes, size),
        ("graph nodes", before.graph_nodes, after.graph_nodes, nodes),
    ):
        if ours is None or theirs is None:
            continue
        # A total over fewer steps is no yardstick, nor is the peak of a run that died.
        is_comparable = not outcome.fixed_out_of_memory and (title != "allocated" or not outcome.original_out_of_memory)
        rows.append((title, write(ours), write(theirs), change(ours, theirs) if is_comparable else ""))
    rows.append(("growth a step", size(before.bytes_per_step), size(after.bytes_per_step), ""))
    rows.append(("  in nodes", nodes(before.nodes_per_step), nodes(after.nodes_per_step), ""))
    rows.append((f"{after.step_unit}s", f"{before.steps:,}", f"{after.steps:,}", ""))
    return starmap(_row, rows)


def _row(title: str, before: str, after: str, remark: str) -> str:
    return f"{title:<15} {before:>11} {after:>11}   {remark}"


def _sparklines(before: Figures, after: Figures, blocks: str) -> Iterator[str]:
    top = max(before.peak_bytes, after.peak_bytes)
    for title, figures in (("before", before), ("after", after)):
        yield f"{title:<6} {sparkline([peak for _, peak in figures.curve], top, blocks)} {size(figures.peak_bytes)}"
