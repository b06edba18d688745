"""A search backwards, for a tensor that none of the user's names leads to."""

from __future__ import annotations

import gc
import sys
import types
from collections.abc import Collection

import torch

from torchlint.profile.holders.frames import variables
from torchlint.profile.holders.heap_snapshot import Root
from torchlint.profile.holders.paths import Via
from torchlint.profile.holders.references import namespace
from torchlint.profile.recording.stacks import Stacks
from torchlint.profile.recording.storages import storages_of

_LEVELS = 8
_WIDEST_LEVEL = 6
_PLAIN_CONTAINERS = (dict, list, tuple, set, types.CellType, types.MethodType, torch.Tensor)


def roots_above(storage_keys: Collection[int], stacks: Stacks) -> list[Root]:
    """The library global, suspended generator or cycle of garbage that leads to one of the storages."""
    roots = _search(storage_keys, stacks)
    if gc.get_freeze_count() and (not roots or roots[0].reference[0] is Via.INSTANCE):
        gc.unfreeze()  # What the launcher imported, and froze to keep searches short, may be the holder after all.
        return _search(storage_keys, stacks)
    return roots


def _search(storage_keys: Collection[int], stacks: Stacks) -> list[Root]:
    level = _one_tensor_on(storage_keys)
    above = _by_id(level)
    modules = {id(vars(each)): name for name, each in list(sys.modules.items()) if type(each) is types.ModuleType}
    # No closure here may capture an object of the search, or its cell would be found among the referrers.
    for _ in range(_LEVELS):
        level = _referrers(level, above)
        if not level:
            return _roots_without_a_name(above)
        above |= _by_id(level)
        if roots := _named_roots(level, above, modules, stacks):
            return roots
    return []


def _by_id(objects: list[object]) -> dict[int, object]:
    return {id(each): each for each in objects}


def _one_tensor_on(storage_keys: Collection[int]) -> list[object]:
    everything = gc.get_objects()
    kinds = {kind for kind in set(map(type, everything)) if issubclass(kind, torch.Tensor)}
    for each in everything:
        if type(each) in kinds and any(storage._cdata in storage_keys for storage in storages_of(each)):
            return [each]
    return []


def _named_roots(level: list[object], above: dict[int, object], modules: dict[int, str], stacks: Stacks) -> list[Root]:
    for each in level:
        if isinstance(each, dict) and id(each) in modules:
            names = namespace(list(each.items()), Via.LIBRARY)
            module = modules[id(each)]
            return [Root(0, "", (via, f"{module}.{name}", value)) for via, name, value in names if id(value) in above]
        if issubclass(type(each), type):
            names = namespace(list(vars(each).items()), Via.LIBRARY)
            owner = f"{each.__module__}.{each.__qualname__}"  # type: ignore[attr-defined]
            return [Root(0, "", (via, f"{owner}.{name}", value)) for via, name, value in names if id(value) in above]
        if type(each) is types.GeneratorType and each.gi_frame and stacks.is_users_file(each.gi_code.co_filename):
            # A `for` loop holds its generator under no name.
            names = namespace(variables(each.gi_frame).items(), Via.LOCAL)
            return [Root(0, each.__name__, reference) for reference in names if id(reference[2]) in above]
    return []


def _roots_without_a_name(above: dict[int, object]) -> list[Root]:
    cycle = [each for each in above.values() if _leads_to_itself(each, above)]
    if cycle:
        member = min(cycle, key=lambda each: type(each) in _PLAIN_CONTAINERS)
        return [Root(0, "", (Via.CYCLE, f"<{_name_of(member)}>", member))]
    # An unfinished expression has it, as a comprehension has its list.
    tops = [each for each in above.values() if type(each) in (list, dict)]
    return [Root(0, "", (Via.INSTANCE, f"<{_name_of(each)}>", each)) for each in tops[-1:]]


def _referrers(level: list[object], above: dict[int, object]) -> list[object]:
    targets = tuple(level[:_WIDEST_LEVEL])
    found = gc.get_referrers(*targets)
    ours = {id(level), id(above), id(targets)}
    return [each for each in found if id(each) not in ours and id(each) not in above]


def _leads_to_itself(start: object, above: dict[int, object]) -> bool:
    seen, pending = set(), [start]
    while pending:
        for referent in gc.get_referents(pending.pop()):
            if referent is start:
                return True
            if id(referent) in above and id(referent) not in seen:
                seen.add(id(referent))
                pending.append(referent)
    return False


def _name_of(value: object) -> str:
    if type(value) is types.FrameType:
        return value.f_code.co_name
    return value.__name__ if type(value) is types.FunctionType else type(value).__name__
