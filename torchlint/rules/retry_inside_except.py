"""The work is retried inside the `except` block of an out-of-memory error.

## Why it costs memory

While the block runs, the exception is alive. Its traceback holds every frame of the failed try, and those hold their
tensors. So the retry starts with memory as full as it was at the failure, and `torch.cuda.empty_cache()` can free none
of it. After the block, Python drops the exception.

## Example

```python
import torch


def predict(model, batch):
    try:
        return model(batch)
    except torch.cuda.OutOfMemoryError:
        return torch.cat([model(half) for half in batch.chunk(2)])
```

Use instead:

```python
import torch


def predict(model, batch):
    try:
        return model(batch)
    except torch.cuda.OutOfMemoryError:
        pass
    return torch.cat([model(half) for half in batch.chunk(2)])
```

## Stays quiet on

- A retry after the block, or by the next turn of a loop.
- A fallback to the CPU, which does not need the GPU's memory.
- A block that first clears the traceback or its frames.
- A single operation of torch's, which leaves no frame behind.

## Fix

By hand: note the failure in the block, and retry after it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

import libcst as cst

from torchlint.analysis import operations, syntax
from torchlint.analysis.subject import Subject
from torchlint.findings.finding import Finding
from torchlint.project.index import FunctionIndex
from torchlint.rules.shared.wording import finding, quote
from torchlint.tables import names, retention

_CLEARING = frozenset({"__traceback__", "clear_frames"})
_is_about_memory = names.has_part("oom")
_is_step = names.has_part(r"forward step run train compute process encode decode fn func function")
_is_chore = names.has_part(r"clear clean\w* empty free release collect flush sync\w* reset zero get is min max")


def applies(function: FunctionIndex) -> bool:
    if not function.nodes(ast.ExceptHandler):
        return False
    return _speaks_of_memory(function.names, function.strings) or function.has(*retention.OUT_OF_MEMORY_ERRORS)


def check(subject: Subject) -> Iterator[Finding]:
    for statement in (each for each in syntax.statements(subject.procedure.body) if type(each) is cst.Try):
        is_alone = len(list(syntax.statements(statement.body.body))) == 1
        tried = [each.func for each in _work(subject, statement.body, is_alone)]
        for handler in filter(_catches_out_of_memory, statement.handlers if tried else ()):
            spelt = syntax.words(handler) | _strings(handler)
            if "cpu" in spelt or not spelt.isdisjoint(_CLEARING):
                continue
            for call in _work(subject, handler.body, is_alone=True):
                is_recursive = syntax.dotted(call.func) in (subject.procedure.name, f"self.{subject.procedure.name}")
                if is_recursive or any(syntax.same(call.func, each) for each in tried):
                    problem = f"{quote(call)} runs while the out-of-memory error still holds the failed try's tensors"
                    yield finding(subject, "TL507", call, problem, "retry after the `except` block")
                    break


def _strings(node: cst.CSTNode) -> set[str]:
    return {text for each in syntax.walk(node) if (text := operations.text(each))}


def _catches_out_of_memory(handler: cst.ExceptHandler) -> bool:
    """By the error's class, or by a test of its message."""
    if handler.type is not None and not syntax.words(handler.type).isdisjoint(retention.OUT_OF_MEMORY_ERRORS):
        return True
    tests = [each.test for each in syntax.statements(handler.body.body) if isinstance(each, cst.If | cst.Assert)]
    return any(_speaks_of_memory(syntax.words(test), _strings(test)) for test in tests)


def _speaks_of_memory(identifiers: set[str], strings: set[str]) -> bool:
    return any("out of memory" in text.lower() for text in strings) or any(map(_is_about_memory, identifiers))


def _work(subject: Subject, block: cst.BaseSuite, is_alone: bool) -> list[cst.Call]:
    """The calls that may run a model, and so have frames that hold tensors. A lone statement is the work."""
    calls = (each for each in syntax.walk(block, (cst.FunctionDef, cst.Lambda, cst.Raise)) if type(each) is cst.Call)
    own = (call for call in calls if call.args and not operations.callee(subject, call))
    named = ((call, syntax.last_name(call)) for call in own if not operations.is_of_torch(subject, call))
    return [
        call
        for call, name in named
        if not names.is_reporting(name) and not _is_chore(name)
        if is_alone or names.is_model(name) or names.is_inference(name) or _is_step(name)
    ]
