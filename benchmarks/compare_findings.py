"""Shows the findings that one revision gains and loses against another, over the pinned libraries.

python benchmarks/compare_findings.py FOLDER OLD [NEW]

FOLDER holds the libraries, which are installed there on first use. NEW defaults to the working tree.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from corpus import libraries

ROOT = Path(__file__).parents[1]


def findings(revision: str | None, corpus: Path) -> dict[tuple[str, int, str], str]:
    with tempfile.TemporaryDirectory() as folder:
        if revision is not None:
            archive = subprocess.run(["git", "archive", revision, "torchlint"], cwd=ROOT, capture_output=True)
            if archive.returncode:
                sys.exit(f"{revision}: {archive.stderr.decode().strip()}")
            subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        command = [sys.executable, "-m", "torchlint", "--no-cache", "--output-format", "json", str(corpus)]
        source = folder if revision else str(ROOT)
        done = subprocess.run(command, cwd=source, env={**os.environ, "PYTHONPATH": source}, stdout=subprocess.PIPE)
        if done.returncode not in (0, 1):
            sys.exit(f"torchlint at {revision or 'the working tree'} exited {done.returncode}")
        found = {}
        for item in json.loads(done.stdout):
            path = os.path.relpath(Path(source, item["filename"]), corpus)
            fix = item["fix"]["applicability"] if item["fix"] else "no"
            found[path, item["location"]["row"], item["code"]] = f"{item['message']} [{fix} fix]"
        return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("old")
    parser.add_argument("new", nargs="?")
    args = parser.parse_args()
    corpus = libraries(args.folder)
    old, new = findings(args.old, corpus), findings(args.new, corpus)
    changed = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    for key in changed:
        for sign, side in (("-", old), ("+", new)):
            if key in side:
                print(f"{sign} {key[0]}:{key[1]}: {key[2]} {side[key]}")
    gained, lost = len(new.keys() - old.keys()), len(old.keys() - new.keys())
    print(f"{len(old)} -> {len(new)} findings: {gained} gained, {lost} lost, {len(changed) - gained - lost} changed")


if __name__ == "__main__":
    main()
