"""Code that uses a module's variables, and is not in its syntax tree: magics, and strings that are run."""

from __future__ import annotations

import ast
import os
import re
from itertools import islice

from torchlint.project import nodes
from torchlint.project.index import Index, bound_by, words_in
from torchlint.project.view import Project
from torchlint.proofs.notebooks import Cell, cells_of
from torchlint.proofs.python import expressions, imports, names, statements, unknown
from torchlint.proofs.state.objects import NOTHING, UNKNOWN, Scope
from torchlint.proofs.state.visit import Unproved, Visit
from torchlint.tables import effects

_HISTORY = re.compile(r"_{1,3}|_\d+|_oh|Out")
_WORD = re.compile(r"[^\W\d]\w*")
_ASSIGNED = re.compile(r"(?<![\w, ()])[\w, ()]+(?==[^=])")
_EXPANDED = re.compile(r"\{.*?\}|\$\w+")
_TIMEIT = re.compile(r"(?s:%%timeit\b.*)|%timeit\b.*")
_RUNS_IN_PLACE = re.compile(r"\brun\b.*(?: -i\b|\.ipynb?\b|\.ipy\b)|%debug\b")
# Only `{x}` and `$x` are Python in these. Any other magic may be given code.
_TAKES_TEXT = re.compile(
    r"\s*(?:!|%*(?:aimport|bash|cat|cd|conda|config|cp|env|file|html|javascript|latex|load_ext|ls|markdown|matplotlib"
    r"|mkdir|mv|pip|rm|run|script|sh|tensorboard|writefile)\b)"
)
_BINDS = re.compile(r"\s*%?(?:run|store[ \t]+-r|pylab)\b")
_UNBINDS = re.compile(r"\s*%?(?:reset|reset_selective|xdel)\b")
# A definition's name, or any word that is not a magic's, an attribute, an owner or a callee.
_MAY_BE_BOUND = re.compile(r"\b(?:def|class)\s+(\w+)|(?<![\w.%])([^\W\d]\w*)\b(?![.(?])")
_WRITES_MODULE = re.compile(r"\s*%%(?:write)?file\b.*?(\w+)\.py\b")
_RUN_FILE = re.compile(r"""^\s*%?run(?:[ \t]+-\S+)*[ \t]+["']?([^\s"']+)""")
_STAND_IN = re.compile(r"^[ \t]*None[ \t]*$", re.MULTILINE)
_EXPORTED_MAGICS = ("run_line_magic", "run_cell_magic", "magic")
_EVERYTHING = "*"


class HiddenCode:
    """Which variables of one module it may use or replace."""

    def __init__(self, project: Project, path: str, tree: ast.Module) -> None:
        self._body = tree.body
        self._used: set[str] = set()
        self._bound: set[str] = set()
        """The names that a magic which takes code may assign, at any time."""
        self._rebinding: set[ast.stmt] = set()
        """The statements after which a name may mean something else, as after a package's `import *`."""
        self._run_files: list[str] = []
        """Those of `%run`, which may change the modules that the notebook imports."""
        self._is_notebook = path.lower().endswith(".ipynb")
        if self._is_notebook:
            self._read_cells(cells_of(project, path))
        text = project.text(path) or ""
        runs_text = any(word in text for word in effects.RUNS_TEXT) and not words_in(tree).isdisjoint(effects.RUNS_TEXT)
        if runs_text:
            self._read_strings()
        self._runs_in_main = runs_text and _runs_in_main(Index(tree))

    def _read_cells(self, cells: list[Cell]) -> None:
        # Fixes move rows, so a magic is found by counting the `None`s that stand in for them.
        stand_ins = through_last_binding = 0
        for number, (cell, python, left_out) in enumerate(cells):
            stand_ins += len(_STAND_IN.findall(python))
            for hidden in left_out:
                self._read(hidden)
                through_last_binding = stand_ins if _BINDS.match(hidden) else through_last_binding
                if number and _UNBINDS.match(hidden):
                    raise Unproved("a magic deletes variables, and may take the import that the fix uses")
                if (written := _WRITES_MODULE.match(hidden)) and self._imports(written[1]):
                    raise Unproved(f"a magic writes {written[1]}.py, which the notebook imports")
            for timed in _TIMEIT.findall(cell):  # Its assignments do not last.
                self._used.update(_WORD.findall(" ".join(_ASSIGNED.findall(timed))))
        holders = (top for top in self._body for each in nodes.statements([top]) if _is_stand_in(each))
        self._rebinding.update(islice(holders, through_last_binding))

    def _imports(self, module: str) -> bool:
        statements = Index(*self._body).nodes(ast.Import, ast.ImportFrom)
        return any(module in _WORD.findall(ast.unparse(each)) for each in statements)

    def _read_strings(self) -> None:
        for statement in self._body:
            index = Index(statement)
            self._used.update(_named_in_strings(index))
            for call in index.calls_of(*_EXPORTED_MAGICS):
                magic = "%" + " ".join(str(each.value) for each in call.args if isinstance(each, ast.Constant))
                self._read(magic)
                if _BINDS.match(magic) or not _TAKES_TEXT.match(magic):
                    self._rebinding.add(statement)

    def _read(self, code: str) -> None:
        self._run_files += _RUN_FILE.findall(code)
        if _TAKES_TEXT.match(code):
            self._used.update(_WORD.findall(" ".join(_EXPANDED.findall(code))))
        else:
            self._used.update(_WORD.findall(code))
            self._bound.update(map("".join, _MAY_BE_BOUND.findall(code)))
        self._used.update([_EVERYTHING] if _RUNS_IN_PLACE.search(code) else [])

    def run_module(self, visit: Visit) -> None:
        body = self._body if self._is_notebook else []
        used = (name for each in body for name in visit.program.index_of(each).nodes(ast.Name))
        reads_history = any(type(name.ctx) is ast.Load and _HISTORY.fullmatch(name.id) for name in used)
        for name in self._run_files:
            path = os.path.normpath(os.path.join(os.path.dirname(visit.scope.path), name))
            for each in (path, path + ".py", path + ".ipynb"):
                if visit.program.project.text(each) is not None:
                    visit.program.scripts[each] = None
                    imports.start_module(visit.program, each)
        for name in sorted(self._bound):
            names.assign_member(visit, visit.scope, name, UNKNOWN)
        for statement in self._body:
            if reads_history and isinstance(statement, ast.Expr):
                unknown.escape(visit, expressions.evaluate_whole(visit, statement.value))
            statements.block(visit, [statement])
            for source in UNKNOWN if statement in self._rebinding else ():
                imports.import_all(visit, source)
        _use(visit, visit.scope, self._used)
        scripts = map(visit.program.modules.get, visit.program.scripts) if self._runs_in_main else ()
        for script in list(filter(None, scripts)):
            _use(visit, script, self._used | _named_in_strings(visit.program.index_of(script.node)))


def _use(visit: Visit, module: Scope, variables: set[str]) -> None:
    held = (visit.read(module, name) for name in sorted(variables))
    try:
        unknown.escape(visit, module.alone if _EVERYTHING in variables else NOTHING.union(*held))
    except Unproved:
        raise Unproved("a magic, or code in a string, may use the graph") from None


def _named_in_strings(code: Index) -> set[str]:
    return {word for text in code.strings if "(" in text for word in _WORD.findall(text)}


def _runs_in_main(module: Index) -> bool:
    """Whether it may run a string, its own or one that it is given, among the variables of the script."""
    imported = {each.module for node in module.nodes(ast.Import, ast.ImportFrom) for _, each in bound_by(node)}
    if "cProfile" in imported or module.calls("run_cell", *_EXPORTED_MAGICS):
        return True
    is_debugged = any(callee.startswith("pdb.run") for callee in module.callees)
    return is_debugged or any("__main__" in text and "import" in text for text in module.strings)


def _is_stand_in(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and node.value.value is None
