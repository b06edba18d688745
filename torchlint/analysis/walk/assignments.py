"""Assignments, and the stores among them: running totals and writes by index."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.facts import Assignment, Loops, Slot, Store, Storing, Usage
from torchlint.analysis.totals import own_value
from torchlint.analysis.values import (
    ANY_KEY,
    Choice,
    Constant,
    Container,
    Data,
    Grad,
    Instance,
    Link,
    Mark,
    Value,
    ValueKind,
)
from torchlint.analysis.walk import attributes, containers, expressions, folding, iteration, scopes, tensors

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker


def assign(walker: Walker, node: cst.Assign | cst.AnnAssign) -> None:
    if node.value is None:
        return
    walker.value(node.value)
    for target in syntax.targets(node):
        for part, source in _pairs(target, node.value):
            previous, new = own_value(part, source), walker.frame.values[source]
            if previous is not None and (old := walker.frame.values.get(previous)) and type(new) is not Constant:
                _accumulate(walker, part, old, new, source, node)
            elif new.suspect and not _is_total(walker, new) and (old := folding.earlier_total(walker, part, new)):
                _accumulate(walker, part, old, new, source, node).is_indirect = True
            else:
                bind(walker, part, new, node, source)


def _is_total(walker: Walker, value: Value) -> bool:
    """Whether it was just stored as a total under another name."""
    return any(store.stored is value for store in walker.trace.all(Store)[-1:])


def refold(walker: Walker, owner: Value, label: Constant, new: Value, node: cst.Call) -> bool:
    """`register_buffer("mean", 0.9 * self.mean + x)` and `setattr` are assignments. Says whether it was such a one."""
    receiver = [node.func.value] if type(node.func) is cst.Attribute else []
    given = [*receiver, *(argument.value for argument in node.args)]
    if not str(label.value).isidentifier() or len(given) < 3:
        return False
    target, source = cst.Attribute(given[0], cst.Name(str(label.value))), given[2]
    previous = own_value(target, source)
    old = walker.frame.values.get(previous) if previous else folding.earlier_total(walker, target, new)
    if old is not None:
        walker.frame.values[given[0]] = owner
        _accumulate(walker, target, old, new, source, node).is_indirect = previous is None
    return old is not None


def refold_lookup(walker: Walker, owner: Value, new: Value, node: cst.Call) -> bool:
    """The same for `setattr(meter, name, getattr(meter, name) + x)`, whose name may not be known."""
    *place, source = (argument.value for argument in node.args)
    getters = (each for each in syntax.walk(source) if type(each) is cst.Call and syntax.is_name(each.func, "getattr"))
    same = (each for each in getters if all(map(syntax.same, place, syntax.positional(each))))
    if previous := next((each for each in same if own_value(each, source)), None):
        walker.record(Store(Storing.ACCUMULATE, previous, source, owner, new, containers.since(owner)), node)
    return previous is not None


def _pairs(
    target: cst.BaseExpression, value: cst.BaseExpression
) -> list[tuple[cst.BaseExpression, cst.BaseExpression]]:
    """`a, b = x, y` is two assignments."""
    if type(target) is cst.Tuple and type(value) is cst.Tuple and len(target.elements) == len(value.elements):
        pairs = list(zip(target.elements, value.elements, strict=True))
        if not any(type(each) is cst.StarredElement for pair in pairs for each in pair):
            return [(left.value, right.value) for left, right in pairs]
    return [(target, value)]


def augment(walker: Walker, node: cst.AugAssign) -> None:
    old, added = walker.value(node.target), walker.value(node.value)
    if type(old) is Container and old.kind != "tuple" and type(node.operator) in (cst.AddAssign, cst.BitOrAssign):
        collect(walker, old, containers.values_of(walker, added), node.target, node.value, node)
        return
    new = expressions.combine(walker, type(node.operator).__name__.removesuffix("Assign"), old, added, node)
    if type(old) is Data and _may_be_shared(old):
        tensors.mutate(walker, old, new, Link.MAYBE)
    _accumulate(walker, node.target, old, new, node.value, node)


def _may_be_shared(value: Data) -> bool:
    """Whether `+=` changes a tensor that other names may refer to. A total that starts as a number is not one."""
    while value.operation in ("carried", "attribute") and value.inputs:
        first = value.inputs[0][0]
        if type(first) is not Data:
            return False
        value = first
    return value.kind is not ValueKind.PLAIN and value.operation != "entry"


def _accumulate(
    walker: Walker, target: cst.BaseExpression, old: Value, new: Value, source: cst.BaseExpression, node: cst.CSTNode
) -> Store:
    since, slot = containers.since(old), _slot(walker, target)
    holder = old
    if type(target) is cst.Subscript:
        holder = _evaluated(walker, target.value)
        since = containers.since(holder)
    elif slot and isinstance(slot[0], Value) and (type(slot[0]) is Container or len(slot[0].loops) > len(since)):
        since = slot[0].loops
    if isinstance(new, Data):
        new.since = since
    how = Storing.COLLECT if type(new) is Container and not isinstance(source, cst.BaseComp) else Storing.ACCUMULATE
    key = expressions.subscript_key(walker, target) if type(target) is cst.Subscript else None
    store = walker.record(Store(how, target, source, holder, new, since, key, slot), node)
    if type(new) is Container:
        new.loops = since
    if type(target) is cst.Subscript:
        _set_item(walker, holder, key, new, node)
    elif type(target) is cst.Attribute:
        attributes.assign(walker, _evaluated(walker, target.value), target.attr.value, new, node)
    elif type(target) is cst.Name:
        scopes.write(walker, target.value, new)
    return store


def _evaluated(walker: Walker, node: cst.BaseExpression) -> Value:
    return walker.frame.values.get(node) or walker.value(node)


def _slot(walker: Walker, target: cst.BaseExpression | None) -> Slot | None:
    while type(target) is cst.Subscript:
        target = target.value
    if type(target) is cst.Name:
        return scopes.owner_of(walker, target.value), target.value
    if type(target) is cst.Attribute:
        owner = _evaluated(walker, target.value)
        return (owner.options[0] if type(owner) is Choice else owner).identity, target.attr.value
    return None


def bind(
    walker: Walker,
    target: cst.BaseExpression,
    value: Value,
    node: cst.CSTNode,
    source: cst.BaseExpression | None = None,
) -> None:
    """Assign `value`, which is the expression `source` where there is one."""
    if type(value) is Container and value.loops == walker.loops and type(source) in (cst.List, cst.Dict, cst.Call):
        value.loops = _made_on_first_use(walker, target) or value.loops
    if type(target) is cst.Name:
        if len(walker.loops) > 1 and not getattr(value, "computed", False):
            walker.record(Assignment(scopes.owner_of(walker, target.value), target.value, value), node)
        scopes.write(walker, target.value, _restarted(walker, value))
    elif type(target) is cst.Attribute:
        attributes.assign(walker, walker.value(target.value), target.attr.value, _restarted(walker, value), node)
    elif type(target) is cst.Subscript:
        holder, key = walker.value(target.value), expressions.subscript_key(walker, target)
        stored = containers.tap(walker, value)
        if source is not None and type(holder) is not Instance:
            since = containers.since(holder)
            walker.record(Store(Storing.INDEX, target, source, holder, stored, since, key, _slot(walker, target)), node)
        _set_item(walker, holder, key, stored, node)
    elif isinstance(target, (cst.Tuple, cst.List)):
        _unpack(walker, target, value, node, source)


def _made_on_first_use(walker: Walker, target: cst.BaseExpression) -> Loops | None:
    """After `if key not in logs: logs[key] = []` or `if log is None: log = []`, the loops that the list dates from."""
    for test, holds in walker.guards[len(walker.frame.guards) :]:
        if type(test) is not cst.Comparison:
            continue
        operator, right = type(test.comparisons[0].operator), test.comparisons[0].comparator
        if type(target) is cst.Subscript and operator is (cst.NotIn if holds else cst.In):
            keys = right.func.value if type(right) is cst.Call and type(right.func) is cst.Attribute else right
            if syntax.same(keys, target.value):
                return containers.since(walker.frame.values[keys])
        elif operator is (cst.Is if holds else cst.IsNot) and syntax.same(test.left, target):
            return containers.since(walker.frame.values[test.left])
    return None


def _restarted(walker: Walker, value: Value) -> Value:
    """A variable that takes an older value starts its own life now: `loss = base`, then `loss = loss + extra`."""
    if type(value) is not Data or not value.computed or containers.since(value) == walker.loops:
        return value
    return walker.alias(value) if value.kind is ValueKind.TENSOR or value.since is not None else value


def _unpack(
    walker: Walker, target: cst.Tuple | cst.List, value: Value, node: cst.CSTNode, source: cst.BaseExpression | None
) -> None:
    count, after_star = len(target.elements), False
    sources = source.elements if isinstance(source, cst.Tuple) and len(source.elements) == count else None
    if not any(type(element) is cst.StarredElement for element in target.elements):
        value = _unpackable(walker, value, count)
    for position, element in enumerate(target.elements):
        item: Value
        if type(element) is cst.StarredElement:
            item, after_star = containers.many(walker, containers.element(walker, value)), True
        elif type(value) is Container and value.kind == "dict":
            item = walker.plain()
        else:
            item = iteration.index(walker, value, walker.constant(position - count if after_star else position), node)
        bind(walker, element.value, item, node, sources[position].value if sources else source)


def _unpackable(walker: Walker, value: Value, count: int) -> Value:
    """Of what several branches gave, only a tuple of the right length can be what gets unpacked."""
    if type(value) is Container and value.variants:
        fitting = [each for each in value.variants if getattr(each, "length", None) in (count, None)]
        others = [value.unknown_contents] if value.unknown_contents else []
        return containers.join(walker, [*fitting, *others]) if fitting else walker.derive([value], Link.MAYBE)
    options = [source for source, _ in value.inputs] if getattr(value, "operation", "") == "join" else []
    tuples = [each for each in options if type(each) is Container and each.kind == "tuple" and each.length == count]
    if len(tuples) != 1:
        return value
    for other in options:
        if other is not tuples[0]:
            containers.absorb(walker, tuples[0], other)
    return tuples[0]


def _set_item(walker: Walker, holder: Value, key: Value | None, value: Value, node: cst.CSTNode) -> None:
    if type(holder) is Container:
        if key is None:
            value = containers.element(walker, value)
        constant = containers.key_of(key)
        containers.note_key(walker, key if holder.kind == "dict" else None)
        if type(value) is Data and value.identity.inputs and not value.computed:
            is_named = holder.kind == "dict" and constant is not ANY_KEY
            cells = [cell for at, cell in holder.cells.items() if not is_named or at in (constant, ANY_KEY)]
            holder.is_overwritten |= any(_is_computed(old) for cell in cells for old in cell.values)
        containers.put(walker, holder, ANY_KEY if isinstance(constant, int) and constant < 0 else constant, value)
    elif type(holder) is Data:
        if holder.kind is ValueKind.PLAIN and holder.operation != "attribute":
            walker.use(value, Usage.CONSUMED)
        elif holder.kind is ValueKind.TENSOR or holder.has(Mark.TENSOR):
            tensors.mutate(walker, holder, value, Link.CUT if walker.grad is Grad.OFF else Link.OPERATION)
        else:
            _into_unknown(walker, holder, value)
            holder.witness = None  # The entry that showed a graph may be the one that is replaced.
            if (constant := containers.key_of(key)) is not ANY_KEY:
                holder.parts[constant] = value
    elif iteration.special(walker, holder, "__setitem__", [key or walker.plain(), value], node) is None:
        _into_unknown(walker, holder, value)


def _is_computed(value: Value) -> bool:
    return type(value) is Data and value.computed


def _into_unknown(walker: Walker, holder: Value, value: Value) -> None:
    tensors.mutate(walker, holder, value, Link.MAYBE)
    walker.use(value, Usage.ESCAPED)


def collect(
    walker: Walker,
    holder: Value,
    value: Value,
    target: cst.BaseExpression | None,
    source: cst.BaseExpression | None,
    node: cst.CSTNode,
) -> None:
    """Add `value` to a list, a set or something that looks like one."""
    stored, store = containers.tap(walker, value), None
    if source is not None:
        since = containers.since(holder)
        if type(holder) is Data and holder.operation == "entry" and type(target) is cst.Subscript:
            # No list has been put there yet, so an earlier iteration made this one.
            since = containers.since(_evaluated(walker, target.value))
        store = Store(Storing.COLLECT, target, source, holder, stored, since, None, _slot(walker, target))
        walker.record(store, node)
    if type(holder) is Container:
        for each in (holder, *holder.aliases):
            each.length = None
        containers.put(walker, holder, ANY_KEY, stored)
        holder.newest = store if syntax.last_name(node) == "append" else None
    else:
        _into_unknown(walker, holder, stored)


def update(walker: Walker, holder: Container, entries: cst.Dict, node: cst.Call) -> None:
    """`holder.update({key: value})`."""
    target = node.func.value if type(node.func) is cst.Attribute else None
    for entry in entries.elements:
        value = walker.frame.values[entry.value]
        if type(entry) is not cst.DictElement:
            containers.absorb(walker, holder, value)
            continue
        key, stored = walker.frame.values[entry.key], containers.tap(walker, value)
        since = containers.since(holder)
        walker.record(
            Store(Storing.INDEX, target, entry.value, holder, stored, since, key, _slot(walker, target)), node
        )
        _set_item(walker, holder, key, stored, node)


def add_counts(walker: Walker, counter: Container, node: cst.Call) -> None:
    """`counter.update(losses)` adds each entry to the one that is there."""
    target = node.func.value if type(node.func) is cst.Attribute else None
    for argument in node.args:
        given = walker.frame.values[argument.value]
        if argument.keyword or (type(given) is Container and given.kind == "dict"):
            stored = containers.tap(walker, containers.get(walker, given) if type(given) is Container else given)
            since, slot = containers.since(counter), _slot(walker, target)
            walker.record(Store(Storing.ACCUMULATE, target, argument.value, counter, stored, since, None, slot), node)
            containers.put(walker, counter, ANY_KEY, stored)
        else:
            containers.absorb(walker, counter, given)


def empty(walker: Walker, holder: Value, node: cst.CSTNode) -> None:
    """Note that `holder` loses entries here."""
    walker.record(Assignment(holder, "", None), node)
    if type(holder) is Container:
        holder.length, holder.shuffled = None, holder.kind != "dict"
