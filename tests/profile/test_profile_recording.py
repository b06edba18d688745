"""Recording leaves the script as it was, and its own memory stays level."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchlint.profile.explain import LISTENER
from torchlint.profile.recording import allocation_log
from torchlint.profile.recording.allocation_log import AllocationLog, Replay
from torchlint.profile.results import Role
from torchlint.runtime.launch import Launch, Program


def test_results_and_peak_are_those_of_a_plain_run(runner, write_program):
    script = write_program(
        """
        import hashlib
        layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
        net = nn.Sequential(nn.Conv1d(16, 16, 3, padding=1), nn.BatchNorm1d(16), nn.TransformerEncoder(layer, 2))
        optimizer = torch.optim.AdamW(net.parameters())
        for _ in range(5):
            checkpoint(net, torch.randn(64, 16, 32), use_reentrant=False).pow(2).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        with torch.no_grad():
            tensors = [net.eval()(torch.randn(4, 16, 32)), *net.state_dict().values()]
        print(hashlib.sha256(b"".join(each.numpy().tobytes() for each in tensors)).hexdigest())
        """
    )
    plain, profiled = (runner.run(Launch(Program(script), listeners=each)).processes[0] for each in ((), (LISTENER,)))
    assert profiled.folder.stdout.read_text() == plain.folder.stdout.read_text() != ""
    peak = profiled.reports[0]["cpu"].peak
    assert peak.bytes == pytest.approx(max(point.peak_bytes for point in plain.timeline), rel=0.05)
    assert sum(peak.roles.values()) == peak.bytes


def test_no_tensor_is_kept_alive_and_no_variable_is_changed(profile_of):
    profile = profile_of(
        """
        import gc, weakref
        gc.disable()
        net = mlp()
        def step(rows):
            hidden = net(batch(rows))
            references = [weakref.ref(hidden), weakref.ref(hidden.untyped_storage())]
            loss = net(hidden).mean()
            loss.backward()
            del hidden, loss
            assert not any(reference() is not None for reference in references)
        def configured(rows):
            settings = locals()
            step(rows)
            late = net(batch(2 * rows))
            assert settings == {"rows": rows}
        for rows in (1024, 4096, 16384):
            configured(rows)
        """
    )
    assert profile.ended == "finished", profile.traceback


def test_storage_that_is_emptied_is_released(profile_of):
    profile = profile_of(
        """
        shards = [torch.empty(0) for _ in range(4)]
        for shard in shards:
            shard.resize_(1 << 20).zero_().untyped_storage().resize_(0)
        """
    )
    assert profile.memory.peak.bytes == 4 << 20


def test_recording_goes_on_after_a_routine_update_has_raised(profile_of):
    profile = profile_of(
        """
        net = mlp()
        optimizer = torch.optim.Adam(net.parameters())
        fit(net, optimizer=optimizer)
        net(batch()).mean().backward()
        optimizer.param_groups[0]["lr"] = None
        try:
            optimizer.step()
        except TypeError:
            with torch.no_grad():
                net(batch(1))
                kept = batch(65536)
        """
    )
    assert profile.memory.peak.lines[0].bytes >= 16 << 20


def test_tensor_that_cannot_be_examined_does_not_end_the_script(profile_of):
    profile = profile_of(
        """
        class Sealed(torch.Tensor):
            @property
            def grad_fn(self):
                raise PermissionError("sealed")
        sealed = torch.ones(1).as_subclass(Sealed)
        fit(mlp())
        """
    )
    assert profile.ended == "finished" and profile.memory.peak.lines
    assert "PermissionError: sealed" in profile.notes[0]


def test_operator_with_no_python_caller(profile_of):
    """As in the thread that runs a GPU's backward. TorchScript's pool has such threads on any machine."""
    profile = profile_of(
        """
        unit = torch.jit.CompilationUnit(
            "def double(x):\\n    return x * 2\\n"
            "def aside(x):\\n    return torch.jit._wait(torch.jit._fork(double, x))\\n"
        )
        kept = unit.aside(batch().requires_grad_())
        """
    )
    assert (profile.ended, profile.memory.peak.bytes >> 20) == ("finished", 1), profile.traceback


def test_compiled_code_stays_compiled(profile_of):
    profile = profile_of(
        """
        graphs, kept = [], []
        net = torch.compile(mlp(), backend=lambda graph, _: graphs.append(graph) or graph)
        with torch.no_grad():
            for _ in range(8):
                kept.append(net(batch()))
        assert len(graphs) == 1
        """
    )
    assert (profile.ended, profile.causes[0].holder) == ("finished", "kept[*]"), profile.traceback


def test_peak_by_kind(profile_of, device_runner):
    profile = profile_of(
        f"""
        net = nn.Linear(512, 512, bias=False, device="{device_runner.device.kind}")
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)
        rows = torch.ones(1024, 512, device=net.weight.device)
        for _ in range(3):
            net(rows).sum().backward()
            optimizer.step()
        outputs = net(rows).tanh()  # here
        outputs.detach().sum()
        """,
        runner=device_runner,
    )
    peak = profile.memory.peak
    mebibytes = {
        role: round((size - peak.untracked * (role is Role.OTHER)) / 2**20) for role, size in peak.roles.items()
    }
    assert mebibytes == {Role.PARAMETERS: 1, Role.GRADIENTS: 1, Role.OPTIMIZER: 1, Role.ACTIVATIONS: 4, Role.OTHER: 2}
    assert (peak.lines[0].place.row, peak.lines[0].bytes) == (profile.here, 4 << 20)


@pytest.mark.parametrize(
    ("lever", "text"),
    [
        ("checkpointing", "fit(mlp(depth=24))"),
        ("half the batch", "fit(mlp(depth=1))"),
        ("a lighter optimizer", "net = mlp(512, 4)\nfit(net, 3, 4, 512, torch.optim.Adam(net.parameters()))"),
    ],
)
def test_healthy_peak_gets_the_trade_that_saves_most(profile_of, lever, text):
    assert profile_of(text).memory.peak.levers[0].name.startswith(lever)


def log_steps(log, sizes, steps):
    """In each step, a storage of each size is made in turn, and then all are released."""
    now = 0
    for step in range(steps):
        for site in range(len(sizes)):
            log.add_moment((now + site + 1, sum(sizes[: site + 1]), site, step))
        for site, size in enumerate(sizes):
            log.lives.extend((site, 0, now + site + 1, now + site + 2, now + len(sizes) + 1, size))
        now += len(sizes)


def test_log_does_not_grow_with_the_steps(monkeypatch):
    monkeypatch.setattr(allocation_log, "_MOMENTS_BETWEEN_THINNINGS", 2000)
    log = AllocationLog()
    log_steps(log, [5, 3, 8, 1], 20_000)
    assert len(log.moments) <= 4 * 2001 and len(log.lives) <= 6 * 4000


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 1000), min_size=1, max_size=9))
def test_thinned_log_keeps_the_peak_and_every_saving(sizes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(allocation_log, "_MOMENTS_BETWEEN_THINNINGS", 600)
        log = AllocationLog()
        log_steps(log, sizes, 700)
    replay = Replay(log, [])
    assert replay.peak_bytes == sum(sizes)
    assert np.array_equal(replay.bytes_of(replay.lives), replay.levels)
    for site, size in enumerate(sizes):
        expected = max(sum(sizes[: site + 1]), sum(sizes) - size)
        assert replay.peak_without(replay.bytes_of(replay.of_sites([site]), "idle")) == expected
