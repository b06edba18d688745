"""The imports, and the helper for buffers, that a file needs once it has a checkpoint."""

from __future__ import annotations

import re
from collections.abc import Sequence

import libcst as cst

from torchlint.analysis import syntax
from torchlint.findings import Edit
from torchlint.fixes.composer import Composer
from torchlint.fixes.declined import require

_ALIASED_IMPORT = "from torch.utils.checkpoint import checkpoint as checkpointed"
_CONTEXTS = ("contextmanager", "nullcontext")
_SUMMARY = "Undo what recomputing a checkpoint does to buffers, such as BatchNorm's running statistics."
# A checkpoint ends its recomputation by raising, hence `finally`; `.data` leaves the version counters alone.
_HELPER = f'''\
@contextmanager
def buffers_kept(*modules):
\t"""{_SUMMARY}"""
\tsaved = [(buffer, buffer.clone()) for module in modules for buffer in module.buffers()]
\ttry:
\t\tyield
\tfinally:
\t\tfor buffer, value in saved:
\t\t\tbuffer.data.copy_(value)'''


def checkpoint_name(composer: Composer) -> tuple[str, list[Edit]]:
    if named := composer.name_for("torch.utils.checkpoint.checkpoint"):
        return named
    # Training scripts often have a `checkpoint` of their own, from `torch.load`.
    require(composer.fresh_name("checkpointed") == "checkpointed", "the name `checkpoint` is taken")
    end = _imports(composer)[1]
    return "checkpointed", [Edit(end, end, f"\n{_ALIASED_IMPORT}")]


def keeping_buffers(composer: Composer, modules: Sequence[str]) -> tuple[str, list[Edit]]:
    """A `context_fn` for `checkpoint`, and the edits that define what it uses."""
    context_fn = f"lambda: (nullcontext(), buffers_kept({', '.join(modules)}))"
    if _SUMMARY in composer.text:
        return context_fn, []
    missing = [name for name in _CONTEXTS if composer.name_for(f"contextlib.{name}") != (name, [])]
    for name in ("buffers_kept", *missing):
        require(not re.search(rf"(?<![\w.]){name}\b", composer.text), f"the name `{name}` is taken")
    start, end = _imports(composer)
    following = composer.text[end:]
    blank_lines = len(following) - len(following.lstrip("\n")) - 1
    helper = "\n\n\n" + _HELPER.replace("\t", composer.step) + "\n" * max(2 - blank_lines, 0)
    edits = [Edit(end, end, helper)]
    if missing:
        gap = "\n" if re.match(r"(?:import|from) (?:torch|numpy)", composer.text[start:]) else ""
        edits.append(Edit(start, start, f"from contextlib import {', '.join(missing)}\n{gap}"))
    return context_fn, edits


def _imports(composer: Composer) -> tuple[int, int]:
    """Where the imports at the head of the file start, after any from `__future__`, and where they end."""
    top, found = composer.code.file.top, []
    for position, line in enumerate(top.body):
        first = line.body[0] if type(line) is cst.SimpleStatementLine else None
        if isinstance(first, cst.Import | cst.ImportFrom):
            found += [] if syntax.is_name(getattr(first, "module", None), "__future__") else [top.piece.span(line)]
        elif position or type(first) is not cst.Expr:
            break
    require(found, "the file does not start with its imports")
    return composer.line_start(found[0].start), composer.line_end(found[-1].end)
