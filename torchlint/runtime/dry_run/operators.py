"""The dispatch mode that answers each operator with tensors of the right shape and place, instead of running it.

Small tensors whose values are known (token ids, masks, lengths, counters) are computed, since scripts branch on them.
Parameters never are, so all that comes out of a model is made up.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from torchlint.runtime.dry_run import stand_ins
from torchlint.runtime.dry_run.collectives import skip_collective
from torchlint.runtime.dry_run.decisions import Decisions, callers
from torchlint.runtime.dry_run.dynamic_shapes import DYNAMIC_SHAPE_RULES, deciding_tensors
from torchlint.runtime.dry_run.pages import LARGEST_READ_BYTES, reserve
from torchlint.runtime.dry_run.scratch import scratch_bytes
from torchlint.runtime.dry_run.shapes import Layout, Shapes, leaves, map_leaves
from torchlint.runtime.dry_run.storages import (
    CPU,
    FLOAT_STAND_IN,
    AllocatorUsage,
    Contents,
    SimulatedMemory,
    contents,
    contents_of,
    is_fractional,
    size_in_bytes,
    storage_of,
)

aten = torch.ops.aten

LARGEST_COMPUTED_FLOATS = 1 << 20
_LARGEST_COMPUTED_INTEGERS = 32 << 20
# Past this much alive, only tiny tensors are computed. Those never count, so a dataset of samples leaves room.
_MOST_COMPUTED_FLOATS = 128 << 20
_MOST_COMPUTED_INTEGERS = 1 << 30
_TINY_BYTES = 16 << 10
_HAVE_CPU_KERNELS = frozenset({"aten", "torchvision", "torchaudio"})
_UNDECLARED_VIEWS = frozenset({"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "is_set_to", "is_same_size"})
_TORCHS_FAKE_MODE = torch._C._TorchDispatchModeKey.FAKE  # DTensor works out shapes under it.
_UNWRITTEN = frozenset({"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"})


class CannotFake(RuntimeError):
    """An operator has no meta kernel, and is too large or too foreign to run on stand-in values."""


class _Role(enum.Enum):
    VIEW = enum.auto()  # Changes or shares a tensor's layout, and reads no values.
    READ = enum.auto()  # Returns a Python value that depends on a tensor's values.
    UPDATE = enum.auto()  # Writes into its arguments, and returns nothing new.
    CREATE = enum.auto()
    COLLECTIVE = enum.auto()
    NO_TENSORS = enum.auto()


class _Traits(NamedTuple):
    role: _Role
    written: tuple[tuple[int, str], ...]  # The position and name of each argument that is written to.
    has_out: bool
    reads_values: bool
    has_dynamic_shape: bool


@cache
def _traits(operator: OpOverload) -> _Traits:
    schema, name, tags = operator._schema, stand_ins.name_of(operator), operator.tags
    written = [(at, arg) for at, arg in enumerate(schema.arguments) if arg.alias_info and arg.alias_info.is_write]
    has_out = any(arg.is_out for _, arg in written)
    if operator.namespace == "c10d":
        role = _Role.COLLECTIVE
    elif operator.is_view or torch.Tag.inplace_view in tags or name in _UNDECLARED_VIEWS or name == "set_":
        role = _Role.VIEW
    elif torch.Tag.data_dependent_output in tags:
        role = _Role.READ
    elif operator.namespace in ("profiler", "prim"):
        role = _Role.NO_TENSORS
    elif not has_out and all(result.alias_info for result in schema.returns):
        role = _Role.UPDATE
    else:
        role = _Role.CREATE
    return _Traits(
        role,
        tuple((at, arg.name) for at, arg in written),
        has_out,
        reads_values=not (name.endswith("_like") or name.startswith("new_")),
        has_dynamic_shape=torch.Tag.dynamic_output_shape in tags or operator in DYNAMIC_SHAPE_RULES,
    )


class _Call(NamedTuple):
    operator: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    traits: _Traits
    inputs: list[Tensor]  # Those whose values are read.
    written: list[Tensor]
    device: torch.device | None

    def run(self) -> Any:
        return self.operator(*self.args, **self.kwargs)

    def written_results(self) -> Any:
        results = self.written[: len(self.operator._schema.returns)]
        return tuple(results) if len(results) > 1 else next(iter(results), None)


class FakeOperators(TorchDispatchMode):
    """One for each thread. It has to be the innermost mode, so that the others see its results."""

    def __init__(
        self, ledger: SimulatedMemory, shapes: Shapes, decisions: Decisions, on_operator: Callable[[], None]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._ledger, self._shapes, self._decisions = ledger, shapes, decisions
        self._latest_device: torch.device | None = None
        self._on_operator = on_operator

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing is compiled in a dry run, so the guard against it would only cost time.

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        traits = _traits(func)
        if traits.role is _Role.NO_TENSORS or torch._C._get_dispatch_mode(_TORCHS_FAKE_MODE):
            return func(*args, **kwargs)
        if types and any(kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # A wrapper such as DTensor comes back with the tensors inside it.
        self._on_operator()
        with torch._C.DisableTorchFunction():
            if traits.role is _Role.VIEW:
                return self._view(func, args, kwargs)
            tensors = leaves(args, Tensor) + leaves(tuple(kwargs.values()), Tensor)
            requested = kwargs.get("device")
            if requested.type == "meta" if requested else any(tensor.is_meta for tensor in tensors):
                return func(*args, **kwargs)
            call = self._describe(func, args, kwargs, traits, tensors)
            if traits.role is _Role.CREATE:
                result = self._create(call)
                self._ledger.add_scratch(scratch_bytes(func, args, result), call.device)
                return result
            if traits.role is _Role.UPDATE:
                return self._update(call)
            if traits.role is _Role.READ:
                return self._read(call)
            if all(size_in_bytes(tensor) <= LARGEST_COMPUTED_FLOATS for tensor in tensors):
                return call.run()
            return skip_collective(func, args)

    def _describe(
        self, operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any], traits: _Traits, all_: list[Tensor]
    ) -> _Call:
        device = None
        for tensor in all_:
            note = _noticed(tensor)
            device = device or note.device
        requested = kwargs.get("device")
        if requested is not None and requested.type == "cuda":
            device = torch.device("cuda", requested.index or 0)
        elif requested is not None and "pin_memory" in kwargs:
            device = None  # Python asks for the host. C++ only repeats a tensor's options, which have no `pin_memory`.
        elif not all_:
            device = self._implied_device(operator, kwargs.get("dtype"))
        self._latest_device = device
        if requested is not None or kwargs.get("pin_memory"):
            kwargs = {**kwargs, "device": CPU, "pin_memory": False}
        written = leaves([args[at] if at < len(args) else kwargs.get(name) for at, name in traits.written], Tensor)
        return _Call(operator, args, kwargs, traits, all_ if traits.reads_values else [], written, device)

    def _implied_device(self, operator: OpOverload, dtype: torch.dtype | None) -> torch.device | None:
        """Where C++ means a new tensor to be, when it asks for one beside a tensor that it takes for the CPU's."""
        if operator is not aten.empty.memory_format or torch._C._current_graph_task_id() != -1:
            return self._latest_device  # It is in the middle of a composite operator.
        is_bucket = next(callers()).f_globals.get("__name__") == "torch.nn.parallel.distributed"
        if is_bucket and dtype is not None and dtype.is_floating_point:
            return next(filter(None, self._ledger.devices), None)
        return None  # `torch.Tensor(n)`

    def _view(self, operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensor = args[0]
        note = _noticed(tensor)
        if operator is aten.lift_fresh.default and not tensor.is_meta:
            if not note.is_ours and storage_of(tensor).resizable():  # `torch.tensor`, as against `from_numpy`.
                self._ledger.enter(storage_of(tensor), None)
            return tensor
        self._latest_device = note.device
        if operator in (aten.resize_.default, aten.resize_as_.default) and not tensor.is_meta:
            self._make_room(tensor, torch.Size(getattr(args[1], "shape", args[1])))
        return operator(*args, **kwargs)

    def _make_room(self, tensor: Tensor, shape: torch.Size) -> None:
        """Grow a tensor's storage ahead of a resize, which would allocate for real, or fail on a mapping."""
        old, note = storage_of(tensor), contents(tensor)
        nbytes = (int(tensor.storage_offset()) + shape.numel()) * tensor.element_size()
        if nbytes > old.nbytes():
            new = reserve(nbytes)
            grown = self._ledger.enter(new, note.device)
            if note.is_made_up or nbytes > LARGEST_COMPUTED_FLOATS:
                grown.make_up(FLOAT_STAND_IN if is_fractional(tensor.dtype) else 0)
            else:
                new[: old.nbytes()].copy_(old)
            tensor.set_(new, tensor.storage_offset(), tensor.shape, tensor.stride())

    def _read(self, call: _Call) -> Any:
        if not any(contents(tensor).is_made_up for tensor in call.inputs):
            return call.run()
        if call.operator is not aten._local_scalar_dense.default:  # `equal` or `allclose`, most often in a check.
            return self._decisions.branch(call.args[0].shape == call.args[1].shape)
        tensor = call.args[0]
        value = stand_ins.sample(tensor)
        if tensor.dtype == torch.bool:
            return self._decisions.branch(bool(value))
        if is_fractional(tensor.dtype):
            self._decisions.note_read(is_whole=False)
            return complex(value) if tensor.is_complex() else float(value)
        self._decisions.note_read(is_whole=True)
        return int(value)

    def _update(self, call: _Call) -> Any:
        if call.operator is aten._amp_foreach_non_finite_check_and_unscale_.default:
            call = call._replace(written=call.args[0])  # No gradient overflows, so the scaler skips no step.
        sizes = [(size_in_bytes(tensor), tensor.dtype) for tensor in call.written]
        if not (call.written and self._try_computing(call, sizes)):
            for tensor in call.written:
                stand_ins.forget(tensor)
        return call.written_results()

    def _create(self, call: _Call) -> Any:
        deciding = deciding_tensors(call.operator, call.args) if call.traits.has_dynamic_shape else []
        if any(contents(tensor).is_made_up for tensor in deciding):
            self._decisions.shape()
        try:
            if deciding and call.operator in DYNAMIC_SHAPE_RULES:
                results = DYNAMIC_SHAPE_RULES[call.operator](*call.args, **call.kwargs)
                layouts = map_leaves(lambda each: Layout.of(each) if each.is_meta else each, results, Tensor)
            else:
                layouts = self._shapes.of_results(call.operator, call.args, call.kwargs)
        except Exception as error:
            return self._run_on_stand_ins(call, error)
        sizes = [(each.nbytes, each.dtype) for each in leaves(layouts, Layout)]
        if call.operator is not aten._pack_padded_sequence.default and (computed := self._try_computing(call, sizes)):
            return computed[0]
        for tensor in call.written:
            stand_ins.forget(tensor)
        if not call.traits.has_out:
            return map_leaves(lambda layout: self._make_up(call, layout), layouts, Layout)
        for tensor, layout in zip(call.written, leaves(layouts, Layout), strict=False):
            if tensor.shape != layout.shape:
                self._make_room(tensor, torch.Size(layout.shape))
                tensor.resize_(layout.shape)
        return call.written_results()

    def _make_up(self, call: _Call, layout: Layout) -> Tensor:
        storage = reserve(layout.nbytes)
        stand_in = stand_ins.stand_in_for(call.operator, call.args, call.kwargs, layout)
        self._ledger.enter(storage, call.device).make_up(stand_in)
        tensor = torch.empty(0, dtype=layout.dtype, device=CPU).set_(storage, 0, layout.shape, layout.strides)
        if layout.dtype == torch.long:
            stand_ins.spread_positions(call.operator, call.args, call.kwargs, tensor)
        return tensor

    def _try_computing(self, call: _Call, results: list[tuple[int, torch.dtype]]) -> tuple[Any] | None:
        """Run the operator if it is cheap and its result can matter to the script's course."""
        is_made_up = False
        for tensor in call.inputs:
            if contents(tensor).is_made_up:
                if is_fractional(tensor.dtype):
                    return None
                is_made_up = True
        if call.operator.namespace not in _HAVE_CPU_KERNELS and (is_made_up or call.device):
            return None
        is_unwritten = stand_ins.name_of(call.operator) in _UNWRITTEN
        for nbytes, dtype in results:
            if is_fractional(dtype) and is_made_up:
                return None
            limit = LARGEST_COMPUTED_FLOATS if is_fractional(dtype) or is_unwritten else _LARGEST_COMPUTED_INTEGERS
            if nbytes > (limit if self._has_room_for(dtype) else _TINY_BYTES):
                return None
        if is_made_up and not all(map(stand_ins.fill, call.inputs)):
            return None
        try:
            return (self._compute(call, is_made_up),)
        except (RuntimeError, IndexError) as error:
            # A stand-in may be out of range, and the operator may exist only for CUDA.
            if is_made_up or (call.device and isinstance(error, NotImplementedError)):
                return None
            raise

    def _has_room_for(self, dtype: torch.dtype) -> bool:
        return self._computed(dtype).live < (_MOST_COMPUTED_FLOATS if is_fractional(dtype) else _MOST_COMPUTED_INTEGERS)

    def _computed(self, dtype: torch.dtype) -> AllocatorUsage:
        """Kept apart, so that a model's small weights do not crowd out its token ids."""
        return self._ledger.computed_floats if is_fractional(dtype) else self._ledger.computed_integers

    def _compute(self, call: _Call, is_made_up: bool) -> Any:
        result = call.run()
        for tensor in leaves(result, Tensor) + call.written:
            storage = storage_of(tensor)
            note = contents_of(storage)
            is_shared = any(storage is storage_of(each) for each in call.inputs + call.written)
            if not is_shared or (call.traits.has_out and note.is_ours):
                computed = self._computed(tensor.dtype) if storage.nbytes() > _TINY_BYTES else None
                self._ledger.enter(storage, note.device or call.device, computed)
            note.is_made_up |= is_made_up
        return result

    def _run_on_stand_ins(self, call: _Call, error: Exception) -> Any:
        """Without a meta kernel, the CPU's can still tell the shapes, or raise the error that the script would get."""
        is_made_up = any(contents(tensor).is_made_up for tensor in call.inputs)
        is_small = sum(storage_of(tensor).nbytes() for tensor in call.inputs) <= LARGEST_READ_BYTES
        is_known = call.operator.namespace in _HAVE_CPU_KERNELS
        if (is_known and is_small) or not (is_made_up or call.device):
            for tensor in call.inputs:
                stand_ins.fill(tensor)
            try:
                return self._compute(call, is_made_up)
            except NotImplementedError:
                pass
        elif is_known and not (isinstance(error, NotImplementedError) or call.traits.has_dynamic_shape):
            raise error
        raise CannotFake(f"a dry run cannot tell the shape of what {call.operator} returns") from None


def _noticed(tensor: Tensor) -> Contents:
    """The note on `tensor`, made up from the first sight of it as a parameter."""
    note = contents(tensor)
    is_parameter = tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)
    if is_parameter and not note.is_made_up and is_fractional(tensor.dtype):
        note.make_up(FLOAT_STAND_IN)
    return note
