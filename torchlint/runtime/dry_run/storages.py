"""What a dry run knows about each storage, and what they add up to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from torchlint.runtime.dry_run.pages import reserve
from torchlint.tables.cuda import ALLOCATOR_BLOCK_BYTES

CPU = torch.device("cpu")
FLOAT_STAND_IN = 0.75  # Safe to divide by and take the log of, above a threshold of 0.5, and not a converged loss.
_ATTRIBUTE = "_torchlint_contents"


@dataclass
class AllocatorUsage:
    """The bytes that one allocator would hold."""

    live: int = 0
    peak: int = 0
    allocated: int = 0
    recent_peak: int = 0
    """Since a meter last reset it."""

    def add(self, nbytes: int) -> None:
        self.live += nbytes
        self.allocated += nbytes
        if self.live > self.recent_peak:
            self.recent_peak = self.live
            self.peak = max(self.peak, self.live)


class SimulatedMemory:
    """What the script would hold on the device and on the host, and what its computed tensors really hold."""

    def __init__(self) -> None:
        self.device, self.host = AllocatorUsage(), AllocatorUsage()
        self.computed_floats, self.computed_integers = AllocatorUsage(), AllocatorUsage()
        self.devices: set[torch.device | None] = set()

    def add_scratch(self, nbytes: int, device: torch.device | None) -> None:
        if nbytes:
            usage = self.host if device is None else self.device
            usage.add(nbytes)
            usage.live -= nbytes

    def enter(
        self, storage: torch.UntypedStorage, device: torch.device | None, computed: AllocatorUsage | None = None
    ) -> Contents:
        contents = contents_of(storage)
        contents.release()
        contents.device = device
        self.devices.add(device)
        contents.is_ours = True
        nbytes = storage.nbytes()
        contents.charges = [(self.host, nbytes) if device is None else (self.device, rounded_up(nbytes))]
        if computed is not None:
            contents.charges.append((computed, nbytes))
        for usage, charge in contents.charges:
            usage.add(charge)
        return contents


class Contents:
    """The note on a storage. It dies with the storage."""

    __slots__ = ("charges", "device", "is_filled", "is_made_up", "is_ours", "stand_in")

    def __init__(self) -> None:
        self.device: torch.device | None = None  # None is the host.
        self.is_ours = False  # Otherwise the memory belongs to NumPy or a file, and no stand-in is written to it.
        self.is_made_up = False
        self.is_filled = True  # Otherwise every element is taken to be `stand_in`, whatever the memory holds.
        self.stand_in: float = 0
        self.charges: Sequence[tuple[AllocatorUsage, int]] = ()

    def make_up(self, stand_in: float) -> None:
        self.is_made_up, self.is_filled, self.stand_in = True, False, stand_in

    def release(self) -> None:
        for usage, charge in self.charges:
            usage.live -= charge
        self.charges = ()

    __del__ = release


def rounded_up(nbytes: int) -> int:
    """What CUDA's caching allocator takes for a request of `nbytes`."""
    return -(-nbytes // ALLOCATOR_BLOCK_BYTES) * ALLOCATOR_BLOCK_BYTES


def contents_of(storage: torch.UntypedStorage) -> Contents:
    contents: Contents | None = storage.__dict__.get(_ATTRIBUTE)
    if contents is None:
        contents = storage.__dict__[_ATTRIBUTE] = Contents()
    return contents


def locate(storage: torch.UntypedStorage) -> tuple[str, int] | None:
    """The kind of device that a storage would be on, and the bytes that it would take there."""
    if storage.device.type == "meta":
        return None
    return ("cuda", rounded_up(storage.nbytes())) if contents_of(storage).device else ("cpu", storage.nbytes())


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage:
    """The storage that decides where `tensor` is, also for tensors that only wrap others."""
    if type(tensor) is not torch.Tensor and hasattr(tensor, "__tensor_flatten__"):
        return storage_of(getattr(tensor, tensor.__tensor_flatten__()[0][0]))
    try:
        return tensor.untyped_storage()
    except ValueError:  # The parameter of a lazy module.
        with torch._C.DisableTorchFunction():
            return tensor.untyped_storage()
    except (NotImplementedError, RuntimeError):
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return storage_of(torch._C._functorch.get_unwrapped(tensor))
        if tensor.is_mkldnn:
            return reserve(0)
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            return (tensor._values() if tensor.is_sparse else tensor.values()).untyped_storage()


def contents(tensor: torch.Tensor) -> Contents:
    return contents_of(storage_of(tensor))


def is_on_device(tensor: torch.Tensor) -> bool:
    return contents(tensor).device is not None


def is_fractional(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def size_in_bytes(tensor: torch.Tensor) -> int:
    return tensor.numel() * tensor.element_size()
