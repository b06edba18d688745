"""Which methods run again for every batch, and what their object starts with."""

from __future__ import annotations

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.definitions import Procedure
from torchlint.analysis.lifetimes import lifetimes_of
from torchlint.analysis.subject import Subject
from torchlint.project.index import FunctionIndex
from torchlint.tables import retention

CONSTRUCTORS = frozenset({"__init__", "__post_init__", "setup"})


def hooks_running(function: FunctionIndex) -> list[str]:
    """The step hooks of its class that are this method, or call it."""
    members = function.owner.members if function.owner else []
    steps = (each for each in members if each.name in retention.EPOCH_ENDS)
    return [each.name for each in steps if each is function or f"self.{function.name}" in each.callees]


def is_step(subject: Subject) -> bool:
    index = subject.procedure.index
    return isinstance(index, FunctionIndex) and bool(hooks_running(index))


def is_forward(subject: Subject) -> bool:
    procedure, resolver = subject.procedure, subject.subjects.call_graph.resolver
    return procedure.name == "forward" and procedure.owner is not None and resolver.lineage(procedure.owner).is_module


def is_unconditional(subject: Subject, node: cst.CSTNode) -> bool:
    tests = (each.test for each in subject.ancestors(node) if isinstance(each, (cst.If, cst.IfExp)))
    return all(syntax.dotted(test) == "self.training" for test in tests)


def own_name(holder: cst.CSTNode) -> str | None:
    """`name` for `self.name` and `self.name[key]`."""
    whole = holder.value if type(holder) is cst.Subscript else holder
    return whole.attr.value if type(whole) is cst.Attribute and syntax.is_name(whole.value, "self") else None


def methods(subject: Subject) -> list[Procedure]:
    """Those of the subject's class, inherited ones too."""
    owner = subject.procedure.owner
    classes = subject.subjects.call_graph.resolver.lineage(owner).classes if owner else []
    return [method for cls in classes for method in cls.all_methods]


def initial_values(subject: Subject, name: str) -> list[tuple[Subject, cst.BaseExpression]]:
    """What the constructors assign to an attribute of `self`."""
    found = []
    for method in methods(subject):
        if method.name in CONSTRUCTORS and name in method.index.attributes and method.is_readable:
            maker = subject.subjects[method]
            spelt = (each for each in maker.parents if type(each) is cst.Attribute and own_name(each) == name)
            found += [(maker, value) for value in map(lifetimes_of(maker).assigned, spelt) if value is not None]
    return found
