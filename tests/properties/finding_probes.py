"""Rewrites a program so that the code under one finding reports to a global named `watcher`."""

import ast


def watch_evaluations(text, finding):
    """Watch the call that the finding is on or in, or the value of the statement that it is on."""
    tree = ast.parse(text)
    node = _smallest_around(tree, text, finding, ast.Call | ast.stmt)
    _wrap(tree, [getattr(node, "value", node)], "watcher.leave(watcher.enter(), ...)")
    return ast.fix_missing_locations(tree)


def tap_stored_values(text, finding):
    """Put a node of our own between the values that the finding's statement stores and whatever keeps them."""
    tree = ast.parse(text)
    statement = _smallest_around(tree, text, finding, ast.stmt)
    is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    stored = _arguments(statement.value) if is_call else [statement.value]
    _wrap(tree, [part for value in stored for part in _parts(value)], "watcher.tap(...)")
    _wrap(tree, [statement.value], "watcher.begin_store() or ...")
    return ast.fix_missing_locations(tree)


def _smallest_around(tree, text, finding, kind):
    start, end = _position(text, finding.start), _position(text, finding.end)
    around = [
        node
        for node in ast.walk(tree)
        if isinstance(node, kind)
        and (node.lineno, node.col_offset) <= start
        and end <= (node.end_lineno, node.end_col_offset)
    ]
    return around[-1]


def _position(text, offset):
    return text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset) - 1


def _arguments(call):
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _parts(value):
    """The elements of a container or record that is built on the spot, or else the value itself."""
    match value:
        case ast.List(elts=elements) | ast.Tuple(elts=elements) | ast.Dict(values=elements):
            return [part for element in elements for part in _parts(element)]
        case ast.Call(func=ast.Name(id=name)) if name.istitle():
            return _arguments(value)
    return [value]


def _wrap(tree, targets, template):
    """Replace each target by `template`, with the target in the place of its ellipsis."""

    class Wrap(ast.NodeTransformer):
        def visit(self, node):
            if node in targets:
                return ast.parse(template.replace("...", f"({ast.unparse(node)})"), mode="eval").body
            return self.generic_visit(node)

    Wrap().visit(tree)
