"""Whether a tensor is sure to hold floating or whole numbers. None stands for either."""

from __future__ import annotations

from torchlint.proofs.libraries import tensors
from torchlint.proofs.state.objects import (
    FLOATING_TYPE,
    OTHER_TYPE,
    Arguments,
    Collection,
    ElementKind,
    Scalar,
    Tensor,
    Value,
    only,
)
from torchlint.proofs.state.visit import Visit
from torchlint.tables import effects, torch_api
from torchlint.tables.effects import Returns


def common(value: Value) -> ElementKind | None:
    found = {each.numbers if isinstance(each, Tensor) else None for each in value}
    return found.pop() if len(found) == 1 else None


def promoted(*operands: Value) -> ElementKind | None:
    return ElementKind.FLOATING if ElementKind.FLOATING in map(common, operands) else None


def is_cast(name: str, arguments: Arguments) -> bool:
    """Whether an operation that may give back its operand may also give it another dtype."""
    if name in ("to", "view", "as_tensor"):
        options = arguments.without_first().everything
        is_like_another = name != "view" and options != only(options, Scalar)
        return is_like_another or not options.isdisjoint(FLOATING_TYPE | OTHER_TYPE)
    return name in effects.CASTS


def of_result(visit: Visit, name: str, kind: Returns, arguments: Arguments) -> ElementKind | None:
    if not visit.obligation.minds_memory:
        return None
    if is_cast(name, arguments) or arguments.named("dtype"):
        asked = arguments.named("dtype") or arguments.get(1)
        return ElementKind.FLOATING if asked == FLOATING_TYPE or (not asked and name in effects.FLOATING) else None
    if name in effects.FLOATING:
        return ElementKind.FLOATING
    if name in torch_api.DISCRETE or name in effects.WHOLE:
        return ElementKind.WHOLE
    first = tensors.opened(visit, arguments.get(0, "input"))
    first -= only(first, Collection)
    if name == "detach" or name.endswith("_like") or name.startswith("new_"):
        return common(first)
    if name == "tensor" and arguments.positional and not first:
        return ElementKind.FLOATING
    return promoted(first) if kind in effects.KEEP_FLOATING else None
