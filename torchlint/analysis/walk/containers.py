"""Lists, tuples and dicts, and joining values. What a container holds does not depend on the order of statements."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.analysis.facts import Loops, Usage
from torchlint.analysis.values import (
    ANY_KEY,
    Cell,
    Choice,
    Constant,
    Container,
    Data,
    Instance,
    Link,
    Mark,
    Value,
    ValueKind,
)
from torchlint.analysis.walk.state import State

_MAX_OPTIONS = 6
_MODULE_MARKS = (Mark.MODULE, Mark.EVAL, Mark.FROZEN)
_MAX_NESTING = 3


def make(state: State, kind: str, items: Sequence[Value]) -> Container:
    container = state.new(Container(kind, len(items)))
    for index, item in enumerate(items):
        put(state, container, index, item)
    return container


def many(state: State, item: Value, kind: str = "list", length: int | None = None) -> Container:
    """A container of any number of values like `item`."""
    container = state.new(Container(kind, length))
    put(state, container, ANY_KEY, item)
    return container


def key_of(value: Value | None) -> object:
    return value.value if type(value) is Constant and isinstance(value.value, (int, str)) else ANY_KEY


def _cell(state: State, container: Container, key: object) -> Cell:
    cell = container.cells.get(key)
    if cell is None:
        cell = container.cells[key] = Cell(state.new(Data(ValueKind.UNKNOWN, "cell")))
        cell.node.loops = container.loops
        state.link(cell.node, container, Link.SAME)
    return cell


def put(state: State, container: Container, key: object, value: Value) -> None:
    if type(value) is Instance and key is ANY_KEY:
        value.shared = True
    for each in _with_aliases(container) if container.aliases else (container,):
        cell, each.newest = _cell(state, each, key), None
        cell.values.append(value)
        state.link(value, cell.node, Link.SAME)
        if each.is_read and type(value) is not Constant:  # Reads that came earlier in a loop see this too.
            readers = each.cells.values() if key is ANY_KEY else (cell, each.cells.get(ANY_KEY, cell))
            for earlier in {read: None for reader in readers for read in reader.handed_out}:
                if earlier is not value:
                    absorb(state, earlier, value)


def _with_aliases(container: Container) -> list[Container]:
    reached, seen = [container], {container}
    for each in reached:
        for alias in each.aliases:
            if alias not in seen:
                seen.add(alias)
                reached.append(alias)
    return reached


def absorb(state: State, target: Value, source: Value) -> None:
    """Note that `target`, or anything in it, may come from `source`."""
    if isinstance(target, (Container, Instance)):
        if target.unknown_contents is None:
            target.unknown_contents = state.new(Data(operation="cell"))
            state.link(target.unknown_contents, target, Link.MAYBE)
            if type(target) is Container:
                _add_to_contents(state, target, target.unknown_contents)
        state.link(source, target.unknown_contents, Link.MAYBE)
    elif type(target) is Choice:
        for option in target.options:
            absorb(state, option, source)
    elif type(target) is not Constant:
        state.link(source, target, Link.MAYBE)


def _add_to_contents(state: State, container: Container, unknown_contents: Data) -> None:
    for cell in list(container.cells.values()):
        for read in cell.handed_out:
            absorb(state, read, unknown_contents)


def get(state: State, container: Container, key: object = ANY_KEY) -> Value:
    if isinstance(key, int) and key < 0:
        key = key + container.length if container.length is not None else ANY_KEY
    if container.shuffled:
        key = ANY_KEY
    if key is ANY_KEY:
        asked = _cell(state, container, ANY_KEY)
        cells = list(container.cells.values())
    else:
        asked = container.cells.get(key) or _cell(state, container, key)
        cells = [asked, container.cells[ANY_KEY]] if ANY_KEY in container.cells else [asked]
    values = [value for cell in cells for value in cell.values[-_MAX_OPTIONS * 4 :]]
    if container.kind == "tuple" and key is not ANY_KEY and len(values) == 1 and container.unknown_contents is None:
        return values[0]
    result = _read(state, container, cells, values, picked=key is ANY_KEY or ANY_KEY in container.cells)
    if container.unknown_contents is not None:
        absorb(state, result, container.unknown_contents)
    if container.kind != "tuple" and result not in asked.handed_out[-1:]:
        container.is_read = True
        _hand_out(state, asked, result)
    return result


def _hand_out(state: State, cell: Cell, result: Value) -> None:
    """Arrange for later entries to reach `result`. Plain reads share one node, so that the cost stays linear."""
    if type(result) is not Data:
        cell.handed_out.append(result)
        return
    if not cell.handed_out or type(cell.handed_out[0]) is not Data:
        cell.handed_out.insert(0, state.new(Data(operation="cell")))
    state.link(cell.handed_out[0], result, Link.SAME)


def _read(state: State, container: Container, cells: list[Cell], values: list[Value], picked: bool) -> Value:
    objects = [value for value in values if not isinstance(value, Data)]
    data = [value for value in values if type(value) is Data]
    if objects:
        result = join(state, objects)
        if any(len(cell.values) > _MAX_OPTIONS * 4 for cell in cells):
            absorb(state, result, container)
        for value in data:
            absorb(state, result, value)
        if picked and not isinstance(result, (Data, Container)):
            return state.new(Choice(result.options if type(result) is Choice else [result]))
        return result
    kinds = {value.kind for value in values if isinstance(value, Data)}
    result = state.derive(
        (cell.node for cell in cells),
        Link.MAYBE if container.is_overwritten else Link.SAME,
        ValueKind.TENSOR if kinds == {ValueKind.TENSOR} and not container.is_overwritten else ValueKind.UNKNOWN,
        "entry",
    )
    if len(values) == 1 and data and (not picked or data[0].has(Mark.EVERY) or data[0].has(Mark.PARAMETER)):
        result.alias_of = data[0].identity
    elif data and all(value.has(Mark.MODULE) for value in data):
        result.marks = frozenset(mark for mark in _MODULE_MARKS if any(value.has(mark) for value in data))
    return result


def element(state: State, iterable: Value) -> Value:
    """What iterating over `iterable` gives."""
    if type(iterable) is Container:
        return state.plain() if iterable.kind == "dict" else get(state, iterable)
    if not isinstance(iterable, Data):
        result = state.derive([iterable], Link.MAYBE, operation="element")
    elif iterable.kind is ValueKind.PLAIN:
        result = state.plain(iterable)
    else:
        is_tensor = iterable.kind is ValueKind.TENSOR
        link = Link.OPERATION if is_tensor else Link.GUESS if iterable.computed else Link.MAYBE
        result = state.derive([iterable], link, iterable.kind, "element")
    result.parent = iterable
    return result


def values_of(state: State, source: Value) -> Value:
    """Any one value that `source` holds: for a dict, not a key."""
    return get(state, source) if type(source) is Container else element(state, source)


def copy(state: State, source: Container, kind: str | None = None) -> Container:
    result = state.new(Container(kind or source.kind, source.length))
    result.names, result.shuffled, result.is_overwritten = source.names, source.shuffled, source.is_overwritten
    result.default = source.default
    for key, cell in list(source.cells.items()):
        for value in cell.values:
            put(state, result, key, value)
    if source.kind != "tuple":
        share(source, result)
    if source.unknown_contents is not None:
        absorb(state, result, source.unknown_contents)
    return result


def fields_of(state: State, record: Container) -> Container:
    """A record as a dict."""
    result = copy(state, record, "dict")
    for position, name in enumerate(record.names):
        put(state, result, name, get(state, record, position))
    return result


def note_key(state: State, key: Value | None) -> None:
    """Keys are not followed, so a tensor that serves as one may go anywhere."""
    if key is not None and key.suspect:
        state.use(key, Usage.ESCAPED)


def share(source: Container, other: Container) -> None:
    """What is put in either from now on is in both."""
    source.aliases.append(other)
    other.aliases.append(source)


def tap(state: State, value: Value, depth: int = 0) -> Value:
    """A stand-in for `value` whose uses are those of one holder alone."""
    if type(value) is Data:
        return state.alias(value)
    if type(value) is not Container or not value.cells or depth > _MAX_NESTING:
        return value
    result = state.new(Container(value.kind, value.length))
    result.names, result.shuffled, result.is_overwritten = value.names, value.shuffled, value.is_overwritten
    result.default = value.default
    for key, cell in list(value.cells.items()):
        for item in list(cell.values):
            put(state, result, key, tap(state, item, depth + 1))
    if value.kind != "tuple":
        share(value, result)
    if value.unknown_contents is not None:
        absorb(state, result, value.unknown_contents)
    return result


def join(state: State, values: Sequence[Value], depth: int = 0) -> Value:
    """A value that may be any of `values`."""
    if len(values) == 1 or len(distinct := list(dict.fromkeys(values))) == 1:
        return values[0]
    objects = [value for value in distinct if not isinstance(value, Data)]
    if not objects:
        return _blend(state, distinct)
    others = [value for value in distinct if type(value) is Data]
    containers = [value for value in objects if type(value) is Container]
    result: Value
    if containers and len(containers) == len(objects) and len(objects) <= _MAX_OPTIONS and depth <= _MAX_NESTING:
        if any(value.kind is ValueKind.TENSOR or value.computed for value in others):
            return _blend(state, distinct)
        result = _join_containers(state, containers, depth)
    elif not containers:
        options = [option for value in objects for option in (value.options if type(value) is Choice else [value])]
        options = list(dict.fromkeys(options))
        if len(options) > _MAX_OPTIONS * 4:
            return _blend(state, distinct)
        options.extend(value for value in others if value.kind is ValueKind.UNKNOWN and value.operation != "carried")
        result = options[0] if len(options) == 1 else state.new(Choice(options))
        if len(options) > 1:
            result.loops = max((value.loops for value in objects), key=len)
            for option in options:
                state.link(option, result, Link.MAYBE)
    else:
        return _blend(state, distinct)
    for value in others:
        if type(result) is Container:
            absorb(state, result, value)
            added = state.new(Container(result.kind))  # Only what is put in from now on may go into `value`.
            share(result, added)
            state.link(added, value, Link.MAYBE)
    return result


def _blend(state: State, values: list[Value]) -> Data:
    kinds = {value.kind if isinstance(value, Data) else ValueKind.UNKNOWN for value in values if not _is_none(value)}
    result = state.derive(values, Link.SAME, kinds.pop() if len(kinds) == 1 else ValueKind.UNKNOWN, "join")
    result.since = min(map(since, values), key=len)
    real = {value.alias_of or value: value for value in values if type(value) is not Constant}
    if len(real) == 1 and type(only := next(iter(real.values()))) is Data:
        result.alias_of = only.identity
    for value in values:
        if type(value) is Instance:
            state.use(value, Usage.ESCAPED)
    return result


def _is_none(value: Value) -> bool:
    return type(value) is Constant and value.value is None


def since(value: Value) -> Loops:
    """The loops around the start of a running total, or around where any other value was made."""
    return value.since if isinstance(value, Data) and value.since is not None else value.loops


def _join_containers(state: State, containers: list[Container], depth: int) -> Container:
    first = containers[0]
    if len(containers) == 1:
        return first
    same_length = all(each.length == first.length for each in containers)
    result = state.new(Container(first.kind, first.length if same_length else None))
    result.loops = min((each.loops for each in containers), key=len)
    if first.kind == "tuple" and result.length is None:
        result.variants = [variant for each in containers for variant in each.variants or [each]]
    result.names, result.default = first.names, first.default
    result.shuffled = any(each.shuffled for each in containers)
    result.is_overwritten = any(each.is_overwritten for each in containers)
    for key in {key: None for each in containers for key in each.cells}:
        held = [value for each in containers if key in each.cells for value in each.cells[key].values]
        if held:
            put(state, result, key, join(state, held, depth + 1))
    for each in containers:
        if each.kind != "tuple":
            share(each, result)
        if each.unknown_contents is not None:
            absorb(state, result, each.unknown_contents)
    return result
