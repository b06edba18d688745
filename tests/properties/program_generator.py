"""Assembles a runnable program from the building blocks, the same one for the same seed.

It follows which values have a graph only so that the program runs. No check relies on that.
"""

import random
import re
from textwrap import indent
from typing import NamedTuple

import building_blocks as blocks

STANDARD_MODULES = ["collections", "contextlib", "dataclasses", "functools", "operator", "types"]
FUNCTION_NAMES = ["run", "train", "evaluate", "validate", "process", "test", "fit", "infer"]
STATE = re.compile(r"\$(\w+)")


class Scene(NamedTuple):
    """A loop, in the parts that a layout places."""

    before: str
    loop: str
    step: str
    after: str
    loop_mode: str = "BODY"
    caller_mode: str = "BODY"
    decorator: str = ""


def generate(seed):
    rng = random.Random(seed)
    names = rng.sample(FUNCTION_NAMES, rng.choice([1, 1, 1, 2]))
    body = lines(*(_laid_out_scene(name, rng) for name in names))
    text = lines(_set_up(body, rng), body)
    definitions = []
    for name, definition in reversed(blocks.DEFINITIONS.items()):
        if _mentions(lines(text, *definitions), name):
            definitions.insert(0, definition.strip() + "\n")
    text = lines(*definitions, text)
    imports = [f"import {module}" for module in STANDARD_MODULES if _mentions(text, module)]
    return lines(*imports, "import torch", "import torch.nn.functional as F", "from torch import nn\n", text) + "\n"


def lines(*parts):
    return "\n".join(part for part in parts if part)


def _under(header, *body):
    return lines(header, indent(lines(*body), "    "))


def _around(template, body):
    return re.sub(r"^( *)BODY$", lambda found: indent(body, found[1]), template, flags=re.MULTILINE)


def _mentions(text, name):
    return re.search(rf"\b{name}\b", text) is not None


def _applied(templates, value, rng):
    return rng.choice(templates).replace("VALUE", value)


def _set_up(body, rng):
    others = {
        "frozen": lines(f"frozen = {blocks.MLP}", rng.choice(blocks.FREEZES)),
        "teacher": f"teacher = {blocks.MLP}",
        "upstream": "upstream = nn.Sequential(nn.Linear(4, 4), nn.Tanh())",
        "cell": "cell = nn.RNNCell(4, 4)",
        "opt": "opt = torch.optim.SGD(net.parameters(), lr=0.01)",
    }
    return lines(
        "torch.manual_seed(0)",
        "data = [(torch.randn(3, 4), torch.randn(3, 4)) for _ in range(6)]",
        f"net = {rng.choice(blocks.TRAINABLE_MODELS)}",
        *(made for name, made in others.items() if _mentions(body, name)),
    )


def _laid_out_scene(name, rng):
    if rng.random() < 0.1:
        return _shared_by_two_phases(_scene(rng, backward_guard="if training:\n    BODY"), name, rng)
    return rng.choice(LAYOUTS)(_scene(rng), name, rng)


def _scene(rng, backward_guard="BODY"):
    backward = rng.choice(["step", "step", "step", "end", "end", "both", "never", "never", "never"])
    each_step, at_end = backward in ("step", "both"), backward in ("end", "both")
    before, forward, shares_graph = _forward(rng, trains=backward != "never")
    # A graph that is used twice must be retained, and its weights must not change in between.
    reused = shares_graph or backward == "both"
    sinks = [_sink(number, rng, trained=at_end and number == 0) for number in range(rng.randint(1, 2))]
    actions = [sink.feed for sink in sinks]
    if each_step:
        actions.append(_around(backward_guard, _step_backward(rng, reused)))
    rng.shuffle(actions)
    after = [f'print(f"{{float(result{number}):.6f}}")' for number in range(len(sinks))]
    if at_end:
        objective = "objective = " + _applied(blocks.OBJECTIVES, "result0", rng)
        zero_grad = rng.choice(["", "$opt.zero_grad()"])
        update = lines(objective, zero_grad, _applied(blocks.BACKWARDS, "objective", rng), "$opt.step()")
        after.insert(0, _around(backward_guard, update))
    scene = Scene(
        before=lines(rng.choice(["", "$net.eval()", "$net.train()"]), before, *(sink.start for sink in sinks)),
        loop=rng.choice(blocks.LOOPS),
        step=lines(forward, *actions),
        after=lines(*(f"result{number} = {sink.total}" for number, sink in enumerate(sinks)), *after),
    )
    return _in_grad_mode(scene, rng, trains=backward != "never")


def _forward(rng, trains):
    """What comes before the loop, the step as far as its loss, and whether steps share a part of their graphs."""
    before, step, inputs, shares_graph = [], [], "x", False
    if not trains and rng.random() < 0.05:
        step.append("x = torch.autograd.Variable(x, volatile=True)")
    if rng.random() < 0.15:
        before.append("$shift = $upstream(torch.ones(4))")
        inputs, shares_graph = "x + $shift", True
    if rng.random() < 0.25:
        before.append("$hidden = torch.zeros(3, 4)")
        if rng.random() < 0.5:
            step.append(rng.choice(blocks.STATE_CUTS))
        else:
            shares_graph = True
        step.append(f"$hidden = $cell({inputs}, $hidden)")
        inputs = "$hidden.clone()"
    if rng.random() < 0.2:
        step.append(rng.choice(blocks.TEACHERS))
    chains = [["$net"]] * 6 + [["$frozen", "$net"], ["$net", "$frozen"]] + ([] if trains else [["$frozen"]])
    for model in rng.choice(chains):
        step.append(_applied(blocks.FORWARDS, inputs, rng).replace("MODEL", model))
        inputs = "out"
    return lines(*before), lines(*step, f"loss = {rng.choice(blocks.LOSSES)}"), shares_graph


def _sink(number, rng, trained):
    sink = rng.choice([sink for sink in blocks.SINKS if sink.keeps_graph or not trained])
    conversions = blocks.KEEP_GRAPH
    if not trained and rng.random() < 0.35:
        conversions = blocks.DROP_GRAPH + (blocks.MAKE_NUMBER if sink.takes_numbers else [])
    feed = sink.feed.replace("VALUE", _applied(conversions, rng.choice(blocks.VALUES), rng))
    if rng.random() < 0.25:
        feed = _around(rng.choice(blocks.GUARDS), feed)
    return blocks.Sink(*(part.replace("#", str(number)) for part in (sink.start, feed, sink.total)))


def _step_backward(rng, reused):
    first = "out.abs().mean().backward(retain_graph=True)" if rng.random() < 0.15 else ""
    routes = blocks.RETAINING_BACKWARDS if reused or rng.random() < 0.2 else blocks.BACKWARDS
    backward = lines(first, _applied(routes, "loss", rng))
    if not reused:
        backward = lines("$opt.zero_grad()", backward, "$opt.step()")
    return _around(rng.choice(blocks.GUARDS), backward) if rng.random() < 0.15 else backward


def _in_grad_mode(scene, rng, trains):
    if rng.random() < 0.6:
        return scene
    grad_off = not trains and rng.random() < 0.75
    mode = rng.choice(blocks.GRAD_OFF_BLOCKS if grad_off else blocks.GRAD_ON_BLOCKS)
    placed = [
        scene._replace(step=_around(mode, scene.step)),
        scene._replace(loop_mode=mode),
        scene._replace(caller_mode=mode),
    ]
    if grad_off:
        placed.append(scene._replace(decorator=rng.choice(blocks.GRAD_OFF_DECORATORS)))
    return rng.choice(placed)


def _loop(scene, body):
    return _around(scene.loop_mode, _under(scene.loop, body))


def _own_state(scene):
    return sorted(set(re.findall(r"\$(\w+\d|hidden|shift)\b", scene.before)))


def _given_state(scene):
    return sorted(set(STATE.findall(lines(*scene))) - set(_own_state(scene)))


def _plain(*parts):
    return STATE.sub(r"\1", lines(*parts))


def _function(scene, name, rng, *body):
    """A function's definition and its call. It takes the models and the data as parameters, or reads the globals."""
    call = f"{name}({', '.join(_given_state(scene) if rng.random() < 0.7 else [])})"
    return lines(scene.decorator, _under(f"def {call}:", *body)), call


def _flat(scene, name, rng):
    whole = _around(scene.caller_mode, lines(scene.before, _loop(scene, scene.step), scene.after))
    return _plain(_under("for epoch in range(2):", whole) if rng.random() < 0.3 else whole)


def _in_function(scene, name, rng):
    definition, call = _function(scene, name, rng, scene.before, _loop(scene, scene.step), scene.after)
    return _plain(definition, _around(scene.caller_mode, call))


def _returning_its_state(scene, name, rng):
    state = ", ".join(_own_state(scene))
    definition, call = _function(scene, name, rng, scene.before, _loop(scene, scene.step), f"return {state}")
    return _plain(definition, _around(scene.caller_mode, f"{state} = {call}"), scene.after)


def _step_in_closure(scene, name, rng):
    step = _under("def step(i, x, y):", f"nonlocal {', '.join(_own_state(scene))}", scene.step)
    definition, call = _function(scene, name, rng, scene.before, step, _loop(scene, "step(i, x, y)"), scene.after)
    return _plain(definition, _around(scene.caller_mode, call))


def _step_with_globals(scene, name, rng):
    step = _under(f"def {name}_step(i, x, y):", f"global {', '.join(_own_state(scene))}", scene.step)
    loop = _around(scene.caller_mode, _loop(scene, f"{name}_step(i, x, y)"))
    return _plain(scene.before, scene.decorator, step, loop, scene.after)


def _in_class(scene, name, rng):
    given = ", ".join(_given_state(scene))
    attributes = [f"${attribute} = {attribute}" for attribute in _given_state(scene)]
    set_up = _under(f"def __init__(self, {given}):", *attributes, scene.before)
    step = _under("def step(self, i, x, y):", scene.step)
    loop = lines(scene.decorator, _under(f"def {name}(self):", _loop(scene, "self.step(i, x, y)")))
    finish = _under("def conclude(self):", scene.after)
    title = f"{name.title()}Job"
    if rng.random() < 0.3:
        classes = lines(
            _under(f"class Base{title}:", set_up, loop), _under(f"class {title}(Base{title}):", step, finish)
        )
    else:
        classes = _under(f"class {title}:", set_up, step, loop, finish)
    use = lines(f"job = {title}({given})", _around(scene.caller_mode, f"job.{name}()"), "job.conclude()")
    return lines(STATE.sub(r"self.\1", classes), use)


def _shared_by_two_phases(scene, name, rng):
    """One function, called once as the scene has it and once with its backward passes switched off."""
    mode = rng.choice(["BODY", "with torch.set_grad_enabled(training):\n    BODY"])
    body = lines(scene.before, _around(mode, _under(scene.loop, scene.step)), scene.after)
    calls = lines(_around(scene.caller_mode, f"{name}(True)"), f"{name}(False)")
    return _plain(scene.decorator, _under(f"def {name}(training):", body), calls)


LAYOUTS = [
    _flat,
    _flat,
    _in_function,
    _in_function,
    _returning_its_state,
    _step_in_closure,
    _step_with_globals,
    _in_class,
]
