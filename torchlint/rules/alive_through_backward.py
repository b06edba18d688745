"""A language model's logits keep their name through backward, after their last use.

## Why it costs memory

Logits have an entry for each token and each word of the vocabulary, which often makes them the largest tensor of a
step. Cross entropy saves its own log-probabilities, so backward does not need them. But a variable, or an output object
in a variable, keeps them alive: through backward, where the peak is, and through the next forward pass.

## Example

```python
from torch.nn import functional as F


def train(model, optimizer, batches):
    for tokens in batches:
        logits = model(tokens[:, :-1])
        loss = F.cross_entropy(logits.transpose(1, 2), tokens[:, 1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
```

Use instead:

```python
from torch.nn import functional as F


def train(model, optimizer, batches):
    for tokens in batches:
        logits = model(tokens[:, :-1])
        loss = F.cross_entropy(logits.transpose(1, 2), tokens[:, 1:])
        del logits
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
```

## Stays quiet on

- Small outputs. The code has to show a language model: a class such as `AutoModelForCausalLM`, labels that are the
  inputs shifted by one, or a tensor laid out by the vocabulary's size.
- Logits that backward saves anyway, as for `nll_loss`, `mse_loss` or `logsumexp`, and logits that are stored or used
  afterwards.

## Fix

It adds `del` before backward. The fix is unsafe, since a debugger, `locals()` or a later notebook cell may look for the
name. Where the logits are read after backward only for a mean or an `argmax`, take that first, by hand.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import libcst as cst

from torchlint.analysis import operations
from torchlint.analysis.control_flow import Step
from torchlint.analysis.lifetimes import lifetimes_of
from torchlint.analysis.subject import Subject
from torchlint.findings.finding import Finding
from torchlint.findings.impact import Impact
from torchlint.fixes import release
from torchlint.hints import logits, vocabulary
from torchlint.project.index import FunctionIndex
from torchlint.rules.shared.wording import finding, listed
from torchlint.tables import frameworks, names, retention


def applies(function: FunctionIndex) -> bool:
    return function.calls(*frameworks.BACKWARD_METHODS) and vocabulary.is_shown(function)


def check(subject: Subject) -> Iterator[Finding]:
    lifetimes, reported, file = lifetimes_of(subject), set[cst.Name](), subject.procedure.file.index
    if file.has("NLLLoss", "nll_loss") and not file.has(*retention.DROP_THEIR_INPUT):
        return  # The model returns log-probabilities, which backward saves.
    for backward in operations.calls(subject, *frameworks.BACKWARD_METHODS):
        step = lifetimes.step_of(backward)
        held = _held_logits(subject, step) if step and vocabulary.is_shown(subject.procedure.index) else []
        if step is None or not held or not reported.isdisjoint(held):
            continue
        reported.update(held)
        variables = list(dict.fromkeys(each.value for each in held))
        late = [each for each in step.reads if each.value in variables]
        late += [read for name in variables for read in lifetimes.reads_after(step, name)]
        if any(_is_kept_anyway(subject, each) for each in held) or not all(
            _takes_little(subject, each) for each in late
        ):
            continue
        them, keep = ("them", "keep") if len(variables) > 1 else ("it", "keeps")
        problem = f"{listed(variables)} {keep} the logits alive through backward, which does not need them"
        remedy = f"`del` {them} before backward"
        impact = Impact.MINOR if vocabulary.has_few_positions(subject.procedure.index) else Impact.MAJOR
        if late:
            remedy = f"take what is read later first, and {remedy}"
        make_fix = None if late else partial(release.before, subject, backward, variables)
        yield finding(subject, "TL501", backward, problem, remedy, fix=make_fix, impact=impact)


def _held_logits(subject: Subject, step: Step) -> list[cst.Name]:
    """The bindings that have logits as `step` starts, and got them since it last ran."""
    lifetimes = lifetimes_of(subject)
    fresh = (each for earlier in lifetimes.flow.preceding(step, lambda each: each is step) for each in earlier.binds)
    held = [
        each for each in fresh if logits.are_held_by(subject, each) and each in lifetimes.bound_at(step, each.value)
    ]
    return sorted(held, key=lambda each: subject.procedure.fragment.span(each).start)


def _is_kept_anyway(subject: Subject, binding: cst.Name) -> bool:
    """By backward itself, by a list or an attribute, or for another function."""
    uses = logits.uses(subject, binding)
    keepers = {"append", *retention.SAVE_THEIR_INPUT}
    return uses is None or any(
        logits.takers(subject, use) & keepers
        or any(isinstance(each, cst.Attribute | cst.Subscript) for each in lifetimes_of(subject).targets(use))
        for use in uses
    )


def _takes_little(subject: Subject, read: cst.CSTNode) -> bool:
    """Whether all that is wanted of the logits is a summary, or the loss beside them."""
    field = logits.field(subject, read)
    if field and names.is_loss(field):
        return True
    uses = logits.uses(subject, subject.parents[read] if field == "logits" else read)
    return uses is not None and all(
        operations.is_only_described(subject, each) or logits.takers(subject, each) & retention.SUMMARIES
        for each in uses
    )
