"""The pinned libraries that the benchmarks lint."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

PINS = Path(__file__).with_name("libraries.txt")


def libraries(folder: Path) -> Path:
    """Install the libraries' source into `folder`, unless it is there already."""
    if not any(folder.glob("*.dist-info")):
        install = ["install", "--quiet", "--no-deps", "--no-compile", "--target", str(folder), "-r", str(PINS)]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return folder.resolve()
