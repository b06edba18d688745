"""The checkpoints that a function loads: onto which device, under which names, and into what they are copied."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import libcst as cst

from torchlint.analysis import devices, operations, syntax
from torchlint.analysis.devices import Device
from torchlint.analysis.lifetimes import lifetimes_of
from torchlint.analysis.subject import Subject
from torchlint.tables import names, retention

# The loading functions, each with the keyword of its second argument, and where it loads to without that.
_LOADERS = {"torch.load": ("map_location", Device.UNKNOWN), "safetensors.torch.load_file": ("device", Device.HOST)}
_is_bookkeeping = names.has_part(r"""
    \w*epochs? \w*steps? it iters? iterations? itr best\w* loss(es)? acc\w* prec scores? metrics? lr args config cfg
    opts? hparams hyper arch name version sched(uler)? scaler amp history
""")
_is_optimizer = names.has_part(r"opt optim optimi[sz]ers?")


@dataclass
class Checkpoint:
    load: cst.Call
    location: cst.Arg | None
    device: Device
    # What is given its weights, and what is given its optimizer's state.
    models: list[cst.BaseExpression] = field(default_factory=list)
    optimizers: list[cst.BaseExpression] = field(default_factory=list)
    # The variables that name it or its weights, and the places that read them.
    bindings: list[cst.Name] = field(default_factory=list)
    reads: list[cst.CSTNode] = field(default_factory=list)
    last_use: cst.CSTNode = field(init=False)
    # Something takes its tensors as they are, and so on the device that they were loaded to.
    has_other_uses: bool = False
    is_adopted: bool = False

    @property
    def can_stay_on_host(self) -> bool:
        is_on_gpu = self.device is Device.GPU or (self.location is None and self.device is Device.UNKNOWN)
        return is_on_gpu and not self.has_other_uses


def loaded_by(subject: Subject) -> Iterator[Checkpoint]:
    """Those that are copied into a model or an optimizer, and are not kept for their own sake."""
    for call in operations.calls(subject, "load", "load_file"):
        keyword, device = _LOADERS.get(operations.callee(subject, call), ("", Device.UNKNOWN))
        if not keyword or syntax.keyword(call, "mmap") or any(each.star for each in call.args):
            continue
        location = syntax.keyword(call, keyword) or next((each for each in call.args[1:2] if not each.keyword), None)
        found = Checkpoint(call, location, devices.named_by(subject, location.value) if location else device)
        _follow(subject, found, call)
        if (found.models or found.optimizers) and not found.is_adopted:
            found.last_use = max([call, *found.reads], key=lambda each: subject.procedure.fragment.span(each).start)
            yield found


def _follow(subject: Subject, found: Checkpoint, node: cst.CSTNode) -> None:
    """Note what is done with `node`, which is the checkpoint or an entry of it."""
    lifetimes, parent = lifetimes_of(subject), subject.parents[node]
    if targets := lifetimes.targets(node):
        for target in targets:
            if type(target) is not cst.Name or lifetimes.is_shared(target.value):
                found.is_adopted = True
            elif target not in found.bindings:
                found.bindings.append(target)
                for read in lifetimes.reads(target):
                    found.reads.append(read)
                    _follow(subject, found, read)
    elif (entry := _entry(subject, node)) is not None:
        _follow_entry(subject, found, *entry)
    elif type(parent) is cst.IfExp and node is not parent.test:
        _follow(subject, found, parent)
    elif (call := operations.call_given(subject, node)) and syntax.last_name(call) in retention.STATE_LOADERS:
        _note_copy(found, call)
    elif (renamed := _renamed(subject, node)) is not None:
        _follow(subject, found, renamed)
    elif isinstance(subject.statement(node), cst.Return) and not operations.call_given(subject, node):
        found.is_adopted = True
    elif not _only_asks(subject, node):
        found.has_other_uses = True


def _follow_entry(subject: Subject, found: Checkpoint, entry: cst.CSTNode, key: cst.CSTNode | None) -> None:
    """An entry counts as weights if it is copied into a model, or is picked by a computed key. Others may stay."""
    name = operations.text(key)
    uses = lifetimes_of(subject).uses(entry) or []
    callers = (operations.call_given(subject, each) for each in uses)
    is_copied = any(call and syntax.last_name(call) in retention.STATE_LOADERS for call in callers)
    if is_copied or any(
        _renamed(subject, each) or _entry(subject, each) for each in uses if name and not _is_bookkeeping(name)
    ):
        _follow(subject, found, entry)
    elif name is None:  # `state[new] = state.pop(old)` and `del state[key]` only rename and drop.
        is_moved = any(type(each) is cst.Subscript for each in lifetimes_of(subject).targets(entry))
        found.has_other_uses |= not is_moved and not _is_written(subject, entry)
    elif not _is_bookkeeping(name) and not _is_written(subject, entry):
        found.has_other_uses = True


def _is_written(subject: Subject, entry: cst.CSTNode) -> bool:
    return isinstance(subject.parents[entry], (cst.AssignTarget, cst.Del, cst.Expr))


def _entry(subject: Subject, node: cst.CSTNode) -> tuple[cst.CSTNode, cst.CSTNode | None] | None:
    """For the `x` of `x[key]`, `x.get(key)` or `x.pop(key)`: that expression, and the key."""
    parent, method = subject.parents[node], operations.applied_to(subject, node)
    if type(parent) is cst.Subscript:
        return parent, getattr(parent.slice[0].slice, "value", None)
    return (method.node, method.argument(0)) if method and method.name in ("get", "pop") else None


def _renamed(subject: Subject, node: cst.CSTNode) -> cst.DictComp | None:
    """`{new_key: value for key, value in x.items()}`, which holds the same tensors."""
    method = operations.applied_to(subject, node)
    clause = subject.parents.get(method.node) if method and method.name == "items" else None
    result = subject.parents.get(clause) if type(clause) is cst.CompFor else None
    return result if type(result) is cst.DictComp and type(result.value) is cst.Name else None


def _only_asks(subject: Subject, node: cst.CSTNode) -> bool:
    """For its keys, its type, or whether it is there."""
    parent, method = subject.parents[node], operations.applied_to(subject, node)
    if method and method.name == "items":  # A loop that leaves the values alone.
        loop = next((each for each in subject.ancestors(node) if isinstance(each, (cst.For, cst.CompFor))), None)
        values = syntax.variables(loop.target)[1:] if loop else []
        return bool(values) and not any(map(lifetimes_of(subject).reads, values))
    is_test = isinstance(parent, (cst.ComparisonTarget, cst.If, cst.For, cst.CompFor))
    return is_test or bool(method and method.name == "keys") or operations.is_only_described(subject, node)


def _note_copy(found: Checkpoint, call: cst.Call) -> None:
    is_method = retention.STATE_LOADERS[syntax.last_name(call)] == 0
    receiver = call.func.value if is_method and type(call.func) is cst.Attribute else call.args[0].value
    name, assign = syntax.last_name(receiver), syntax.keyword(call, "assign")
    if assign and not syntax.is_name(assign.value, "False"):
        found.is_adopted = True
    elif _is_optimizer(name) and not names.is_scheduler(name):
        found.optimizers.append(receiver)
    elif not _is_bookkeeping(name) and not {"sampler", "loader", "dataloader"} & set(names.parts(name)):
        found.models.append(receiver)
