"""Showing every operator to a recorder."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode, _pop_mode, _push_mode

from torchlint.profile.recording.operators import Operator, describe

if TYPE_CHECKING:
    from torchlint.profile.recording.recorder import MemoryRecorder

_FRAMES = torch._C._dynamo.eval_frame
_CAN_SKIP_BY_CODE = hasattr(_FRAMES, "set_code_exec_strategy")
_SCALARS = frozenset({int, float, bool, type(None), str})


class RecordingMode(TorchDispatchMode):
    """One for each thread."""

    supports_higher_order_operators = True

    def __init__(self, recorder: MemoryRecorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = recorder
        self._operators: dict[object, Operator] = {}
        self._is_resting = False

    def rest(self) -> None:
        """See no operator until `wake`. Under another mode of the script's it has to stay."""
        if _get_current_dispatch_mode() is self:
            _pop_mode()
            self._is_resting = True

    def wake(self) -> None:
        if self._is_resting:
            self._is_resting = False
            _push_mode(self)

    def __exit__(self, *error: object) -> None:
        self.wake()
        super().__exit__(*error)  # type: ignore[no-untyped-call]

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise `torch.compile` would leave the script uncompiled."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch would do it with a wrapper, which costs a tenth of all that recording does."""
        return not _CAN_SKIP_BY_CODE

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = getattr(func, "_op", func)
        operator = self._operators.get(call) or self._operators.setdefault(call, describe(func))
        recorder = self._recorder
        try:
            result = call(*args, **kwargs) if kwargs else call(*args)
        except Exception as error:
            recorder.operator_failed(operator, tensors_in(args), error)
            raise
        if operator.is_view:
            if type(args[0]) is not Tensor and isinstance(args[0], Parameter):
                recorder.note_parameter(args[0])
        else:
            inputs = tensors_in((*args, *kwargs.values()) if kwargs else args)
            recorder.operator_ran(operator, inputs, [result] if type(result) is Tensor else tensors_in((result,)))
        return result


if _CAN_SKIP_BY_CODE:
    _SKIP_ALL = _FRAMES._FrameExecStrategy(_FRAMES._FrameAction.SKIP, _FRAMES._FrameAction.SKIP)
    _FRAMES.set_code_exec_strategy(RecordingMode.__torch_dispatch__.__code__, _SKIP_ALL)


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        kind = type(value)
        if kind is Tensor:
            found.append(value)
        elif kind is list or kind is tuple:
            if value and type(value[0]) is not int:
                found += tensors_in(value)
        elif kind not in _SCALARS and issubclass(kind, Tensor):
            found.append(value)
    return found
