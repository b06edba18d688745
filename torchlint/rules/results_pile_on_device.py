"""A loop over a dataset collects results on the GPU, and they are only used on the CPU.

## Why it costs memory

Every batch's result stays on the GPU until the loop ends, and `torch.cat` then makes a second copy there. So the GPU
has to hold the whole dataset's results twice. Moved batch by batch, they never take more of it than one batch does.

## Example

```python
import torch


@torch.no_grad()
def denoise(model, loader):
    images = []
    for batch in loader:
        images.append(model(batch.cuda()))
    return torch.cat(images).cpu().numpy()
```

Use instead:

```python
import torch


@torch.no_grad()
def denoise(model, loader):
    images = []
    for batch in loader:
        images.append(model(batch.cuda()).cpu())
    return torch.cat(images).cpu().numpy()
```

## Ranking

It is major where the results have more than a row for each sample: images, volumes, sequences, a language model's
logits.

## Stays quiet on

- Scalars, labels and predicted classes, for which a copy in each step would only make the GPU wait.
- Results that anything uses on the device, and results that carry a graph, which are TL102.

## Fix

It adds `.cpu()` where each result is stored. The fix is unsafe: what runs between the loop and the old move now runs on
the CPU.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

import libcst as cst

from torchlint.analysis import collecting, devices, operations, views
from torchlint.analysis.devices import Device
from torchlint.analysis.lifetimes import lifetimes_of
from torchlint.analysis.subject import Subject
from torchlint.findings.finding import Finding
from torchlint.findings.safety import Gap
from torchlint.fixes.shared.declined import fix_of
from torchlint.fixes.shared.editor import Editor
from torchlint.hints import pieces
from torchlint.hints.size import Size, if_large
from torchlint.project.index import FunctionIndex, Index
from torchlint.rules.shared import collected
from torchlint.rules.shared.wording import finding
from torchlint.tables import torch_api

_JOINS = torch_api.CONCATENATIONS | {"stack"}
_UNPROVED = Gap("what follows the loop is not shown to work on the CPU")


def applies(function: FunctionIndex) -> bool:
    if not function.has_loop or not (function.calls("cpu") or "cpu" in function.strings):
        return False
    loops = function.repeated
    kept = [
        *(call.args[0] for call in loops.calls_of("append") if call.args),
        *(each.elt for each in loops.nodes(ast.ListComp)),
    ]
    may_be_on_device = any(not Index(each).calls("cpu", *torch_api.TO_PYTHON) for each in kept)
    return may_be_on_device and any(map(pieces.is_batch, loops.names)) and collected.may_run_model(function, loops)


def check(subject: Subject) -> Iterator[Finding]:
    for addition in collecting.additions(subject):
        uses = collecting.later_uses(subject, addition) if addition.loop else None
        if not uses or not all(_ends_on_host(subject, each) for each in uses):
            continue
        if devices.of(subject, addition.piece) is Device.HOST or not pieces.are_batches(subject, addition):
            continue
        size = pieces.size_of(subject, addition.piece)
        if size is Size.SMALL or views.thin_slice(subject, addition.piece) or not _is_computed(subject, addition.piece):
            continue
        if collected.is_free_of_graphs(subject, addition.piece):
            problem = f"{collected.holder_name(addition)} piles up results on the GPU, and is only used on the CPU"
            fix = fix_of("Move each result to the CPU", Editor(subject).append_call(addition.piece, "cpu()"), _UNPROVED)
            yield finding(
                subject, "TL504", addition.piece, problem, "add `.cpu()` here", fix=fix, impact=if_large(size)
            )


def _ends_on_host(subject: Subject, holder: cst.CSTNode) -> bool:
    """Whether this use moves the list to the CPU, joined or piece by piece, with no computation in between."""
    joined, loop = operations.applied_to(subject, holder), subject.parents[holder]
    if joined and joined.name in _JOINS:
        start: cst.CSTNode = joined.node
    elif isinstance(loop, cst.For | cst.CompFor) and type(loop.target) is cst.Name:
        start = loop.target
    else:
        return False
    uses = lifetimes_of(subject).uses(start, partial(_rearranged_in_place, subject)) or []
    moves = [operations.applied_to(subject, each) for each in uses if not operations.is_only_described(subject, each)]
    return bool(moves) and all(
        each and each.name in ("cpu", "to") and devices.moved_to(subject, each.node) is Device.HOST for each in moves
    )


def _rearranged_in_place(subject: Subject, node: cst.CSTNode) -> cst.CSTNode | None:
    result = views.rearrangement(subject, node)
    return result if devices.moved_to(subject, result) is Device.UNKNOWN else None


def _is_computed(subject: Subject, piece: cst.CSTNode) -> bool:
    """A batch as the loader gave it is still on the host."""
    makers = lifetimes_of(subject).makers(piece, partial(views.rearranged, subject))
    return devices.of(subject, piece) is Device.GPU or any(type(each) is not cst.Name for each in makers)
