"""Tests on a function's sketch that rule findings out, so that most functions are never parsed."""

from __future__ import annotations

import re

from torchlint.analysis.sketch import Sketch, callees, loops
from torchlint.analysis.tables import frameworks, names

_BACKWARD = ("backward(", "autograd.grad(", " grad(", "set_grad_enabled", *frameworks.TRAINING_HOOKS)
_TRAINING = ("loss", "epoch", "optimizer.", "step(", "train(", "train_", "batch(", "update(")
_ADDS = re.compile(r"[-+]=|\.(?:append|appendleft|extend|insert|add|put|update|setdefault|add\w*_|lerp_|copy_)\(")
_WRITES = re.compile(r"\][ \t]*=(?!=)")
_ASSIGNMENT = re.compile(r"^[ \t\f]*([\w.]+)[ \t]*=(?!=)((?:.*[(\[,\\]\n|.*\n(?=[ \t]*[-+*/]))*.*)", re.MULTILINE)
_ADDS_TO_SELF = re.compile(
    r"self\.[\w.]+(?:\[.*?\])*(?:\.\w+_\(.*\))?"
    r"(?:[ \t]*[-+]=|\.(?:append\w*|extend|insert|update|add\w*|lerp_|copy_)\()"
    r"|self\.[\w.]+\[.*\][ \t]*=(?!=)"
)
_SETS_SELF = re.compile(r"(self\.\w+)\b(?=[\w., \t()]*=(?!=))")
_INDEXED = re.compile(r"(?:^|[:;])[ \t\f]*([\w.]+)\[(?!['\"])[^=]*\][ \t\\\n]*[-+*/]?=(?!=)", re.MULTILINE)
_PYTHON_CONTAINER = re.compile(r"\s*(?:[\[{]|(?:collections\.)?(?:dict|list|defaultdict|OrderedDict)\(|(?:np|numpy)\.)")
_SETS_OWN = re.compile(r"self\.[\w.]+[ \t]*=(?!=)")
_DETACHES = (".detach(", ".data")
_TO_NUMBERS = (
    *(*_DETACHES, ".item(", ".numpy(", ".tolist(", "argm", "argsort", ".topk(", "max(", "min(", "float(", "int("),
    *("multinomial", ".sample(", ".long(", "no_grad", " > ", " < ", " >= ", " <= "),
)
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
    text = sketch.text
    return "self." in text and bool(_ADDS_TO_SELF.search(text) or (_SETS_OWN.search(text) and _folds(text, "self.")))


def _takes_gradients(sketch: Sketch) -> bool:
    return sketch.has(*_BACKWARD) or sketch.calls_any(sketch.file.having(*_BACKWARD))


def may_store(sketch: Sketch) -> bool:
    if _takes_gradients(sketch):
        return has_loop(sketch) or _stores(sketch.text) or any(map(_stores_on_self, sketch.helpers(sketch.calls)))
    if sketch.name == "__init__" or _SWITCHED_OFF.match(sketch.text):
        return "register_forward" in sketch.text
    if "forward" in sketch.names:
        return _stores_on_self(sketch) or any(map(_stores_on_self, sketch.helpers(sketch.calls)))
    if _is_hook(sketch):
        return _stores(sketch.text)
    if sketch.has(*_TRAINING) and any(word in sketch.repeated for word in _TRAINING) and _stores(sketch.repeated):
        return True
    return _stores_on_self(sketch) and (sketch.has("loss") or sketch.runs_model(sketch.calls))


def _is_hook(sketch: Sketch) -> bool:
    text = sketch.file.file.text
    return "register_forward" in sketch.text or (
        "register_forward" in text and bool(re.search(rf"register_forward\w+\(\s*[\w.]*\b{sketch.name}\b", text))
    )


def may_carry_state(sketch: Sketch) -> bool:
    if _takes_gradients(sketch):
        return has_loop(sketch) or "self." in sketch.text
    is_stateful = sketch.name == "forward"
    return is_stateful and any(sketch.text.count(name) > 1 for name in _SETS_SELF.findall(sketch.text))


def may_infer(sketch: Sketch) -> bool:
    if _SWITCHED_OFF.match(sketch.text) or sketch.name in frameworks.GRAD_OFF_HOOKS:
        return False
    if sketch.has(".eval()", ".train(False"):
        return True
    modules = sketch.possible_modules(sketch.calls)
    if sketch.name == "forward":
        return bool(modules) and sketch.has(*_DETACHES, "argmax", "no_grad")
    file = sketch.file.file
    if any(map(names.is_inference, sketch.names)) or file.imported_packages & {*frameworks.SERVER_PACKAGES, "gradio"}:
        return bool(modules) or "model" in sketch.text or sketch.runs_model(sketch.calls)
    if sketch.runs_model(sketch.calls):
        return sketch.has(*_TO_NUMBERS, "print(") or ".eval()" in file.text or "from_pretrained(" in file.text
    if sketch.has(".detach(", ".item(", ".data)", "argmax", ".numpy(", ".tolist("):
        return bool(modules) or (
            sketch.name != "__init__"
            and any(each.possible_modules(each.calls) for each in sketch.helpers(sketch.calls))
        )
    return bool(modules) and not sketch.name and ".eval()" in file.text


def may_repeat(sketch: Sketch) -> bool:
    text = sketch.repeated
    if not text or sketch.name == "__init__" or _SWITCHED_OFF.match(sketch.text):
        return False
    in_model = "forward" in sketch.names
    calls = callees(text)
    if not (in_model or _takes_gradients(sketch) or sketch.has("loss", "stack(", "cat(") or sketch.runs_model(calls)):
        return False
    # The module of one iteration is not that of the next.
    targets = set(re.findall(r"\w+", " ".join(re.findall(r"\bfor\b(.*?)\bin\b", text))))
    calls -= {*targets, "]"} if in_model else targets
    modules = [each for each in sketch.possible_modules(calls) if not names.is_loss(each.rpartition(".")[2])]
    has_model = bool(modules) or any(each.possible_modules(each.calls) for each in sketch.helpers(calls))
    return (has_model or sketch.has(*_BACKWARD)) and _stores(text)


def feeds_itself(sketch: Sketch, functions: frozenset[str]) -> bool:
    """Whether a loop has `x = function(... x ...)`."""
    calls = [f"{name}(" for name in functions]
    return sketch.has(*calls) and any(
        name in value and any(call in value for call in calls)
        for name, value in _ASSIGNMENT.findall(re.sub(r"[:;] ", "\n", sketch.repeated) + "\n" + sketch.repeated)
    )


def writes_in_nested_loops(sketch: Sketch) -> bool:
    """Whether something that may be a tensor is assigned by index inside two loops."""
    if sketch.raw.count("for ") + sketch.raw.count("while ") < 2 or _SWITCHED_OFF.match(sketch.text):
        return False
    inner = "\n".join(inner for outer in loops(sketch.text) for inner in loops(outer.partition("\n")[2]))
    for name in set(_INDEXED.findall(inner)):
        made = re.findall(rf"{re.escape(name)}\b[\w, :.]*=(?!=)(.*)", sketch.text)
        if not made or not all(_PYTHON_CONTAINER.match(value) for value in made):
            return True
    return False
