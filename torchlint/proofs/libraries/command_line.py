"""`argparse`. One object stands for a parser, its groups and subcommands, and the namespace that they fill."""

from __future__ import annotations

from torchlint.proofs.python import calls, unknown
from torchlint.proofs.state.objects import (
    NOTHING,
    SCALAR,
    Arguments,
    BuiltinMethod,
    Collection,
    CommandLine,
    Imported,
    Key,
    PackageData,
    Scalar,
    Value,
    keys_of,
    only,
    strings,
)
from torchlint.proofs.state.visit import Visit

_DIVIDING = frozenset({"add_argument_group", "add_mutually_exclusive_group", "add_subparsers", "add_parser"})
_PRINTING = frozenset({"error", "exit", "format_help", "format_usage", "print_help", "print_usage"})
_METHODS = _DIVIDING | _PRINTING | {"add_argument", "set_defaults", "parse_args", "parse_known_args"}
_SINGLE_ACTIONS = frozenset({"store", "store_true", "store_false", "store_const", "count"})


def _make_parser(visit: Visit, arguments: Arguments) -> Value:
    return _divide(visit, visit.heap.make(CommandLine, visit.node), arguments)


def _make_namespace(visit: Visit, arguments: Arguments) -> Value:
    return _set(visit, visit.heap.make(CommandLine, visit.node), arguments)


def attribute(visit: Visit, parser: CommandLine, name: str) -> Value:
    if name == "__dict__":
        return visit.namespace(parser)
    if name.startswith("_") and not visit.read(parser, name):
        return unknown.run(visit, parser.alone)
    if name in _METHODS:
        return visit.heap.make(BuiltinMethod, name, parser).alone | visit.read(parser, name)
    return visit.load(parser, name)


def call_method(visit: Visit, parser: CommandLine, name: str, arguments: Arguments) -> Value:
    if name == "add_argument":
        return _add_argument(visit, parser, arguments)
    if name == "set_defaults":
        return _set(visit, parser, arguments)
    if name in _DIVIDING:
        for key in keys_of(arguments.named("dest")) if arguments.named("dest") else ():
            visit.store(parser, key, SCALAR)
        return _divide(visit, parser, arguments)
    if name in _PRINTING:
        return SCALAR
    if visit.read(parser, Key.HOOKS):  # Its converters run now.
        visit.obligation.on_unknown(visit)
    parsed = parser.alone
    if given := arguments.get(1, "namespace"):
        parsed |= unknown.run(visit, parser.alone | given)
    return parsed if name == "parse_args" else visit.tuple_of(parsed, visit.collection("list", SCALAR).alone).alone


def _divide(visit: Visit, parser: CommandLine, arguments: Arguments) -> Value:
    """Parents, defaults for all and classes of its own are not followed."""
    given = arguments.everything
    if given != only(given, Scalar, Imported) or arguments.named("parents") or arguments.named("prefix_chars"):
        unknown.run(visit, given | parser.alone)
    return parser.alone


def _set(visit: Visit, parser: CommandLine, arguments: Arguments) -> Value:
    for name, value in (*arguments.keywords.items(), (None, arguments.more_keywords)):
        visit.store(parser, name, value | (only(value, Scalar) and SCALAR))  # Settings are there to be changed.
    return parser.alone


def _add_argument(visit: Visit, parser: CommandLine, arguments: Arguments) -> Value:
    """What converts a word is taken to run now."""
    converters, action = arguments.named("type"), arguments.named("action")
    if action != only(action, Scalar, Imported):
        unknown.run(visit, parser.alone | arguments.everything)
    visit.write(parser, Key.HOOKS, (converters - only(converters, Scalar, Imported)) and SCALAR)
    value = SCALAR | calls.call(visit, converters, Arguments.of(SCALAR)) | arguments.named("const")
    if arguments.named("nargs") or (action and not _SINGLE_ACTIONS.issuperset(strings(action) or [""])):
        listed = visit.collection("list", value, "words")
        visit.store(listed, None, listed.alone if action else NOTHING)
        for default in only(arguments.named("default"), Collection):  # `append` adds to a copy of it.
            visit.store(listed, None, visit.load(default))
        value |= listed.alone
    options = strings(arguments.named("dest") or arguments.more_positional.union(*arguments.positional))
    names = [
        each if arguments.named("dest") or each[:1] != "-" else each.lstrip("-").replace("-", "_")
        for each in options or ()
    ]
    for name in names or (None,):
        visit.store(parser, name, value | arguments.named("default"))
    option = visit.heap.make(PackageData, "option", parser, False)
    visit.write(option, Key.INNER, parser.alone)  # What is put into it may reach the namespace.
    return option.alone


MAKERS = {"argparse.ArgumentParser": _make_parser, "argparse.Namespace": _make_namespace}
