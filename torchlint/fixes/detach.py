"""Adds `.detach()` to the parts of an expression that carry a graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import libcst as cst

from torchlint.analysis import graphs, syntax
from torchlint.analysis.facts import Frame
from torchlint.analysis.values import Container, Data, Link, Mark, Value, ValueKind
from torchlint.findings.fix import Fix
from torchlint.findings.safety import Detached, Gap, Offsets
from torchlint.fixes.shared.editor import IMPORTS_TORCH, Editor
from torchlint.source.edits import Edit

# Detaching before these spares the graph node that they would add, and is how people write it.
_COPIES = frozenset({"cpu", "clone", "to", "float"})


def parts(frame: Frame, node: cst.BaseExpression, total: cst.BaseExpression | None) -> Iterator[cst.BaseExpression]:
    """The smallest expressions that make up what is stored, leaving out the `total` that it is added to."""
    inner: list[cst.BaseExpression] | None = None
    holds_total = total is not None and any(each is total for each in syntax.walk(node))
    if node is total:
        inner = []
    elif type(node) is cst.BinaryOperation:
        inner = [node.left, node.right]
    elif type(node) is cst.UnaryOperation:
        inner = [node.expression]
    elif type(node) is cst.IfExp:
        inner = [node.body, node.orelse]
    elif isinstance(node, cst.Tuple | cst.List | cst.Set | cst.Dict):
        inner = [element.value for element in node.elements]
    elif isinstance(node, cst.ListComp | cst.GeneratorExp):
        inner = [node.elt]
    elif type(node) is cst.DictComp:
        inner = [node.value]
    elif type(node) is cst.Call and (holds_total or _builds_record(frame, node)):
        receiver = [node.func.value] if type(node.func) is cst.Attribute and holds_total else []
        inner = [*receiver, *(arg.value for arg in node.args)]
    if inner is None:
        yield node
    else:
        for each in inner:
            yield from parts(frame, each, total)


def _builds_record(frame: Frame, node: cst.Call) -> bool:
    value = frame.values.get(node)
    return type(value) is Container and (bool(value.names) or syntax.is_name(node.func, "dict"))


@dataclass
class Detaching:
    """The edits that detach some expressions, and what they rest on."""

    edits: list[Edit] = field(default_factory=list)
    tensors: list[Offsets] = field(default_factory=list)
    checked: list[Offsets] = field(default_factory=list)
    gap: Gap | None = None

    def fix(self) -> Fix:
        claim = Detached(tuple(self.tensors), tuple(self.checked))
        return Fix("Add `.detach()`", tuple(dict.fromkeys(self.edits)), self.gap or claim)

    def add(self, editor: Editor, node: cst.BaseExpression, values: list[Value]) -> bool:
        """Detach whatever `node` holds in any of `values`, if there is a way to."""
        if all(type(value) is Container for value in values):
            self.gap = Gap("it stores a copy of the container, which misses what is put into the original later")
            copied = _entries(editor, node, [value for value in values if type(value) is Container])
            self.edits += copied
            return bool(copied)
        if not all(isinstance(value, Data) for value in values):
            return False
        if all(map(graphs.is_tensor, values)) or not any(map(_may_be_plain, values)):
            self.edits += edits(editor, node)
            self.tensors.append(editor.offsets(_before_copies(node)))
            return True
        named = editor.name_for("torch.is_tensor", node)
        holds_others = any(type(source) is Container for value in values for source in _alternatives(value))
        if named is None or syntax.dotted(node) is None or holds_others:
            return False
        text = editor.source(node)
        checked = f"{text}.detach() if {named[0]}({text}) else {text}"
        is_operand = isinstance(editor.subject.parents[node], cst.BaseExpression) and not node.lpar
        self.edits += [*named[1], editor.replace(node, f"({checked})" if is_operand else checked)]
        self.checked.append(editor.offsets(node))
        self.gap = self.gap if editor.has_loaded_torch else IMPORTS_TORCH
        return True


def _before_copies(node: cst.BaseExpression) -> cst.BaseExpression:
    while type(node) is cst.Call and type(node.func) is cst.Attribute and node.func.attr.value in _COPIES:
        if syntax.is_name(node.func.value, "torch"):
            break
        node = node.func.value
    return node


def edits(editor: Editor, node: cst.BaseExpression) -> list[Edit]:
    """Detach one tensor."""
    return editor.append_call(_before_copies(node), "detach()")


def _alternatives(value: Value) -> set[Value]:
    pending, found = [value], {value}
    while pending:
        fresh = {source for source, link in pending.pop().inputs if link is Link.SAME} - found
        found |= fresh
        pending.extend(each for each in fresh if type(each) is Data)
    return found


def _may_be_plain(value: Value) -> bool:
    """Whether on some path it is a number, None or a container."""
    return any(not isinstance(each, Data) or each.kind is ValueKind.PLAIN for each in _alternatives(value))


def _entries(editor: Editor, node: cst.BaseExpression, holders: list[Container]) -> list[Edit]:
    """Store a copy of a flat dict, list or tuple, with its tensors detached."""
    kinds = {holder.kind for holder in holders}
    contents = [value for holder in holders for value in holder.contents]
    is_flat = all(isinstance(value, Data) for value in contents)
    if len(kinds) > 1 or not is_flat or any(holder.names or holder.has(Mark.ENTRIES) for holder in holders):
        return []
    item, imports = editor.fresh_name("value"), list[Edit]()
    detached = f"{item}.detach()"
    if not all(map(graphs.is_tensor, contents)) or any(holder.unknown_contents for holder in holders):
        if (named := editor.name_for("torch.is_tensor", node)) is None:
            return []
        detached, imports = f"{detached} if {named[0]}({item}) else {item}", named[1]
    source, key = editor.source(node), editor.fresh_name("key")
    forms = {
        "dict": f"{{{key}: {detached} for {key}, {item} in {source}.items()}}",
        "list": f"[{detached} for {item} in {source}]",
        "tuple": f"tuple({detached} for {item} in {source})",
    }
    if (text := forms.get(kinds.pop())) is None or not isinstance(node, cst.Name | cst.Attribute | cst.Call):
        return []
    return [*imports, editor.replace(node, text)]
