"""`retain_graph=True` keeps a graph that nothing goes through again.

## Why it costs memory

Backward normally frees each layer's activations as soon as it has passed them. With `retain_graph=True` they stay
until the loss is dropped, which in a loop is after the next forward pass: two batches are alive at the peak.

## Example

```python
import torch
from torch import nn

model = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 1))
for x in torch.randn(10, 32, 8):
    loss = model(x).pow(2).mean()
    loss.backward(retain_graph=True)
```

Use instead:

```python
import torch
from torch import nn

model = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 1))
for x in torch.randn(10, 32, 8):
    loss = model(x).pow(2).mean()
    loss.backward()
```

## Stays quiet on

- A later `backward` or `autograd.grad` through any shared part, and gradient penalties.
- A graph that comes partly from code out of sight, or goes to it. A model that cannot be seen may carry state,
  unless the project has models and none of them keeps anything on itself in `forward`.
- State that is carried from step to step, which is TL103.

## Fix

It drops the argument. The fix is unsafe: if a second backward is hidden after all, it fails with torch's own error.
"""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from torchlint.analysis import graphs, syntax, traits
from torchlint.analysis.call_graph import Context
from torchlint.analysis.downstream import downstream_of
from torchlint.analysis.facts import Backward, Loop, Source
from torchlint.analysis.need import Need
from torchlint.analysis.subject import Subject, direct_facts
from torchlint.analysis.values import Data, Instance, Link, Mark, Value, ValueKind
from torchlint.findings.finding import Finding
from torchlint.findings.fix import Fix
from torchlint.findings.impact import Impact
from torchlint.findings.safety import Gap
from torchlint.fixes.shared.editor import Editor
from torchlint.hints import modules
from torchlint.project.index import FunctionIndex
from torchlint.rules.shared.wording import finding, quote


def applies(function: FunctionIndex) -> bool:
    # `parametrize.cached()` shares a weight's graph between steps.
    return function.has("retain_graph") and not function.calls("cached")


def check(subject: Subject) -> Iterator[Finding]:
    alone = [(context, each) for context in subject.alone for each in direct_facts(context, Backward)]
    for node in dict.fromkeys(each.node for _, each in alone if not each.creates_graph):
        argument = syntax.keyword(node, "retain_graph") if type(node) is cst.Call else None
        if argument is None or type(node) is not cst.Call or not syntax.is_name(argument.value, "True"):
            continue
        if any(_is_used_again(each, _graph_nodes(each)) for _, each in alone if each.node is node):
            continue
        runs = [
            (context, each)
            for context in subject.everywhere
            for each in direct_facts(context, Backward)
            if each.node is node
        ]
        if runs and all(_is_last(subject, context, each) for context, each in runs):
            problem = (
                f"`retain_graph=True` keeps the activations after {quote(node.func)}, and no later backward uses them"
            )
            fix = Fix(
                "Remove `retain_graph=True`",
                (Editor(subject).remove_argument(node, argument),),
                Gap("a second backward that is out of sight would fail"),
            )
            are_light = all(modules.are_light(subject, modules.passes_behind(each.roots)) for _, each in runs)
            impact = Impact.MINOR if are_light else Impact.MAJOR
            yield finding(subject, "TL104", argument, problem, "remove the argument", fix=fix, impact=impact)


def _graph_nodes(backward: Backward) -> list[Data]:
    """The results of the operations that this backward goes through."""
    sources = graphs.upstream(backward.roots, graphs.keeps_graph)
    started = [value for value in sources if type(value) is Data and (value.origin or value.witness)]
    started = [value for value in started if not value.has(Mark.MODULE)]  # A class or a factory returned it.
    with_graph = downstream_of(started).reached & sources
    return sorted((value for value in with_graph if type(value) is Data), key=lambda value: value.serial)


def _is_used_again(backward: Backward, nodes: list[Data]) -> bool:
    loop: Loop = backward.loops[-1]
    if any(loop not in value.loops or _crosses(value, backward) for value in nodes):
        return True
    return any(other.serial > backward.serial for other in downstream_of(nodes).backwards)


def _crosses(head: Data, backward: Backward) -> bool:
    """Whether a carried value comes round a loop that holds the backward."""
    return head.operation == "carried" and head.loops[-1] in backward.loops


def _is_last(subject: Subject, context: Context, backward: Backward) -> bool:
    nodes = _graph_nodes(backward)
    sources = graphs.upstream(backward.roots, graphs.keeps_graph)
    if not any(value.origin for value in nodes) or _is_used_again(backward, nodes):
        return False
    if any(_is_unseen(value) and not _is_stateless_pass(subject, value) for value in sources):
        return False
    downstream = downstream_of(nodes)
    downstream.backwards = []
    return subject.needs.of(context, downstream) is Need.NONE


def _is_stateless_pass(subject: Subject, value: Value) -> bool:
    """A pass that was not walked, if none of the project's classes that it may run keeps anything in `forward`."""
    forward = value.origin.forward if type(value) is Data and value.origin else None
    if forward is None or not graphs.is_module(forward):
        return False
    forwards = subject.subjects.call_graph.resolver.methods_named("forward")
    stateful = {
        procedure.owner.name for procedure in forwards if procedure.owner and traits.kept_on_self(procedure.index)
    }
    if type(forward.module) is Instance and forward.module.lineage.method("forward"):
        stateful = {
            name
            for name in stateful
            if any(cls.file.index.has(name) or name in cls.file.index.defined for cls in forward.module.lineage.classes)
        }
    return bool(forwards) and not stateful


def _is_unseen(value: Value) -> bool:
    """Whether part of the graph may have been built, or may be kept, by code that was not followed."""
    if type(value) is not Data or value.kind is ValueKind.PLAIN or value.has(Mark.MODULE):
        return False
    if value.origin is not None:
        return value.origin.source is Source.INPUT or value.origin.is_guess or value.call is not None
    if value.operation in ("call", "method"):
        return not value.is_loss
    is_batch = all(
        getattr(target, "operation", "") == "element" for target, link, _ in value.outputs if link is not Link.CUT
    )
    return value.operation in ("argument", "attribute") and not is_batch and not value.has(Mark.PARAMETER)
