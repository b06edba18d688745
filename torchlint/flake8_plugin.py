"""The TL codes inside flake8."""

from __future__ import annotations

import ast
import functools
import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchlint.lint.containment import InternalError, contained
from torchlint.lint.one_document import lint
from torchlint.lint.tenure import Tenure
from torchlint.project.config import ConfigError, Configs, Overrides
from torchlint.project.workspace import Workspace, index_of
from torchlint.report.text import printable
from torchlint.source.loading import unsaved
from torchlint.source.script import Script

# flake8 gives a plugin no other way to say that it could not check a file.
_NOT_CHECKED = "TL000"


@functools.cache
def _shared(overrides: Overrides) -> tuple[Configs, Workspace, Tenure]:
    return Configs(overrides), Workspace(), Tenure()


class Plugin:
    _overrides = Overrides()

    @staticmethod
    def add_options(manager: Any) -> None:
        manager.add_option("--minor", action="store_true", parse_from_config=True, help="show minor TL findings too")

    @classmethod
    def parse_options(cls, options: Namespace) -> None:
        cls._overrides = Overrides(minor=options.minor or None)

    def __init__(self, tree: ast.Module, lines: list[str], filename: str) -> None:
        """flake8 runs a plugin once for each file only if it takes `tree`."""
        self._tree = tree
        self._lines = lines
        self._path = Path(os.path.abspath(filename))

    def run(self) -> Iterator[tuple[int, int, str, type[Plugin]]]:
        """Never raises, since flake8 would then drop the findings of every file."""
        configs, workspace, tenure = _shared(self._overrides)
        try:
            settings = configs.settings(self._path)
            with tenure.granted(), contained(self._path):
                script = Script(unsaved("".join(self._lines)), is_valid=True)
                index_of(script.text, self._tree if script.text else None)
                # flake8 applies `noqa` itself, or not under `--disable-noqa`.
                diagnostics = lint(script, self._path, settings, workspace, honour_noqa=False, prove=False).diagnostics
        except (ConfigError, InternalError) as error:
            cause = error.cause if isinstance(error, InternalError) else str(error)
            yield 1, 0, f"{_NOT_CHECKED} {printable(cause)}", type(self)
            return
        for found in diagnostics:
            yield found.span.row, found.span.column - 1, f"{found.code} {printable(found.message)}", type(self)
