"""Rules a file out of a search by what stands around a word in its text, which spares parsing it."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal

_IMPORTED = re.compile(r"import(?=([ \t\f\\\n]*\((?:[\w\s,\\]+|#.*)*|(?:[\w \t\f,]+|\\\n)*))")
_AFTER_VALUE = r"(?:and|as|async|else|for|from|if|in|is|not|or)\b"
_LOOK_BACK = 200


def may_follow(text: str, word: str, before: str | tuple[str, ...]) -> bool:
    """False only if `word` never comes right after `before`, whatever space or comment is between them."""
    for found in re.finditer(rf"{re.escape(word)}(?!\w)", text):
        lead = text[max(found.start() - _LOOK_BACK, 0) : found.start()]
        bare = lead.rstrip(" \t\f\n\\")
        is_after_comment = "\n" in lead[len(bare) :] and ("\n" not in bare or "#" in bare.rpartition("\n")[2])
        if not bare or bare.endswith(before) or is_after_comment:
            return True
    return False


def may_call(text: str, word: str) -> bool:
    """False only if nothing by this name is called."""
    literal = re.escape(word)
    return re.search(rf"{literal}(?<!\w{literal})[\s\\)]*[(#]", text) is not None


def may_take_as_value(text: str, word: str) -> bool:
    """False only if `word` is always called, or is followed by another word as in prose."""
    literal = re.escape(word)
    return re.search(rf"{literal}(?<!\w{literal})(?![\w(]| (?!{_AFTER_VALUE})\w)", text) is not None


def may_import(text: str, word: str) -> bool:
    """False only if `word` is in no list of imported names."""
    return any(word in listed and word in re.findall(r"\w+", listed) for listed in _IMPORTED.findall(text))


def has_import_line(text: str, word: str) -> bool:
    return any(word in re.findall(r"\w+", line) for line in text.split("\n") if word in line and "import" in line)


def may_import_module(text: str, word: str) -> bool:
    """False only if `word` is no part of an import."""
    return has_import_line(text.replace("\\\n", " "), word) or may_import(text, word)


def may_borrow(text: str, word: str) -> bool:
    """False only if no import gives the file another module's `word`. Its own function hides one from `import *`."""
    if may_import(text, word):
        return True
    return may_follow(text, "*", "import") and (f"\ndef {word}(" not in text or may_be_attribute(text, word))


def may_be_attribute(text: str, word: str) -> bool:
    return may_follow(text, word, ".")


Use = Literal["attribute", "value", "imported", "borrowed"]
"""A filter by name, so that a cached result can rest on what it lets through."""
FILTERS: dict[str, Callable[[str, str], bool]] = {
    "attribute": may_be_attribute,
    "value": may_take_as_value,
    "imported": may_import_module,
    "borrowed": may_borrow,
}
