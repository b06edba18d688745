"""What to run, how, and who listens."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torchlint.runtime.errors import CannotRun

Line = tuple[str, int]
"""A filename as code objects have it (see `cell_filename`), and a row."""

_CELL = ".ipynb:cell "
_LIBRARY_FOLDERS = frozenset({"site-packages", "dist-packages"})
_NOT_THE_USERS = (os.path.join(sysconfig.get_path("stdlib"), ""), os.path.join(Path(__file__).parents[1], ""), "<")


@dataclass(frozen=True)
class Program:
    """A script, a notebook or a module, and the sources that stand in for files on disk. Paths are resolved."""

    script: Path | None = None
    module: str | None = None
    """As for `python -m`."""
    sources: Mapping[Path, bytes] = field(default_factory=dict)
    watched_lines: frozenset[Line] = frozenset()
    """The run notes which of these it reaches."""
    import_folders: tuple[Path, ...] = ()

    @property
    def path(self) -> Path:
        """The file that runs first. Raises `CannotRun` if there is no such module."""
        return self.script or _module_file(self.module or "")


@dataclass(frozen=True)
class Blueprint:
    """Something that is built in the script's process, where torch is."""

    path: str
    """`package.module:Name`"""
    options: Mapping[str, Any] = field(default_factory=dict)

    def load(self) -> Any:
        module, _, name = self.path.partition(":")
        return getattr(import_module(module), name)

    def build(self, *arguments: object) -> Any:
        return self.load()(*arguments, **self.options)


@dataclass(frozen=True)
class Launch:
    program: Program
    arguments: tuple[str, ...] = ()
    steps: int | None = None
    timeout: float = 600
    nproc: int | None = None
    """Start this many ranks, as torchrun does."""
    allow_writes: bool = False
    listeners: tuple[Blueprint, ...] = ()
    """Each is a `Listener`."""
    meter: Blueprint | None = None
    """A `Meter` in place of the device's own. It is built from its options alone, after the listeners."""
    makes_up_values: bool = False
    """What the script computes is false, so the caches that would keep it are shielded too."""


def cell_filename(path: Path, cell: int | None) -> str:
    """The filename that the code of a notebook's cell has, whose rows count from the cell's first."""
    return str(path) if cell is None else f"{path}:cell {cell}"


def split_cell(filename: str) -> tuple[str, int | None]:
    stem, found, cell = filename.rpartition(_CELL)
    return (f"{stem}.ipynb", int(cell)) if found and cell.isdecimal() else (filename, None)


@cache
def is_users_file(filename: str) -> bool:
    """False for the standard library, installed packages, generated code and torchlint."""
    return not filename.startswith(_NOT_THE_USERS) and _LIBRARY_FOLDERS.isdisjoint(filename.split(os.sep))


def _module_file(name: str) -> Path:
    """Without importing the packages above it, which would run the user's code in this process."""
    top, *rest = name.split(".")
    spec = (PathFinder.find_spec(top, [os.getcwd(), *sys.path]) or find_spec(top)) if top else None
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if spec and spec.submodule_search_locations:
        spec = PathFinder.find_spec("__main__", list(spec.submodule_search_locations))
    if spec is None or spec.origin is None or not spec.has_location:
        raise CannotRun(f"-m {name}: there is no such module, or it is a package without __main__.py")
    return Path(spec.origin).resolve()
