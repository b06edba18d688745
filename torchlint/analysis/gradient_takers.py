"""The project's models that take gradients as they run, for forces or to adapt, and so need grad to be on."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torchlint.analysis import libraries, traits
from torchlint.analysis.definitions import ClassDefinition
from torchlint.analysis.resolver import Resolver, TextFilter
from torchlint.project.index import FileIndex, FunctionIndex
from torchlint.project.lazy import cached_property
from torchlint.project.text_filters import may_call, may_follow
from torchlint.tables import names

_MAX_HELPERS = 3
_MAX_NESTING = 6
_NOT_HELPERS = ("forward", "backward", "__init__", "main")


class ClassName(NamedTuple):
    path: str
    name: str


class _Brief(NamedTuple):
    """The little that is kept of a function, so that a search of a large project holds none of its trees."""

    position: int
    name: str
    owner: str | None
    calls_backward: bool
    turns_grad_on: bool
    calls_on_self: frozenset[str]


_Found = tuple[str, _Brief]


def name_of(cls: ClassDefinition | None) -> ClassName | None:
    return ClassName(cls.file.path or "", cls.name) if cls else None


class GradientTakers:
    """Found from the index, since such a model is often behind a registry, or deeper than the walk goes."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver

    @cached_property
    def forwards(self) -> list[ClassName]:
        """The classes whose own `forward` does."""
        takers = [
            *self._survey("autograd", _takers_beside_grad, lambda text: may_call(text, "grad")),
            *self._survey("backward", _takers_beside_forward, _may_have_both),
        ]
        found = newest = list(filter(self._relies_on_caller, dict.fromkeys(takers)))
        for _ in range(_MAX_HELPERS):
            callers = {each: None for helper in newest for each in self._callers(*helper)}
            newest = [each for each in callers if each not in found and self._relies_on_caller(each)]
            found = [*found, *newest]
        return _owners(found, "forward")

    @cached_property
    def models(self) -> set[ClassName]:
        """Those, and the classes that are built from one."""
        found = newest = set(self.forwards)
        for _ in range(_MAX_NESTING):
            newest = set(_owners([each for cls in newest for each in self._calling(cls.name)], "__init__")) - found
            found = found | newest
        return found

    def _callers(self, path: str, helper: _Brief) -> Iterator[_Found]:
        name = helper.name
        if name in _NOT_HELPERS or names.is_training(name):
            return
        # A function that calls `backward` is mostly a training step, which no other file's model runs.
        if helper.calls_backward:
            callers = self._resolver.project.extract(path, _callers_of, name) or ()
            yield from ((path, each) for each in callers if not helper.owner or name in each.calls_on_self)
        elif not helper.owner or names.differentiates(name):
            yield from self._calling(name)
        else:
            for other, each in self._calling(name):
                if name in each.calls_on_self and self._resolver.are_related(
                    self._owner(path, helper), self._owner(other, each)
                ):
                    yield other, each

    def _calling(self, name: str) -> list[_Found]:
        return self._survey(name, _callers_of, lambda text: may_call(text, name))

    def _survey(self, word: str, query: Callable[[FileIndex, str], list[_Brief]], may_pass: TextFilter) -> list[_Found]:
        return [(path, each) for path, found in self._resolver.survey(word, query, may_pass).items() for each in found]

    def _owner(self, path: str, function: _Brief) -> ClassDefinition | None:
        file = self._resolver.file(path)
        return file.procedure_of(file.index.functions[function.position], None).owner if file else None

    def _relies_on_caller(self, found: _Found) -> bool:
        path, function = found
        return not function.turns_grad_on and not self._resolver.project.extract(path, libraries.is_test, path)


def _briefs(file: FileIndex, functions: list[FunctionIndex]) -> list[_Brief]:
    return [
        _Brief(
            file.functions.index(each),
            each.name,
            each.owner.name if each.owner else None,
            each.calls("backward"),
            each.has("enable_grad"),
            frozenset(traits.own_calls(each)),
        )
        for each in functions
    ]


def _callers_of(file: FileIndex, name: str) -> list[_Brief]:
    return _briefs(file, [each for each in file.functions_holding(name) if each.calls(name)])


def _takers(file: FileIndex) -> list[_Brief]:
    functions = [] if libraries.is_test(file, "") else file.functions_holding("backward", "grad")
    return _briefs(file, list(filter(traits.takes_gradients, functions)))


def _takers_beside_grad(file: FileIndex, _word: str) -> list[_Brief]:
    callers = filter(traits.calls_grad, file.functions_holding("grad"))
    return _takers(file) if any(not each.has("enable_grad") for each in callers) else []


def _takers_beside_forward(file: FileIndex, _word: str) -> list[_Brief]:
    return _takers(file) if file.named("forward") and file.calls("backward") else []


def _may_have_both(text: str) -> bool:
    return may_follow(text, "forward", "def") and may_follow(text, "backward", ".") and may_call(text, "backward")


def _owners(found: list[_Found], method: str) -> list[ClassName]:
    classes = (ClassName(path, each.owner) for path, each in found if each.owner and each.name == method)
    return [cls for cls in classes if not _is_loss(cls)]


def _is_loss(cls: ClassName) -> bool:
    place = cls.path.split(os.sep)[-2:]
    return names.is_regulariser(cls.name) or any(each in ("loss.py", "losses.py", "losses") for each in place)
