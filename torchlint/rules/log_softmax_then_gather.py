"""`log_softmax` is taken over a whole vocabulary, and only the gathered entries are used.

## Why it costs memory

The result is as large as the logits, and backward makes two more tensors of that size. Working through the positions in
chunks gives the same numbers, with only one chunk's temporaries alive at a time.

The usual advice saves nothing. These are the CPU allocator's peaks under torch 2.13, for 256 positions in 8 sequences
and 4,096 words, in multiples of the logits' size, which they include:

| form | no grad | with grad |
|---|---|---|
| `log_softmax`, then `gather` | 2.0 | 4.0 |
| `gather` minus `logsumexp` | 2.0 | 4.0 |
| `cross_entropy(reduction="none")` | 2.0 | 4.0 |
| one sequence at a time | 1.2, but 2.0 for a batch of one | 3.0, but 4.0 for a batch of one |
| eight chunks of positions | 1.3 | 3.0 |

## Example

```python
import torch


def token_log_probs(logits, tokens):
    log_probs = logits.log_softmax(-1)
    return log_probs.gather(-1, tokens.unsqueeze(-1))
```

Use instead:

```python
import torch


def token_log_probs(logits, tokens):
    picked = [
        part.log_softmax(-1).gather(-1, index)
        for part, index in zip(logits.chunk(8, dim=-2), tokens.unsqueeze(-1).chunk(8, dim=-2))
    ]
    return torch.cat(picked, dim=-2)
```

## Ranking

It is major where the function, its class, its file or a caller shows a language model: tokens, a shift by one position,
a vocabulary. Over a few classes or actions it is minor.

## Stays quiet on

- Any other use of the whole result, such as an entropy or label smoothing.
- Code that already works row by row or in chunks, and code under `torch.compile`, which fuses the two.

## Fix

It splits the logits and the indices into eight chunks of positions. The fix is unsafe: it takes the two to have as many
positions as each other, which `gather` does not require.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import libcst as cst

from torchlint.analysis import mentions, operations, syntax, views
from torchlint.analysis.lifetimes import lifetimes_of
from torchlint.analysis.operations import Operation
from torchlint.analysis.subject import Subject
from torchlint.findings.finding import Finding
from torchlint.findings.impact import Impact
from torchlint.fixes import chunked_gather
from torchlint.hints import vocabulary
from torchlint.project.index import FunctionIndex
from torchlint.rules.shared.wording import finding, quote


def applies(function: FunctionIndex) -> bool:
    return function.calls("log_softmax") and function.calls("gather")


def check(subject: Subject) -> Iterator[Finding]:
    if "compile" in subject.procedure.decorator_names:
        return
    for call in operations.calls(subject, "log_softmax"):
        softmax = operations.operation(subject, call)
        uses = lifetimes_of(subject).uses(call, partial(views.rearrangement, subject)) or []
        gathers = [
            operations.applied_to(subject, each) for each in uses if not operations.is_only_described(subject, each)
        ]
        if softmax is None or not gathers or _is_piecewise(subject, softmax):
            continue
        if all(each and each.name == "gather" and _are_same(each.dimension, softmax.dimension) for each in gathers):
            problem = f"{quote(call)} is as large as the logits, and only the gathered entries are used"
            make_fix = partial(chunked_gather.rewrite, subject, softmax, list(filter(None, gathers)))
            remedy = "take both steps for a chunk of positions at a time"
            is_large = _is_over_words(subject, softmax) and not vocabulary.has_few_positions(subject.procedure.index)
            impact = Impact.MAJOR if is_large else Impact.MINOR
            yield finding(subject, "TL303", call, problem, remedy, fix=make_fix, impact=impact)


def _are_same(one: int | None, other: int | None) -> bool:
    """Logits have three dimensions wherever the code counts up to the third."""
    return one == other or {one, other} == {-1, 2}


def _is_piecewise(subject: Subject, softmax: Operation) -> bool:
    """Whether the logits are a loop's variable, or a slice by a loop's counter."""
    lifetimes, indices = lifetimes_of(subject), list[cst.CSTNode]()

    def whole(node: cst.CSTNode) -> cst.CSTNode | None:
        indices.extend(node.slice if type(node) is cst.Subscript else ())
        return views.whole(subject, node)

    if any(map(lifetimes.is_loop_variable, lifetimes.sources(softmax.operand, whole))):
        return True
    return any(syntax.is_name(each, "range") for index in indices for each in lifetimes.inputs(index))


def _is_over_words(subject: Subject, softmax: Operation) -> bool:
    procedure = subject.procedure
    if softmax.dimension not in (-1, 2):
        return False
    if vocabulary.speaks_of_tokens(procedure.index) or vocabulary.is_shown(subject.procedure.index):
        return True
    callers = mentions.of(subject, procedure.name).procedures if procedure.name not in ("", "forward") else []
    return any(vocabulary.predicts_tokens(each.index) for each in callers)
