"""Colour, messages and progress."""

from __future__ import annotations

import os
import sys
import time
from typing import TextIO

from torchlint.report.text import Style, printable

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 20.0


def style_for(stream: TextIO) -> Style:
    return Style(colour=stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb")


def complain(message: str) -> None:
    print(f"torchlint: {printable(message)}", file=sys.stderr)


class Progress:
    """A counter that is redrawn on a terminal, and an occasional line in a log. Short runs show neither."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._redraws = stream.isatty()
        self._due = time.monotonic() + (_QUIET_SECONDS if self._redraws else _LOG_SECONDS)
        self._drawn = ""

    def update(self, done: int, total: int) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + (_REDRAW_SECONDS if self._redraws else _LOG_SECONDS)
        text = f"Linted {done:,} of {total:,} files"
        if self._redraws:
            self._drawn = text.ljust(len(self._drawn))
        print(f"\r{self._drawn}" if self._redraws else f"{text}\n", end="", file=self._stream, flush=True)

    def clear(self) -> None:
        if self._drawn:
            print(f"\r{' ' * len(self._drawn)}\r", end="", file=self._stream, flush=True)
