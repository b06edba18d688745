"""The settings in which a checkpoint would raise, or would recompute something else."""

from __future__ import annotations

import ast
from collections.abc import Sequence

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.definitions import Procedure
from torchlint.analysis.facts import Frame
from torchlint.analysis.subject import Subject
from torchlint.analysis.values import Container
from torchlint.fixes.shared import evaluation, replay, variables
from torchlint.fixes.shared.anatomy import Anatomy
from torchlint.fixes.shared.declined import require
from torchlint.project.index import FileIndex, Import
from torchlint.project.nodes import spelling
from torchlint.tables import torch_api

_TENSOR_ATTRIBUTES = torch_api.METADATA_ATTRIBUTES | torch_api.VIEW_ATTRIBUTES | {"data"}
_FLOAT_TYPES = ("bfloat16", "double", "dtype", "float", "float16", "float32", "float64", "half")
_COMPILED = "a checkpoint can fail under `torch.compile`"


def check_setting(subject: Subject) -> None:
    resolver, owner = subject.subjects.call_graph.resolver, subject.procedure.owner
    callers = evaluation.files_on_stack(subject)
    hooks = ("register_forward_hook", "register_forward_pre_hook")
    require(not any(file.index.uses(*hooks) for file in callers), "forward hooks would run twice")
    # The files that name the function's class may wrap it too.
    users = [file.index for file in (*callers, *(resolver.files_where(owner.name, FileIndex.has) if owner else ()))]
    require(not any(map(_scripts, users)), "TorchScript cannot compile a checkpoint")
    require(not any(map(_compiles, users)), _COMPILED)
    is_functional = resolver.survey("functional_call", FileIndex.calls)
    require(not is_functional, "recomputing would not see the weights that `functional_call` puts in")


def check_context_fn(subject: Subject) -> None:
    """One always raises under `torch.compile`, and a model from a registry may be compiled in any file."""
    require(not subject.subjects.call_graph.resolver.survey("compile", _compiles), _COMPILED)


def _spells(file: FileIndex, owner: str, name: str) -> bool:
    """Whether the file refers to `name` from torch's module `owner`."""
    owners = {bound for bound, each in file.imports if (each.attribute or each.module).rpartition(".")[2] == owner}
    spelt = {spelling(node) for part in file.parts(name) for node in part.nodes(ast.Attribute)}
    is_imported = any(each in (Import(owner, name), Import(f"torch.{owner}", name)) for _, each in file.imports)
    return is_imported or any(f".{each}".endswith(f".{bound}.{name}") for each in spelt for bound in {owner, *owners})


def _scripts(file: FileIndex) -> bool:
    return _spells(file, "jit", "script") or file.has("ScriptModule")


def _compiles(file: FileIndex, name: str = "compile") -> bool:
    """`model.compile()` needs no argument, unlike `re.compile` and Keras's. Trainers take a flag."""
    calls = (call for part in file.parts(name) for call in part.calls_of(name))
    is_method = any(not call.args and "loss" not in (each.arg for each in call.keywords) for call in calls)
    return is_method or _spells(file, "torch", name) or file.has("torch_compile")


def check_random_state(
    subject: Subject,
    frame: Frame,
    anatomy: Anatomy,
    inputs: Sequence[cst.BaseExpression],
    region: Sequence[cst.CSTNode] = (),
    callee: Procedure | None = None,
) -> None:
    """A checkpoint replays the generators of the devices that its positional tensors are on, and no others."""
    require(not anatomy.has_recurrent_dropout, "cuDNN keeps the state of an RNN's dropout, which cannot be replayed")
    if replay.may_draw(anatomy) or any(evaluation.draws(call) for node in region for call in evaluation.calls(node)):
        parameters = callee.node.params.params if callee and type(callee.node) is cst.FunctionDef else ()
        taken = [each.name.value for each in parameters if each.name.value != "self"]
        on_device = [
            node
            for at, node in enumerate(inputs)
            if _may_be_tensor(subject, frame, node)
            and all(_is_used_as_it_is(each, syntax.dotted(node) or "") for each in region)
            and (callee is None or at >= len(taken) or _is_used_as_it_is(callee.node, taken[at]))
        ]
        require(on_device, "the checkpoint would get no tensor on the module's device, and so replay other dropout")


def _may_be_tensor(subject: Subject, frame: Frame, node: cst.BaseExpression) -> bool:
    """Torch looks inside lists and dicts, but not inside what a tokenizer returns."""
    made = (type(node) is cst.Name and variables.definition(subject, node)) or node
    is_encoding = any(syntax.keyword(call, "return_tensors") for call in evaluation.calls(made))
    value = frame.values.get(node)
    is_picked = any(type(each) is cst.Subscript for each in syntax.walk(made)) or "input_ids" in syntax.words(made)
    held = value.contents if type(value) is Container else [value]
    return not all(map(evaluation.is_plain, held)) and (is_picked or not is_encoding)


def _is_used_as_it_is(code: cst.CSTNode, name: str) -> bool:
    """Whether the code neither moves the variable to a device, nor takes tensors out of it as out of a record."""
    for node in syntax.walk(code):
        if type(node) is cst.Call and syntax.last_name(node) in ("to", "cuda"):
            is_cast = len(node.args) == 1 and syntax.last_name(node.args[0].value).endswith(_FLOAT_TYPES)
            indices = (each for each in syntax.walk(node.func) if type(each) is cst.SubscriptElement)
            is_moved = variables.root(node) == name or any(name in variables.names(each) for each in indices)
            if is_moved and not is_cast:
                return False
        is_unpacked = type(node) is cst.Arg and node.star == "**"
        is_keyed = type(node) is cst.Subscript and type(getattr(node.slice[0].slice, "value", None)) is cst.SimpleString
        if (is_unpacked or is_keyed) and syntax.is_name(getattr(node, "value", None), name):
            return False
    called = {call.func for call in evaluation.calls(code)}
    fields = (each for each in syntax.walk(code) if type(each) is cst.Attribute and each not in called)
    return all(each.attr.value in _TENSOR_ATTRIBUTES for each in fields if syntax.is_name(each.value, name))
