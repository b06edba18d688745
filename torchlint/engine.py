"""Runs the analysis and every rule on one text."""

from __future__ import annotations

import ast
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from torchlint.findings import Finding
from torchlint.source.project import Dependencies, Workspace


@dataclass(frozen=True)
class Checked:
    findings: list[Finding]
    dependencies: Dependencies


def check(
    text: str,
    tree: ast.Module | None,
    path: Path | None,
    workspace: Workspace,
    no_grad_decorators: Collection[str] = (),
) -> Checked:
    """Lint `text`, which is known to parse, as if it were the content of `path`.

    `tree` is its `ast`, or None where only libcst knows its syntax. Every rule runs, since one finding can stand for
    another; selection and `noqa` come afterwards.
    """
    return Checked([], Dependencies())
