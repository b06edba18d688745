"""State passes from before one backward into the next forward pass, with its graph.

## Why it costs memory

A hidden state that is not detached ties each step's graph to all earlier ones. The second backward then fails, and the
usual reaction, `retain_graph=True`, makes it run: every step keeps its activations for good, and every backward goes
through all the steps so far.

## Example

```python
import torch
from torch import nn

rnn = nn.GRU(4, 32)
hidden = torch.zeros(1, 8, 32)
for x in torch.randn(20, 10, 8, 4):
    output, hidden = rnn(x, hidden)
    output.pow(2).mean().backward(retain_graph=True)
```

Use instead:

```python
import torch
from torch import nn

rnn = nn.GRU(4, 32)
hidden = torch.zeros(1, 8, 32)
for x in torch.randn(20, 10, 8, 4):
    hidden = hidden.detach()
    output, hidden = rnn(x, hidden)
    output.pow(2).mean().backward()
```

## Stays quiet on

- State that is detached or rebuilt in each step, in a helper too, or that one branch of the step computes anew.
- A backward that runs only every few steps, as in truncated backpropagation through time.

## Fix

It detaches the state at the top of the step; TL104's fix then drops `retain_graph`. The fix is unsafe because it
changes the gradients by design: they no longer flow into earlier steps. There is no fix where the state's shape, a
tensor or a tuple of them, is not known, or where the function that holds it runs several times for one backward.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import libcst as cst

from torchlint.analysis import graphs, syntax
from torchlint.analysis.call_graph import Context
from torchlint.analysis.downstream import downstream_of
from torchlint.analysis.facts import Backward, Carried, Frame, Loop, Slot, UnseenCall, Usage
from torchlint.analysis.subject import Subject
from torchlint.analysis.values import Constant, Container, Data, Grad, Instance, Link, Mark, Value
from torchlint.findings.finding import Finding
from torchlint.findings.fix import Fix
from torchlint.findings.safety import Gap
from torchlint.fixes.shared.declined import Declined, given, require
from torchlint.fixes.shared.editor import Editor
from torchlint.project import nodes
from torchlint.project.index import Index
from torchlint.rules.shared import screens
from torchlint.rules.shared.restarts import is_restarted_inside
from torchlint.rules.shared.wording import finding, quote

applies = screens.may_carry_state


@dataclass
class Carry:
    context: Context
    loop: Loop
    slot: Slot
    state: Carried
    # The expression, in the reported function, that reads the state.
    read: cst.BaseExpression


def check(subject: Subject) -> Iterator[Finding]:
    if not any(any(_carries(context, is_lenient=True)) for context in subject.alone):
        return
    found: dict[cst.CSTNode, Carry] = {}
    for context in subject.everywhere:
        for carry in _carries(context) if context.shows_waste else ():
            found.setdefault(carry.read, carry)
    by_statement: dict[cst.CSTNode, list[Carry]] = {}
    for carry in found.values():
        by_statement.setdefault(subject.statement(carry.read), []).append(carry)
    for statement, carries in by_statement.items():
        name = " and ".join(quote(carry.read) for carry in carries)
        problem = (
            f"the last step's graph comes into this one through {name}, so each backward goes through every step so far"
        )
        node = carries[0].read if isinstance(statement, cst.BaseCompoundStatement) else statement
        remedy = "detach the state at the top of each step"
        make_fix = partial(_fix, subject, carries)
        yield finding(subject, "TL103", node, problem, remedy, fix=make_fix)


def _carries(context: Context, is_lenient: bool = False) -> Iterator[Carry]:
    frame = context.frame
    loops = [*frame.loops, *(loop for loop in context.trace.loops if loop.frame is frame)]
    for loop in loops:
        if loop.node is None and not is_lenient and not _repeats(context):
            continue
        backwards, may_recur = _backwards_each_time(context, loop), is_lenient and loop.node is None
        for slot, state in loop.carried.items() if backwards or may_recur else ():
            if not state.next or not isinstance(state.head, Data) or (type(slot[0]) is Frame and slot[0] is not frame):
                continue
            if not (may_recur and _is_recurrent(state)) and not _spans(backwards, loop, state, is_lenient):
                continue
            read = _first_read(frame, slot[1], state.head)
            if read is None or _is_renewed_first(frame.values[read], loop, state):
                continue
            if not _has_reset_method(context, loop, slot) and not is_restarted_inside(context, loop, slot):
                yield Carry(context, loop, slot, state, read)


def _is_renewed_first(read: Value, loop: Loop, state: Carried) -> bool:
    """A branch computes it anew before the read. Whether the other branch ever gets to that read cannot be told."""
    arms = [source for source, _ in read.inputs] if getattr(read, "operation", "") == "join" else []
    fresh = [arm for arm in arms if state.head not in graphs.upstream([arm], graphs.keeps_graph_since(loop.serial))]
    return any(graphs.graph_of(arm, loop.serial) for arm in fresh)


def _may_reset(method: Index, name: str) -> bool:
    changed = [write.target for write in method.writes] + [call.func for call in method.calls_of("detach_")]
    return any(name in map(nodes.own_attribute, Index(each).nodes(ast.Attribute)) for each in changed)


def _has_reset_method(context: Context, loop: Loop, slot: Slot) -> bool:
    """Whether a method that assigns the state may be called in the loop, in a way that was not followed."""
    owner, name = slot
    if type(owner) is not Instance:
        return False
    methods = (method for cls in owner.lineage.classes for method in cls.all_methods)
    setters = {method.name for method in methods if _may_reset(method.index, name)}
    called = {call.name for call in context.trace.during(UnseenCall, loop.extent)}
    resets = setters - {"__init__", "forward"}
    return bool(resets & called) or (bool(resets) and any("reset" in each or "detach" in each for each in called))


def _is_recurrent(state: Carried) -> bool:
    """Whether the next state is computed from this one, by something that builds a graph."""
    following = [value for value in state.next if value.suspect]
    return bool(following) and state.head in graphs.upstream(following, graphs.keeps_graph)


def _repeats(context: Context) -> bool:
    return context.frame is context.trace.root and not context.frame.procedure.is_top_level


def _first_read(frame: Frame, name: str, head: Value) -> cst.BaseExpression | None:
    """Where the function takes the state from the previous iteration into a computation."""
    for node, value in frame.values.items():
        if not (type(node) is cst.Name or type(node) is cst.Attribute) or syntax.last_name(node) != name:
            continue
        if _is_or_wraps(value, head) and not _is_only_tested(frame, node):
            return node
    return None


def _is_or_wraps(value: Value, head: Value) -> bool:
    return value is head or (
        getattr(value, "operation", "") in ("join", "carried") and any(source is head for source, _ in value.inputs)
    )


def _is_only_tested(frame: Frame, node: cst.CSTNode) -> bool:
    return any(type(each) is cst.Comparison and each.left is node for each in frame.values)


def _backwards_each_time(context: Context, loop: Loop) -> list[Backward]:
    return [
        backward
        for backward in context.trace.during(Backward, loop.extent)
        if backward.loops[-1] is loop and len(backward.guards) <= len(loop.guards) and not backward.creates_graph
        if syntax.last_name(backward.node) != "grad"
    ]


def _spans(each_time: list[Backward], loop: Loop, state: Carried, is_lenient: bool) -> bool:
    if not each_time or _is_cut_on_entry(state.head) or any(_is_reset(value, state, loop) for value in state.next):
        return False
    if not any(state.head in _surely_upstream(backward.roots, is_lenient) for backward in each_time):
        return False
    graph = [graphs.graph_of(value, loop.serial) for value in state.next]
    # An attack runs the next step's forward at the end of this one, from a fresh input.
    is_ahead = all(graph) and all(origin.serial > each_time[-1].serial for each in graph for origin in each.origins)
    if is_ahead and not _is_recurrent(state):
        return False
    return all(graph) or _is_unpacked_output(state, is_lenient)


def _surely_upstream(roots: list[Value], is_lenient: bool) -> set[Value]:
    """Upstream through operations and modules, and not through unknown code, which may detach."""
    seen, pending = set(roots), list(roots)
    while pending:
        value = pending.pop()
        call = value.call if type(value) is Data else None
        is_module = call is not None and (is_lenient or graphs.is_module(call))
        is_part = type(value) is Data and value.operation in ("part", "element")
        for source, link in value.inputs:
            if source not in seen and (link < Link.MAYBE or (link is Link.MAYBE and (is_module or is_part))):
                seen.add(source)
                pending.append(source)
    return seen


def _is_unpacked_output(state: Carried, is_lenient: bool) -> bool:
    """`output, state = model(x, state)` with a model that is not in sight, where `retain_graph` gives it away."""
    calls = [getattr(value.parent, "call", None) for value in state.next]
    return all(
        call is not None
        and (is_lenient or graphs.is_module(call))
        and state.head in call.inputs
        and (is_lenient or any(not each.frees for each in downstream_of([state.head]).backwards))
        for call in calls
    )


def _is_cut_on_entry(head: Value) -> bool:
    """Whether the state, or a part of it, is detached anywhere before a computation uses it."""
    pending, seen = [head], {head}
    while pending:
        value = pending.pop()
        if value.has(Mark.DETACHED) or any(use.usage is Usage.CONSUMED for use in value.uses):
            return True
        for target, link, _ in value.outputs:
            is_held = type(target) is Container or getattr(target, "operation", "") in _HOLDING
            if link is not Link.CUT and is_held and target not in seen:
                seen.add(target)
                pending.append(target)
    return False


_HOLDING = ("", "join", "carried", "part", "element", "entry", "cell", "index")


def _is_reset(value: Value, state: Carried, loop: Loop) -> bool:
    """Whether some path through the step leaves a fresh or detached state, as a truncation every few steps does."""
    if value.has(Mark.DETACHED) or any(leaf.has(Mark.DETACHED) for leaf in graphs.leaves(value)):
        return True
    arms = [source for source, _ in value.inputs] if getattr(value, "operation", "") == "join" else []
    return any(arm is not state.head and not graphs.graph_of(arm, loop.serial) for arm in arms)


def _runs_once_a_step(subject: Subject, carry: Carry) -> bool:
    """Otherwise a detach in this function would also cut the graph within a step."""
    if carry.loop.frame is carry.context.frame:
        return True
    frames = [
        context.frame for context in subject.everywhere if context.frame.caller and context.frame.grad is not Grad.OFF
    ]
    steps = [frame.loops[-1] for frame in frames]
    traces = {context.trace for context in subject.everywhere}
    with_backward = {backward.loops[-1] for trace in traces for backward in trace.all(Backward)}
    return len(set(steps)) == len(steps) and with_backward.issuperset(steps)


def _fix(subject: Subject, carries: list[Carry]) -> Fix:
    editor, lines = Editor(subject), []
    for carry in carries:
        require(_runs_once_a_step(subject, carry), f"`{subject.procedure.name}` runs several times for one backward")
        unknown = f"{quote(carry.read)} is not known to be a tensor or a tuple of them"
        name, first, values = editor.source(carry.read), carry.state.first, carry.state.next
        if all(map(graphs.is_tensor, values)) or (first is not None and graphs.is_tensor(first)):
            statement = f"{name} = {name}.detach()"
        elif all(type(value) is Container and all(map(graphs.is_tensor, value.contents)) for value in values):
            part = editor.fresh_name("part")
            statement = f"{name} = tuple({part}.detach() for {part} in {name})"
        else:
            raise Declined(unknown)
        starts_empty = first is not None and any(
            type(each) is Constant and each.value is None for each in (first, *(source for source, _ in first.inputs))
        )
        if first is None or (not starts_empty and not all(map(graphs.is_tensor, graphs.leaves(first)))):
            raise Declined(unknown)
        lines += [f"if {name} is not None:", editor.step + statement] if starts_empty else [statement]
    line = editor.line(carries[0].read)
    loop = carries[0].loop
    inner_loops = [each for each in subject.ancestors(carries[0].read) if isinstance(each, cst.For | cst.While)]
    if loop.node in inner_loops:
        inner_loops = inner_loops[: inner_loops.index(loop.node)]  # type: ignore[arg-type]
    line = given(editor.line(inner_loops[-1]) if inner_loops else line, "the statement shares its line")
    return Fix(
        "Detach the state at the top of the step",
        (editor.insert_before(line, *lines),),
        Gap("it cuts backpropagation through time at each step"),
    )
