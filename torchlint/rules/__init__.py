"""The rules, one to a module. A module's docstring is its rule's page."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from inspect import cleandoc
from types import ModuleType


@dataclass(frozen=True)
class Rule:
    """Listing the rules imports none of them, so that `--help` does not wait for libcst."""

    code: str
    name: str

    @property
    def module(self) -> ModuleType:
        return import_module(f"{__name__}.{self.name.replace('-', '_')}")

    @property
    def summary(self) -> str:
        return self._text.partition("\n")[0]

    @property
    def page(self) -> str:
        """The rule's documentation, in Markdown."""
        return f"# {self.code}: {self.name}\n\n{self._text}\n"

    @property
    def _text(self) -> str:
        return cleandoc(self.module.__doc__ or "")


RULES = {
    rule.code: rule
    for rule in (
        Rule("TL001", "syntax-error"),
        Rule("TL101", "graph-accumulator"),
        Rule("TL102", "graph-stored"),
        Rule("TL103", "graph-carried-state"),
        Rule("TL104", "needless-retain-graph"),
        Rule("TL201", "summed-losses"),
        Rule("TL202", "collected-activations"),
        Rule("TL301", "nested-index-assignment"),
        Rule("TL302", "growing-cat"),
        Rule("TL401", "missing-no-grad"),
        Rule("TL402", "volatile"),
        Rule("TL403", "ineffective-switch"),
    )
}
