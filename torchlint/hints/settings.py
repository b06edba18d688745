"""The defaults of a program's settings: its command-line options, and the fields of its config classes."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import islice

from torchlint.project.index import FileIndex, memoised
from torchlint.project.nodes import last_name
from torchlint.project.view import Project
from torchlint.tables import frameworks, retention

_MAX_DECLARATIONS = 8
_LOOK_BACK = 100
_is_of_settings = re.compile(rf"\b(?:{'|'.join(sorted(retention.SETTINGS))})\s*\.\s*\Z").search


def default_of(project: Project, name: str) -> int | None:
    """The linted file's own, or else the largest of the project's first few. For a list of widths, the widest."""
    if (own := project.extract(project.path, _default, name)) is not None:
        return own
    paths = dict.fromkeys(path for word in (name, *frameworks.DECLARATIONS) for path in project.candidates(word))
    holding = (path for path in sorted(paths) if _may_declare(project.text(path) or "", name))
    defaults = filter(None, (project.extract(path, _default, name) for path in holding))
    return max(islice(defaults, _MAX_DECLARATIONS), default=None)


def _may_declare(text: str, name: str) -> bool:
    """As a flag, a field or an assignment. It only spares parsing, so comments change no result."""
    flag = name.replace("_", "[-_]")
    # A pattern is searched for far faster if it starts with a literal, so what comes before is tested apart.
    for found in re.finditer(rf"""{flag}(?:(?P<quote>["'])|(?P<field>\s*:[^=\n]*=)|\s*=)""", text):
        lead = text[max(found.start() - _LOOK_BACK, 0) : found.start()]
        if lead.endswith(("-", '"', "'")) if found["quote"] else found["field"] or _is_of_settings(lead):
            return True
    return False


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
