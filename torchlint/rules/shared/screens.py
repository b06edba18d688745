"""Quick tests on a function's text that rule a finding out, so that most functions are never parsed."""

from __future__ import annotations


def may_infer(text: str) -> bool:
    return True


def may_store(text: str) -> bool:
    return True


def may_repeat(text: str) -> bool:
    return True


def has_loop(text: str) -> bool:
    return "for " in text or "while" in text


def feeds_itself(text: str, functions: frozenset[str]) -> bool:
    return any(name in text for name in functions)


def may_train(text: str) -> bool:
    return True
