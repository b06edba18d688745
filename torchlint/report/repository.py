"""Paths as code hosts want them."""

from __future__ import annotations

import os
from pathlib import Path


def in_repository(path: Path) -> Path:
    """Relative to the repository that holds the working directory, or to that directory. Absolute if outside."""
    here = Path.cwd()
    top = next((folder for folder in (here, *here.parents) if os.path.exists(folder / ".git")), here)
    return path.relative_to(top) if path.is_relative_to(top) else path
