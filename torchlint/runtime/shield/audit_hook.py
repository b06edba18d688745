"""An audit hook that refuses what would get past the overlay. No saved reference to a function avoids it."""

from __future__ import annotations

import os
import shlex
import shutil
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from torchlint.runtime.shield.commands import is_contained
from torchlint.runtime.shield.file_functions import WRITING, FileFunctions, is_read_only
from torchlint.runtime.shield.native_files import sqlite_file
from torchlint.runtime.shield.overlay import Overlay
from torchlint.tables.side_effects import TOOLCHAIN_CALLERS

Refuse = Callable[[str], NoReturn]

# The positions of the paths that each event changes.
_CHANGES = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "os.truncate", "os.utime", "os.chflags"), (0,)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.setxattr", "os.removexattr"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    "os.symlink": (1,),
}
_EVENTS = frozenset(
    {*_CHANGES, "open", "sqlite3.connect", "subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"}
)
_PLUMBING = ("subprocess.", "os.", "torchlint.")


class AuditHook:
    def __init__(self, overlay: Overlay, functions: FileFunctions, refuse: Refuse, run_folder: Path) -> None:
        self._run_folder = os.path.join(run_folder, "")
        self._overlay = overlay
        self._functions = functions
        self._refuse = refuse

    def install(self) -> None:
        def hear(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _EVENTS and not self._functions.is_redirected:
                self._check(event, arguments)

        sys.addaudithook(hear)

    def _check(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _CHANGES:
            for position in _CHANGES[event]:
                self._check_change(arguments[position])
        elif event == "open":
            if arguments[2] & WRITING and not isinstance(arguments[0], int):
                self._check_change(arguments[0])
        elif event == "sqlite3.connect":
            if path := sqlite_file(os.fsdecode(arguments[0])):
                self._check_change(path)
        elif event == "os.system":
            self._check_command(["sh", "-c", arguments[0]], None)
        else:
            program, words, *_, environment = arguments
            self._check_command([program, *words[1:]], environment)

    def _check_change(self, path: Any) -> None:
        if isinstance(path, int):
            if is_read_only(path):
                self._refuse("change a file through a descriptor")
            return
        path = os.fsdecode(path)
        if path.startswith(self._run_folder):  # The overlay and the run's records.
            return
        entry = self._overlay.find(path)
        if not (entry.is_exempt or stat.S_ISCHR(entry.mode)):
            self._refuse(f"change {path} in a way that cannot be redirected")

    def _check_command(self, command: Sequence[Any], environment: Mapping[Any, Any] | None) -> None:
        words = [os.fsdecode(word) for word in command]
        given = os.environ if environment is None else environment
        variables = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        # Libraries try programs that may be missing, and expect the error.
        is_missing = os.sep not in words[0] and shutil.which(words[0], path=variables.get("PATH")) is None
        is_missing = is_missing or (os.path.isabs(words[0]) and not os.path.exists(words[0]))
        if not (
            is_missing or _caller().startswith(TOOLCHAIN_CALLERS) or is_contained(words, variables, self._is_changed)
        ):
            self._refuse(f"run `{words[2] if words[1:2] == ['-c'] and words[0].endswith('sh') else shlex.join(words)}`")

    def _is_changed(self, path: str) -> bool:
        try:
            entry = self._overlay.find(path)
        except OSError:
            return False
        return not entry.is_folder and not self._overlay.is_untouched(entry)


def _caller() -> str:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not (module := f"{frame.f_globals.get('__name__')}.").startswith(_PLUMBING):
            return module
        frame = frame.f_back
    return ""
