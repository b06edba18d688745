"""A script with no suffix is one of the project's callers."""

import pytest

from torchlint.lint.one_document import lint
from torchlint.project.config import Settings
from torchlint.project.workspace import Workspace
from torchlint.source.loading import load

SCORES = """import torch
net = torch.nn.Linear(4, 3)
net.eval()
logits = net(torch.randn(2, 4))
print(logits.argmax(1))
"""


@pytest.mark.parametrize(("first_line", "is_safe"), [("#!/usr/bin/env python3", False), ("#!/bin/sh", True)])
def test_a_launcher_may_need_the_graph(tmp_path, first_line, is_safe):
    (tmp_path / "explain").write_text(f"{first_line}\nimport scores\nscores.logits.sum().backward()\n")
    path = tmp_path / "scores.py"
    path.write_text(SCORES)
    found = lint(load(path.read_bytes(), path), path, Settings(frozenset({"TL401"}), minor=True), Workspace())
    assert any(each.is_fixable(unsafe=False) for each in found.diagnostics) == is_safe
