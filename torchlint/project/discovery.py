"""Finds the files to lint."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torchlint.project.config import ConfigError, Configs
from torchlint.project.gitignore import GitIgnores
from torchlint.project.globs import Globs, user_globs
from torchlint.project.roots import SUFFIXES
from torchlint.source.files import display_name

_TOOL_FOLDERS = frozenset(
    {
        *(".bzr", ".git", ".hg", ".history", ".svn"),
        *(".direnv", ".eggs", ".nox", ".pixi", ".tox", ".venv", "__pypackages__", "node_modules", "site-packages"),
        *(".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".torchlint_cache", "__pycache__"),
    }
)


@dataclass
class Discovered:
    files: list[Path] = field(default_factory=list)
    """Absolute, each once, and with neighbours together."""
    unreadable: dict[Path, str] = field(default_factory=dict)
    """Paths that are missing or cannot be listed, each with a message."""

    @property
    def errors(self) -> list[str]:
        return list(self.unreadable.values())


def discover(paths: Iterable[Path], configs: Configs | None = None, *, force_exclude: bool = False) -> Discovered:
    """Walk folders for scripts and notebooks. A file that is named is taken whatever its suffix."""
    configs = configs or Configs()
    found = Discovered()
    by_target: dict[str, Path] = {}
    real_folder = functools.cache(os.path.realpath)
    for given in paths:
        path = Path(os.path.abspath(given))
        try:
            os.stat(path)
        except OSError as error:
            found.unreadable[path] = f"{display_name(path)}: {error.strerror}"
            continue
        if force_exclude and is_excluded(path, configs):
            continue
        for file in _walk(path, configs, found.unreadable) if path.is_dir() else [path]:
            folder, name = os.path.split(file)
            target = os.path.realpath(file) if os.path.islink(file) else os.path.join(real_folder(folder), name)
            if target not in by_target or target == str(file):
                by_target[target] = file
    found.files = sorted(by_target.values(), key=str)
    return found


def is_excluded(path: Path, configs: Configs) -> bool:
    """Whether the settings exclude the absolute `path`, or it lies in a folder of some tool's."""
    config = configs.for_folder(path.parent)
    if path.is_relative_to(config.root) and not _TOOL_FOLDERS.isdisjoint(path.relative_to(config.root).parts):
        return True
    globs = _exclude_flag(path, configs) or config.exclude
    return bool(globs.verdict(path, is_folder=os.path.isdir(path)))


def _exclude_flag(path: Path, configs: Configs) -> Globs | None:
    if configs.overrides.exclude is None:
        return None
    root = Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent
    try:
        return user_globs(root, configs.overrides.exclude)
    except ValueError as error:
        raise ConfigError(f"--exclude: {error}") from error


def _walk(top: Path, configs: Configs, unreadable: dict[Path, str]) -> Iterator[Path]:
    flag = _exclude_flag(top, configs)
    pending = [(top, GitIgnores.at(top))]
    while pending:
        folder, ignores = pending.pop()
        try:
            with os.scandir(folder) as scan:
                entries = list(scan)
        except OSError as error:
            unreadable[folder] = f"{display_name(folder)}: cannot read: {error.strerror}"
            continue
        exclude = flag or configs.for_folder(folder).exclude
        was_named_anyway = exclude.verdict(top, is_folder=True)
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if not is_folder and not (entry.name.endswith(SUFFIXES) and _is_file(entry)):
                continue
            path = folder / entry.name
            if ignores.hide(path, is_folder=is_folder):
                continue
            if not was_named_anyway and exclude.verdict(path, is_folder=is_folder):
                continue
            if not is_folder:
                yield path
            elif entry.name not in _TOOL_FOLDERS and not _is_environment(path):
                pending.append((path, ignores.entering(path)))


def _is_file(entry: os.DirEntry[str]) -> bool:
    """The folder's listing answers for all but links, which may be broken or circular."""
    return os.path.isfile(entry) if entry.is_symlink() else entry.is_file()


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
