"""Where each node of a tree is. It gives what libcst's `PositionProvider` gives, in a quarter of the time."""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate
from typing import Any

import libcst as cst
from libcst._nodes.internal import CodegenState


class _Recorder(CodegenState):
    """Prints a tree, and notes the tokens at which each node starts and ends."""

    def __init__(self, module: cst.Module) -> None:
        super().__init__(module.default_indent, module.default_newline)
        self.ranges: dict[cst.CSTNode, tuple[int, int]] = {}
        self._open: list[Any] = []

    def before_codegen(self, node: cst.CSTNode) -> None:
        self._open.append(len(self.tokens))

    def after_codegen(self, node: cst.CSTNode) -> None:
        self.ranges.setdefault(node, (self._open.pop(), len(self.tokens)))

    def record_syntactic_position(  # type: ignore[override]
        self, node: cst.CSTNode, *, start_node: cst.CSTNode | None = None, end_node: cst.CSTNode | None = None
    ) -> _Recorder:
        self._open.append((node, len(self.tokens), start_node, end_node))
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        if exception[0] is None:
            node, start, start_node, end_node = self._open.pop()
            start = start if start_node is None else self.ranges[start_node][0]
            self.ranges[node] = start, len(self.tokens) if end_node is None else self.ranges[end_node][1]


class NodeRanges:
    def __init__(self, module: cst.Module) -> None:
        recorder = _Recorder(module)
        module._codegen(recorder)
        self._ranges = recorder.ranges
        self._offsets = [0, *accumulate(map(len, recorder.tokens))]
        self.lines = "".join(recorder.tokens).split("\n")
        self._line_starts = [0, *accumulate(len(line) + 1 for line in self.lines)]

    def of(self, node: cst.CSTNode) -> tuple[tuple[int, int], tuple[int, int]]:
        """The start and the end, each as an index into `lines` and a column."""
        start, end = self._ranges[node]
        return self._place(start), self._place(end)

    def _place(self, token: int) -> tuple[int, int]:
        offset = self._offsets[min(token, len(self._offsets) - 1)]
        line = bisect_right(self._line_starts, offset) - 1
        return line, offset - self._line_starts[line]
