"""A forgiving scanner, for text that may not be Python or may be too deep to parse."""

from __future__ import annotations

import re

_STRING = "|".join(
    [
        *(rf"{q * 3}[^{q}\\]*(?:(?:\\.|{q}(?!{q * 2}))[^{q}\\]*)*(?:{q * 3}|\\?\Z)" for q in "\"'"),
        *(rf"{q}[^{q}\\\n]*(?:\\.[^{q}\\\n]*)*{q}?" for q in "\"'"),
    ]
)

TOKEN = re.compile(
    rf"""(?P<string>(?i:[rbuft]{{0,2}})(?:{_STRING}))
      | (?P<word>\w+)
      | (?P<open>[(\[{{])
      | (?P<close>[)\]}}])
      | (?P<newline>\n)
      | (?P<skipped>\#[^\n]*|\\\n)
      | (?P<separator>[,;])
      | (?P<operator>\*\*|//|<<|>>|[-+*/%@&|^~.])""",
    re.VERBOSE | re.DOTALL,
)


def logical_line_end(text: str, start: int) -> int:
    """The offset after the newline that ends the statement line at `start`."""
    depth = 0
    for token in TOKEN.finditer(text, start):
        if token.lastgroup == "open":
            depth += 1
        elif token.lastgroup == "close":
            depth -= 1
        elif token.lastgroup == "newline" and depth <= 0:
            return token.end()
    return len(text)
