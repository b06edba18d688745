"""Write docs/savings.md from a run of `torchlint verify` over the fixtures.

python benchmarks/savings.py [cpu|cuda]
"""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from torchlint.rules import RULES
from torchlint.verify.words import change, size

ROOT = Path(__file__).parents[1]
PAGE = """\
# What each fix saves

Measured on **{device}** with torch {torch}, on one thread, by
`torchlint verify fixtures --unsafe-fixes --device {kind}`. `python benchmarks/savings.py` writes this page.
The fixtures are small, so read the ratios and not the sizes.
[Verifying a fix](verify.md) defines the figures and the verdicts; `changed (meant)` is a fix that changes gradients by
design.

| rule | fixture | verdict | peak | allocated | graph nodes |
|---|---|---|---|---|---|
{rows}
"""


def cell(report: dict[str, Any], figure: str) -> str:
    before, after = report["before"][figure], report["after"][figure]
    write = size if figure.endswith("bytes") else "{:,}".format
    remark = change(before, after)
    return f"{write(before)}, same" if remark == "same" else f"{write(before)} → {write(after)}, {remark}"


def row(report: dict[str, Any]) -> str:
    path = Path(report["filename"])
    rule = RULES[path.parent.name]
    cells = [
        f"{rule.code} {rule.name}",
        f"[{path.stem}](../{path.as_posix()})",
        report["verdict"] + " (meant)" * report["meant"],
        *(cell(report, figure) for figure in ("peak_bytes", "allocated_bytes", "graph_nodes")),
    ]
    return f"| {' | '.join(cells)} |"


def main(device: str = "cpu") -> None:
    command = ["torchlint", "verify", "fixtures", "--unsafe-fixes", "--device", device, "--output-format", "json"]
    # Some operators take scratch space for each thread.
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-m", *command], cwd=ROOT, env=environment, stdout=subprocess.PIPE)
    reports = [report for report in json.loads(done.stdout or "[]") if report["verdict"] != "nothing-to-fix"]
    if done.returncode or not reports:
        doubtful = [f"{r['filename']}: {r['verdict']}: {r['reason']}" for r in reports if r["verdict"] != "saves"]
        sys.exit("\n".join([*doubtful, "the fixtures did not verify, so the page is left as it is"]))
    name = f"the CPU ({platform.machine()})" if device == "cpu" else reports[0]["device_name"]
    page = PAGE.format(device=name, kind=device, torch=reports[0]["torch"], rows="\n".join(map(row, reports)))
    (ROOT / "docs/savings.md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
