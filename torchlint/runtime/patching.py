"""Putting a function in the place of another, wherever it is already known."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, ModuleType
from typing import Any

Replacement = Callable[..., Any]
"""Takes the original, and then the arguments of the call."""


class StandIn:
    """Behaves as a built-in function or a class does: as an attribute of a class it does not become a method."""

    def __init__(self, original: Any, wrapper: Replacement) -> None:
        functools.update_wrapper(self, original, updated=())
        self._original = original
        self._wrapper = wrapper

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(self._original, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __reduce__(self) -> str:
        return str(self._original.__qualname__)

    # `os.supports_dir_fd` and its like are sets of the originals.
    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._original)

    def __subclasscheck__(self, subclass: type) -> bool:
        return issubclass(subclass, self._original)

    def __mro_entries__(self, _: object) -> tuple[type]:
        return (self._original,)

    def __or__(self, other: object) -> Any:
        return self._original | other

    def __ror__(self, other: object) -> Any:
        return other | self._original


def replace_everywhere(wrappers: Mapping[Any, Replacement]) -> None:
    """Wrap built-in functions in every loaded module, since many have done `from os import ...` already."""
    stand_ins = {original: StandIn(original, wrapper) for original, wrapper in wrappers.items()}
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType):
            namespace = object.__getattribute__(module, "__dict__")  # A lazy module would load itself.
            for name, value in list(namespace.items()):
                if type(value) is BuiltinFunctionType and value in stand_ins:
                    namespace[name] = stand_ins[value]


def wrap(module: object, dotted_name: str, wrapper: Replacement) -> None:
    """Wrap a function, a class or a method. One that this version of the library lacks is left out."""
    *path, name = dotted_name.split(".")
    owner: Any = module
    for part in path:
        owner = getattr(owner, part, None)
    original: Any = getattr(owner, name, None)
    if original is None:
        return
    if not isinstance(owner, type) or isinstance(inspect.getattr_static(owner, name), staticmethod):
        setattr(owner, name, StandIn(original, wrapper))
    else:
        setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))
