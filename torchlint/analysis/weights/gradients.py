"""Whether a module's passes lead to a gradient that is taken for the sake of something else."""

from __future__ import annotations

import libcst as cst

from torchlint.analysis import graphs, operations
from torchlint.analysis.facts import Backward, Forward, OptimizerCall, Trace
from torchlint.analysis.lifetimes import lifetimes_of
from torchlint.analysis.values import Data, Grad, Instance, Layer, Link, Mark, Value
from torchlint.analysis.weights.optimizers import Handling
from torchlint.tables import frameworks

_MAX_PLACES = 6


def is_backpropagated(made: cst.CSTNode, handling: Handling) -> bool:
    places = list(dict.fromkeys(place for place, _ in (*handling.passes, *handling.owner_calls)))[:_MAX_PLACES]
    contexts = (context for place in places for context in place.everywhere if context.shows_waste)
    return any(_goes_through(context.trace, made, handling) for context in contexts)


def gives_forces(handling: Handling) -> bool:
    """Forces are a gradient by the positions, which a model takes inside its own forward pass."""
    return any(
        operations.key(place.parents[use]) == "forces" and not place.procedure.index.has("no_grad", "inference_mode")
        for place, call in handling.passes
        for use in lifetimes_of(place).uses(call) or ()
    )


def _goes_through(trace: Trace, made: cst.CSTNode, handling: Handling) -> bool:
    """The backward also has to reach something else, or it would fail once the module is frozen."""
    calls = {call for _, call in handling.passes}
    passes = [each for each in trace.all(Forward) if each.node in calls and each.grad in (Grad.ON, Grad.DEPENDS)]
    ours = {frame.values.get(made) for frame in (trace.root, *trace.root.descendants())}
    if any(isinstance(each, (Layer, Instance)) for each in ours):  # A helper may run other models at the same call.
        passes = [each for each in passes if not ours.isdisjoint(each.module.ancestry())] or passes
    is_stepped = bool(trace.all(OptimizerCall)) or trace.root.procedure.name in frameworks.TRAINING_HOOKS
    for backward in trace.all(Backward) if passes else ():
        graph = _surely_behind(backward.roots)
        starts = [each for each in graph if type(each) is Data and each.origin is not None]
        own = [each for each in starts if any(each.serial in forward.extent for forward in passes)]
        is_by_inputs = any(each.has(Mark.PARAMETER) and not each.has(Mark.EVERY) for each in graph)
        if own and (is_by_inputs or (is_stepped and (len(own) < len(starts) or handling.taken_parts))):
            return True
    return False


def _surely_behind(roots: list[Value]) -> set[Value]:
    """What the roots are computed from, not counting what goes through a function that was not followed."""
    found, pending = set(roots), list(roots)
    for value in pending:
        limit = Link.MAYBE if _is_module_output(value) else Link.GUESS
        fresh = {source for source, link in value.inputs if link <= limit} - found
        pending += fresh
        found |= fresh
    return found


def _is_module_output(value: Value) -> bool:
    return type(value) is Data and (value.operation == "part" or bool(value.call and graphs.is_module(value.call)))
