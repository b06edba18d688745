"""Models that code out of the walk's sight may have frozen, so that their passes build no graph."""

from __future__ import annotations

import ast

from torchlint.analysis import graphs, traits
from torchlint.analysis.definitions import Procedure
from torchlint.analysis.facts import Forward, UnseenCall
from torchlint.analysis.subject import Subject
from torchlint.analysis.values import Data, Instance, Mark
from torchlint.project import nodes
from torchlint.project.index import FileIndex, FunctionIndex, Index
from torchlint.rules.shared.sites import PassSite
from torchlint.tables import frameworks, names


def may_be_frozen(subject: Subject, site: PassSite) -> bool:
    return _is_toggled(site) or all(
        _is_made_frozen(subject, site, forward) or _is_frozen_by_name(subject, forward) for forward in site.forwards
    )


def _is_toggled(site: PassSite) -> bool:
    """For one optimizer's step, Lightning freezes the parameters of the others."""
    steps = (
        frame.procedure
        for frame in site.context.frame.stack()
        if frame.procedure.name in frameworks.LIGHTNING.training_hooks
    )
    return any(step.index.has(*frameworks.LIGHTNING.toggling_names) for step in steps)


def _is_made_frozen(subject: Subject, site: PassSite, forward: Forward) -> bool:
    """It comes from one of the project's functions that was not followed, and that freezes something."""
    if type(forward.module) is not Data:
        return False
    resolver, sources = subject.subjects.call_graph.resolver, graphs.upstream([forward.module], graphs.keeps_graph)
    calls = [call for call in site.context.trace.all(UnseenCall) if call.result in sources]
    if any(call.receiver and call.receiver.has(Mark.FROZEN) for call in calls):  # `frozen.merge_and_unload()`
        return True
    makers = [
        procedure
        for call in calls
        for procedure in ([call.procedure] if call.procedure else resolver.methods_named(call.name))
    ]
    if any(getattr(source, "operation", "") == "clone" for source in sources):
        makers += resolver.methods_named("clone")
    return any(map(_may_freeze, makers))


def _may_freeze(maker: Procedure) -> bool:
    code = maker.index
    helpers = traits.helpers(code, code.called) if isinstance(code, FunctionIndex) else []
    return any(map(_freezes_parameters, (code, *helpers))) or any(map(names.is_freezing, code.called))


def _is_frozen_by_name(subject: Subject, forward: Forward) -> bool:
    """Some loop over `named_parameters()` picks this part out by its attribute's name."""
    owner = forward.module.parent
    if type(owner) is not Instance or not owner.lineage.is_module:
        return False
    name = next((name for name, value in owner.fields.items() if value.identity is forward.module), None)
    if name is None:
        return False
    picked = subject.subjects.call_graph.resolver.survey("named_parameters", _picked_parts, _may_freeze_parts)
    return any(name in parts for parts in picked.values())


def _freezes_parameters(code: Index) -> bool:
    flags = [value for target, value, _ in code.writes if nodes.last_name(target) == "requires_grad"]
    flags += [each.value for each in code.nodes(ast.keyword) if each.arg == "requires_grad"]
    flags += [flag for call in code.calls_of("requires_grad_") for flag in call.args]
    return code.calls("parameters", "named_parameters") and not all(nodes.is_constant(flag, True) for flag in flags)


def _may_freeze_parts(text: str) -> bool:
    return "requires_grad" in text


def _picked_parts(file: FileIndex, _word: str) -> set[str]:
    loops = (loop for part in file.parts("named_parameters") for loop in part.nodes(ast.For))
    bodies = (Index(*loop.body) for loop in loops if nodes.last_name(loop.iter) == "named_parameters")
    return {string.rstrip(".") for body in bodies if body.mentions("requires_grad") for string in body.strings}
