"""What a file defines: its functions, classes, imports and variables. Nothing here depends on another file."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import libcst as cst

from torchlint.analysis import syntax
from torchlint.analysis.parsing import Deferred, Outline, Piece
from torchlint.analysis.tables import frameworks

if TYPE_CHECKING:
    from torchlint.analysis.sketch import FileSketch

_WORD = re.compile(r"\w+")
_IMPORTED = re.compile(r"\n[ \t\f]*(?:from[ \t]+(\w+)|import[ \t]+([^\n#]+))")
_SHARED = re.compile(r"(?:global|nonlocal) ([\w, \t]+)")
_TORCH_IDIOM = re.compile(r"\b(?:torch|torchvision|nn|F)\.\w|\bVariable\(|\.zero_grad\(")
_TEST_IMPORT = re.compile(r"^(?:import|from) (?:pytest|unittest)\b", re.MULTILINE)
_GLOBAL_SWITCH = re.compile(r"^[\w.= \t]*\bset_grad_enabled\(False\)[ \t]*(?:#.*)?$", re.MULTILINE)
_DECORATOR = re.compile(r"^\s*@\s*(?:\w+\.)*(\w+)", re.MULTILINE)
_SETTER = re.compile(
    r"self\.(?:(\w+(?:, *[\w.]+)*)(?::[^=\n]*)? *=(?!=)|(?:register_\w+|add_module)\(\s*['\"](\w+))(.*)"
)
_NOT_TOP_LEVEL_CODE = (cst.FunctionDef, cst.Import, cst.ImportFrom)

CodeNode = cst.FunctionDef | cst.Lambda | cst.Module


class Code:
    """A function, a lambda or a file's top level."""

    def __init__(
        self,
        file: File,
        source: Deferred | CodeNode,
        owner: ClassDefinition | None = None,
        parent: Code | None = None,
    ) -> None:
        self.file = file
        self.owner = owner
        self.parent = parent
        self._source = source
        if isinstance(source, Deferred):
            self.name = source.name
        else:
            self.name = source.name.value if isinstance(source, cst.FunctionDef) else ""
        self.is_top_level = isinstance(source, cst.Module)

    @cached_property
    def _parsed(self) -> tuple[Piece, CodeNode]:
        if isinstance(self._source, Deferred):
            return self.file.outline.parse(self._source)
        return self.parent.piece if self.parent else self.file.outline.top, self._source

    @property
    def piece(self) -> Piece:
        return self._parsed[0]

    @property
    def node(self) -> CodeNode:
        return self._parsed[1]

    @cached_property
    def is_readable(self) -> bool:
        """False for the rare valid function that libcst rejects."""
        try:
            return self.node is not None
        except cst.ParserSyntaxError:
            return False

    @cached_property
    def is_placeholder(self) -> bool:
        """Whether the body only stands in for a subclass's, or is not written yet."""
        return not isinstance(self.node, cst.Lambda) and all(
            isinstance(each, cst.Pass | cst.Raise)
            or (type(each) is cst.Expr and isinstance(each.value, cst.Ellipsis | cst.SimpleString))
            for each in syntax.statements(self.body)
        )

    @cached_property
    def text(self) -> str:
        if isinstance(self._source, Deferred):
            return self.file.outline.text_of(self._source)
        return self.file.outline.top_text if self.is_top_level else syntax.code(self._source)

    @cached_property
    def words(self) -> frozenset[str]:
        if self.is_top_level:
            return frozenset(syntax.words(self.node, _NOT_TOP_LEVEL_CODE))
        return frozenset(_WORD.findall(self.text))

    @cached_property
    def body(self) -> Sequence[cst.CSTNode]:
        node = self.node
        if isinstance(node, cst.Lambda):
            return ()
        return node.body if isinstance(node, cst.Module) else node.body.body

    @cached_property
    def decorators(self) -> list[cst.BaseExpression]:
        return [decorator.decorator for decorator in getattr(self.node, "decorators", ())]

    @cached_property
    def decorator_names(self) -> set[str]:
        header = self.text.partition("def ")[0] if self.name else ""
        return set(_DECORATOR.findall(header))

    @cached_property
    def local_names(self) -> set[str]:
        return syntax.assigned_names(self.body)

    @cached_property
    def is_handler(self) -> bool:
        """Whether a framework calls it for inference, as to answer requests."""
        if self.owner is not None and self.name in frameworks.INFERENCE_HOOKS:
            return "transformers" in self.file.imported_packages
        packages = self.file.imported_packages
        if "gradio" in packages and self.name:
            calls = "|".join(frameworks.HANDLER_REGISTRATIONS)
            if re.search(rf"(?:\.(?:{calls})\(\s*|\bfn\s*=\s*){self.name}\b", self.file.text):
                return True
        return bool(packages & frameworks.SERVER_PACKAGES and self.decorator_names & frameworks.HANDLER_DECORATORS)

    @property
    def outermost(self) -> Code:
        """The function that this one is nested in, or itself."""
        return self.parent.outermost if self.parent and not self.parent.is_top_level else self

    def __repr__(self) -> str:
        return f"<{self.file.path}:{self.name or 'top level'}>"


class ClassDefinition:
    def __init__(self, file: File, node: cst.ClassDef, parent: Code | None) -> None:
        self.file = file
        self.node = node
        self.name = node.name.value
        self.methods: dict[str, Code] = {}
        self.all_methods: list[Code] = []
        self.fields: list[str] = []
        self.constants: dict[str, cst.BaseExpression] = {}
        for statement in syntax.statements(node.body.body):
            if type(statement) is cst.FunctionDef:
                method = file.code_of(statement, parent, self)
                self.all_methods.append(method)
                if method.name not in self.methods or f"@{method.name}." not in method.text:
                    self.methods[method.name] = method
            elif type(statement) is cst.AnnAssign:
                self.fields.extend(syntax.target_names(statement.target))
            for target in syntax.targets(statement):
                if type(target) is cst.Name and (value := getattr(statement, "value", None)):
                    self.constants[target.value] = value

    @cached_property
    def setters(self) -> dict[str, list[tuple[Code, str]]]:
        """For each attribute, the methods that assign it, with the first line of the value."""
        found: dict[str, list[tuple[Code, str]]] = {}
        for method in self.all_methods:
            for assigned, registered, value in _SETTER.findall(method.text):
                for name in [registered] if registered else re.findall(r"(?:^|self\.)(\w+)", assigned):
                    found.setdefault(name, []).append((method, value))
        return found


@dataclass(frozen=True)
class Import:
    """`from module import attribute`, or the module itself where there is no attribute."""

    module: str
    attribute: str | None = None
    level: int = 0


@dataclass(frozen=True)
class Variable:
    """A name that a file's top level assigns."""

    file: File
    name: str


Binding = Code | ClassDefinition | Import | Variable


def imports_of(statement: cst.Import | cst.ImportFrom) -> Iterator[tuple[str, Import]]:
    """The names that an import statement binds; `*` for a star import."""
    if isinstance(statement, cst.Import):
        for alias in statement.names:
            name = syntax.dotted(alias.name) or ""
            root = name.partition(".")[0]
            yield (syntax.last_name(alias.asname.name), Import(name)) if alias.asname else (root, Import(root))
        return
    module, level = syntax.dotted(statement.module) or "", len(statement.relative)
    if isinstance(statement.names, cst.ImportStar):
        yield "*", Import(module, None, level)
        return
    for alias in statement.names:
        name = syntax.last_name(alias.name)
        yield syntax.last_name(alias.asname.name) if alias.asname else name, Import(module, name, level)


class Namespace:
    """The names at a file's top level."""

    def __init__(self, file: File) -> None:
        self.bindings: dict[str, Binding] = {}
        self.star_imports: list[Import] = []
        self.functions: list[Code] = []
        self.statements = list(syntax.statements(file.top.body))
        self._words: dict[cst.CSTNode, set[str]] = {}
        for statement in self.statements:
            if type(statement) is cst.FunctionDef:
                function = file.code_of(statement, None)
                self.bindings[function.name] = function
                self.functions.append(function)
            elif type(statement) is cst.ClassDef:
                self.bindings[statement.name.value] = self._add_class(file, statement)
            elif type(statement) is cst.Import or type(statement) is cst.ImportFrom:
                for name, imported in imports_of(statement):
                    if name == "*":
                        self.star_imports.append(imported)
                    elif not isinstance(self.bindings.get(name), Import):
                        self.bindings[name] = imported
            else:
                for target in syntax.targets(statement):
                    for name in syntax.target_names(target):
                        self.bindings.setdefault(name, Variable(file, name))

    def about(self, name: str, state_words: frozenset[str]) -> Iterator[cst.CSTNode]:
        """The statements that assign `name`, and the short ones that name it beside one of `state_words`."""
        for statement in self.statements:
            if any(name in syntax.target_names(target) for target in syntax.targets(statement)):
                if type(statement) in (cst.Assign, cst.AnnAssign):
                    yield statement
            elif type(statement) in (cst.Expr, cst.Assign) or _is_parameter_walk(statement):
                if statement not in self._words:
                    self._words[statement] = syntax.words(statement)
                if name in self._words[statement] and not state_words.isdisjoint(self._words[statement]):
                    yield statement

    def _add_class(self, file: File, node: cst.ClassDef) -> ClassDefinition:
        definition = file.class_of(node, None)
        self.functions.extend(definition.all_methods)
        for statement in syntax.statements(node.body.body):
            if type(statement) is cst.ClassDef:
                self._add_class(file, statement)
        return definition


def _is_parameter_walk(statement: cst.CSTNode) -> bool:
    return type(statement) is cst.For and syntax.last_name(statement.iter).endswith(("parameters", "children"))


class File:
    def __init__(self, path: str | None, text: str, tree: ast.Module | None) -> None:
        self.path = path
        self.text = text
        self.outline = Outline(text, tree)
        self.sketch: FileSketch | None = None
        self._codes: dict[cst.CSTNode, Code] = {}
        self._classes: dict[cst.ClassDef, ClassDefinition] = {}

    @cached_property
    def top(self) -> Code:
        return Code(self, self.outline.top.tree)

    @cached_property
    def namespace(self) -> Namespace:
        return Namespace(self)

    def release(self) -> None:
        """Break the file's cycles, so that its trees are freed without the collector."""
        top = [self.top] if "top" in vars(self) else []
        sketches = [self.sketch, self.sketch.top, *self.sketch.functions] if self.sketch else []
        for each in (*top, *self._codes.values(), *self._classes.values(), *sketches, self):
            vars(each).clear()

    def code_of(
        self, node: cst.FunctionDef | cst.Lambda, parent: Code | None, owner: ClassDefinition | None = None
    ) -> Code:
        if node not in self._codes:
            deferred = self.outline.deferred(node) if type(node) is cst.FunctionDef else None
            self._codes[node] = Code(self, deferred or node, owner, parent)
        return self._codes[node]

    def class_of(self, node: cst.ClassDef, parent: Code | None) -> ClassDefinition:
        if node not in self._classes:
            self._classes[node] = ClassDefinition(self, node, parent)
        return self._classes[node]

    @cached_property
    def imported_packages(self) -> set[str]:
        return {
            name.split()[0].partition(".")[0].rstrip(";")
            for single, several in _IMPORTED.findall("\n" + self.text)
            for name in (single or several).split(",")
            if name.strip()
        }

    @cached_property
    def shared_names(self) -> set[str]:
        """Variables that some function declares `global` or `nonlocal`."""
        found = _SHARED.findall(self.text) if "global " in self.text or "nonlocal " in self.text else []
        return {name for names in found for name in _WORD.findall(names)}

    @cached_property
    def has_rival(self) -> bool:
        """Whether the file imports another library whose models and tensors go by torch's names."""
        return not self.imported_packages.isdisjoint(frameworks.RIVALS)

    @cached_property
    def uses_torch(self) -> bool:
        if not self.imported_packages.isdisjoint(frameworks.TORCH_FAMILY):
            return "torch" in self.imported_packages or not self.has_rival
        return not self.has_rival and bool(_TORCH_IDIOM.search(self.text))

    @cached_property
    def has_global_switch(self) -> bool:
        return "set_grad_enabled" in self.text and bool(_GLOBAL_SWITCH.search(self.outline.top_text))

    @cached_property
    def switches_grad_off(self) -> bool:
        """Whether importing the file turns grad off for good."""
        return self.has_global_switch and "backward" not in self.text

    @cached_property
    def is_test(self) -> bool:
        return is_test_text(self.path or "", self.text)


def is_test_text(path: str, text: str) -> bool:
    """Whether a file holds unit tests. A `test.py` that scores a model does not."""
    name = os.path.basename(path)
    is_named = name.startswith("test_") or name.endswith("_test.py") or name == "conftest.py"
    return (is_named and "assert" in text and "def test" in text) or (
        ("pytest" in text or "unittest" in text) and bool(_TEST_IMPORT.search(text))
    )
