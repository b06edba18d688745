"""Reading pickles and torch's checkpoints as plain data, with neither torch nor the classes that they name."""

from __future__ import annotations

import io
import pickle
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import IO, Any

import numpy as np

from torchlint.verify.results import Array

BFLOAT16 = np.dtype([("bfloat16", "<u2")])
"""NumPy has no such type, so its bits go under this name."""

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "Double": "f8",
    "Float": "f4",
    "Half": "f2",
    "BFloat16": BFLOAT16,
    "ComplexFloat": "c8",
    "ComplexDouble": "c16",
    "Long": "i8",
    "Int": "i4",
    "Short": "i2",
    "Char": "i1",
    "Byte": "u1",
    "Bool": "?",
}
_NUMPY_BUILDERS = frozenset({"_reconstruct", "scalar", "_frombuffer", "dtype", "ndarray"})


class PickledObject:
    """Stands in for an object of any class, and keeps all that it is given."""

    name = ""
    parts: dict[Any, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> PickledObject:
        instance = super().__new__(cls)
        instance.parts = {**dict(enumerate(args)), **kwargs}
        return instance

    def __setstate__(self, state: Any) -> None:
        self.parts.update(state if isinstance(state, dict) else {"state": state})

    def __setitem__(self, key: Any, value: Any) -> None:
        self.parts[key] = value

    def append(self, item: Any) -> None:
        self.parts[len(self.parts)] = item

    def __repr__(self) -> str:
        return self.name


@dataclass
class _Storage:
    dtype: np.dtype[Any]
    read: Callable[[], Array]


@dataclass
class PickledTensor:
    """In the old format the bytes follow the pickle, so they are looked up late."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def array(self) -> Array:
        size = self.storage.dtype.itemsize
        strides = tuple(stride * size for stride in self.strides)
        if 0 in self.shape:
            return np.empty(self.shape, self.storage.dtype)
        return np.ndarray(self.shape, self.storage.dtype, self.storage.read(), self.offset * size, strides)


def load(stream: IO[bytes], bytes_of: Callable[[str], Array]) -> Any:
    """`bytes_of` gives a storage by its key."""
    return _Unpickler(stream, bytes_of).load()


def load_all(stream: IO[bytes], data: Array) -> Iterator[Any]:
    """Each pickle of a file whose bytes are `data`, or the one object of a checkpoint in torch's old format."""
    places: dict[str, Array] = {}
    while stream.tell() < len(data):
        if not (isinstance(value := load(stream, places.__getitem__), int) and value == _LEGACY_MAGIC):
            yield value
            continue
        for _ in ("version", "system"):
            load(stream, places.__getitem__)
        unpickler = _Unpickler(stream, places.__getitem__)
        value = unpickler.load()
        for key in load(stream, places.__getitem__):
            [count] = struct.unpack("<q", stream.read(8))
            start = stream.tell()
            places[key] = data[start : stream.seek(start + count * unpickler.storages[key].dtype.itemsize)]
        yield value


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], bytes_of: Callable[[str], Array]) -> None:
        super().__init__(stream)
        self._bytes_of = bytes_of
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if (package == "numpy" and name in _NUMPY_BUILDERS) or (module, name) == ("_codecs", "encode"):
            return super().find_class(module, name)
        if package == "torch" and name in _TORCH_BUILDERS:
            return _TORCH_BUILDERS[name]
        return _class_named(name)

    def persistent_load(self, identity: Any) -> _Storage:
        _, kind, key, *_ = identity
        dtype = np.dtype(_STORAGE_TYPES.get(kind.name.removesuffix("Storage"), "u1"))  # type: ignore[call-overload]
        return self.storages.setdefault(key, _Storage(dtype, lambda: self._bytes_of(key)))


@cache
def _class_named(name: str) -> type[PickledObject]:
    return type(name, (PickledObject,), {"name": name})


_TORCH_BUILDERS: dict[str, Callable[..., Any]] = {
    "_rebuild_tensor_v2": lambda storage, offset, shape, strides, *_: PickledTensor(storage, offset, shape, strides),
    "_rebuild_parameter": lambda data, *_: data,
    "_load_from_bytes": lambda data: next(load_all(io.BytesIO(data), np.frombuffer(data, "u1"))),
}


def plain(value: Any) -> Any:
    if isinstance(value, PickledTensor):
        return value.array()
    return value.read() if isinstance(value, _Storage) else value
