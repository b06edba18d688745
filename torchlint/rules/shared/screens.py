"""Tests on a function's sketch that rule findings out, so that most functions are never parsed."""

from __future__ import annotations

import re

from torchlint.analysis.sketch import Sketch, loops
from torchlint.analysis.tables import frameworks, names

_BACKWARD = (".backward", "manual_backward(", "autograd.grad(", " grad(", "set_grad_enabled")
_BACKWARD_OR_HOOK = (*_BACKWARD, *(f"def {hook}(" for hook in sorted(frameworks.TRAINING_HOOKS)))
_STEPS = ("step", "train", "update", "learn", "fit", "run")
_STEP_CALL = re.compile(r"[\w.]*(?:step|learn)|(?:[\w.]*[._])?train(?:_\w+)?|(?:self\.)?_?(?:update|fit|run)(?:_\w+)?")
_ADDS = re.compile(r"[-+]=|\.(?:append|appendleft|extend|insert|add|put|update|setdefault|add\w*_|lerp_|copy_)\(")
_WRITES = re.compile(r"\][ \t]*=(?!=)")
_ASSIGNMENT = re.compile(r"^[ \t\f]*([\w.]+)[ \t]*=(?!=)((?:.*[(\[,\\]\n|.*\n(?=[ \t]*[-+*/]))*.*)", re.MULTILINE)
_ADDS_TO_SELF = re.compile(
    r"self\.[\w.]+(?:\[.*?\])*(?:\.\w+_\(.*\))?"
    r"(?:[ \t]*[-+]=|\.(?:append\w*|extend|insert|update|add\w*|lerp_|copy_)\()"
    r"|self\.[\w.]+\[.*\][ \t]*=(?!=)"
)
_COUNTS = re.compile(r"(?:\+= 1|\.add_\(1\))(?=[ \t]*(?:[#\n]|$))")
_TARGETS = re.compile(r"[\n;:][ \t\f]*((?:\(?[\w.]+\)?, *)*\(?[\w.]+\)?)[ \t]*=[^=]")
_INDEXED = re.compile(r"(?:^|[:;])[ \t\f]*([\w.]+)\[(?!['\"])[^=]*\][ \t\\\n]*[-+*/]?=(?!=)", re.MULTILINE)
_TENSOR_MAKER = re.compile(r"(?<!np\.)(?:zeros|empty|ones|full|eye|rand|Tensor\(|tensor\(|\.new|clone\(|\.to\(|self\.)")
_SETS_OWN = re.compile(r"self\.[\w.]+[ \t]*=(?!=)")
_DETACHES = (".detach(", ".data")
_TO_PYTHON = (".detach(", ".item(", ".data)", ".data,", "argmax", "argmin", ".numpy(", ".tolist(")
_TO_NUMBERS = (
    *(".data", "argsort", ".topk(", "max(", "min(", "float(", "int(", "multinomial", ".sample(", ".long("),
    *("no_grad", " > ", " < ", " >= ", " <= "),
)
_MODEL_ARGUMENT = re.compile(r"[=(,] ?\w*(?:model|net)[,)](?!\s*(?:->|:))")
_ITERABLE = re.compile(r"for .* in (.*)")
_PICKED = re.compile(r"(\w+) = self\.\w+\[\w+\]\n")
_SERVERS = frameworks.SERVER_PACKAGES | {"gradio"}
_SWITCHED_OFF = re.compile(r"[ \t]*(?:@.*\n[ \t]*)*@(?:\w+\.)?(?:no_grad|inference_mode)\b")


def has_loop(sketch: Sketch) -> bool:
    return bool(sketch.repeated)


def _folds(text: str, prefix: str = "") -> bool:
    """`x = ... x ...` with something added or multiplied."""
    return any(
        name.startswith(prefix) and name in value and any(sign in value for sign in ("+", "cat(", "lerp", "add("))
        for name, value in _ASSIGNMENT.findall(text)
    )


def _stores(text: str) -> bool:
    return bool(_ADDS.search(text) or _WRITES.search(text)) or " for " in text or "\tfor " in text or _folds(text)


def _stores_on_self(sketch: Sketch) -> bool:
    text = _COUNTS.sub("", sketch.text)
    return "self." in text and bool(_ADDS_TO_SELF.search(text) or (_SETS_OWN.search(text) and _folds(text, "self.")))


def _takes_gradients(sketch: Sketch) -> bool:
    training = sketch.file.having(*_BACKWARD_OR_HOOK)
    may_be_one = sketch.name in training or not sketch.name
    return may_be_one and (sketch.has(*_BACKWARD_OR_HOOK) or sketch.calls_any(training))


def _runs_steps(sketch: Sketch) -> bool:
    """Whether steps can leave something behind here. A `main` that only calls `train` once is not such a place."""
    if not _takes_gradients(sketch):
        return False
    if sketch.has(*_BACKWARD_OR_HOOK, "loss", "global ") or _stores_on_self(sketch):
        return True
    called = {callee.rpartition(".")[2] for callee in sketch.repeated_calls}
    return not called.isdisjoint(sketch.file.having(*_BACKWARD_OR_HOOK)) or sketch.runs_model(sketch.repeated_calls)


def may_store(sketch: Sketch) -> bool:
    if _runs_steps(sketch):
        return has_loop(sketch) or _stores(sketch.text) or any(map(_stores_on_self, sketch.helpers(sketch.calls)))
    if "register_forward" in sketch.text or is_forward_hook(sketch.name, sketch.file.file.text):
        return _stores(sketch.text)
    if sketch.name == "__init__" or _SWITCHED_OFF.match(sketch.text):
        return False
    if sketch.name == "forward" or "def forward" in sketch.text:
        return any(map(_stores_on_self, (sketch, *sketch.helpers(sketch.calls))))
    if sketch.has("loss", *_STEPS) and has_loop(sketch) and _may_train(sketch) and _stores(sketch.repeated):
        return True
    return _stores_on_self(sketch) and (sketch.has("loss") or sketch.runs_model(sketch.calls))


def _may_train(sketch: Sketch) -> bool:
    """Whether a loop may run a training step that is in another file."""
    return "loss" in sketch.repeated or any(map(_STEP_CALL.fullmatch, sketch.repeated_calls))


def is_forward_hook(name: str, text: str) -> bool:
    """Whether the file with this `text` may register the function `name` as a forward hook."""
    if "register_forward" not in text:
        return False
    return name == "__call__" or bool(re.search(rf"register_forward\w+\(\s*[\w.]*\b{name}\b", text))


def may_carry_state(sketch: Sketch) -> bool:
    if _runs_steps(sketch):
        return has_loop(sketch) or any(map(_renews_own_state, (sketch, *sketch.helpers(sketch.calls))))
    return sketch.name == "forward" and _renews_own_state(sketch)


def _renews_own_state(sketch: Sketch) -> bool:
    """Whether it both reads and sets an attribute, other than a cache."""
    text = sketch.text
    assigned = re.findall(r"self\.\w+", " ".join(_TARGETS.findall(text))) if "self." in text else ()
    return any(text.count(name) > assigned.count(name) and "cache" not in name for name in assigned)


def may_infer(sketch: Sketch) -> bool:
    if _SWITCHED_OFF.match(sketch.text):
        return False
    if sketch.has(".eval()", ".train(False"):
        return True
    if sketch.name in frameworks.GRAD_OFF_HOOKS:
        return False
    if sketch.name == "forward":
        return sketch.has(*_DETACHES, "argmax", "no_grad") and bool(sketch.possible_modules(sketch.calls))
    file = sketch.file
    is_named = names.is_inference(sketch.name) or (
        sketch.text.count("def ") > 1 and any(map(names.is_inference, sketch.names))
    )
    if is_named or _has_held_out_loop(sketch) or not _SERVERS.isdisjoint(file.file.imported_packages):
        is_passed_on = bool(_MODEL_ARGUMENT.search(sketch.text))
        return is_passed_on or bool(sketch.possible_modules(sketch.calls)) or sketch.runs_model(sketch.calls)
    if sketch.name == "__init__" and not file.has_eval_mode:
        return False
    if not sketch.name:
        return sketch.uses_model or bool(sketch.possible_modules(sketch.calls)) or sketch.runs_model(sketch.calls)
    if sketch.has(*_TO_PYTHON):
        return bool(sketch.possible_modules(sketch.calls)) or sketch.runs_model(sketch.calls)
    return (file.has_eval_mode or sketch.has(*_TO_NUMBERS)) and sketch.runs_model(sketch.calls)


def _has_held_out_loop(sketch: Sketch) -> bool:
    iterables = _ITERABLE.findall(sketch.text) if sketch.has("val", "test", "dev_") else ()
    return any(names.is_held_out_data(word) for each in iterables for word in re.findall(r"\w+", each))


def may_repeat(sketch: Sketch) -> bool:
    if sketch.name == "__init__" or not has_loop(sketch) or _SWITCHED_OFF.match(sketch.text):
        return False
    text, is_training = sketch.repeated, _runs_steps(sketch)
    # The module of one iteration is not that of the next.
    targets = set(re.findall(r"\w+", " ".join(re.findall(r"for\b(.*?)\bin\b", text))))
    targets.update(_PICKED.findall(text))
    calls = {each for each in sketch.repeated_calls if each.removesuffix(".forward") not in {*targets, "]", ""}}
    if is_training or sketch.runs_model(calls):
        return _stores(text)
    if not (sketch.name == "forward" or sketch.has("loss", "stack(", "cat(")):
        return False
    layers = [each.rpartition(".")[2] for each in sketch.possible_modules(calls)]
    has_model = any(
        not names.is_loss(name) and (not names.is_operation(name) or _is_stack(sketch, name)) for name in layers
    )
    in_helper = sketch.name == "forward" or sketch.has("loss")
    return (
        has_model or (in_helper and any(each.possible_modules(each.calls) for each in sketch.helpers(calls)))
    ) and _stores(text)


def _is_stack(sketch: Sketch, name: str) -> bool:
    return f"{name} = nn.Sequential(" in sketch.file.file.text


def feeds_itself(sketch: Sketch, functions: frozenset[str]) -> bool:
    """Whether a loop has `x = function([... x ...])`."""
    if not sketch.has("cat(", "stack(", "concatenate("):
        return False
    text = sketch.repeated
    pattern = (
        rf"([\w.]+)[ \t]*=[^=;:]*?\b(?:{'|'.join(functions)})\(\s*[\[(](?:[^\n]*\n){{0,3}}?[^\n]*?(?<![\w.])\1\s*[,\])]"
    )
    is_one_loop = len(re.findall(r"\b(?:for|while)\b", text)) == 1
    return any(not (is_one_loop and _is_read_elsewhere(name, text)) for name in re.findall(pattern, text))


def _is_read_elsewhere(name: str, loop: str) -> bool:
    """Whether a whole line without a concatenation passes the tensor to a call."""
    passes = re.compile(rf"^[ \t]*[\w., ]+ = [\w.\[\]]+\((?:[\w.]+, )*{re.escape(name)}[,).].*", re.MULTILINE)
    return any("cat" not in line and "stack" not in line for line in passes.findall(loop))


def writes_in_nested_loops(sketch: Sketch) -> bool:
    """Whether something that may be a tensor is assigned by index inside two loops."""
    if sketch.text.count("for ") + sketch.text.count("while ") < 2 or _SWITCHED_OFF.match(sketch.text):
        return False
    inner = "\n".join(each for outer in loops(sketch.text) for each in loops(outer[1:].partition("\n")[2]))
    for name in set(_INDEXED.findall(inner)):
        made = re.findall(rf"{re.escape(name)}\b[\w, :.]*=(?!=)(.*)", sketch.text)
        is_indexed_twice = bool(re.search(rf"{re.escape(name)}\[[^\n=]*(?:,|\]\[|[-+*])", inner))
        if any(_TENSOR_MAKER.search(value) for value in made) or (not made and is_indexed_twice):
            return True
    return False
