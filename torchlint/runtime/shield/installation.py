"""Putting the parts of the shield in place."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

from torchlint.runtime.launch import Launch, is_users_file
from torchlint.runtime.patching import wrap
from torchlint.runtime.records import RunFolder, append_record, first_record
from torchlint.runtime.shield import landlock, trackers
from torchlint.runtime.shield.audit_hook import AuditHook
from torchlint.runtime.shield.file_commands import write_programs
from torchlint.runtime.shield.file_functions import FileFunctions
from torchlint.runtime.shield.journal import Journal
from torchlint.runtime.shield.native_files import redirect_native_files
from torchlint.runtime.shield.overlay import Overlay
from torchlint.tables.side_effects import CACHES, DATASETS_CACHE


def prepare_run(folder: RunFolder, launch: Launch) -> None:
    """Once, in the run's first process, before it starts a thread."""
    exempt = [str(folder.path.parent), *_caches(launch)]
    append_record(folder.exempt, exempt)
    folder.written.mkdir()
    if not launch.allow_writes:
        for path in exempt:
            with contextlib.suppress(OSError):
                os.makedirs(path, exist_ok=True)
        write_programs(folder.path / "bin")
        os.environ["PATH"] = f"{folder.path / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        landlock.confine_writes([*exempt, "/dev", "/proc"])


def shield_process(folder: RunFolder, launch: Launch) -> None:
    exempt = first_record(folder.exempt)
    if launch.allow_writes:
        journal = Journal(folder, exempt)
        journal.install()
        redirect_native_files(journal)
        return
    overlay = Overlay(str(folder.written), exempt)
    functions = FileFunctions(overlay)
    refuse = functools.partial(_refuse, folder)
    functions.install()
    redirect_native_files(overlay)
    AuditHook(overlay, functions, refuse, folder.path).install()
    trackers.switch_off(refuse)
    os.environ["GIT_OPTIONAL_LOCKS"] = "0"  # Or `git status` rewrites the index.

    def start_in_overlay(construct: Any, *args: Any, cwd: Any = None, **kwargs: Any) -> None:
        construct(*args, **kwargs, **({"cwd": overlay.working_directory(os.fsdecode(cwd))} if cwd else {}))

    wrap(subprocess, "Popen.__init__", start_in_overlay)


def _caches(launch: Launch) -> list[str]:
    """One that holds the user's own work is no mere cache."""
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    paths = []
    script = launch.program.path
    for choices in CACHES:
        if launch.makes_up_values and choices is DATASETS_CACHE:
            continue
        root, below = next((root, below) for name, below in choices if (root := os.environ.get(name) if name else home))
        paths.append(Path(os.path.expanduser(root), below).resolve())
    return [str(path) for path in paths if not (Path.cwd().is_relative_to(path) or script.is_relative_to(path))]


def _refuse(folder: RunFolder, action: str) -> NoReturn:
    """No exception will do, since the script might catch it and carry on without what it needs."""
    frames = [frame for frame in traceback.extract_stack(sys._getframe()) if is_users_file(frame.filename)]
    place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else "the script"
    append_record(
        folder.refusal,
        f"{place} is about to {action}, which cannot be contained, so the run was stopped first; "
        "--allow-writes runs the script with all its side effects",
    )
    os._exit(1)
