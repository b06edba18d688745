"""The conditions under which one file is worked on, so that a bug of ours costs that file only."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from torchlint.source.errors import FileError
from torchlint.source.files import display_name

# Enough to walk the deepest tree within the limits, and little enough for the C stack.
_RECURSION_LIMIT = 8000
_OBJECTS_PER_COLLECTION = 2_000_000


class InternalError(FileError):
    """A bug in torchlint."""

    def __init__(self, path: Path | None, cause: str) -> None:
        self.cause = f"internal error, which is a bug in torchlint: {cause}"
        super().__init__(f"{display_name(path) if path else '-'}: {self.cause}")


@contextmanager
def gc_paused() -> Iterator[None]:
    """The collector would spend half the time rescanning new trees."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@contextmanager
def gc_paused_for_batch() -> Iterator[None]:
    """Call `collect_if_piled_up` after each file."""
    with gc_paused():
        yield
        gc.freeze()  # Or the first collection after this pause would scan every tree that is still parsed.


def collect_if_piled_up() -> None:
    """The analysis frees its own cycles, so the collector is needed only if something has piled up after all."""
    if gc.get_count()[0] > _OBJECTS_PER_COLLECTION:
        gc.collect()


@contextmanager
def contained(path: Path | None) -> Iterator[None]:
    """Turn any crash into an `InternalError`, and pause gc."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        with gc_paused():
            yield
    except (FileError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in libcst's Rust parser is no Exception
        if os.environ.get("TORCHLINT_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        raise InternalError(path, _describe(error)) from error
    finally:
        sys.setrecursionlimit(limit)


def _describe(error: BaseException) -> str:
    import traceback

    frame = traceback.extract_tb(error.__traceback__, limit=-1)[0]
    detail = str(error).partition("\n")[0][:200]
    return f"{type(error).__name__}: {detail} ({os.path.basename(frame.filename)}:{frame.lineno})"
