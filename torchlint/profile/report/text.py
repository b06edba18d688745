"""The report for a terminal, which fits one screen."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence

from torchlint.findings.impact import Impact
from torchlint.profile.report.places import place_of, source_of, where
from torchlint.profile.results import Cause, Fit, LintFinding, Memory, Peak, PeakLine, Place, Profile, Waste
from torchlint.runtime.words import counted, printable, size

_CAUSES_IN_FULL = 3
_CAUSES_IN_BRIEF = 3
_DOUBTS = 2
_SMALLEST_IDLE = 1 << 20
_LINES = 5
_LINES_AT_FAILURE = 10
_LEVERS = 3
_SMALLEST_SHARE = 0.02
_INDENT = "   "
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=([KMGT]i)?B\b)")
_BAR = " | "
"""In a line that is cut, and not wrapped, if it is too long."""


def render(profiles: Sequence[Profile], budget: int | None, width: int) -> str:
    """Of several processes, the worst is shown in full, and so is any other with a cause that it has not."""
    lines: list[str] = []
    shown: set[object] = set()
    ranked = sorted(profiles, key=lambda each: (each.memory.request is None, -each.memory.peak.bytes))
    for profile in ranked:
        causes = {(cause.kind, cause.place) for cause in profile.causes}
        if not lines or not causes <= shown:
            lines += [""] * bool(lines) + list(_in_full(profile, budget))
        else:
            count = counted(len(causes), "cause") if causes else "no cause"
            lines.append(f"{headline(profile)}{_against(profile, budget)}; {count}")
        shown |= causes
    if (fit := ranked[0].fit) is not None and budget is not None:
        lines[:0] = [*_fit(fit, budget, ranked[0].estimate), ""]
    return "\n".join(_wrapped(printable(line), width) for line in lines)


def quoted(traceback: str) -> str:
    return "".join(f"{printable(line)}\n" for line in traceback.splitlines())


def headline(profile: Profile) -> str:
    name = profile.name + (f" ({profile.process})" if profile.process else "")
    figure = size(profile.memory.peak.bytes)
    figure = f"{figure} alive" if profile.memory.request else f"{'estimated ' * profile.estimate}peak {figure}"
    device = "the CPU" if profile.device == "cpu" else profile.device_name
    ending = profile.ended.replace("-", " ")
    steps = f" after {counted(profile.steps, profile.step_unit)}" if profile.steps else ""
    return f"{name}: {figure} on {device}, {ending}{steps}"


def _fit(fit: Fit, budget: int, is_estimate: bool) -> Iterator[str]:
    within = f"{size(budget)}, less a margin of {size(fit.margin)} for memory that is in no tensor"
    if fit.number is None:
        yield f"Found no largest number that fits {within}: {fit.reason}."
    else:
        beyond = f"; {fit.reason}" if fit.reason else ""
        yield f"{fit.number} is the largest number that {'should fit' if is_estimate else 'fits'} {within}{beyond}."
    tried = ", ".join(f"{number} ({size(peak) if peak else 'no figure'})" for number, peak in sorted(fit.peaks.items()))
    yield f"Tried {tried}. This is the run with {fit.shown}:"


def _in_full(profile: Profile, budget: int | None) -> Iterator[str]:
    memory = profile.memory
    yield headline(profile) + _against(profile, budget)
    if (request := memory.request) is not None:
        asked = size(request.bytes) if request.bytes else "more"
        within = f" in {request.within}" if request.within else ""
        yield f"It asked for {asked}: {request.operator}({request.inputs}){within}"
        yield _INDENT + _quote(request.place)
    elif profile.failure:
        yield f"The script {profile.failure}"
    labelled = [(cause, memory, "") for cause in memory.causes]
    if profile.host is not None:
        labelled += [(cause, profile.host, " on the host") for cause in profile.host.causes]
    for number, (cause, owner, side) in enumerate(labelled[: _CAUSES_IN_FULL + _CAUSES_IN_BRIEF], 1):
        if number <= _CAUSES_IN_FULL + 1:
            yield ""
        if number <= _CAUSES_IN_FULL:
            yield f"{number}. {title(cause)}{side}"
            yield from (_INDENT + line for line in _details(cause, owner))
        else:
            yield f"{number}. {title(cause)}{side}, from {where(cause.place)}"
    if (more := len(labelled) - _CAUSES_IN_FULL - _CAUSES_IN_BRIEF) > 0:
        yield f"and {more} more, in --output-format json"
    yield ""
    yield from _peak(memory, _LINES_AT_FAILURE if memory.request else _LINES - 2 * (len(labelled) > 2))
    if profile.host is not None:
        yield f"On the host, tensors peak at {size(profile.host.peak.bytes)}."
    # What a crash has cut short says little about the whole.
    if not memory.causes and memory.peak.lines and (profile.steps or profile.ended != "crashed"):
        yield ""
        yield from _advice(memory)
    yield from (f"note: {note}" for note in profile.notes)


def title(cause: Cause) -> str:
    amount = counted(cause.graph_nodes, "node") if cause.graph_nodes and cause.bytes < 1024 else size(cause.bytes)
    return f"{cause.kind.value}: {amount}" + (f", held by {cause.holder}" if cause.holder else "")


def _details(cause: Cause, memory: Memory) -> Iterator[str]:
    yield _quote(cause.place)
    share = _share(cause.saving, memory.peak)
    saving = f" Without it the peak is {size(cause.saving)} ({share}) lower." if share != "0%" else ""
    yield f"{_sentence(cause.problem)}{saving}"
    if cause.finding is None:
        yield _sentence(cause.remedy)
    else:
        yield _offer(cause.finding, cause.remedy)


def _quote(place: Place | None) -> str:
    source = source_of(place)
    return f"{where(place)}{_BAR}{source}" if source else where(place)


def _offer(finding: LintFinding, otherwise: str = "") -> str:
    diagnostic = finding.diagnostic
    text = f"{diagnostic.code} at {where(place_of(finding))}: {diagnostic.remedy or otherwise}"
    if diagnostic.fix is None:
        return text
    is_minor = diagnostic.impact is Impact.MINOR
    flags = ["--fix", *["--unsafe-fixes"] * (not diagnostic.fix.safe), *["--minor"] * is_minor]
    return f"{text} (`torchlint {' '.join(flags)}` does it)"


def _peak(memory: Memory, most_lines: int) -> Iterator[str]:
    peak = memory.peak
    if not peak.bytes:
        yield "The script made no tensors on this device."
        return
    roles = sorted(peak.roles.items(), key=lambda entry: -entry[1])
    parts = [
        f"{role.name.lower()} {size(part)} ({_share(part, peak)})" for role, part in roles if 200 * part > peak.bytes
    ]
    if memory.request is not None:
        yield "Alive when it failed:"
    else:
        yield f"The peak, {'in the backward of' if peak.in_backward else 'at'} {where(peak.place)}:"
    yield _INDENT + ", ".join(parts)
    rows = [(line.bytes, where(line.place), _about(line)) for line in peak.lines]
    rows.append((peak.untracked, "inside operators", ""))
    rows = [row for row in sorted(rows, reverse=True) if row[0] > _SMALLEST_SHARE * peak.bytes][:most_lines]
    width = max((len(place) for _, place, _ in rows), default=0)
    for part, place, about in rows:
        yield f"{_INDENT}{size(part):>10}  {place:{width}}{_BAR * bool(about)}{about}".rstrip()
    yield from (_INDENT + _offer(line.finding) for line in peak.lines if line.finding)
    for line in memory.turnover:
        if line.finding is not None:
            share = f"{line.bytes / memory.allocated:.0%}"
            yield f"{where(line.place)} allocates {size(line.bytes)} over the run, {share} of all."
            yield _INDENT + _offer(line.finding)


def _about(line: PeakLine) -> str:
    return ", ".join(filter(None, [line.within or line.operator, line.holder and f"held by {line.holder}"]))


def _advice(memory: Memory) -> Iterator[str]:
    request = memory.request
    # What piles up in a trial on small data will be large on the real data, but one idle tensor stays one.
    notable = [each for each in memory.doubts if each.kind is not Waste.IDLE or each.bytes >= _SMALLEST_IDLE]
    doubts = [each for index, each in enumerate(notable) if each.place not in {e.place for e in notable[:index]}]
    del doubts[_DOUBTS:]
    if request is not None and (request.bytes or 0) > memory.peak.bytes:
        yield "The request alone is more than all that was alive: check its shape, or compute it in smaller pieces."
        return
    yield "No clear waste. Worth a look:" if doubts else "No waste found."
    for doubt in doubts:
        advice = _offer(doubt.finding, doubt.remedy) if doubt.finding else doubt.remedy
        yield f"{_INDENT}{title(doubt)}, from {where(doubt.place)}: {doubt.problem}; {advice}"
    levers = [lever for lever in memory.peak.levers if lever.saving > _SMALLEST_SHARE * memory.peak.bytes][:_LEVERS]
    if levers:
        best, *rest = levers
        others = "; ".join(f"{lever.name} {size(lever.saving)}" for lever in rest)
        most = f"{best.name} would save most, about {size(best.saving)} ({_share(best.saving, memory.peak)})"
        yield _sentence(f"{most}; {others}" if others else most)


def _against(profile: Profile, budget: int | None) -> str:
    if budget is None:
        return ""
    excess = profile.memory.peak.bytes - budget
    if excess > 0:
        return f"; {size(excess)} over the budget of {size(budget)}"
    return "" if profile.failure or profile.is_empty else f"; within the budget of {size(budget)}"


def _share(part: int, peak: Peak) -> str:
    return f"{part / max(1, peak.bytes):.0%}"


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def _wrapped(line: str, width: int) -> str:
    if _BAR in line:
        return line if len(line) <= width else f"{line[: width - 3]}..."
    line = _BEFORE_UNIT.sub("\0", line)
    filled = textwrap.fill(line, width, subsequent_indent=_INDENT, break_long_words=False, break_on_hyphens=False)
    return filled.replace("\0", " ")
