"""Summaries of the models whose forward only computes a tensor, so that a caller need not walk them.

What each function does is read from its index once for a run. A model's summary joins those of its parts.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from torchlint.analysis import traits
from torchlint.analysis.definitions import ClassDefinition, Procedure, Variable
from torchlint.analysis.resolver import Lineage, Resolver, Target
from torchlint.analysis.values import Class, Container, Data, Foreign, Instance, Mark, Value
from torchlint.project import nodes
from torchlint.project.index import Index, memoised
from torchlint.tables import frameworks, torch_api

_SPECIAL_PARTS = ("grad", "backward", "detach", "inference_mode", "hook", "freez", "checkpoint", "autocast")
_MANY_RESULTS = torch_api.SPLITS | torch_api.WITH_INDICES | torch_api.WITH_INDICES_BY_DIMENSION
_SPECIAL_METHODS = torch_api.TO_PYTHON | (torch_api.DISCRETE - {"all", "any"}) | {"data", "sample", "eval", "train"}
_SPECIAL_LAYERS = torch_api.PAIR_LAYERS | torch_api.FAST_PATH_LAYERS
# In nodes of the syntax tree: some 150 lines.
_LARGE_LAYER = 1_200
_COLLECTIONS = frozenset({"list", "tuple", "dict", "set", *_MANY_RESULTS})


@dataclass(frozen=True)
class Summary:
    """A forward that returns one tensor with a graph, keeps nothing, and leaves the grad mode alone."""

    layers: int
    """How many layers with weights it builds, where a loop counts for several."""

    @property
    def is_deep(self) -> bool:
        return self.layers > 1


@memoised
def _only_builds(code: Index) -> bool:
    is_looked_up = code.calls("getattr") or any(
        each.endswith((")", "]")) for each in code.callees if not each.startswith("self.")
    )
    return not (is_looked_up or code.mentions(*_SPECIAL_PARTS) or code.has("eval", *_SPECIAL_LAYERS))


@memoised
def _only_computes(code: Index) -> bool:
    if not _only_builds(code) or not code.attributes.isdisjoint(_SPECIAL_METHODS) or traits.kept_on_self(code):
        return False
    returned = [each.value for each in code.nodes(ast.Return)]
    variables = {each.id for each in returned if type(each) is ast.Name}
    assigned = [write.value for write in code.writes if getattr(write.target, "id", None) in variables]
    return not code.nodes(ast.Global, ast.Yield) and all(map(_may_be_one_tensor, (*returned, *assigned)))


@memoised
def _minds_grad(code: Index) -> bool:
    return traits.takes_gradients(code) or code.mentions("no_grad", "enable_grad", "grad_enabled", "inference_mode")


def _may_be_one_tensor(node: ast.expr | None) -> bool:
    if type(node) is ast.Call:
        name = nodes.last_name(node)
        return name not in _COLLECTIONS and not name[:1].isupper()
    return isinstance(node, (ast.Name, ast.BinOp, ast.Subscript))


@memoised
def _layers(code: Index) -> int:
    built = (nodes.spelling(call.func) for call in code.nodes(ast.Call))
    layers = (each.rpartition(".")[2] for each in built if frameworks.builds_module(each))
    count = sum(
        not torch_api.is_stateless_layer(name) and name != "Sequential" and name not in torch_api.MODULE_CONTAINERS
        for name in layers
    )
    return 2 * count if code.has_loop else count


@memoised
def _outer_names(code: Index) -> list[str]:
    """The functions, classes and variables from outside that it calls, or may pass on."""
    local = code.assigned | {each.arg for each in code.nodes(ast.arg)} | set(code.defined)
    spelt = {callee.partition("(")[0].partition("[")[0] for callee in code.callees} | code.variables
    return sorted(name for name in spelt if name and name.partition(".")[0] not in local)


class Summaries:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._classes: dict[ClassDefinition, int | None] = {}
        self._large_layers: dict[ClassDefinition, bool] = {}
        self._named: dict[Procedure, list[tuple[str, Target | None]]] = {}

    def of(self, module: Instance) -> Summary | None:
        """None if it has to be walked: it does more than compute, or the caller has touched its parts."""
        given = module.made_with.values if module.made_with else []
        counts = [] if module.fields else [self._of_class(module.lineage), *map(self._of_argument, given)]
        layers = _total(counts)
        return Summary(layers) if layers else None

    def is_large_layer(self, lineage: Lineage) -> bool:
        """Whether its forward leads to much code, none of which takes gradients or switches them off."""
        cls = lineage.classes[0]
        if cls not in self._large_layers:
            reached = [each.index for each in self._reached(lineage, "forward")]
            is_large = sum(code.size for code in reached) > _LARGE_LAYER
            self._large_layers[cls] = is_large and not any(map(_minds_grad, reached))
        return self._large_layers[cls]

    def _of_argument(self, value: Value) -> int | None:
        if type(value) is Class:
            return _twice(self._of_class(self._resolver.lineage(value.definition)))
        if type(value) is Container:
            return 0 if all(isinstance(each, Data) and not each.has(Mark.MODULE) for each in value.contents) else None
        return 0 if isinstance(value, (Data, Foreign)) and not value.has(Mark.MODULE) else None

    def _of_class(self, lineage: Lineage) -> int | None:
        """The number of its layers, if it only computes."""
        cls = lineage.classes[0]
        if cls not in self._classes:
            self._classes[cls] = 0  # A model may hold others of its own class.
            is_torchs = lineage.is_module and all(base.endswith(".Module") for base in lineage.unseen_bases)
            if is_torchs and lineage.method("forward") and not lineage.method("__call__"):
                self._classes[cls] = _total(self._parts(lineage))
            else:
                self._classes[cls] = None
        return self._classes[cls]

    def _parts(self, lineage: Lineage) -> Iterator[int | None]:
        for entry, is_plain in (("forward", _only_computes), ("__init__", _only_builds)):
            for procedure in self._reached(lineage, entry):
                code = procedure.index
                yield _layers(code) if is_plain(code) and not procedure.is_placeholder else None
                for name, target in self._targets(procedure):
                    if isinstance(target, ClassDefinition) and target not in lineage.classes:
                        layers = self._of_class(self._resolver.lineage(target))
                        yield _twice(layers) if code.has_loop else layers
                    elif name in code.callees and (isinstance(target, Variable) or _is_unknown(target)):
                        yield None

    def _reached(self, lineage: Lineage, entry: str) -> Iterator[Procedure]:
        """The methods by that name, and the methods and functions that they lead to."""
        reached = _methods(lineage, entry)
        for procedure in reached:
            yield procedure
            called = [each for name in sorted(traits.own_reads(procedure.index)) for each in _methods(lineage, name)]
            called += [target for _, target in self._targets(procedure) if isinstance(target, Procedure)]
            reached += [each for each in dict.fromkeys(called) if each not in reached]

    def _targets(self, procedure: Procedure) -> list[tuple[str, Target | None]]:
        if procedure not in self._named:
            names = _outer_names(procedure.index)
            self._named[procedure] = [(name, self._resolver.dotted(procedure.file, name)) for name in names]
        return self._named[procedure]


def _methods(lineage: Lineage, name: str) -> list[Procedure]:
    return [cls.methods[name] for cls in lineage.classes if name in cls.methods]


def _is_unknown(target: object) -> bool:
    return target is None or (isinstance(target, str) and target.partition(".")[0] not in frameworks.PLAIN_PACKAGES)


def _twice(layers: int | None) -> int | None:
    return layers and 2 * layers


def _total(counts: Iterator[int | None] | list[int | None]) -> int | None:
    total = 0
    for count in counts:
        if count is None:
            return None
        total += count
    return total
