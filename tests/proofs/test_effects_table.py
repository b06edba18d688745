"""Runs the rows of `tables/effects.py` against real torch.

An operation is called in each spelling with each of many argument lists, and every call that it accepts must agree
with its row. Many of the lists ask for no change at all, which is when an operation may hand back its operand.
"""

import contextlib
import inspect
import pkgutil
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from torchlint.proofs.libraries import modules
from torchlint.tables import effects, torch_api
from torchlint.tables.effects import Effects, Returns

pytestmark = pytest.mark.filterwarnings("ignore")

OPERANDS = {
    "v": lambda: torch.rand(2, requires_grad=True) * 0.5,
    "m": lambda: (torch.rand(2, 2, requires_grad=True) + torch.eye(2)) * 0.5,
    "b": lambda: torch.rand(2, 2, 2, requires_grad=True) * 0.5,
    "im": lambda: torch.rand(2, 2, 2, 2, requires_grad=True) * 0.5,
    "vol": lambda: torch.rand(2, 2, 2, 2, 2, requires_grad=True) * 0.5,
    "z": lambda: torch.rand(2, 2, dtype=torch.cfloat, requires_grad=True) * 0.5,
    "c": lambda: torch.rand(2),
    "i": lambda: torch.tensor([0, 1]),
    "ii": lambda: torch.tensor([[0, 1], [1, 0]]),
    "mask": lambda: torch.tensor([[True, False], [True, True]]),
    "sparse": lambda: torch.eye(2).to_sparse().requires_grad_() * 2,
    "array": lambda: torch.ones(2).numpy(),
}
# Separated by `;`. Each name stands for a new tensor.
ARGUMENTS = """
    v; m; b; im; vol; z; c; i; ii; mask; sparse; array; v[0]; [m]; [v]; [m, m]; [v, v]; [1.0]; [1]
    2; 0, 2; 2, 2; 0, 1, 2; (2,), 1.0; 'ij->ij', m; m, c, c; m, c, c, v, v, True
    m, 0; m, 1; m, 2; m, 0.0; m, 0.5; v, 1; b, 1; b, 2; b, 0.0; im, 1; im, 2; im, 0.0; vol, 1; vol, 2; vol, 0.0; i, 2
    m, m; c, v; m, v; v, v; b, b; im, im; vol, vol; m, i; m, ii; m, mask; ii, m; i, i; ii, ii; mask, mask; sparse, m
    m, (); m, (0,); m, (0, 0); m, (0, 1); m, (1, 1); m, (2, 2); b, (2,); m, torch.float; m, 'cpu'
    m, 0, 0; m, 0, 1; m, 1, 0; m, 0, 2; m, 0, (1, 2); m, 0, 0, 2; m, 0, 1, 1; m, (2, 2), (2, 1); 0, 2, (2,); b, 1, 1
    m, m, m; m, m, 0.5; v, m, v; m, v, v; m, b, b; b, b, b; mask, m, m; m, mask, m; m, mask, 0.0; m, m, i; v, v, v
    m, 0, i; m, 0, ii; m, 0, i, m; m, 0, i, 0.0; m, 0, ii, m; m, 0, ii, m, 'sum'; m, (i,), m
    torch.cat([v, v])[:3], torch.cat([v, v])[:3]; b, (2, 2), 1; im, 2, None, 'bilinear'; im, None, 1.0; m, (2,), v, v
"""
CALLS = [compile(f"[{each}]", "", "eval") for line in ARGUMENTS.strip().splitlines() for each in line.split(";")]
ELSEWHERE = {"cuda", "pin_memory", "rearrange", "reduce", "multi_head_attention_forward", "eig", "stft"}
"""They need a GPU, einops or more arguments than are tried here. Their rows allow the most."""
NAMESPACES = ("torch.nn.functional", "torch.linalg", "torch.fft", "torch.special")


class _Operands(dict):
    def __missing__(self, name):
        return OPERANDS[name]()


def tensors_in(value):
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def shares_memory(one, other):
    are_dense = one.layout == other.layout == torch.strided
    return one is other or (are_dense and one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr())


def accepted_calls(function):
    """The arguments, the result and the operands that were changed, for each list that it takes."""
    torch.manual_seed(0)
    for call in CALLS:
        arguments = eval(call, {"torch": torch}, _Operands())
        before = [(each, each._version, each.detach().clone()) for each in tensors_in(arguments)]
        try:
            result = function(*arguments)
        except Exception:
            continue
        changed = [now for now, at, then in before if now._version != at or not (now.is_sparse or now.equal(then))]
        yield arguments, result, changed


def faults(name, kind, arguments, result, changed):
    operands, results = tensors_in(arguments), tensors_in(result)
    is_one, is_pair = isinstance(result, torch.Tensor), isinstance(result, tuple) and len(result) == 2
    has_graph = any(each.requires_grad for each in results)
    is_shared = any(shares_memory(one, other) for one in results for other in operands)
    if changed and (name not in effects.UPDATES_STATISTICS or any(each is operands[0] for each in changed)):
        yield "changes an operand"
    if is_shared and kind not in (Returns.ALIAS, Returns.ALIASES, Returns.DETACHED):
        yield "shares an operand's memory"
    if has_graph and not any(each.requires_grad for each in operands):
        yield "makes a graph"
    if has_graph and kind in (Returns.NO_GRAPH, Returns.DETACHED) and name not in torch_api.LEGACY_FACTORIES:
        yield "keeps a graph"
    if has_graph and name in torch_api.FIRST_OPERAND_ONLY and not operands[0].requires_grad:
        yield "takes a later operand's graph"
    is_floating = is_one and (result.is_floating_point() or result.is_complex())
    has_floating_input = isinstance(arguments[0], torch.Tensor) and arguments[0].is_floating_point()
    stays_floating = kind in effects.KEEP_FLOATING and has_floating_input and name not in effects.CASTS | {"to"}
    if is_one and not is_floating and (stays_floating or (name in effects.FLOATING and not is_shared)):
        yield "gives whole numbers"
    if is_floating and name in effects.WHOLE | torch_api.DISCRETE:
        yield "gives floating numbers"
    is_indexed = is_pair and len(results) == 2 and not result[1].requires_grad
    has_shape = {
        Returns.ALIASES: isinstance(result, tuple | list),
        Returns.WITH_INDICES: is_indexed,
        Returns.NEW_OR_WITH_INDICES: is_indexed or is_one,
        Returns.NEW_OR_SEVERAL: bool(results),
        Returns.SCALAR: not results,
        Returns.DATA: not results,
    }
    if not has_shape.get(kind, is_one or (name == "type" and isinstance(result, str))):
        yield f"returns a {type(result).__name__}"


def wrong_rows(rows):
    """For (name, kind, function) rows: what is wrong with them, and the names of those that ran."""
    wrong, ran = set(), set()
    for name, kind, function in rows:
        for arguments, result, changed in accepted_calls(function):
            ran.add(name)
            last_before_flags = 1 if "adaptive_max" in name else effects.IN_PLACE_POSITIONS.get(name, len(arguments))
            if len(arguments) <= last_before_flags + 1:
                wrong.update(f"{name} ({kind.name}) {each}" for each in faults(name, kind, arguments, result, changed))
    return sorted(wrong), ran


def test_operations_return_what_their_rows_say():
    homes = (torch, torch.Tensor, F, nn.utils.rnn)
    wrong, ran = wrong_rows(
        (name, kind, getattr(home, name))
        for name, kind in effects.OPERATIONS.items()
        for home in homes
        if callable(getattr(home, name, None)) and name not in ELSEWHERE
    )
    assert not wrong, "\n".join(wrong)
    assert effects.OPERATIONS.keys() - ran == ELSEWHERE


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_a_namespace_of_operations_holds_nothing_else(namespace):
    members = dict(vars(pkgutil.resolve_name(namespace)))
    wrong, ran = wrong_rows(
        (name, effects.result_of(f"{namespace}.{name}"), member)
        for name, member in members.items()
        if inspect.isroutine(member) and name.strip("_") == name and name not in effects.OPERATIONS
        if not name.startswith(("assert_", "has_torch_function"))  # Helpers that the module happens to import.
        if effects.effects_of(f"{namespace}.{name}") is Effects.OPERATION
    )
    assert not wrong, "\n".join(wrong)
    assert len(ran) > 10


def test_the_check_notices_a_wrong_row():
    rows = [("t", Returns.NEW, torch.t), ("exp", Returns.NO_GRAPH, torch.exp), ("neg", Returns.ALIAS, torch.neg_)]
    assert wrong_rows(rows)[0] == [
        "exp (NO_GRAPH) keeps a graph",
        "neg (ALIAS) changes an operand",
        "t (NEW) shares an operand's memory",
    ]


def test_the_names_of_python_and_torch_exist():
    listed = {*effects._EFFECTS, *effects._ALIASES, *effects.SCALAR_NAMES, *effects.SCALAR_FUNCTIONS}
    missing = set()
    for name in (
        listed
        | effects.FLOATING_TYPES
        | effects.WHOLE_TYPES
        | effects.TRANSPARENT
        | effects.PLAIN_BASES
        | effects.UNIFORM
    ):
        if name.partition(".")[0] in {"torch", *sys.stdlib_module_names} - {"imp"}:
            try:
                pkgutil.resolve_name(name)
            except (AttributeError, ImportError):
                missing.add(name)
    assert missing <= {"torch.utils.tensorboard"}  # It imports another package.
    assert all(hasattr(torch.Tensor, name) for name in effects.FILLING_METHODS | effects.RESHAPING_METHODS)
    assert all(hasattr(torch.Tensor, name) for name in effects.ARRAY_METHODS | effects.SCALAR_ATTRIBUTES)
    assert all(hasattr(nn.Module, name) or hasattr(nn.LSTM, name) for name in effects.MODULE_CHORES)


def test_every_public_method_of_a_module_is_followed_or_unknown():
    public = {name for name, member in vars(nn.Module).items() if callable(member) and not name.startswith("_")}
    assert public - modules.METHODS - effects.OTHER_MODULE_MEMBERS == {"extra_repr", "forward"}


def test_a_class_that_overrides_a_private_method_of_a_module_is_out_of_sight():
    private = {name for name, member in vars(nn.Module).items() if callable(member) and name.startswith("_")}
    assert {name for name in private if not name.endswith("__")} <= effects.MODULE_INTERNALS


LAYERS = {name: cls for name, cls in vars(nn).items() if isinstance(cls, type) and issubclass(cls, nn.Module)}


def test_every_inplace_flag_has_its_position():
    positions = {}
    for name, member in {**LAYERS, **vars(F)}.items():
        with contextlib.suppress(TypeError, ValueError):
            parameters = list(inspect.signature(member).parameters)
            if not name.startswith("_"):
                positions[name] = parameters.index("inplace") - (name not in LAYERS)
    assert positions == effects.IN_PLACE_POSITIONS


def made_layers(name):
    for arguments in ((), (0,), (1,), (2,), (0.0,), (1, 1), (2, 2), (0, 0.0), (2, 2, 1), (1, (1, 2)), (2, 2, [1])):
        with contextlib.suppress(Exception):
            yield LAYERS[name](*arguments)


def test_weightless_layers_have_no_weights():
    weightless = [name for name in LAYERS if effects.is_weightless(name)]
    layers = {name: list(made_layers(name)) for name in weightless}
    assert all(layers.values())
    assert not [name for name in weightless if any(list(each.parameters()) for each in layers[name])]


def test_only_the_listed_layers_hand_back_their_input():
    found = set()
    for name in LAYERS.keys() - effects.LAYER_CONTAINERS - {"DataParallel"}:
        for layer in made_layers(name):
            for operand in [OPERANDS[each]() for each in ("m", "b", "im", "vol")]:
                with contextlib.suppress(Exception):
                    is_shared = any(shares_memory(operand, each) for each in tensors_in(layer.eval()(operand)))
                    found |= {name} if is_shared and not getattr(layer, "inplace", False) else set()
    assert found == effects.ALIASING_LAYERS & LAYERS.keys()


@pytest.mark.parametrize("name", sorted(effects.SAVES_FOR_BACKWARD))
def test_a_second_backward_pass_raises(name):
    function = LAYERS[name]() if name in LAYERS else getattr(F, name, None) or getattr(torch, name)
    operand = torch.rand(2, 2, requires_grad=True)
    target = torch.tensor([0, 1]) if "nll" in name.lower() else torch.rand(2, 2)
    result = function(operand) if name == "square" else function(operand, target)
    result.sum().backward()
    with pytest.raises(RuntimeError, match="a second time"):
        result.sum().backward()


def test_every_flag_for_indices_has_its_position():
    positions = {}
    for name, member in {**LAYERS, **vars(F)}.items():
        with contextlib.suppress(TypeError, ValueError):
            position = list(inspect.signature(member).parameters).index("return_indices") - (name not in LAYERS)
            positions[name.strip("_").removesuffix("_with_indices")[:-2]] = position
    assert positions == effects.INDICES_POSITIONS
