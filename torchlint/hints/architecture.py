"""What a module is made of, read from the code that builds it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.definitions import ClassDefinition, Procedure
from torchlint.analysis.resolver import Lineage, Resolver
from torchlint.hints.numbers import KnownNumbers
from torchlint.hints.size import Size
from torchlint.tables import frameworks, names, sizes

Given = Mapping[int | str, int | None]

_MAX_NESTING = 5
# What a loop of unknown length is taken to build.
_USUAL_REPEATS = 3
_NARROW_STATE = 128


@dataclass(frozen=True)
class Architecture:
    layers: int = 0
    width: int = 0
    # It is convolutional or a transformer, or a library's deep model.
    is_heavy: bool = False
    # It works on more than rows: on whole graphs, on pairs of positions, or along a sequence.
    mixes: bool = False
    # The layers that make it heavy or mixing are recurrent.
    is_recurrent: bool = False
    # It has parts that were not read.
    is_open: bool = False

    def __add__(self, other: Architecture) -> Architecture:
        return replace(self | other, layers=self.layers + other.layers)

    def __or__(self, other: Architecture) -> Architecture:
        """The larger of the two, in each respect."""
        return Architecture(*map(max, vars(self).values(), vars(other).values()))

    def __mul__(self, repeats: int) -> Architecture:
        return replace(self, layers=self.layers * repeats)

    @property
    def is_dense(self) -> bool:
        return not (self.is_heavy or self.mixes or self.is_open)

    @property
    def is_obscure(self) -> bool:
        """Whether too little of it was read to tell what kind of model it is."""
        return self.is_open and not self.mixes and self.layers < sizes.FEW_LAYERS

    @property
    def size(self) -> Size:
        is_wide = self.width >= sizes.WIDE
        if self.is_heavy or self.layers >= sizes.DEEP or (is_wide and (self.layers > 1 or self.is_open)):
            return Size.LARGE
        return Size.SMALL if self.is_dense and not is_wide and self.layers <= sizes.FEW_LAYERS else Size.UNKNOWN


HEAVY, MIXING, OPEN = Architecture(is_heavy=True), Architecture(mixes=True), Architecture(is_open=True)


def of_layer(name: str, given: Given) -> Architecture:
    """One of `torch.nn`'s, by its class's name."""
    if sizes.is_heavy_layer(name):
        return HEAVY
    position, keyword = (sizes.DENSE_LAYERS | sizes.SEQUENCE_LAYERS).get(name, (0, ""))
    if not keyword:
        return Architecture()
    width = given.get(keyword, given.get(position))
    if name in sizes.SEQUENCE_LAYERS:
        return replace(MIXING if width and width < _NARROW_STATE else HEAVY, is_recurrent=True)
    return Architecture(1, width or 0)


def of_foreign(name: str) -> Architecture:
    """What something outside the project and torch makes, by its full name."""
    package = name.partition(".")[0]
    is_library_model = package in sizes.MODEL_PACKAGES and not name.endswith(("Config", "Tokenizer"))
    if is_library_model or frameworks.is_model_factory(name) or name == "torch.hub.load":
        return HEAVY
    if package not in sizes.GRAPH_PACKAGES:
        return Architecture()
    return Architecture(1) if name.endswith((".Linear", ".MLP")) else MIXING


def of_unknown(name: str) -> Architecture:
    """A part that only has a name."""
    return HEAVY if sizes.is_large_model(name) else OPEN


class Reader:
    """Reads constructors and what they call. It stops at the first heavy part, so deep models cost least."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._read: dict[tuple[Procedure, frozenset[tuple[int | str, int | None]]], Architecture] = {}
        self._nesting = 0

    def of_class(self, lineage: Lineage, given: Given) -> Architecture:
        found = sum(map(_of_base, lineage.unseen_bases), Architecture())
        if init := lineage.method("__init__"):
            found += self._of_procedure(init, lineage, given)
        if found.is_heavy or (forward := lineage.method("forward")) is None:
            return found
        return sum(_beyond_dense_layers(forward, lineage, found), found) if forward.is_readable else found + OPEN

    def _of_procedure(self, procedure: Procedure, lineage: Lineage | None, given: Given) -> Architecture:
        key = (procedure, frozenset(given.items()))
        if self._nesting >= _MAX_NESTING or not procedure.is_readable:
            return OPEN
        if key not in self._read:
            self._read[key] = Architecture()  # Ends recursion.
            self._nesting += 1
            numbers = KnownNumbers(self._resolver, procedure)
            numbers.bind(given)
            self._read[key] = self._of_body(procedure.body, numbers, lineage)
            self._nesting -= 1
        return self._read[key]

    def _of_body(self, nodes: Sequence[cst.CSTNode], numbers: KnownNumbers, lineage: Lineage | None) -> Architecture:
        found, pending = Architecture(), [(node, 1) for node in reversed(nodes)]
        while pending and not found.is_heavy:
            node, repeats = pending.pop()
            if type(node) is cst.If and node.orelse:
                first, second = (self._of_body([arm], numbers, lineage) for arm in (node.body, node.orelse))
                found += (first | second) * repeats
                continue
            if type(node) is cst.Assign:
                numbers.assign(node)
                found += self._of_held(node, numbers, lineage)
            elif type(node) is cst.Call:
                found += self._of_call(node, numbers, lineage) * repeats
            elif isinstance(node, cst.For | cst.BaseComp):
                repeats *= _repeats(getattr(node, "for_in", node).iter, numbers)  # type: ignore[union-attr]
            pending += [(child, repeats) for child in reversed(syntax.children(node))]
        return found

    def _of_held(self, node: cst.Assign, numbers: KnownNumbers, lineage: Lineage | None) -> Architecture:
        """`self.backbone = backbone`, or `= build(config)` by a function that is not in sight."""
        target, value = node.targets[0].target, node.value
        name = target.attr.value if type(target) is cst.Attribute else ""
        is_part = lineage is not None and name in _called_parts(lineage) and not _is_weightless(name)
        if not is_part and not names.is_model(name) and not sizes.is_large_model(names.last_part(name)):
            return Architecture()
        while type(value) is cst.Call and type(value.func) is cst.Attribute and type(value.func.value) is cst.Call:
            value = value.func.value
        maker = self._resolver.expression(numbers.procedure.file, value.func) if type(value) is cst.Call else None
        is_layer = str(maker).startswith("torch.nn.") or str(maker).partition(".")[0] in sizes.GRAPH_PACKAGES
        is_read = is_layer or isinstance(maker, Procedure | ClassDefinition)
        is_given = isinstance(value, cst.Name | cst.Attribute | cst.Call) and not syntax.is_literal(value)
        return of_unknown(name) if is_given and not is_read else Architecture()

    def _of_call(self, call: cst.Call, numbers: KnownNumbers, lineage: Lineage | None) -> Architecture:
        procedure, callee = numbers.procedure, call.func
        if lineage and type(callee) is cst.Attribute and syntax.last_name(callee.value) in ("self", "super"):
            after = procedure.owner if type(callee.value) is cst.Call else None
            method = lineage.method(callee.attr.value, after)
            return self._of_procedure(method, lineage, numbers.of_arguments(call)) if method else Architecture()
        target = self._resolver.expression(procedure.file, callee)
        if isinstance(target, ClassDefinition):
            made = self._resolver.lineage(target)
            return self.of_class(made, numbers.of_arguments(call)) if made.is_module else Architecture()
        if isinstance(target, Procedure):
            return self._of_procedure(target, None, numbers.of_arguments(call))
        if not isinstance(target, str):
            return Architecture()
        if target.startswith("torch.nn."):
            return of_layer(target.rpartition(".")[2], numbers.of_arguments(call))
        return of_foreign(target)


def _of_base(name: str) -> Architecture:
    is_plain = name.rpartition(".")[2] in ("Module", "LightningModule", "Sequential", "ScriptModule")
    if is_plain or name.startswith("torch.nn."):
        return of_layer(name.rpartition(".")[2], {})
    return found if (found := of_foreign(name)).mixes else found + OPEN


def _repeats(iterable: cst.BaseExpression, numbers: KnownNumbers) -> int:
    is_counted = type(iterable) is cst.Call and syntax.is_name(iterable.func, "range") and len(iterable.args) == 1
    count = numbers.of(iterable.args[0].value) if type(iterable) is cst.Call and is_counted else None
    return min(max(count or _USUAL_REPEATS, 1), sizes.DEEP)


def _beyond_dense_layers(forward: Procedure, lineage: Lineage, built: Architecture) -> Iterator[Architecture]:
    """What `forward` does that the layers in sight do not account for."""
    words = syntax.words(forward.node)
    is_attention = "softmax" in words and not words.isdisjoint({"matmul", "bmm", "transpose"})
    if is_attention or not words.isdisjoint(sizes.MIXING_OPERATIONS):
        yield MIXING
    if not built.layers and not all(map(_is_weightless, _called_parts(lineage))):
        yield OPEN


def _called_parts(lineage: Lineage) -> list[str]:
    """The attributes that `forward` calls."""
    forward = lineage.method("forward")
    callees = forward.index.callees if forward else ()
    own = (each.split(".")[1] for each in callees if each.startswith("self.") and "(" not in each and "[" not in each)
    return [name for name in own if not lineage.method(name)]


def _is_weightless(name: str) -> bool:
    return names.is_loss(name) or names.is_function(name) or sizes.is_activation(name)
