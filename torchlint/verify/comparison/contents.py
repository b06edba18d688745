"""What a binary file holds, as named arrays and texts. Large arrays stay on the disk, mapped."""

from __future__ import annotations

import contextlib
import io
import json
import posixpath
import sqlite3
import struct
import zipfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from torchlint.verify.comparison import pickles
from torchlint.verify.results import Array

Leaf = tuple[str, Array | str]

_SAFETENSORS_TYPES: dict[str, Any] = {"F64": "f8", "F32": "f4", "F16": "f2", "BF16": pickles.BFLOAT16}
# A checkpoint's storages are reached through its pickle. The others are a checksum, and TorchScript's line numbers.
_NO_CONTENT = ("/.data/serialization_id", ".debug_pkl")


class UnknownFormat(Exception):
    pass


def contents(path: Path) -> Iterator[Leaf]:
    """Raises `UnknownFormat`, also for a damaged file and for one whose library is missing."""
    try:
        yield from _contents(path)
    except Exception as error:
        raise UnknownFormat from error


def _contents(path: Path) -> Iterator[Leaf]:
    data = np.memmap(path, "u1", "r")
    head = data[:9].tobytes()
    if head.startswith(b"PK"):
        yield from _archive(path, data)
    elif head.startswith(b"\x93NUMPY"):
        yield from _npy(data, "")
    elif head.startswith(b"\x89HDF"):
        with import_module("h5py").File(path, "r") as file:
            yield from _hdf5(file)
    elif head.startswith(b"SQLite"):
        with contextlib.closing(sqlite3.connect(path)) as database:
            yield from (("a statement of its dump", statement) for statement in database.iterdump())
    elif ".tfevents." in path.name:
        yield from _events(data)
    elif head[4:] == b"\0\0\0\0{":
        yield from _safetensors(data)
    elif head.startswith(b"\x80"):
        with path.open("rb") as stream:
            for value in pickles.load_all(stream, data):
                yield from _flatten(value, "", set())
    else:
        raise UnknownFormat


def _archive(path: Path, data: Array) -> Iterator[Leaf]:
    with zipfile.ZipFile(path) as archive:

        def member(name: str) -> Array:
            info = archive.getinfo(name)
            if info.compress_type != zipfile.ZIP_STORED:
                return np.frombuffer(archive.read(name), "u1")
            start = info.header_offset + 30 + sum(struct.unpack_from("<HH", data.data, info.header_offset + 26))
            return data[start : start + info.file_size]

        names = sorted(archive.namelist())
        pickled = {name.removesuffix(".pkl") for name in names if name.endswith(".pkl")}
        for name in names:
            if (stem := name.removesuffix(".pkl")) in pickled:
                value = pickles.load(archive.open(name), lambda key, stem=stem: member(f"{stem}/{key}"))  # type: ignore[misc]
                yield from _flatten(value, "", set())
            elif name.endswith(".npy"):
                yield from _npy(member(name), name.removesuffix(".npy"))
            elif posixpath.dirname(name) not in pickled and not name.endswith(_NO_CONTENT):
                yield name.partition("/")[2] or name, member(name)


def _npy(data: Array, label: str) -> Iterator[Leaf]:
    header = io.BytesIO(data[: 2**16].tobytes())
    is_first_version = np.lib.format.read_magic(header) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read(header)
    body = data[header.tell() :]
    if dtype.hasobject:
        yield from _flatten(next(pickles.load_all(io.BytesIO(body.tobytes()), body)), label, set())
    else:
        yield label, np.ndarray(shape, dtype, body, order="F" if is_fortran else "C")


def _safetensors(data: Array) -> Iterator[Leaf]:
    start = 8 + struct.unpack_from("<Q", data.data)[0]
    for name, entry in sorted(json.loads(data[8:start].tobytes()).items()):
        if name == "__metadata__":
            yield from _flatten(entry, name, set())
        else:
            first, last = entry["data_offsets"]
            body = data[start + first : start + last]
            dtype = _SAFETENSORS_TYPES.get(entry["dtype"])
            yield name, body if dtype is None else body.view(dtype).reshape(entry["shape"])


def _hdf5(node: Any) -> Iterator[Leaf]:
    yield from _flatten(dict(node.attrs), node.name, set())
    if hasattr(node, "values"):
        for child in node.values():
            yield from _hdf5(child)
        return
    rows = max(1, 2**22 * len(node) // max(1, node.size)) if node.shape else 0
    for part in (slice(row, row + rows) for row in range(0, len(node), rows)) if rows else [()]:
        yield from _flatten(node[part], node.name, set())


def _events(data: Array) -> Iterator[Leaf]:
    """TensorBoard's: each record is a length, a checksum, an event and another checksum."""
    event = import_module("tensorboard.compat.proto.event_pb2").Event
    position = 0
    while position < len(data):
        [length] = struct.unpack_from("<Q", data.data, position)
        record = event.FromString(data[position + 12 : position + 12 + length].tobytes())
        position += length + 16
        for value in record.summary.value:
            yield f"{value.tag} at step {record.step}", str(value)


def _flatten(value: Any, label: str, open_containers: set[int]) -> Iterator[Leaf]:
    """A number is the same whether it is a float, a NumPy scalar or a tensor."""
    value = pickles.plain(value)
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        value = value.tolist()
    if isinstance(value, np.ndarray | np.number | float) or (isinstance(value, int) and abs(value) < 2**63):
        yield label, np.asarray(value)
    elif isinstance(value, bytes | bytearray):
        yield label, np.frombuffer(value, "u1")
    elif not isinstance(value, pickles.PickledObject | dict | list | tuple | set | frozenset):
        yield label, getattr(value, "name", None) or str(value)
    elif id(value) not in open_containers:
        open_containers.add(id(value))
        if isinstance(value, pickles.PickledObject):
            yield label, value.name
        for key, item in _items(value):
            yield from _flatten(item, f"{label}[{key!r}]", open_containers)
        open_containers.remove(id(value))


def _items(container: Any) -> list[tuple[Any, Any]]:
    container = container.parts if isinstance(container, pickles.PickledObject) else container
    if isinstance(container, dict):
        return sorted(container.items(), key=lambda item: repr(item[0]))
    return list(enumerate(container if isinstance(container, list | tuple) else sorted(container, key=repr)))
