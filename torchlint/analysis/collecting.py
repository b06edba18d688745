"""The places where a function adds to a list or a dict, piece by piece."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from torchlint.analysis import graphs, operations, syntax
from torchlint.analysis.call_graph import Context
from torchlint.analysis.facts import Forward, Store
from torchlint.analysis.lifetimes import lifetimes_of
from torchlint.analysis.subject import Subject, direct_facts, facts

_EMPTY_CONTAINERS = frozenset({"builtins.list", "builtins.dict", "collections.defaultdict", "collections.OrderedDict"})


@dataclass(frozen=True)
class Addition:
    """`node` adds `piece` to `holder`. A comprehension is both the node and the holder."""

    node: cst.CSTNode
    holder: cst.BaseExpression
    piece: cst.BaseExpression
    # A local holder's `[]` or `{}`, and the outermost loop that runs without making that anew.
    start: cst.CSTNode | None = None
    loop: cst.CSTNode | None = None

    def stores(self, context: Context) -> list[Store]:
        """What the walk saw there."""
        return [store for store in direct_facts(context, Store) if store.node is self.node]


def additions(subject: Subject) -> list[Addition]:
    return subject.once(_additions, list[Addition]())


def is_empty_container(subject: Subject, node: cst.CSTNode | None) -> bool:
    if isinstance(node, (cst.List, cst.Dict)):
        return not node.elements
    name = operations.callee(subject, node)
    return type(node) is cst.Call and name in _EMPTY_CONTAINERS and (not node.args or name.endswith("defaultdict"))


def _additions(subject: Subject) -> list[Addition]:
    found = []
    for node in subject.procedure.own_nodes:
        if isinstance(node, (cst.ListComp, cst.DictComp)):
            found.append(Addition(node, node, node.elt if isinstance(node, cst.ListComp) else node.value, node, node))
        for holder, piece in _added(node):
            whole = holder.value if type(holder) is cst.Subscript else holder
            sources = lifetimes_of(subject).sources(whole)
            start = sources[0] if len(sources) == 1 and is_empty_container(subject, sources[0]) else None
            around = operations.loops_around(subject, start) if start else ()
            loops = [each for each in operations.loops_around(subject, node) if each not in around]
            found.append(Addition(node, holder, piece, start, loops[-1] if loops else None))
    return found


def _added(node: cst.CSTNode) -> Iterator[tuple[cst.BaseExpression, cst.BaseExpression]]:
    if type(node) is cst.Call and type(node.func) is cst.Attribute and len(node.args) == 1:
        if node.func.attr.value in ("append", "extend"):
            yield node.func.value, node.args[0].value
    elif type(node) is cst.AugAssign and type(node.operator) is cst.AddAssign and type(node.value) is cst.List:
        yield from ((node.target, each.value) for each in node.value.elements)
    elif type(node) is cst.Assign and type(target := node.targets[0].target) is cst.Subscript:
        key = target.slice[0].slice
        if len(target.slice) == 1 and type(key) is cst.Index and not syntax.is_literal(key.value):
            yield target.value, node.value


def later_uses(subject: Subject, addition: Addition) -> list[cst.CSTNode] | None:
    """What else is done with a local holder, beside asking for its length; None where that is out of sight."""
    uses = lifetimes_of(subject).uses(addition.start) if addition.start else None
    holders = {each.holder for each in additions(subject) if type(each.holder) is cst.Name}
    return uses and [each for each in uses if each not in holders and not operations.is_only_described(subject, each)]


def parts(subject: Subject, piece: cst.CSTNode) -> list[cst.CSTNode]:
    """The piece itself, or the values of the tuple, list or dict that it is."""
    sources = lifetimes_of(subject).sources(piece)
    if len(sources) == 1 and isinstance(sources[0], (cst.Tuple, cst.List, cst.Dict)):
        return [element.value for element in sources[0].elements]
    return [piece]


def passes_behind(subject: Subject, piece: cst.CSTNode, inside: cst.CSTNode | None = None) -> list[Forward]:
    """The calls of models that the piece is computed from; given `inside`, only those within that."""
    calls = {each for each in lifetimes_of(subject).inputs(piece) if type(each) is cst.Call}
    calls = {each for each in calls if inside is None or inside in (each, *subject.ancestors(each))}
    contexts = subject.alone if calls else []
    forwards = (
        each for context in contexts for each in facts(context, Forward) if each.site_in(context.frame) in calls
    )
    return [each for each in forwards if graphs.is_module(each)]
