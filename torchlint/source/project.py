"""The other files of a project, as the analysis sees them."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Dependencies:
    """Everything outside a file that its findings rest on: each question put to the disk, and a digest of the answer."""

    answers: dict[str, str] = field(default_factory=dict)


class Workspace:
    """Remembers what it reads. Use one for a run over many files, and `refresh` it when files may have changed."""

    def refresh(self) -> None:
        """Forget what may be out of date."""

    def still_holds(self, dependencies: Dependencies) -> bool:
        return not dependencies.answers
