"""Calls: into the project's functions, whose bodies are walked in place, and into code that cannot be seen."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.definitions import ClassDefinition, Code
from torchlint.analysis.facts import Forward, Frame, Source, UnseenCall, Usage
from torchlint.analysis.resolver import Target
from torchlint.analysis.tables import frameworks, names, torch_api
from torchlint.analysis.values import (
    ANY_KEY,
    Arguments,
    Choice,
    Class,
    Constant,
    Container,
    Data,
    Foreign,
    Function,
    Grad,
    Instance,
    Kind,
    Layer,
    Link,
    Mark,
    Record,
    Switch,
    Value,
)
from torchlint.analysis.walk import (
    attributes,
    backward,
    containers,
    control,
    foreign,
    methods,
    modules,
    relevance,
    scopes,
    tensors,
)
from torchlint.analysis.walk.state import Changes

if TYPE_CHECKING:
    from torchlint.analysis.walk.walker import Walker

MAX_DEPTH = 9
_MAX_SETUP_DEPTH = 3
# How many values one call from the entry point may make before what it calls in turn is no longer followed.
_CALL_BUDGET = 5_000
_MAX_OPTIONS_CALLED = 4
_PLAIN_ANNOTATIONS = frozenset({"int", "float", "str", "bool", "bytes", "ndarray", "Path"})


def evaluate(walker: Walker, node: cst.Call) -> Value:
    start, function = walker.tick(), node.func
    if type(function) is cst.Attribute:
        if type(function.value) is cst.Call and syntax.is_name(function.value.func, "super"):
            result = methods.call_super(walker, function.attr.value, _arguments(walker, node), node)
        else:
            receiver = walker.value(function.value)
            result = methods.call(walker, receiver, function.attr.value, _arguments(walker, node), node)
    else:
        result = call(walker, walker.value(function), _arguments(walker, node), node)
    walker.frame.extents[node] = range(start, walker.tick())
    return result


def _arguments(walker: Walker, node: cst.Call) -> Arguments:
    arguments = Arguments()
    for arg in node.args:
        value = walker.value(arg.value)
        if arg.keyword:
            arguments.keywords[arg.keyword.value] = value
        elif not arg.star:
            (arguments.spread if arguments.spread else arguments.positional).append(value)
        elif type(value) is not Container or ANY_KEY in value.cells or value.spill or value.shuffled:
            arguments.spread.append(containers.values_of(walker, value))
        elif arg.star == "**":
            arguments.keywords.update({str(key): containers.get(walker, value, key) for key in list(value.cells)})
        elif value.length is not None and not arguments.spread:
            arguments.positional.extend(containers.get(walker, value, index) for index in range(value.length))
        elif value.cells:
            arguments.spread.append(containers.get(walker, value))
    return arguments


def spelling(node: cst.CSTNode) -> str:
    return syntax.last_name(node)


def call(walker: Walker, callee: Value, arguments: Arguments, node: cst.CSTNode) -> Value:
    if type(callee) is Foreign:
        return foreign.call(walker, callee.name, arguments, node)
    if type(callee) is Function:
        if not relevance.matters(walker, callee, arguments):
            return _passed_over(walker, callee, arguments, node)
        if may_enter(walker, callee.code):
            return enter(walker, callee, arguments, node)
        return _not_entered(walker, callee, arguments, node)
    if type(callee) is Class:
        return _construct(walker, callee, arguments, node)
    if type(callee) is Choice:
        return _call_any(walker, callee, arguments, node)
    if type(callee) is Instance and not callee.lineage.is_module:
        if code := callee.lineage.method("__call__"):
            return call(walker, walker.new(Function(code, callee.closure, callee)), arguments, node)
        return unseen(walker, spelling(node), callee, arguments, node)
    if type(callee) is Record:
        return _record(walker, callee.names, arguments)
    if type(callee) is Switch and arguments.values and type(wrapped := arguments.values[0]) is Function:
        switched = walker.new(Function(wrapped.code, wrapped.closure, wrapped.receiver, wrapped.bound))
        switched.grad = callee.grad
        return switched
    if callee.has(Mark.METRIC) or (isinstance(callee, Data) and tensors.is_plain(callee)):
        return tensors.consume(walker, arguments.values)
    return modules.forward(walker, callee, arguments, node)


def _call_any(walker: Walker, choice: Choice, arguments: Arguments, node: cst.CSTNode) -> Value:
    results, branches = [], control.Branches(walker)
    for option in choice.options[:_MAX_OPTIONS_CALLED]:
        mark = walker.bindings.mark()
        if type(option) is Layer or (type(option) is Instance and option.lineage.is_module):
            results.append(modules.forward(walker, option, arguments, node, choice.loops))
        else:
            results.append(call(walker, option, arguments, node))
        branches.add(walker.bindings.undo(mark))
    branches.merge()
    if not all(isinstance(option, Layer | Class | Instance) for option in choice.options[_MAX_OPTIONS_CALLED:]):
        results.append(unseen(walker, spelling(node), None, arguments, node))
    return containers.join(walker, results)


def _record(walker: Walker, fields: tuple[str, ...], arguments: Arguments) -> Container:
    record = walker.new(Container("tuple", len(fields)))
    record.names = fields
    for position, name in enumerate(fields):
        if (value := arguments.get(position, name)) is not None:
            containers.put(walker, record, position, value)
    for value in arguments.spread:
        containers.put(walker, record, ANY_KEY, value)
    return record


def _construct(walker: Walker, cls: Class, arguments: Arguments, node: cst.CSTNode) -> Value:
    lineage = walker.resolver.lineage(cls.definition)
    init = lineage.method("__init__")
    fields = tuple(name for each in reversed(lineage.classes) for name in each.fields)
    if init is None and fields and not any(each.methods for each in lineage.classes):
        record = _record(walker, fields, arguments)
        if not any(base.endswith("NamedTuple") for base in lineage.foreign):
            record.kind = "record"
        return record
    instance = walker.new(Instance(lineage, cls.closure))
    instance.made_with = arguments
    if init is None:
        for position, name in enumerate(fields):
            if (value := arguments.get(position, name)) is not None:
                attributes.assign(walker, instance, name, value, node)
        if not fields or arguments.spread:
            for value in arguments.values:
                containers.absorb(walker, instance, value)
    elif lineage.is_module or walker.frame.is_setup or not _works_at_once(init, arguments):
        instance.pending = True
        for value in arguments.values:
            walker.link(value, instance, Link.MAYBE)
        is_given_module = any(map(relevance.is_module, arguments.values))
        if is_given_module and any(word in init.text for word in ("requires_grad", "register_forward", ".eval(")):
            attributes.prepare(walker, instance)
    else:
        call(walker, walker.new(Function(init, cls.closure, instance)), arguments, node)
    return instance


def _works_at_once(init: Code, arguments: Arguments) -> bool:
    """Whether a constructor may use a graph, so that it cannot wait until an attribute is read."""
    return any(value.suspect for value in arguments.values) or "backward(" in init.text


def may_enter(walker: Walker, code: Code) -> bool:
    depth = setup_depth = 0
    for frame in walker.frame.stack():
        if frame.code is code:
            return False
        depth += 1
        setup_depth += frame.is_setup
    if depth == 1:
        walker.inlining_until = walker.trace.clock + _CALL_BUDGET
    if depth > MAX_DEPTH or setup_depth > _MAX_SETUP_DEPTH or walker.trace.clock > walker.inlining_until:
        return False
    return code.is_readable and "abstractmethod" not in code.decorator_names and not code.is_placeholder


def _passed_over(walker: Walker, function: Function, arguments: Arguments, node: cst.CSTNode) -> Value:
    """A call with no sign of a model or a graph, in the function or in what it is given."""
    code = function.code
    result = unseen(walker, code.name, None, arguments, node, code)
    result.computed = False
    walker.trace.all(UnseenCall)[-1].owner = function.receiver
    if function.receiver is not None:
        walker.link(function.receiver, result, Link.MAYBE)
    return result


def _not_entered(walker: Walker, function: Function, arguments: Arguments, node: cst.CSTNode) -> Value:
    code = function.code
    if any(frame.code is code for frame in walker.frame.stack()):
        # The activation that is being walked shows what the function does; this one only passes values on.
        result = walker.derive(arguments.values, Link.MAYBE)
        if "backward" not in code.text and "grad" not in code.text:
            if "detach" in code.text or ".data" in code.text:
                for value in arguments.values:
                    walker.use(value, Usage.CONSUMED)
            return result
    top = walker.top_frames.get(code.file)
    for owner in (top, function.closure):
        for name in code.words if owner else ():
            if owner and (bound := walker.bindings.current.get((owner, name))):
                walker.use(bound.value, Usage.ESCAPED)
    if code.name == "forward" and function.receiver is not None:
        return modules.forward(walker, function.receiver, arguments, node)
    return unseen(walker, code.name, function.receiver, arguments, node, code)


def enter(walker: Walker, function: Function, arguments: Arguments | None, node: cst.CSTNode, **kind: bool) -> Value:
    """Walk the function's body. Without `arguments`, nothing is known of them."""
    caller, code = walker.frame, function.code
    frame = Frame(code, walker.tick(), caller, node, function.closure, walker.loops, walker.guards, function.receiver)
    frame.is_setup = caller.is_setup or kind.get("is_setup", False)
    frame.is_speculative = kind.get("is_speculative", False)
    if not frame.is_setup:
        caller.children.append(frame)
        walker.entered[code] = walker.entered.get(code, 0) + 1
    walker.frame = frame
    if arguments is None:
        bind_unseen_arguments(walker, frame, function.receiver)
    else:
        bound = function.bound or Arguments()
        receiver = [function.receiver] if function.receiver else []
        positional = [*receiver, *bound.positional, *arguments.positional]
        _bind_arguments(walker, Arguments(positional, bound.keywords | arguments.keywords, arguments.spread))
    grad, walker.grad = walker.grad, function.grad or walker.grad
    result = run_body(walker, frame)
    walker.frame, walker.grad = caller, grad if function.grad else walker.grad
    return result


def run_as_setup(walker: Walker, function: Function, arguments: Arguments | None) -> None:
    if function.code.is_readable and sum(1 for _ in walker.frame.stack()) < 3 * MAX_DEPTH:
        budget, walker.inlining_until = walker.inlining_until, walker.trace.clock + _CALL_BUDGET // 4
        caller, start = walker.frame, walker.trace.clock
        # Setup code has a depth of its own, however deep the walk is when it needs an attribute.
        depth = sum(frame.is_setup for frame in caller.stack())
        walker.setup_nesting += 1
        if walker.setup_nesting <= _MAX_SETUP_DEPTH + 1 and depth <= _MAX_SETUP_DEPTH + 1:
            enter(walker, function, arguments, function.code.node, is_setup=True)
        walker.setup_nesting -= 1
        walker.inlining_until = budget + walker.trace.clock - start


def _parameters(code: Code) -> cst.Parameters:
    return getattr(code.node, "params", None) or cst.Parameters()


def _bind_arguments(walker: Walker, arguments: Arguments) -> None:
    frame = walker.frame
    parameters = _parameters(frame.code)
    ordered, keywords = [*parameters.posonly_params, *parameters.params], dict(arguments.keywords)
    for position, parameter in enumerate([*ordered, *parameters.kwonly_params]):
        name = parameter.name.value
        is_positional = position < min(len(ordered), len(arguments.positional))
        value = arguments.positional[position] if is_positional else keywords.pop(name, None)
        if value is None and arguments.spread:
            value = walker.derive(arguments.spread, Link.MAYBE)
        elif value is None:
            value = walker.value(parameter.default) if parameter.default else walker.unknown()
        if type(value) is Constant and (is_positional or name in arguments.keywords or parameter.default):
            value = walker.constant(value.value, passed=value.passed or _is_literal(frame, value, parameter))
        elif type(value) is Data and value.kind is Kind.UNKNOWN and parameter.annotation:
            _note_annotation(walker, value, parameter.annotation.annotation)
        walker.bind((frame, name), value)
    if type(parameters.star_arg) is cst.Param:
        rest = containers.make(walker, "tuple", arguments.positional[len(ordered) :])
        _bind_rest(walker, parameters.star_arg, rest, arguments)
    if parameters.star_kwarg is not None:
        rest = walker.new(Container("dict"))
        for name, value in keywords.items():
            containers.put(walker, rest, name, value)
        _bind_rest(walker, parameters.star_kwarg, rest, arguments)


def _is_literal(frame: Frame, value: Constant, parameter: cst.Param) -> bool:
    """Whether the constant is written in the call, or is the default; one in a variable is a setting."""
    if value.serial > frame.serial:
        return True
    call, caller = frame.call, frame.caller
    return type(call) is cst.Call and any(
        caller is not None and caller.values.get(arg.value) is value and syntax.is_literal(arg.value)
        for arg in call.args
    )


def _bind_rest(walker: Walker, parameter: cst.Param, rest: Container, arguments: Arguments) -> None:
    for value in arguments.spread:
        rest.length = None
        containers.put(walker, rest, ANY_KEY, value)
    walker.bind((walker.frame, parameter.name.value), rest)


def bind_unseen_arguments(walker: Walker, frame: Frame, receiver: Value | None) -> dict[str, Value]:
    parameters = _parameters(frame.code)
    named = [*parameters.posonly_params, *parameters.params, *parameters.kwonly_params]
    starred = [each for each in (parameters.star_arg, parameters.star_kwarg) if type(each) is cst.Param]
    bound: dict[str, Value] = {}
    for parameter in (*named, *starred):
        if receiver is not None and not bound:
            value = receiver
        else:
            value = _unseen_argument(walker, parameter if parameter not in starred else None)
        bound[parameter.name.value] = value
        walker.bind((frame, parameter.name.value), value)
    return bound


def _unseen_argument(walker: Walker, parameter: cst.Param | None) -> Value:
    value = walker.new(Data(operation="argument"))
    if parameter is not None and parameter.annotation is not None:
        cls = _note_annotation(walker, value, parameter.annotation.annotation)
        if cls is not None:
            with walker.aside(()):
                instance = walker.new(Instance(walker.resolver.lineage(cls)))
            instance.mark(Mark.ARGUMENT)
            return instance
    elif parameter is not None and isinstance(parameter.default, cst.Integer | cst.Float | cst.SimpleString):
        value.kind = Kind.PLAIN
    value.mark(Mark.ARGUMENT)
    walker.use(value, Usage.ESCAPED)  # Reached only by what is written into it.
    return value


def _note_annotation(walker: Walker, value: Data, annotation: cst.BaseExpression) -> ClassDefinition | None:
    """Take in what an annotation says, and return the project's class that it names, if it is a module."""
    name = syntax.dotted(annotation) or (annotation.value.strip("'\"") if type(annotation) is cst.SimpleString else "")
    if name.rpartition(".")[2] in _PLAIN_ANNOTATIONS:
        value.kind = Kind.PLAIN if value.operation == "argument" and name != "float" else value.kind
        return None
    is_wanted = name.endswith(("Tensor", "Module")) or (name and value.operation == "argument")
    target = walker.resolver.dotted(walker.frame.code.file, name) if is_wanted else None
    if isinstance(target, str) and target.startswith("torch.") and target.endswith("Tensor"):
        value.kind = Kind.TENSOR if value.operation == "argument" else value.kind
    elif isinstance(target, str) and frameworks.is_module_class(target):
        value.mark(Mark.MODULE)
    elif isinstance(target, ClassDefinition) and walker.resolver.lineage(target).is_module:
        return target
    return None


def run_body(walker: Walker, frame: Frame) -> Value:
    code, guards, outer_grad = frame.code, walker.guards, walker.grad
    is_entry = frame.caller is None or frame.is_speculative
    mode = _decorated_mode(walker, code) or (_framework_mode(walker, code) if is_entry else None)
    if mode is None and code.file.switches_grad_off and walker.grad is not Grad.OFF:
        mode = Grad.UNSURE
    walker.grad = frame.grad = mode or walker.grad
    saved = walker.function_exits, walker.loop_exits
    exits = walker.function_exits = control.Exits(walker.bindings.mark())
    walker.loop_exits, closures = None, len(walker.closures)
    if isinstance(code.node, cst.Lambda):
        exits.values.append(walker.value(code.node.body))
    elif walker.block(code.body):
        exits.values.append(walker.constant(None))
        exits.breaks.append(walker.bindings.changes(exits.mark))
    if len(exits.breaks) > 1 or (exits.breaks and exits.values[-1].serial < walker.trace.clock - 1):
        walker.bindings.undo(exits.mark)
        scopes.merge(walker, [_outliving(changes, frame) for changes in exits.breaks], frame.serial)
    if frame.caller is None or not frame.is_setup:
        try_unused_closures(walker, closures)
    walker.function_exits, walker.loop_exits = saved
    if mode is not None or exits.yields or (walker.grad is Grad.UNSURE and outer_grad is not Grad.UNSURE):
        walker.grad = outer_grad
    walker.guards = guards
    result = frame.result = _result(walker, frame, exits)
    is_hook = is_entry and code.name in frameworks.TRAINING_HOOKS
    if is_hook and code.owner and not walker.resolver.lineage(code.owner).has_only_torch_bases:
        backward.by_framework(walker, result, code.node)
    frame.end = walker.tick()
    return result


def _outliving(changes: Changes, frame: Frame) -> Changes:
    """Leave out the locals of a frame that has ended, unless it has functions inside that may still read them."""
    has_closures = "lambda" in frame.code.words or frame.code.text.count("def ") > 1
    return changes if has_closures else {slot: bound for slot, bound in changes.items() if slot[0] is not frame}


def _result(walker: Walker, frame: Frame, exits: control.Exits) -> Value:
    if exits.yields and "contextmanager" in frame.code.decorator_names:
        return walker.new(Switch(exits.grad_at_yield if exits.grad_at_yield is not frame.grad else None))
    if exits.yields:
        generator = containers.many(walker, containers.join(walker, exits.yields))
        generator.yielded_in = exits.yielded_in
        result: Value = generator
    else:
        result = containers.join(walker, exits.values) if exits.values else walker.unknown()
    walker.use(result, Usage.RETURNED, frame)
    if frame.is_speculative and not frame.code.is_handler:
        walker.use(result, Usage.ESCAPED)
    if any(_differentiates(walker, frame.code, decorator) for decorator in frame.code.decorators):
        walker.use(result, Usage.INSPECTED)
    return result


def _source_of(target: Target | None) -> str:
    if isinstance(target, ClassDefinition):
        return "".join(method.text for method in target.all_methods)
    return target.text if isinstance(target, Code) else ""


def _differentiates(walker: Walker, code: Code, decorator: cst.BaseExpression) -> bool:
    node = decorator.func if type(decorator) is cst.Call else decorator
    source = _source_of(walker.resolver.expression(code.file, node))
    return "backward" in source or "autograd" in source or syntax.last_name(node) in torch_api.TRANSFORMS


def _framework_mode(walker: Walker, code: Code) -> Grad | None:
    """The mode in which torch or a framework calls a method."""
    if code.owner is None:
        return None
    lineage = walker.resolver.lineage(code.owner)
    if lineage.is_autograd_function:
        return Grad.OFF
    if code.name in frameworks.GRAD_OFF_HOOKS:
        return Grad.UNSURE if lineage.has_only_torch_bases else Grad.OFF
    return None


def _decorated_mode(walker: Walker, code: Code) -> Grad | None:
    for decorator in code.decorators:
        node = decorator.func if type(decorator) is cst.Call else decorator
        spelt, target = syntax.dotted(node) or "", walker.resolver.expression(code.file, node)
        if not walker.no_grad_decorators.isdisjoint({spelt, syntax.last_name(node), str(target)}):
            return Grad.OFF
        if isinstance(target, str) and target.startswith("torch."):
            grad = walker.grad
            switch = walker.value(decorator)
            switch = (
                foreign.switch_named(walker, switch.name, decorator) or switch if type(switch) is Foreign else switch
            )
            walker.grad = grad
            if type(switch) is Switch and switch.grad is not None:
                return Grad.DEPENDS if switch.grad is Grad.ON else switch.grad
        elif isinstance(target, Code | ClassDefinition):
            if any(word in _source_of(target) for word in ("no_grad", "inference_mode", "set_grad_enabled")):
                return Grad.UNSURE
        elif names.may_switch_grad(syntax.last_name(node)):
            return Grad.UNSURE
    return None


def try_unused_closures(walker: Walker, first: int) -> None:
    """Walk the inner functions that nothing has called: whoever holds them may, and they see this frame's values."""
    while len(walker.closures) > first:
        value = walker.closures.pop()
        functions = [value] if type(value) is Function else []
        if type(value) is Class:
            instance = walker.new(Instance(walker.resolver.lineage(value.definition), value.closure))
            functions = [walker.new(Function(code, value.closure, instance)) for code in value.definition.all_methods]
        is_hook = any(hook is value for _, hook in walker.hooks) or any(each is value for each in _returned(walker))
        for function in functions:
            if function.code not in walker.entered and not (is_hook and walker.frame.caller):
                speculate(walker, function, function.code.node)


def _returned(walker: Walker) -> list[Value]:
    return walker.function_exits.values


def speculate(walker: Walker, function: Function, node: cst.CSTNode) -> None:
    """Walk a function that unseen code may call, in a grad mode that cannot be known."""
    if not may_enter(walker, function.code):
        _not_entered(walker, function, Arguments(), node)
        return
    grad, branches, mark = walker.grad, control.Branches(walker), walker.bindings.mark()
    walker.grad = Grad.ON if grad is Grad.ON else Grad.UNSURE
    enter(walker, function, None, node, is_speculative=True)
    walker.grad = grad
    branches.add(walker.bindings.undo(mark))
    branches.add({})
    branches.merge()


def call_back(walker: Walker, function: Value, node: cst.CSTNode) -> Value:
    """An optimizer calls its closure, with grad on, any number of times."""
    grad, walker.grad, mark = walker.grad, Grad.ON, walker.bindings.mark()
    with control.looping(walker, node, None) as loop:
        result = call(walker, function, Arguments(), node)
        scopes.close_loop(walker, loop, [walker.bindings.changes(mark)])
    walker.grad = grad
    return result


def _hand_over(
    walker: Walker, name: str, values: list[Value], node: cst.CSTNode, detail: Forward | None = None
) -> None:
    """Note what unseen code may do with `values`. Code whose result is used probably only computes it."""
    is_statement = walker.discarded is node
    if names.is_reporting(name) and not names.may_differentiate(name) and (is_statement or name == "format"):
        usage = Usage.SHOWN
    elif is_statement or names.may_differentiate(name):
        usage = Usage.ESCAPED
    else:
        usage = Usage.PASSED
    for value in values:
        if type(value) is Function:
            if value.closure is not None or value.code.file is walker.trace.root.code.file:
                speculate(walker, value, node)
        elif type(value) is Switch:
            if value.grad is not None and walker.grad is not Grad.OFF:  # `stack.enter_context(torch.no_grad())`
                walker.grad = Grad.UNSURE
        elif type(value) is not Constant:
            walker.use(value, usage, detail)
            if names.is_freezing(name):
                modules.set_requires_grad(walker, value, walker.constant(False))


def unseen(
    walker: Walker, name: str, receiver: Value | None, arguments: Arguments, node: cst.CSTNode, code: Code | None = None
) -> Data:
    values = arguments.values
    _hand_over(walker, name, values, node)
    is_loss = names.is_loss(name) and not names.may_differentiate(name)
    result = walker.derive(values, Link.GUESS if is_loss and walker.grad is not Grad.OFF else Link.MAYBE)
    result.operation, result.is_loss, result.computed = "method", is_loss, True
    result.suspect |= is_loss
    if receiver is not None:
        walker.link(receiver, result, Link.MAYBE)
        if type(receiver) is not Data or receiver.computed:
            _hand_over(walker, name, [receiver], node)
        if names.is_freezing(name):
            modules.set_requires_grad(walker, receiver, walker.constant(False))
        for value in values:
            # An environment's next observation depends on the action that it was given.
            if type(value) is Data and type(receiver) is Data:
                walker.link(value, receiver.identity, Link.CUT)
    walker.record(UnseenCall(name, receiver, values, result, code), node)
    return result


def unseen_module(walker: Walker, callee: Value, arguments: Arguments, fact: Forward) -> Value:
    """Call something unknown. Whether it is a module is decided later, when all the evidence is in."""
    node = fact.node
    fact.name = spelling(node)
    if fact.name in frameworks.FORWARD_METHODS and type(node) is cst.Call and type(node.func) is cst.Attribute:
        fact.name = spelling(node.func.value)
    _hand_over(walker, fact.name, arguments.values, node, fact)
    is_loss = names.is_loss(fact.name) and not names.may_differentiate(fact.name)
    link = Link.CUT if walker.grad is Grad.OFF and callee.has(Mark.MODULE) else Link.MAYBE
    result = walker.derive(arguments.values, Link.GUESS if is_loss and walker.grad is not Grad.OFF else link)
    result.operation, result.is_loss, result.computed = "call", is_loss, True
    if isinstance(callee, Data) and callee.computed:
        walker.link(callee, result, Link.MAYBE)
    result.call = fact
    result.suspect |= is_loss
    if not fact.is_frozen and not is_loss:
        walker.start_graph(result, Source.FORWARD, node, fact)
    owner = callee.parent if type(callee.parent) is Instance else None
    walker.record(UnseenCall(fact.name, None, arguments.values, result, owner=owner), node)
    return result
