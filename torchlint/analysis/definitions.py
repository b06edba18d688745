"""What a file defines: its functions, classes, imports and variables. Nothing here depends on another file."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import libcst as cst

from torchlint.analysis import libraries, syntax, traits
from torchlint.analysis.trees.outline import Outline
from torchlint.analysis.trees.parsing import Fragment, Unreadable
from torchlint.project import nodes
from torchlint.project.index import ClassIndex, DefinitionIndex, FileIndex, FunctionIndex, Import, Index, bound_by
from torchlint.project.lazy import cached_property
from torchlint.source.syntax import approximate_tree, python_tree
from torchlint.tables import frameworks

ProcedureNode = cst.FunctionDef | cst.Lambda | cst.Module


class Procedure:
    """A function or a lambda; or a top level: a class's, or without a `source` the file's."""

    def __init__(
        self,
        file: File,
        source: DefinitionIndex | cst.FunctionDef | cst.Lambda | None,
        owner: ClassDefinition | None = None,
        parent: Procedure | None = None,
    ) -> None:
        self.file = file
        self.owner = owner
        self.parent = parent
        self.source = source
        self._assigned: dict[cst.CSTNode, set[str]] = {}
        self.is_top_level = source is None or isinstance(source, ClassIndex)
        if isinstance(source, FunctionIndex):
            self.name = source.name
        else:
            self.name = source.name.value if type(source) is cst.FunctionDef else ""

    @cached_property
    def index(self) -> Index:
        """What it defines, calls, names and assigns."""
        if self.source is None or isinstance(self.source, Index):
            return self.source or self.file.index.top
        node = self.fragment.functions.get(self.source)
        if node is None:
            text = syntax.unparse(self.source)
            text = f"({text})" if type(self.source) is cst.Lambda else text
            tree = python_tree(text) or approximate_tree(text)
            node = tree.body[0] if tree else ast.Pass()
        elif isinstance(node, ast.Lambda):
            node = ast.Expr(node)
        return FunctionIndex(self.file.index, node, None) if isinstance(node, nodes.FUNCTIONS) else Index(node)

    @cached_property
    def _parsed(self) -> tuple[Fragment, ProcedureNode]:
        if self.source is None:
            fragment = self.file.outline.parse_top()
            return fragment, fragment.tree
        if isinstance(self.source, DefinitionIndex):
            fragment, node = self.file.outline.parse(self.source)
            return fragment, node if type(node) is cst.FunctionDef else cst.Module(
                [cst.ensure_type(node, cst.ClassDef)]
            )
        return (self.parent or self.file.top).fragment, self.source

    @property
    def fragment(self) -> Fragment:
        return self._parsed[0]

    @property
    def node(self) -> ProcedureNode:
        return self._parsed[1]

    @cached_property
    def is_readable(self) -> bool:
        try:
            return self.node is not None
        except Unreadable:
            return False

    @cached_property
    def is_placeholder(self) -> bool:
        """Whether the body only stands in for a subclass's, or is not written yet."""
        index = self.index
        body = nodes.statements(index.node.body) if isinstance(index, FunctionIndex) else None
        return body is not None and all(
            type(each) in (ast.Pass, ast.Raise) or nodes.is_docstring(each) for each in body
        )

    @cached_property
    def body(self) -> Sequence[cst.CSTNode]:
        node = self.node
        if isinstance(node, cst.Lambda):
            return ()
        return node.body if isinstance(node, cst.Module) else node.body.body

    @cached_property
    def parents(self) -> dict[cst.CSTNode, cst.CSTNode]:
        return syntax.parents(self.node)

    @cached_property
    def own_nodes(self) -> list[cst.CSTNode]:
        """In the order of the text, without what is inside inner functions and classes."""
        return list(syntax.walk(self.node, (cst.FunctionDef, cst.Lambda, cst.ClassDef)))

    @cached_property
    def decorators(self) -> list[cst.BaseExpression]:
        return [decorator.decorator for decorator in getattr(self.node, "decorators", ())]

    @cached_property
    def decorator_names(self) -> set[str]:
        return self.index.decorators if isinstance(self.index, FunctionIndex) else set()

    @cached_property
    def local_names(self) -> set[str]:
        return syntax.assigned_names(self.body)

    def assigned_in(self, loop: cst.For | cst.While) -> set[str]:
        if loop not in self._assigned:
            self._assigned[loop] = syntax.assigned_names(loop.body.body)
        return self._assigned[loop]

    @cached_property
    def is_handler(self) -> bool:
        """Whether a framework calls it for inference, as to answer requests."""
        packages = libraries.imported(self.file.index)
        if self.owner is not None and self.name in frameworks.INFERENCE_HOOKS:
            return frameworks.has_inference_hook(packages, self.name)
        if self.name and self.name in libraries.registered_handlers(self.file.index):
            return True
        return bool(packages & frameworks.SERVER_PACKAGES and self.decorator_names & frameworks.HANDLER_DECORATORS)

    @property
    def outermost(self) -> Procedure:
        """The function that this one is nested in, or itself."""
        return self.parent.outermost if self.parent and not self.parent.is_top_level else self

    def __repr__(self) -> str:
        return f"<{self.file.path}:{self.name or 'top level'}>"


class ClassDefinition:
    def __init__(self, file: File, source: ClassIndex | cst.ClassDef, parent: Procedure | None) -> None:
        self.file = file
        self._source = source
        members: Iterable[FunctionIndex | cst.FunctionDef]
        if isinstance(source, ClassIndex):
            self.name, self.scope = source.name, Procedure(file, source)
            members = (member for member in source.members if isinstance(member, FunctionIndex))
        else:
            self.name, self.scope = source.name.value, parent or file.top
            members = (each for each in syntax.statements(source.body.body) if type(each) is cst.FunctionDef)
        self.all_methods = [file.procedure_of(member, parent, self) for member in members]
        self.methods: dict[str, Procedure] = {}
        for method in self.all_methods:
            if method.name not in self.methods or method.decorator_names.isdisjoint(("setter", "getter", "deleter")):
                self.methods[method.name] = method

    @cached_property
    def node(self) -> cst.ClassDef:
        """At the top level, it is without its methods."""
        if not isinstance(self._source, ClassIndex):
            return self._source
        if self.scope.is_readable:
            return cst.ensure_type(self.scope.body[0], cst.ClassDef)
        return cst.ClassDef(cst.Name("_"), cst.IndentedBlock([]), [cst.Arg(cst.Name("_unknown"))])

    @cached_property
    def bases(self) -> list[str]:
        """As written, without type arguments."""
        if isinstance(self._source, ClassIndex):
            bases = [nodes.without_subscripts(base) for base in self._source.node.bases]
            return [nodes.last_name(base) if "(" in (spelt := nodes.spelling(base)) else spelt for base in bases]
        given = (base.value.value if type(base.value) is cst.Subscript else base.value for base in self.node.bases)
        return [syntax.dotted(node) or syntax.last_name(node) for node in given]

    @cached_property
    def _statements(self) -> list[cst.CSTNode]:
        is_bare = isinstance(self._source, ClassIndex) and not self._source.assigned
        return [] if is_bare else list(syntax.statements(self.node.body.body))

    @cached_property
    def fields(self) -> list[str]:
        annotated = (each for each in self._statements if type(each) is cst.AnnAssign)
        return [name for each in annotated for name in syntax.target_names(each.target)]

    @cached_property
    def constants(self) -> dict[str, cst.BaseExpression]:
        return {
            target.value: value
            for statement in self._statements
            for target in syntax.targets(statement)
            if type(target) is cst.Name and (value := getattr(statement, "value", None))
        }

    @cached_property
    def setters(self) -> dict[str, list[Procedure]]:
        """For each attribute, the methods that assign it."""
        found: dict[str, list[Procedure]] = {}
        for method in self.all_methods:
            for name in traits.own_writes(method.index):
                found.setdefault(name, []).append(method)
        return found


@dataclass(frozen=True)
class Variable:
    """A name that a file's top level assigns."""

    file: File
    name: str


Binding = Procedure | ClassDefinition | Import | Variable


class Namespace:
    """The names at a file's top level."""

    def __init__(self, file: File) -> None:
        self._file = file
        self.declared: dict[str, Procedure | ClassDefinition | Import] = {}
        self.star_imports: list[Import] = []
        definitions: dict[ast.AST, DefinitionIndex] = {each.node: each for each in file.index.definitions}
        for node in nodes.statements(file.index.tree.body):
            if definition := definitions.get(node):
                is_class = isinstance(definition, ClassIndex)
                self.declared[definition.name] = (file.class_of if is_class else file.procedure_of)(definition, None)
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                for name, imported in bound_by(node):
                    if name == "*":
                        self.star_imports.append(imported)
                    elif not isinstance(self.declared.get(name), Import):
                        self.declared[name] = imported

    def binding(self, name: str) -> Binding | None:
        if name in self.declared:
            return self.declared[name]
        top = self._file.top
        is_variable = name in top.index.assigned and top.is_readable and name in top.local_names
        return Variable(self._file, name) if is_variable else None

    @cached_property
    def _naming(self) -> dict[str, list[tuple[cst.CSTNode, set[str] | None]]]:
        """For each name, the statements that assign it, and the short ones that have it among these words."""
        found: dict[str, list[tuple[cst.CSTNode, set[str] | None]]] = {}
        for statement in syntax.statements(self._file.top.body):
            assigned = {name for target in syntax.targets(statement) for name in syntax.target_names(target)}
            for name in assigned if type(statement) in (cst.Assign, cst.AnnAssign) else ():
                found.setdefault(name, []).append((statement, None))
            if type(statement) in (cst.Expr, cst.Assign) or _is_parameter_walk(statement):
                words = syntax.words(statement)
                for name in words - assigned:
                    found.setdefault(name, []).append((statement, words))
        return found

    def about(self, name: str, state_words: frozenset[str]) -> list[cst.CSTNode]:
        """The statements that assign `name`, and the short ones that name it beside one of `state_words`."""
        found = self._naming.get(name, ())
        return [statement for statement, words in found if words is None or not state_words.isdisjoint(words)]


def _is_parameter_walk(statement: cst.CSTNode) -> bool:
    return type(statement) is cst.For and syntax.last_name(statement.iter).endswith(("parameters", "children"))


class File:
    def __init__(self, path: str | None, index: FileIndex) -> None:
        self.path = path
        self.index = index
        self.text = index.text
        self.top = Procedure(self, None)
        self._procedures: dict[object, Procedure] = {}
        self._classes: dict[object, ClassDefinition] = {}

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.index)

    @cached_property
    def namespace(self) -> Namespace:
        return Namespace(self)

    @cached_property
    def whole_top(self) -> Fragment:
        """The top level with the imports that open it, which the tree of `top` leaves out."""
        return self.outline.parse_top(with_preamble=True)

    def release(self) -> None:
        """Break the file's cycles, so that its trees are freed without the collector."""
        for each in (self.top, *self._procedures.values(), *self._classes.values(), self):
            vars(each).clear()

    def procedure_of(
        self,
        node: DefinitionIndex | cst.FunctionDef | cst.Lambda,
        parent: Procedure | None,
        owner: ClassDefinition | None = None,
    ) -> Procedure:
        source = (self.outline.stubbed(node) if type(node) is cst.FunctionDef else None) or node
        if source is self.index.top:
            return self.top
        if source not in self._procedures:
            if owner is None and isinstance(source, FunctionIndex) and source.owner:
                self.class_of(source.owner, None)
            else:
                self._procedures[source] = Procedure(self, source, owner, parent)
        return self._procedures[source]

    def class_of(self, node: DefinitionIndex | cst.ClassDef, parent: Procedure | None) -> ClassDefinition:
        source = (self.outline.stubbed(node) if type(node) is cst.ClassDef else None) or node
        assert not isinstance(source, FunctionIndex)
        if source not in self._classes:
            self._classes[source] = ClassDefinition(self, source, parent)
        return self._classes[source]

    def functions_holding(self, *words: str) -> list[Procedure]:
        """The functions and methods whose indexes are worth asking about `words`."""
        return [self.procedure_of(each, None) for each in self.index.functions_holding(*words)]

    @cached_property
    def shared_names(self) -> set[str]:
        return traits.shared_names(self.index)

    @cached_property
    def has_rival(self) -> bool:
        return libraries.has_rival(self.index)

    @cached_property
    def uses_torch(self) -> bool:
        return libraries.uses_torch(self.index)

    @cached_property
    def switches_grad_off(self) -> bool:
        """Whether importing the file turns grad off for good."""
        return traits.has_global_switch(self.index) and not self.index.mentions("backward")

    @cached_property
    def is_test(self) -> bool:
        return libraries.is_test(self.index, self.path or "")
