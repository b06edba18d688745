"""What a script reads from tensors that were not computed."""

import inspect
import io
import json
import math

import numpy as np
import pytest
import torch
from torch import nn

from torchlint.runtime.dry_run import operators
from torchlint.runtime.dry_run.operators import CannotFake

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def logits(cuda):
    return nn.Linear(8, 10).cuda()(torch.randn(40, 8).cuda())


def decided(device):
    """The kinds of decision, by how many rows above the caller's they were made."""
    row = inspect.currentframe().f_back.f_lineno
    return {(row - each.row, each.kind) for each in device.decisions.found}


def longest_of_a_batch():
    ids = torch.stack(
        [nn.functional.pad(torch.ones(length, dtype=torch.long), (0, 512 - length)) for length in range(37, 101)]
    )
    return int((ids.cuda() != 0).sum(1).max())


def test_small_data_is_real_on_either_side(cuda):
    lengths = torch.tensor([3, 5, 2]).cuda()
    mask = torch.arange(int(lengths.max()), device="cuda") < lengths[:, None]
    assert torch.randn(3, 5, 1 << 20, device="cuda")[mask].shape == (10, 1 << 20)
    assert not cuda.decisions.found


@pytest.mark.parametrize(
    ("count", "size", "dtype"),
    [(10, 2 << 20, torch.long), (160, 1 << 18, torch.float)],
    ids=["shards of tokens", "small weights"],
)
def test_other_tensors_leave_a_batch_its_values(cuda, count, size, dtype):
    others = [torch.ones(size, dtype=dtype) for _ in range(count)]
    assert longest_of_a_batch() == 100
    assert not cuda.decisions.found
    del others


def test_past_the_limit_a_batch_is_made_up_but_samples_do_not_count(cuda, monkeypatch):
    monkeypatch.setattr(operators, "_MOST_COMPUTED_INTEGERS", 1 << 20)
    dataset = [torch.arange(512) for _ in range(1000)]
    assert longest_of_a_batch() == 100
    dataset.append(torch.arange(1 << 20))
    assert longest_of_a_batch() != 100


def test_no_value_looks_like_a_diverged_run(logits):
    loss = logits.mean()
    assert [bool(each) for each in (loss.isnan(), logits.isinf().any(), logits.isfinite().all())] == [0, 0, 1]
    assert math.isfinite(math.log(loss.item()))


def test_probabilities_and_positions_are_valid(logits):
    assert np.isclose(logits.softmax(1).detach().cpu().numpy()[0].sum(), 1)
    assert torch.bincount(logits.argmax(1)).tolist() == [4] * 10
    action = torch.distributions.Categorical(logits=logits).sample()
    assert 0 <= min(action.tolist()) <= max(action.tolist()) < 10


def test_a_mask_of_made_up_values_keeps_everything(cuda, logits):
    shapes = [logits[logits < 0].shape, logits.masked_select(logits > 9).shape, (logits > 0).nonzero().shape]
    assert decided(cuda) == {(1, "shape")}
    assert shapes == [(400,), (400,), (400, 2)]


def test_checks_pass_whichever_way_they_ask(logits):
    def check(loss):
        if loss > 0.1:
            raise ValueError
        if not loss.item() > 100:
            raise SystemExit
        if (loss < 1).item():
            raise ValueError
        return "passed"

    assert check(logits.mean()) == "passed"


def test_a_branch_is_noticed_where_the_number_has_travelled_to(cuda, logits):
    def is_better(score):
        return score < 1

    total = sum(logits.mean().item() for _ in range(2)) / 2
    print(f"{total:.3f}", logits, (logits.argmax(1) == 0).sum().item())
    is_better(total)
    assert decided(cuda) == {(5, "branch")}


def test_a_size_is_noticed(cuda, logits):
    count = int(logits.argmax(1).max())
    torch.zeros(count)
    assert decided(cuda) == {(2, "shape")}


def test_a_made_up_number_goes_wherever_a_number_does(logits):
    loss, count = logits.mean().item(), logits.isnan().sum().item()
    assert json.loads(json.dumps([loss, count])) == [0.75, 0]
    assert {float: "float"}[type(loss)] == "float"
    assert math.isfinite(1 / count)
    torch.save({"loss": loss}, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=True) == {"loss": 0.75}


def test_a_loop_that_waits_for_a_value_ends(cuda, logits):
    nn.init.trunc_normal_(torch.empty(1024, 1024))
    error, rounds = logits.mean(), 0
    while error > 1e-6:
        rounds += 1
    assert rounds == 2047


def test_a_mismatch_of_shapes_is_still_an_error(cuda):
    with pytest.raises(RuntimeError, match="reduction dim"):
        nn.Linear(1 << 15, 1 << 15).cuda()(torch.randn(4, 5).cuda())


def test_an_operator_without_a_meta_kernel_is_named(logits):
    @torch.library.custom_op("dry_run_tests::opaque", mutates_args=())
    def opaque(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone()

    with pytest.raises(CannotFake, match=r"dry_run_tests\.opaque"):
        opaque(logits)


def test_large_weights_are_neither_written_nor_read(cuda, tmp_path):
    import psutil

    path = tmp_path / "checkpoint.pt"
    torch.save({"weight": torch.randn(64 << 20, device="cuda"), "tokens": torch.arange(100_000)}, path)
    assert path.stat().st_blocks * 512 < 8 << 20 < 256 << 20 < path.stat().st_size
    before = psutil.Process().memory_info().rss
    with path.open("rb") as file:
        loaded = torch.load(file)
    assert psutil.Process().memory_info().rss - before < 64 << 20
    assert (loaded["weight"].is_cuda, cuda.usage.live) == (True, 256 << 20)
    assert loaded["tokens"].equal(torch.arange(100_000))
    assert not torch.load(path, map_location="cpu")["weight"].is_cuda
