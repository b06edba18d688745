import libcst as cst
import pytest
from libcst.metadata import MetadataWrapper, PositionProvider
from marked import FIXTURES, label

from torchlint.analysis.trees.node_ranges import NodeRanges


@pytest.mark.parametrize("path", FIXTURES, ids=label)
def test_every_node_is_where_libcst_says(path):
    module = cst.parse_module(path.read_text("utf-8"))
    ranges = NodeRanges(module)
    for node, theirs in MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider).items():
        assert ranges.of(node) == tuple((place.line - 1, place.column) for place in (theirs.start, theirs.end))
