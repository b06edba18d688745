"""Where a project starts, and which files belong to it."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

MAX_FILES = 20_000
_ROOT_MARKERS = frozenset({"pyproject.toml", "setup.py", "setup.cfg", ".git"})
_ENVIRONMENT_MARKERS = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})
_NOT_SOURCE = frozenset(
    {".git", ".hg", ".svn", ".tox", ".nox", ".eggs", "node_modules", "site-packages"}
    | {"__pycache__", ".cache", ".ipynb_checkpoints", ".torchlint_cache"}
)
SUFFIXES = (".py", ".ipynb")
# More files without a suffix than this, in one folder, are data.
_MAX_LAUNCHERS = 100


@dataclass
class Listing:
    files: list[str] = field(default_factory=list)
    unlisted: list[str] = field(default_factory=list)
    """Folders that could not be read, or were not read for the limit on files."""
    folders: list[str] = field(default_factory=list)
    """Links to folders are among them, and are not entered."""

    def links(self) -> list[tuple[str, str]]:
        """Each symbolic link, and where it leads."""
        return [(path, os.path.realpath(path)) for path in (*self.folders, *self.files) if os.path.islink(path)]


def is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def _is_marked(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, marker)) for marker in _ROOT_MARKERS)


def marked_above(folder: str) -> Iterator[str]:
    """The projects that hold `folder`, innermost first. A vendored one, or a submodule, lies in another."""
    home = os.path.expanduser("~")
    for parent in (folder, *map(str, Path(folder).parents)):
        if parent == home or os.path.basename(parent) == "site-packages":
            break
        if _is_marked(parent):
            yield parent


def root_of(folder: str) -> str:
    """The project that `folder` belongs to: a marked folder, else its top package, else the folder itself."""
    packages = filter(is_package, (*map(str, reversed(Path(folder).parents)), folder))
    return next(chain(marked_above(folder), packages), folder)


def _holds_anything(folder: str) -> bool:
    """Whether it is a folder like the home, whose subfolders have nothing to do with a script that lies in it."""
    shared = (os.path.expanduser("~"), tempfile.gettempdir(), os.path.abspath(os.sep))
    return folder in map(os.path.realpath, shared)


def _is_launcher(path: str) -> bool:
    """A script such as `bin/train`, which only its first line shows to be Python."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                first = file.readline(200)
            return first.startswith(b"#!") and b"python" in first
    return False


def files_above(root: str) -> Listing:
    """The scripts and notebooks that lie directly in the folders above `root`, as one does beside a clone."""
    listing = Listing()
    for folder in map(str, Path(root).parents):
        with contextlib.suppress(OSError):
            listing.files += [
                os.path.join(folder, name) for name in sorted(os.listdir(folder)) if name.endswith(SUFFIXES)
            ]
    return listing


def list_files(root: str) -> Listing:
    """Scripts and notebooks, whatever git ignores or the settings exclude: all of them may call the linted code."""
    listing, only_packages = Listing(), _holds_anything(root)
    is_loose = not _is_marked(root) and not is_package(root)
    for folder, folders, files in os.walk(root, onerror=lambda error: listing.unlisted.append(error.filename)):
        names = {*folders, *files}
        is_other_project = is_loose and not names.isdisjoint(_ROOT_MARKERS)
        if folder != root and (is_other_project or not names.isdisjoint(_ENVIRONMENT_MARKERS)):
            folders.clear()
            continue
        folders[:] = sorted(
            name
            for name in folders
            if name not in _NOT_SOURCE and (not only_packages or is_package(os.path.join(folder, name)))
        )
        listing.folders += [os.path.join(folder, name) for name in folders]
        listing.files += [os.path.join(folder, name) for name in sorted(files) if name.endswith(SUFFIXES)]
        bare = [os.path.join(folder, name) for name in sorted(files) if "." not in name]
        listing.files += filter(_is_launcher, bare if len(bare) <= _MAX_LAUNCHERS else ())
        if len(listing.files) > MAX_FILES:
            del listing.files[MAX_FILES:]
            listing.unlisted.append(folder)
            break
    return listing
