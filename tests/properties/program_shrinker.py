"""Reduces a failing program to a small one that fails in the same way, and prints it.

python tests/properties/program_shrinker.py SEED
"""

import ast
import sys

from program_checks import examine
from program_generator import generate


def shrink(text, still_fails):
    tree = ast.parse(text)
    while _remove_some(tree, still_fails):
        pass
    return ast.unparse(tree) + "\n"


def _remove_some(parent, still_fails, tree=None):
    """Drop each statement, or put its body in its place, wherever the failure survives that."""
    tree, removed = tree or parent, False
    for index in reversed(range(len(parent.body))):
        original, statement = parent.body, parent.body[index]
        unwrapped = [statement.body] if isinstance(statement, ast.If | ast.With | ast.Try) else []
        for replacement in ([], *unwrapped):
            parent.body = [*original[:index], *replacement, *original[index + 1 :]]
            if parent.body and not _may_never_end(parent, index) and still_fails(ast.unparse(tree) + "\n"):
                removed = True
                break
        else:
            parent.body = original
            if hasattr(statement, "body"):
                removed |= _remove_some(statement, still_fails, tree)
    return removed


def _may_never_end(parent, index):
    # A generated `while` loop counts in its first statement.
    return isinstance(parent, ast.While) and index == 0


def main():
    text = generate(int(sys.argv[1]))
    failures = examine(text).failures
    if not failures:
        sys.exit("This program does not fail.")
    kind = failures[0].kind
    print(f"# {kind}")
    print(shrink(text, lambda smaller: any(failure.kind == kind for failure in examine(smaller).failures)), end="")


if __name__ == "__main__":
    main()
