"""Rule pages as local files, so that an editor's link opens the text of the installed version, offline too."""

from __future__ import annotations

import functools

from platformdirs import user_cache_path

from torchlint import __version__
from torchlint.rules import RULES


@functools.cache
def page_uri(code: str) -> str | None:
    path = user_cache_path("torchlint").absolute() / __version__ / f"{code}.md"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(RULES[code].page, encoding="utf-8")
    except OSError:
        return None
    return path.as_uri()
