"""A checkpoint is loaded onto the GPU only to be copied into a model, or keeps its name through training.

## Why it costs memory

`load_state_dict` copies, so afterwards the checkpoint is a second set of weights that nothing needs. As long as a
variable names it, it stays: a resumed run then needs more memory than the run that it resumes. Without `map_location`,
`torch.load` puts each tensor back on the device that it was saved from. So in a distributed job, every process puts its
copy on the first GPU.

## Example

```python
import torch


def resume(model, optimizer, path, batches):
    checkpoint = torch.load(path, map_location="cuda")
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    for x in batches:
        model(x).sum().backward()
        optimizer.step()
```

Use instead:

```python
import torch


def resume(model, optimizer, path, batches):
    checkpoint = torch.load(path, map_location="cpu")
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    del checkpoint
    for x in batches:
        model(x).sum().backward()
        optimizer.step()
```

## Ranking

It is major where the checkpoint of a large model (a transformer, a diffusion model, wide dense layers) stays on the GPU
through training, and where each process of a distributed job loads one with no `map_location`. A convolutional
network's, and a copy that is gone before the work starts, or that stays on the host, are minor.

## Stays quiet on

- `assign=True`, which adopts the tensors, and `mmap=True`.
- A checkpoint that is returned or stored, and tensors that are used as they are.

## Fix

It loads onto the CPU, and releases the names after their last use. The fix is unsafe: other entries of the checkpoint
change their device too.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import libcst as cst

from torchlint.analysis import checkpoints, operations, syntax
from torchlint.analysis.checkpoints import Checkpoint
from torchlint.analysis.devices import Device
from torchlint.analysis.lifetimes import lifetimes_of
from torchlint.analysis.subject import Subject
from torchlint.findings.finding import Finding
from torchlint.findings.impact import Impact
from torchlint.fixes import checkpoint_on_host
from torchlint.hints import modules, vocabulary
from torchlint.hints.size import Size
from torchlint.project.index import FunctionIndex
from torchlint.rules.shared.wording import finding, listed, quote
from torchlint.tables import frameworks, names, retention, sizes

_is_distributed = names.has_part(r"rank ddp fsdp distributed world")


def applies(function: FunctionIndex) -> bool:
    return function.calls("load", "load_file") and function.calls(*retention.STATE_LOADERS)


def check(subject: Subject) -> Iterator[Finding]:
    alternatives: dict[cst.CSTNode, list[Checkpoint]] = {}
    for each in checkpoints.loaded_by(subject):  # Loads in the arms of a condition share their last use.
        alternatives.setdefault(each.last_use, []).append(each)
    is_first = True  # A function that loads several checkpoints makes one mistake.
    for loads in alternatives.values():
        checkpoint = min(loads, key=lambda each: (each.device is Device.HOST, each.location is not None))
        is_crowded = checkpoint.location is None and _runs_in_each_process(subject, checkpoint)
        kept = _kept_through_training(subject, checkpoint) if checkpoint.models else {}
        if kept:
            node, keep = checkpoint.last_use, "keep" if len(kept) > 1 else "keeps"
            problem = f"{listed(list(kept))} {keep} a second copy of the weights through training"
            remedy = "release it here, after its last use"
            is_major = is_crowded or (checkpoint.device is not Device.HOST and _is_large(subject, checkpoint))
        elif checkpoint.can_stay_on_host and (is_crowded or checkpoint.models):
            node = checkpoint.load
            where = "the GPU" if checkpoint.location else "the GPU that saved it" + ", in every process" * is_crowded
            problem = f"{quote(node)} puts the checkpoint on {where}, only for it to be copied"
            remedy, is_major = "load it onto the CPU", is_crowded
        else:
            continue
        fix = partial(checkpoint_on_host.rewrite, subject, loads, kept)
        impact = Impact.MAJOR if is_major and is_first else Impact.MINOR
        is_first &= not is_major
        yield finding(subject, "TL502", node, problem, remedy, fix=fix, impact=impact)


def _kept_through_training(subject: Subject, checkpoint: Checkpoint) -> dict[str, cst.CSTNode]:
    """The variables that still name it, each with where training starts; none, if it is read from there on."""
    lifetimes, kept = lifetimes_of(subject), {}
    for binding in checkpoint.bindings:
        start = lifetimes.step_of(binding)
        held = lifetimes.holding(start, binding.value) if start else ()
        for step in (each for each in held if _trains(subject, each.node)):
            if any(read in checkpoint.reads for read in (*step.reads, *lifetimes.reads_after(step, binding.value))):
                return {}
            kept[binding.value] = step.node
            break
    return kept


def _trains(subject: Subject, node: cst.CSTNode) -> bool:
    """`model.train()` only sets a mode, and `get_train_loader()` trains nothing."""
    for call in (each for each in syntax.walk(node, (cst.FunctionDef,)) if type(each) is cst.Call):
        name = syntax.last_name(call)
        receiver = syntax.last_name(call.func.value) if type(call.func) is cst.Attribute else ""
        is_repeated = bool(operations.loops_around(subject, call))
        if name in frameworks.BACKWARD_METHODS and is_repeated:
            return True
        is_whole = name in ("train", "fit", "do_train", "train_model", "train_loop", "training_loop")
        is_mode = name == "train" and receiver and len(call.args) < 2 and "trainer" not in receiver.lower()
        is_epoch = is_repeated and {"train", "epoch"} & set(names.parts(name)) and name not in ("set_epoch", "train")
        if (is_whole and not is_mode) or (is_epoch and call.args and not names.is_function(name)):
            return True
    return False


def _runs_in_each_process(subject: Subject, checkpoint: Checkpoint) -> bool:
    """Whether the function belongs to a distributed job, and all its ranks load the same file."""
    tests = (each.test for each in subject.ancestors(checkpoint.load) if type(each) is cst.If)
    if any(_is_distributed(word) or "main" in names.parts(word) for test in tests for word in syntax.words(test)):
        return False
    path = (each for each in lifetimes_of(subject).inputs(checkpoint.load.args[0]) if type(each) is cst.Name)
    has_its_own = any(each.value in retention.SIGNS_OF_MANY_PROCESSES or each.value == "rank" for each in path)
    return subject.procedure.index.has(*retention.SIGNS_OF_MANY_PROCESSES) and not has_its_own


def _is_large(subject: Subject, checkpoint: Checkpoint) -> bool:
    """Where the model does not tell, the code around it may."""
    procedure = subject.procedure
    values = [context.frame.values.get(model) for context in subject.alone for model in checkpoint.models]
    size = max((modules.size_of_weights(subject, value) for value in values if value), default=Size.UNKNOWN)
    is_named = procedure.owner is not None and sizes.has_many_weights(procedure.owner.name)
    return size is Size.LARGE or (size is Size.UNKNOWN and (is_named or vocabulary.is_shown(procedure.index)))
