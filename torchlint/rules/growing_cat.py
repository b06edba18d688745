"""A loop grows a tensor with `torch.cat`, and does not read it until the loop has ended.

## Why it costs memory

Each `cat` copies everything collected so far, so the bytes allocated grow with the square of the number of pieces,
and the old and the new tensor are both alive during each copy. One `cat` after the loop copies each piece once.

## Example

```python
import torch


def squares(count):
    rows = torch.zeros(0, 3)
    for n in range(count):
        rows = torch.cat([rows, torch.full((1, 3), float(n * n))])
    return rows
```

Use instead:

```python
import torch


def squares(count):
    rows = [torch.zeros(0, 3)]
    for n in range(count):
        rows.append(torch.full((1, 3), float(n * n)))
    rows = torch.cat(rows)
    return rows
```

## Fix

The pieces go into a list, which is concatenated after the outermost loop that does not read the tensor. A seed stays
in the list, since it decides the dtype and is all that an empty loop has. A seed of `None` stays `None` after an empty
loop. The variable itself holds the list, unless other code can see it or it has a type annotation.

`cat` copies each piece and a list does not. So the fix is safe only where it is proved that no other code sees the
variable during the loop, and that nothing changes a piece once it is collected. The loop must also start from a new
tensor, and only `cat` onto it along a fixed dimension: with a seed of `None`, a lone piece was the result itself.
The pieces must all hold whole numbers, or they and the seed all floating ones, so that none is rounded differently.
A piece that is overwritten, or is a slice of a larger temporary, is collected with `.clone()`.

There is no fix, and the message says why, where the final `cat` could be skipped (inside a `try`, a loop with an
`else`, an attribute and an early `return`), where the dimension changes from one iteration to the next, where each
result is converted, or where the tensor is an entry of a dict.

## Stays quiet on

- Loops that read or trim the tensor each time: generation, dense blocks, caches, windows. A check for `None` or
  for emptiness is no read.
- Loops of four iterations or fewer, and walks over a `ModuleList` or a dict.
- A rollout of under 16 steps that is joined only for a metric, while the loss holds each step's activations.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import libcst as cst

from torchlint.analysis import emptiness, graphs, syntax, totals
from torchlint.analysis.call_graph import Context
from torchlint.analysis.definitions import Procedure
from torchlint.analysis.downstream import backpropagated
from torchlint.analysis.facts import Forward, Frame, Loop, Read, Store, common_loops
from torchlint.analysis.subject import Subject, direct_facts
from torchlint.analysis.values import Constant, Container, Foreign, Value
from torchlint.findings.finding import Finding
from torchlint.findings.fix import Fix
from torchlint.findings.impact import Impact
from torchlint.fixes.shared.declined import require
from torchlint.hints import iterations, tensors
from torchlint.hints.size import Size, if_large, unless_small
from torchlint.project.index import FunctionIndex
from torchlint.rules.shared import screens
from torchlint.rules.shared.wording import finding, quote
from torchlint.tables import torch_api


def applies(function: FunctionIndex) -> bool:
    return screens.feeds_itself(function, torch_api.CONCATENATIONS)


@dataclass
class GrowingCat:
    """`store` is `x = cat([x, ...])`; `loops` are those around it, outermost first, that never read `x`."""

    context: Context
    store: Store
    call: cst.Call
    loops: list[Loop]


def check(subject: Subject) -> Iterator[Finding]:
    found: dict[tuple[cst.CSTNode | None, str], GrowingCat] = {}
    for context in subject.alone:
        for store in direct_facts(context, Store):
            if growth := _growth(context, store):
                found.setdefault((growth.loops[0].node, syntax.unparse(store.target or store.node)), growth)
    shown = set[cst.CSTNode | None]()  # The tensors that grow side by side are one cause, with one fix.
    for growth in found.values():
        name = quote(growth.store.target or growth.call)
        problem = f"{name} is copied whole by {quote(growth.call.func)} in each iteration"
        remedy = "collect the pieces in a list, and concatenate once after the loop"
        make_fix = partial(_fix, subject, growth, found.values())
        impact = Impact.MINOR if growth.loops[0].node in shown else _impact(subject, growth)
        if impact is Impact.MAJOR:
            shown.add(growth.loops[0].node)
        yield finding(subject, "TL302", growth.store.node, problem, remedy, fix=make_fix, impact=impact)


def _impact(subject: Subject, growth: GrowingCat) -> Impact:
    """The copies matter for many large pieces, and for the pieces of nested loops, which multiply."""
    context, target = growth.context, growth.store.target or growth.call
    pieces = _pieces(context, growth.call, target)
    size = max((tensors.size_of(subject, context, piece) for piece in pieces), default=Size.UNKNOWN)
    if size is Size.UNKNOWN:
        size = tensors.size_by_name(syntax.last_name(target))
    if all(map(iterations.is_over_one_batch, growth.loops)) or subject.procedure.index.calls("make_grid", "save_image"):
        return Impact.MINOR
    nested = (loop for loop in growth.loops if not iterations.is_over_epochs(loop))
    if sum(iterations.count_of([loop]) is not Size.SMALL for loop in nested) > 1:
        return Impact.MAJOR if _is_over_pairs(growth.loops) else unless_small(size)
    are_images = any(tensors.is_image(context.frame, each) for each in (growth.store.holder, *pieces))
    batches = (each for each in pieces if not tensors.has_few_samples(context.frame, each))
    if not are_images and not any(tensors.is_shown_wide(context, each) for each in batches):
        return Impact.MINOR  # Single rows, and what is merely called features, are mostly a few megabytes in all.
    return if_large(min(size, iterations.usual_count_of(subject, growth.loops)))


def _is_over_pairs(loops: list[Loop]) -> bool:
    """The inner loop goes over what the outer one's element leads to, so even single numbers come by the million."""
    inner = [loops[-1].iterable] if loops[-1].iterable else []
    return not graphs.upstream(inner, graphs.any_link).isdisjoint(loops[0].targets)


def _pieces(context: Context, call: cst.Call, target: cst.BaseExpression) -> list[Value]:
    listed = (each.value for each in getattr(syntax.first_argument(call, "tensors"), "elements", ()))
    return [context.frame.values[node] for node in listed if not syntax.same(node, target)]


def _is_beside_the_loss(context: Context, store: Store, pieces: list[Value], loops: list[Loop]) -> bool:
    """A short rollout joins its outputs for a metric, while its loss holds all their activations anyway."""
    trained = backpropagated(context.trace)
    return iterations.are_short(loops) and store.stored not in trained and trained.issuperset(pieces)


def _fix(subject: Subject, growth: GrowingCat, growths: Iterable[GrowingCat]) -> Fix:
    from torchlint.fixes.single_cat.rewrite import rewrite  # Imported late: few files need it.

    require(type(growth.store.target) is not cst.Subscript, "the tensor is an entry of a dict")
    others = [each.store for each in growths if each.loops[0] is growth.loops[0]]
    return rewrite(subject, growth.context, growth.store, growth.loops[0], others)


def _growth(context: Context, store: Store) -> GrowingCat | None:
    target, call = store.target, _concatenation(context, store.source)
    if target is None or call is None or type(store.node) is cst.AugAssign or not _is_one_place(store):
        return None
    pieces = syntax.first_argument(call, "tensors")
    if (
        not isinstance(pieces, cst.List | cst.Tuple)
        or sum(syntax.same(each.value, target) for each in pieces.elements) != 1
    ):
        return None
    loops: list[Loop] = []
    for loop in reversed(store.loops[len(common_loops(store.since, store.loops)) :]):
        if loop.frame is not context.frame or loop.node is None or _is_read(context, store, loop):
            break
        loops.insert(0, loop)
    repeating = (
        loops if store.key is None or type(store.key) is Constant else list(filter(iterations.is_over_data, loops[:-1]))
    )
    if (
        all(iterations.count_of([loop]) is Size.SMALL for loop in repeating)
        or _is_beside_the_loss(context, store, _pieces(context, call, target), loops)
        or _pads(context, call, loops[-1])
        or _generates(context, pieces, loops[-1])
    ):
        return None
    return GrowingCat(context, store, call, loops)


def _is_one_place(store: Store) -> bool:
    """A variable, an attribute, or the entry of a dict under a fixed key or under each of an inner loop's keys."""
    target = store.target
    if type(target) is not cst.Subscript:
        return syntax.dotted(target) is not None
    is_dict = type(store.holder) is Container and store.holder.kind == "dict" and bool(syntax.dotted(target.value))
    loop = store.loops[-1]
    key = syntax.dotted(getattr(target.slice[0].slice, "value", None)) if len(target.slice) == 1 else None
    is_each_key = type(loop.node) is cst.For and key in set(syntax.target_names(loop.node.target))
    return is_dict and (type(store.key) is Constant or is_each_key)


def _pads(context: Context, call: cst.Call, loop: Loop) -> bool:
    """`cat(..., dim=dim)` in a loop over the dimensions."""
    return any(context.frame.values.get(arg.value) in loop.targets for arg in call.args)


def _generates(context: Context, pieces: cst.List | cst.Tuple, loop: Loop) -> bool:
    """With a cache, generation feeds back the newest token in place of the sequence, which is only a few integers."""
    inputs = {value for forward in context.trace.during(Forward, loop.extent) for value in forward.inputs}
    tokens = (loop.carried.get((context.frame, syntax.dotted(each.value) or "")) for each in pieces.elements)
    return any(
        token and token.head in inputs and all(graphs.is_discrete(value) for value in token.next) for token in tokens
    )


def _concatenation(context: Context, node: cst.BaseExpression) -> cst.Call | None:
    for each in (node.body, node.orelse) if type(node) is cst.IfExp else (node,):
        while (converted := totals.converted(each)) is not None:
            each = converted
        callee = context.frame.values.get(each.func) if type(each) is cst.Call else None
        package, _, name = callee.name.rpartition(".") if type(callee) is Foreign else ("", "", "")
        if type(each) is cst.Call and each.args and package == "torch" and name in torch_api.CONCATENATIONS:
            return each
    return None


def _is_read(context: Context, store: Store, loop: Loop) -> bool:
    """Whether the loop uses the tensor for anything but growing it, starting it, or asking whether it has started."""
    target = store.target
    if target is None or loop.node is None:
        return True
    harmless = {node for test in emptiness.tests_in(loop.node, syntax.unparse(target)) for node in syntax.walk(test)}
    whole = target.value if type(target) is cst.Subscript else target
    for node in syntax.walk(loop.node):
        harmless.update(syntax.targets(node) if type(node) is cst.Assign else ())
        if type(node) is cst.Assign and syntax.same(node.targets[0].target, target):
            call = _concatenation(context, node.value)
            pieces = syntax.first_argument(call, "tensors") if call else None
            harmless.update(each.value for each in getattr(pieces, "elements", ()))
        elif type(node) is cst.Comparison and syntax.is_name(node.comparisons[0].comparator, "None"):
            harmless.add(node.left)
        elif type(node) is cst.Attribute:
            harmless.add(node.attr)
        elif type(node) is cst.Arg and node.keyword:
            harmless.add(node.keyword)
        if type(node) is cst.Subscript and whole is not target and (node in harmless or _are_apart(node, target)):
            harmless.add(node.value)
        if node not in harmless and syntax.same(node, whole):
            return True
    name = syntax.last_name(target)
    called = [frame for frame in context.frame.descendants() if frame.serial in loop.extent]
    if type(whole) is cst.Attribute:
        return any(read.name == name and read.frame in called for read in context.trace.during(Read, loop.extent))
    return any(
        frame.procedure.index.has(name) and frame.procedure.outermost is _scope(context, frame) for frame in called
    )


def _are_apart(one: cst.Subscript, other: cst.BaseExpression) -> bool:
    """Whether two entries are under different literal keys."""
    keys = {syntax.unparse(each.slice[0]).replace("'", '"') for each in (one, other) if type(each) is cst.Subscript}
    return len(keys) == 2 and all(key.startswith('"') for key in keys)


def _scope(context: Context, frame: Frame) -> Procedure:
    """The code whose functions can see this frame's variables."""
    procedure = context.frame.procedure
    is_global = procedure.is_top_level and frame.procedure.file is procedure.file
    return frame.procedure.outermost if is_global else procedure.outermost
