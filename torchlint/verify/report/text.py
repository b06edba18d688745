"""The `full` report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from torchlint.source.files import display_name
from torchlint.verify.figures import Figures
from torchlint.verify.job import Device
from torchlint.verify.outcome import Outcome, Verdict
from torchlint.verify.repairs import Repair
from torchlint.verify.words import change, counted, printable, size

BLOCKS = "▁▂▃▄▅▆▇█"
ASCII_BLOCKS = "_.:-=+*#"
_SPARKLINE_WIDTH = 48
_MOST_LISTED = 8


def describe(outcome: Outcome, blocks: str = BLOCKS) -> str:
    head = f"{display_name(outcome.script)}: {outcome.verdict.value} on {device_name(outcome.device)}"
    lines = [outcome.reason, *_explanations(outcome)]
    if outcome.before is not None and outcome.after is not None:
        table = _table(outcome.before, outcome.after, is_complete=not outcome.original_out_of_memory)
        lines += ["", *table, "", *_sparklines(outcome.before, outcome.after, blocks)]
        for side, figures in (("original", outcome.before), ("fixed script", outcome.after)):
            if figures.steps_to_fill is not None and not (figures is outcome.before and outcome.original_out_of_memory):
                room = size(outcome.device.capacity_bytes)
                steps = counted(int(float(f"{figures.steps_to_fill:.2g}")), figures.step_unit)
                lines.append(f"at this rate the {side} would fill the device's {room} in about {steps}")
    return "\n".join([printable(head), *(f"  {printable(line)}".rstrip() for line in lines)])


def summarise(outcomes: Sequence[Outcome]) -> str:
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    counts = ", ".join(f"{verdicts[verdict]} {verdict.value}" for verdict in Verdict if verdicts[verdict])
    return f"{counted(len(outcomes), 'script')} on {device_name(outcomes[0].device)}: {counts}"


def device_name(device: Device) -> str:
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


def _table(before: Figures, after: Figures, *, is_complete: bool) -> Iterable[str]:
    nodes = "{:,.0f}".format
    rows = [("", "before", "after", "")]
    for title, ours, theirs, write in (
        ("peak", before.peak_bytes, after.peak_bytes, size),
        ("allocated", before.allocated_bytes, after.allocated_bytes, size),
        ("graph nodes", before.graph_nodes, after.graph_nodes, nodes),
    ):
        # A total over fewer steps, as when the original ran out of memory, is no yardstick.
        is_comparable = title != "allocated" or is_complete
        rows.append((title, write(ours), write(theirs), change(ours, theirs) if is_comparable else ""))
    rows.append(("growth a step", size(before.bytes_per_step), size(after.bytes_per_step), ""))
    rows.append(("  in nodes", nodes(before.nodes_per_step), nodes(after.nodes_per_step), ""))
    rows.append((f"{after.step_unit}s", f"{before.steps:,}", f"{after.steps:,}", ""))
    return (f"{title:<15} {ours:>11} {theirs:>11}   {remark}" for title, ours, theirs, remark in rows)


def _sparklines(before: Figures, after: Figures, blocks: str) -> Iterator[str]:
    top = max(before.peak_bytes, after.peak_bytes)
    for title, figures in (("before", before), ("after", after)):
        yield f"{title:<6} {sparkline([peak for _, peak in figures.curve], top, blocks)} {size(figures.peak_bytes)}"
