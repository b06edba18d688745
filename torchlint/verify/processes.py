"""Ending a process with everything that it started."""

from __future__ import annotations

import contextlib
import os
import signal

import psutil


class ProcessTree:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._members: set[psutil.Process] = set()
        with contextlib.suppress(psutil.Error):
            self._members.add(psutil.Process(pid))

    def refresh(self) -> None:
        """Remember the descendants while their parents live: one that leaves the group cannot be traced later."""
        self._members = {member for member in self._members if member.is_running()}
        for member in list(self._members):
            with contextlib.suppress(psutil.Error):
                if psutil.Process(member.ppid()) not in self._members:
                    self._members.update(member.children(recursive=True))

    def kill(self) -> None:
        self.refresh()
        if hasattr(os, "killpg"):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)
        for member in self._members:
            with contextlib.suppress(psutil.Error):
                member.kill()
