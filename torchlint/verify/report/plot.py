"""The chart of `--plot`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from torchlint.source.files import display_name
from torchlint.verify.errors import CannotVerify
from torchlint.verify.figures import Figures
from torchlint.verify.outcome import Outcome
from torchlint.verify.report.text import device_name
from torchlint.verify.words import size

_UNITS = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))
_MOST_COLUMNS = 3


def check_destination(path: Path) -> None:
    """Refuse before the scripts run, not after."""
    suffixes = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in suffixes:
        raise CannotVerify(f"--plot {path}: the name must end in one of .{', .'.join(sorted(suffixes))}")
    if not path.parent.is_dir():
        raise CannotVerify(f"--plot {path}: there is no folder {path.parent}")


def draw(outcomes: Sequence[Outcome], path: Path) -> bool:
    """One panel for each script that ran on both sides; False, and no file, if none did."""
    measured = [(outcome, outcome.before, outcome.after) for outcome in outcomes if outcome.before and outcome.after]
    if not measured:
        return False
    columns = min(_MOST_COLUMNS, len(measured))
    rows = math.ceil(len(measured) / columns)
    figure = Figure(figsize=(7 * columns, 4 * rows), layout="constrained")
    for number, panel in enumerate(measured, 1):
        _draw_panel(figure.add_subplot(rows, columns, number), *panel)
    try:
        figure.savefig(path)
    except (OSError, RuntimeError, ValueError) as error:
        raise CannotVerify(f"--plot {path}: {getattr(error, 'strerror', None) or error}") from error
    return True


def _draw_panel(axes: Axes, outcome: Outcome, before: Figures, after: Figures) -> None:
    top = max(before.peak_bytes, after.peak_bytes)
    unit, scale = next((entry for entry in _UNITS if top >= entry[1]), _UNITS[-1])
    for title, figures, colour in (("before", before, "#d55e00"), ("after", after, "#0072b2")):
        steps, peaks = zip((0, 0), *figures.curve, strict=True)
        label = f"{title}: peak {size(figures.peak_bytes)}"
        axes.plot(steps, [peak / scale for peak in peaks], color=colour, label=label)
    heading = f"{display_name(outcome.script)}\n{outcome.verdict.value} on {device_name(outcome.device)}"
    axes.set_title(heading, parse_math=False)
    axes.set(xlabel=f"{after.step_unit}s", ylabel=f"tensor memory ({unit})", xlim=(0, None), ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
