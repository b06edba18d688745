"""The defaults of a program's settings: its command-line options, and the fields of its config classes."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import islice

from torchlint.project.index import FileIndex, memoised
from torchlint.project.nodes import last_name
from torchlint.project.workspace import Project
from torchlint.tables import frameworks, retention

_MAX_DECLARATIONS = 8


def default_of(project: Project, name: str) -> int | None:
    """The linted file's own, or else the largest of the project's first few. For a list of widths, the widest."""
    if (own := project.extract(project.path, _default, name)) is not None:
        return own
    may_declare = _declaration(name).search  # It only spares parsing, so comments change no result.
    paths = dict.fromkeys(path for word in (name, *frameworks.DECLARATIONS) for path in project.candidates(word))
    part, texts = max(name.split("_"), key=len), ((path, project.text(path) or "") for path in sorted(paths))
    holding = (path for path, text in texts if part in text and may_declare(text))
    defaults = filter(None, (project.extract(path, _default, name) for path in holding))
    return max(islice(defaults, _MAX_DECLARATIONS), default=None)


def _declaration(name: str) -> re.Pattern[str]:
    """An option's flag, a field with a value, or an assignment to a setting."""
    flag, owners = name.replace("_", "[-_]"), "|".join(sorted(retention.SETTINGS))
    return re.compile(rf"""[-"']{flag}["']|\b{name}\s*:[^=\n]*=|\b(?:{owners})\s*\.\s*{name}\s*=""")


def _default(file: FileIndex, name: str) -> int | None:
    return _defaults(file).get(name)


@memoised
def _defaults(file: FileIndex) -> dict[str, int]:
    found: dict[str, int] = {}
    for name, value in (*_options(file), *_fields(file), *_overrides(file)):
        numbers = (getattr(each, "value", None) for each in getattr(value, "elts", [value]))
        if largest := max((each for each in numbers if type(each) is int), default=0):
            found[name] = max(largest, found.get(name, 0))
    return found


def _options(file: FileIndex) -> Iterator[tuple[str, ast.expr]]:
    for call in (
        call for part in file.parts(*frameworks.DECLARATIONS) for call in part.calls_of(*frameworks.DECLARATIONS)
    ):
        keywords = {each.arg: each.value for each in call.keywords}
        spelt = [keywords["dest"]] if "dest" in keywords else call.args
        flags = [each.value for each in spelt if type(each) is ast.Constant and type(each.value) is str]
        if flags and "default" in keywords:
            flag = next((each for each in flags if each.startswith("--")), flags[0])
            yield flag.lstrip("-").replace("-", "_"), keywords["default"]


def _fields(file: FileIndex) -> Iterator[tuple[str, ast.expr]]:
    """`width: int = 64`, also as `field(default=64)`."""
    for each in (each for cls in file.classes for each in cls.nodes(ast.AnnAssign)):
        defaults = (keyword.value for keyword in getattr(each.value, "keywords", ()) if keyword.arg == "default")
        if value := next(defaults, each.value):
            yield last_name(each.target), value


def _overrides(file: FileIndex) -> Iterator[tuple[str, ast.expr]]:
    """`args.width = 64`."""
    for target, value, operator in (each for part in file.parts(*retention.SETTINGS) for each in part.writes):
        if type(target) is ast.Attribute and operator is None and last_name(target.value) in retention.SETTINGS:
            yield target.attr, value
