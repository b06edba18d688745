"""Large results are listed or stacked, only to be summed or averaged.

## Why it costs memory

The list holds every result at once, and `torch.stack` copies them all. A running total needs room for two or three
results, however many there are.

## Example

```python
import torch


@torch.no_grad()
def predict(model, images):
    masks = []
    for turns in range(8):
        masks.append(model(images.rot90(turns, (2, 3))).rot90(-turns, (2, 3)))
    return torch.stack(masks).mean(0)
```

Use instead:

```python
import torch


@torch.no_grad()
def predict(model, images):
    masks_total, masks_count = 0, 0
    for turns in range(8):
        masks_total = masks_total + model(images.rot90(turns, (2, 3))).rot90(-turns, (2, 3))
        masks_count += 1
    return masks_total / masks_count
```

## Ranking

It is major where the results are images, volumes or a language model's logits.

## Stays quiet on

- Losses and other scalars, and pieces that exist anyway, such as entries of state dicts.
- A list that is also read in another way, as for a variance.
- Results that carry a graph, beside whose activations they are small. That is TL201 or TL202.

## Fix

It keeps a running total, or drops the brackets of `sum([...])`. The fix is unsafe: the additions round differently,
most of all in half precision.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

import libcst as cst

from torchlint.analysis import collecting, operations, views
from torchlint.analysis.collecting import Addition
from torchlint.analysis.lifetimes import lifetimes_of
from torchlint.analysis.subject import Subject
from torchlint.findings.finding import Finding
from torchlint.fixes import running_total
from torchlint.hints import pieces
from torchlint.hints.size import Size, if_large
from torchlint.project.index import FunctionIndex
from torchlint.rules.shared import collected
from torchlint.rules.shared.wording import finding


def applies(function: FunctionIndex) -> bool:
    if not function.has_loop or not function.calls("sum", "mean"):
        return False
    summed = (each for call in function.calls_of("sum") if type(call.func) is ast.Name for each in call.args[:1])
    is_listed = function.calls("stack") or any(isinstance(each, ast.ListComp | ast.Name) for each in summed)
    scope = function.repeated
    return (
        is_listed
        and bool(scope.calls("append") or scope.nodes(ast.ListComp))
        and collected.may_run_model(function, scope)
    )


def check(subject: Subject) -> Iterator[Finding]:
    for addition in collecting.additions(subject):
        uses = (
            collecting.later_uses(subject, addition)
            if addition.loop and type(addition.node) is not cst.DictComp
            else None
        )
        reduction = _reduction(subject, uses[0]) if uses and len(uses) == 1 else None
        if reduction is None or addition.loop in subject.ancestors(reduction) or not _runs_model(subject, addition):
            continue
        size = pieces.size_of(subject, addition.piece)
        is_python = operations.callee(subject, reduction) == "builtins.sum"
        if size is Size.SMALL or (is_python and size is not Size.LARGE) or pieces.are_two(subject, addition):
            continue
        if collected.is_free_of_graphs(subject, addition.piece):
            problem = f"{collected.holder_name(addition)} keeps every result, and only their sum or mean is used"
            remedy = "keep a running total"
            make_fix = partial(running_total.rewrite, subject, addition, reduction)
            yield finding(subject, "TL304", addition.node, problem, remedy, fix=make_fix, impact=if_large(size))


def _reduction(subject: Subject, holder: cst.CSTNode) -> cst.Call | None:
    """`sum(holder)`, or the sum or mean of `stack(holder)` over the new dimension."""
    call = operations.call_given(subject, holder)
    if operations.callee(subject, call) == "builtins.sum":
        return call
    stack = operations.applied_to(subject, holder)
    uses = lifetimes_of(subject).uses(stack.node) if stack and stack.name == "stack" else None
    reduction = operations.applied_to(subject, uses[0]) if uses and len(uses) == 1 else None
    if stack is None or reduction is None or reduction.name not in ("sum", "mean") or len(reduction.others) != 1:
        return None
    is_over_pieces = reduction.dimension is not None and reduction.dimension == (stack.dimension if stack.others else 0)
    return reduction.node if is_over_pieces else None


def _runs_model(subject: Subject, addition: Addition) -> bool:
    """Whether each piece is computed in the loop, by a model or from what one returns."""
    makers = lifetimes_of(subject).makers(addition.piece, partial(views.rearranged, subject))
    is_fresh = all(type(each) is not cst.Name and addition.loop in subject.ancestors(each) for each in makers)
    return is_fresh and bool(collecting.passes_behind(subject, addition.piece, addition.loop))
