"""The rules, one to a module. A module's docstring is its rule's page."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from inspect import cleandoc
from types import ModuleType

from torchlint.findings.codes import RULE_NAMES


@dataclass(frozen=True)
class Rule:
    """Listing the rules imports none of them, so that `--help` does not wait for libcst."""

    code: str
    name: str

    @cached_property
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


RULES = {code: Rule(code, name) for code, name in RULE_NAMES.items()}
