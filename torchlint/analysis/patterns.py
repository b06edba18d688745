"""Patterns for searching whole files. Each starts with its literal, since `re` can skip ahead only to a literal."""

from __future__ import annotations

import re


def word(text: str) -> str:
    """`text` as whole words."""
    literal = re.escape(text)
    return rf"{literal}(?<!\w{literal})\b"


def use(name: str) -> str:
    """A function's name, other than where it is defined."""
    return rf"{word(name)}(?<!def {re.escape(name)})"
