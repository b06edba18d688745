"""Tests that only ask whether a growing tensor is still empty."""

from __future__ import annotations

import re

import libcst as cst

from torchlint.analysis import syntax

_SIZE = r"(?:len\({0}\)|{0}\.(?:numel\(\)|nelement\(\)|size\(0\)|(?:shape|size\(\))\[0\]))"


def _asks_if_empty(test: cst.CSTNode, name: str) -> bool | None:
    """True for `len(x) == 0` and `not x.numel()`, False for `len(x) > 0`, and None for any other test."""
    size, text = _SIZE.format(re.escape(name)), re.sub(r"\s", "", syntax.unparse(test))
    if re.fullmatch(rf"{size}(?:==0|<=0|<1)|not{size}|{re.escape(name)}==\[\]", text):
        return True
    return False if re.fullmatch(rf"{size}(?:>0|!=0|>=1)?", text) else None


def tests_in(loop: cst.CSTNode, name: str) -> dict[cst.CSTNode, bool]:
    """Each condition about the variable's emptiness, and whether it holds when the variable is empty."""
    tests = (each.test for each in syntax.walk(loop) if isinstance(each, (cst.If, cst.IfExp)))
    first = re.split(r"\W", name)[0]
    tests = (test for test in tests if first in syntax.words(test))  # A test's text takes libcst's parser.
    return {test: answer for test in tests if (answer := _asks_if_empty(test, name)) is not None}
