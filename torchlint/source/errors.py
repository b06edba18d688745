"""The ways in which a file can defeat us."""

from __future__ import annotations


class FileError(Exception):
    """A file cannot be read, written or handled. The message names the file and the cause."""


class ParseError(Exception):
    """A text is not Python that can be linted. `row` and `column` count from 1."""

    def __init__(self, problem: str, remedy: str = "", row: int = 1, column: int = 1) -> None:
        super().__init__(problem)
        self.problem = problem
        self.remedy = remedy
        self.row = row
        self.column = column


class EditError(Exception):
    """Edits cannot be written without changing other parts of the file."""
