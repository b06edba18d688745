"""Does anything need a value's graph? Follows it out of its trace: into callers, and into readers of an attribute."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from enum import IntEnum

from torchlint.analysis import traits
from torchlint.analysis.call_graph import CallGraph, Context
from torchlint.analysis.definitions import ClassDefinition, File, Procedure
from torchlint.analysis.downstream import Downstream, downstream_of, with_entries
from torchlint.analysis.facts import Assignment, Keeper, Read, Usage
from torchlint.analysis.values import Instance, Value
from torchlint.project import nodes
from torchlint.project.index import Index

_MAX_HOPS = 2


class Need(IntEnum):
    NONE = 0
    UNLIKELY = 1  # Unseen code computes something from it, and nobody needs that.
    POSSIBLE = 2  # It gets to code that cannot be seen.
    LIKELY = 3  # It gets to unseen code that is named for gradients, or is returned to a caller out of sight.
    CERTAIN = 4


def local_need(downstream: Downstream) -> Need:
    if downstream.backwards or Usage.INSPECTED in downstream:
        return Need.CERTAIN
    if Usage.ESCAPED in downstream:
        return Need.LIKELY if Usage.TRAINED_ON in downstream else Need.POSSIBLE
    return Need.UNLIKELY if Usage.PASSED in downstream or downstream.is_doubtful else Need.NONE


def _may_be_looked_up(procedure: Procedure) -> bool:
    """Whether a name that the file puts together, as in `getattr(self, f"{split}_loss")`, may be this method's."""
    affixes = traits.looked_up_affixes(procedure.file.index) if procedure.owner else ()
    return procedure.name.startswith(affixes) or procedure.name.endswith(affixes)


def _uncalled(code: Index, name: str) -> list[ast.Attribute]:
    called = {call.func for call in code.calls_of(name)}
    found = code.nodes(ast.Attribute) if name in code.attributes else ()
    return [node for node in found if node.attr == name and node not in called]


def _may_hold_attribute(code: Index, name: str) -> bool:
    """Whether it has `.name` other than as a method, or passes the name to a call such as `getattr`."""
    given = (each for call in code.nodes(ast.Call) for each in call.args) if name in code.strings else ()
    return bool(_uncalled(code, name)) or any(nodes.is_constant(each, name) for each in given)


def _of_reads(context: Context, keeper: Keeper) -> Downstream:
    """Where the attribute goes from this activation. If no read of it is in sight, that is wherever the result goes."""
    frame = context.frame
    read = [each.value for each in context.trace.during(Read, frame.extent) if each.name == keeper.name]
    values = read or ([frame.result] if frame.result else [])
    downstream = downstream_of(entry for value in values for entry in with_entries(value))
    downstream.keepers = [each for each in downstream.keepers if each.name != keeper.name]
    return downstream


def _is_renewed(context: Context, read: Read) -> bool:
    """Whether the function has always set the attribute itself by then, so that it never sees what others left."""
    earlier = context.trace.during(Assignment, range(read.serial))
    return any(
        each.owner is read.owner
        and each.name == read.name
        and each.loops == read.loops[: len(each.loops)]
        and set(each.guards) <= set(read.guards)
        for each in earlier
    )


class Needs:
    def __init__(self, call_graph: CallGraph) -> None:
        self._call_graph = call_graph
        self._kept: dict[tuple[Keeper, Need], Need] = {}

    def of(self, context: Context, downstream: Downstream, enough: Need = Need.POSSIBLE, hops: int = 0) -> Need:
        """The search stops at `enough`: telling a possible need from a certain one costs walks of other functions."""
        need = local_need(downstream)
        if need < enough and context.trace.root in downstream.returned_from:
            need = max(need, self._returned(context, enough, hops))
        if any(_may_be_looked_up(frame.procedure) for frame in downstream.returned_from):
            need = max(need, Need.LIKELY)
        if any(keeper.owner is None or not keeper.name.isidentifier() for keeper in downstream.keepers):
            need = max(need, Need.POSSIBLE)
        for keeper in downstream.keepers:
            if need < enough and keeper.name.isidentifier():
                need = max(need, self._of_keeper(keeper, context.trace.root.procedure, enough, hops))
        return need

    def of_values(self, context: Context, values: Iterable[Value], enough: Need = Need.POSSIBLE, hops: int = 0) -> Need:
        return self.of(context, downstream_of(values), enough, hops)

    def _returned(self, context: Context, enough: Need, hops: int) -> Need:
        if context.via is not None:
            need = self.of_values(context.via.context, [context.via.result], enough, hops)
            return need if context.via.is_certain else max(need, Need.UNLIKELY)
        return Need.NONE if context.trace.root.procedure.is_handler else Need.LIKELY

    def _of_keeper(self, keeper: Keeper, writer: Procedure, enough: Need, hops: int) -> Need:
        key = (keeper, enough)
        if key not in self._kept:
            if hops >= _MAX_HOPS:
                return Need.POSSIBLE
            self._kept[key] = Need.POSSIBLE  # Two attributes that feed each other are not followed round.
            self._kept[key] = self._among_readers(keeper, writer, enough, hops + 1)
        return self._kept[key]

    def _among_readers(self, keeper: Keeper, writer: Procedure, enough: Need, hops: int) -> Need:
        if isinstance(keeper.owner, File):
            mentions = self._call_graph.mentioning(keeper.name, keeper.owner.top, everywhere=False)
        else:
            mentions = self._call_graph.mentioning(keeper.name, writer, True, _may_hold_attribute)
        need, is_read = Need.NONE if mentions.is_complete else Need.POSSIBLE, keeper.is_buffer
        for procedure in dict.fromkeys([writer, *mentions.procedures]):
            if need >= enough:
                return need
            if procedure.is_top_level and isinstance(keeper.owner, File):
                found, has_reader = self._in_script(procedure, keeper.name, enough, hops), True
            elif self._may_read(procedure, keeper):
                found, has_reader = self._in_reader(procedure, keeper, enough, hops)
            else:
                continue
            need, is_read = max(need, found), is_read or has_reader
        # What nothing in sight reads is there for someone out of sight.
        return need if is_read else max(need, Need.POSSIBLE)

    def _may_read(self, procedure: Procedure, keeper: Keeper) -> bool:
        if (
            not isinstance(keeper.owner, ClassDefinition)
            or procedure.owner is None
            or self._related(procedure.owner, keeper)
        ):
            return True
        return not all(map(nodes.own_attribute, _uncalled(procedure.index, keeper.name)))

    def _related(self, cls: ClassDefinition, keeper: Keeper) -> bool:
        return self._call_graph.resolver.are_related(cls, keeper.owner)

    def _in_script(self, top: Procedure, name: str, enough: Need, hops: int) -> Need:
        context = self._call_graph.own(top)
        values = [value for node, value in context.frame.values.items() if getattr(node, "value", None) == name]
        return self.of_values(context, (entry for value in values for entry in with_entries(value)), enough, hops)

    def _in_reader(self, procedure: Procedure, keeper: Keeper, enough: Need, hops: int) -> tuple[Need, bool]:
        context = self._call_graph.own(procedure)
        need, is_read = Need.NONE, False
        reads = [
            read for read in context.trace.all(Read) if read.name == keeper.name and not _is_renewed(context, read)
        ]
        ours = [read for read in reads if self._is_of(read, keeper)]
        unknown = [read for read in reads if not isinstance(read.owner, (Instance, File))]
        for group in (ours, unknown):
            downstream = downstream_of(entry for read in group for entry in with_entries(read.value))
            is_returned = context.frame in downstream.returned_from
            downstream.returned_from.discard(context.frame)
            downstream.keepers = [each for each in downstream.keepers if each.name != keeper.name]
            found = self.of(context, downstream, enough, hops)
            if is_returned and found < enough:
                found = max(found, self._in_callers(procedure, keeper, enough, hops))
            need = max(need, found)
            is_read |= group is ours and (is_returned or Usage.CONSUMED in downstream or Usage.SHOWN in downstream)
        return need, is_read

    def _is_of(self, read: Read, keeper: Keeper) -> bool:
        if type(read.owner) is Instance:
            return keeper.owner is None or self._related(read.owner.lineage.classes[0], keeper)
        return read.owner is keeper.owner

    def _in_callers(self, procedure: Procedure, keeper: Keeper, enough: Need, hops: int) -> Need:
        """The need for what `procedure` makes of the attribute and returns."""
        contexts = self._call_graph.contexts(procedure, everywhere=True, depth=hops + 1)
        return max(self.of(context, _of_reads(context, keeper), enough, hops) for context in contexts)
