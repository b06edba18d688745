"""The CUDA back end. The tests marked `cuda` need a GPU; the others check its bookkeeping and measure nothing."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from torchlint.verify.child import arrays
from torchlint.verify.child.cuda_meter import CudaMeter
from torchlint.verify.job import Device, Program
from torchlint.verify.outcome import Verdict
from torchlint.verify.runner import Runner
from torchlint.verify.trial import Options
from torchlint.verify.verifier import Verifier

EVALUATION = """
net = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(8))).to(DEVICE)
for _ in range(4):
    print(net(torch.randn(256, 64, device=DEVICE)).sum().item())
"""


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
class TestOnAGpu:
    @pytest.mark.parametrize("device", ["'cuda'", "torch.get_default_device()"])
    def test_a_script_is_measured_there_whether_or_not_it_asks(self, write, device):
        text = EVALUATION.replace("DEVICE", device)
        with Runner("cuda") as runner:
            outcome = Verifier(runner, Options()).against(write(text), write("torch.set_grad_enabled(False)" + text))
        assert (outcome.verdict, outcome.device.kind) == (Verdict.SAVES, "cuda")
        assert outcome.device.name == torch.cuda.get_device_name(0)
        assert 0 < outcome.after.peak_bytes < outcome.before.peak_bytes / 1.5

    def test_reading_a_strided_tensor_allocates_nothing_there(self):
        tensor = torch.arange(600.0, device="cuda").view(20, 30)[3::2, 1::4]
        before = torch.cuda.memory_stats()["requested_bytes.all.allocated"]
        values = arrays.read(tensor)
        assert torch.cuda.memory_stats()["requested_bytes.all.allocated"] == before
        assert np.array_equal(values, tensor.cpu().numpy())


class GpuThatTheScriptCannotUse:
    """Answers jobs for CUDA as a script would that allocates nothing there, and crashes when made to."""

    device = Device("cuda", "none", 1, "2.4.0")

    def __init__(self, runner, write, wanted_device):
        self.runner, self.write, self.wanted_device = runner, write, wanted_device
        self.discard_runs = runner.discard_runs

    def run(self, job, on_progress):
        if job.device == "cuda":
            job = replace(job, device="cpu", program=Program(self.write("1 / 0" if job.default_to_device else "")))
        return self.runner.run(job, on_progress)


@pytest.mark.parametrize(
    ("wanted", "device", "verdict"), [(None, "cpu", Verdict.NO_SAVING), ("cuda", "cuda", Verdict.FAILED)]
)
def test_a_script_for_the_cpu_is_measured_there_unless_cuda_was_asked_for(runner, write, wanted, device, verdict):
    script = write(EVALUATION.replace("DEVICE", "'cpu'"))
    outcome = Verifier(GpuThatTheScriptCannotUse(runner, write, wanted), Options()).against(script, script)
    assert (outcome.device.kind, outcome.verdict) == (device, verdict)
    assert "CUDA as the default device" in outcome.notes[0]


class Statistics:
    """The arithmetic of c10's `Stat`, for one device."""

    def __init__(self):
        self.current = self.peak = self.allocated = 0

    def change(self, *sizes):
        for size in sizes:
            self.current += size
            self.peak = max(self.peak, self.current)
            self.allocated += max(size, 0)

    def read(self, device):
        return {f"requested_bytes.all.{name}": value for name, value in vars(self).items()}

    def reset_peak(self, device=None):
        self.peak = self.current


def test_the_meter_leaves_out_the_warm_up_and_survives_the_scripts_reset(monkeypatch):
    statistics = Statistics()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "memory_stats", statistics.read)
    for module in (torch.cuda, torch.cuda.memory):
        monkeypatch.setattr(module, "reset_peak_memory_stats", statistics.reset_peak)
    statistics.change(9000, 5000, -5000)
    meter = CudaMeter()
    meter.start()
    statistics.change(100, 700, -700)
    torch.cuda.reset_peak_memory_stats()
    assert statistics.peak == 9100
    assert meter.read() == (800, 100, 800)
    statistics.change(20, -20)
    assert meter.read() == (120, 100, 820)


@pytest.mark.parametrize(
    "view",
    [
        lambda t: t,
        lambda t: t.T,
        lambda t: t[3::2, 1::4],
        lambda t: t[2].expand(5, 30),
        lambda t: t[4, 4],
        lambda t: t[:0],
    ],
)
def test_copying_a_span_of_storage_keeps_the_values(view):
    tensor = view(torch.arange(600.0).view(20, 30))
    assert torch.equal(arrays.copy_to_host(tensor), tensor)
