"""The names that a libcst import statement binds."""

from __future__ import annotations

import ast
from collections.abc import Iterator

import libcst as cst

from torchlint.analysis.syntax import dotted
from torchlint.project.index import Import, bound_by


def imports_of(statement: cst.Import | cst.ImportFrom) -> Iterator[tuple[str, Import]]:
    aliases = [ast.alias("*")] if isinstance(statement.names, cst.ImportStar) else list(map(_alias, statement.names))
    if isinstance(statement, cst.Import):
        return bound_by(ast.Import(aliases))
    return bound_by(ast.ImportFrom(dotted(statement.module), aliases, len(statement.relative)))


def _alias(node: cst.ImportAlias) -> ast.alias:
    return ast.alias(dotted(node.name) or "", dotted(node.asname.name) if node.asname else None)
