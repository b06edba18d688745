"""What a training step costs in CPU time under `torchlint profile`, torch's MemTracker and torch's profiler.

    python benchmarks/profile_overhead.py [ROUNDS] [--no-peers]

Each tool trains the same transformer in a process of its own, on one thread, with the batch that makes a plain step
take about 300 ms here. The clock starts when the imports are done, and stops when the tool has its result. A plain
process takes turns with it, step by step, so that whatever else the machine does slows both alike. The other two tools,
which are far slower, run five steps once.
"""

import argparse
import contextlib
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from torchlint.runtime.listener import Listener

STEP_SECONDS = 0.3
STEPS = 30
PEER_STEPS = 5
PROFILE = "torchlint profile"
PEERS = ("MemTracker", "torch.profiler")
SCRIPT = Path(__file__).resolve()


class Clock(Listener):
    """Listeners finish in order, so after the profile's this one reads the time with the report made."""

    def finish(self, outcome: object, error: object) -> float:
        return time.process_time()


def build() -> tuple[Callable[[int], None], object, object]:
    import torch
    from torch import nn

    layer = nn.TransformerEncoderLayer(192, 4, 768, dropout=0.0, batch_first=True)
    model = nn.Sequential(nn.Embedding(1000, 192), nn.TransformerEncoder(layer, 8), nn.Linear(192, 1000))
    optimizer = torch.optim.AdamW(model.parameters())

    def step(batch: int) -> None:
        tokens = torch.randint(0, 1000, (batch, 64))
        nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step, model, optimizer


def resized(batch: int, step_seconds: float) -> int:
    return max(1, round(batch * STEP_SECONDS / step_seconds))


def first_batch() -> int:
    step, *_ = build()

    def timed(batch: int) -> float:
        start = time.process_time()
        step(batch)
        return time.process_time() - start

    batch = 8
    for _ in range(4):
        batch = resized(batch, statistics.median(timed(batch) for _ in range(5)))
    return batch


def train(tool: str, batch: int, steps: int, port: int) -> None:
    """The side without a port listens on one, and has the first turn."""
    import torch._dynamo  # noqa: F401 (an optimizer would import it on the clock)
    from torch.distributed._tools.mem_tracker import MemTracker
    from torch.profiler import profile

    if port:
        other = socket.create_connection(("127.0.0.1", port))
    else:
        with socket.create_server(("127.0.0.1", 0)) as server:
            print(server.getsockname()[1], flush=True)
            other, _ = server.accept()
    start = time.process_time()
    step, model, optimizer = build()
    watcher = contextlib.nullcontext()
    if tool == "MemTracker":
        watcher = MemTracker()
        watcher.track_external(model, optimizer)
    elif tool == "torch.profiler":
        watcher = profile(profile_memory=True, record_shapes=True, with_stack=True)
    with other, watcher:
        for number in range(steps):
            if port or number:
                other.recv(1)
            step(batch)
            if tool == "MemTracker":
                watcher.reset_mod_stats()
            other.send(b".")
        if not port:
            other.recv(1)
    if tool == "MemTracker":
        watcher.get_tracker_snapshot("peak")
    elif tool == "torch.profiler":
        watcher._memory_profile().timeline  # noqa: B018 (what `export_memory_timeline` computes)
    print(start, time.process_time())


def elapsed(printed: str) -> float:
    start, end = map(float, printed.split())
    return end - start


def seconds_under(tool: str, arguments: tuple[str, ...]) -> float:
    if tool != PROFILE:
        return elapsed(subprocess.check_output([sys.executable, SCRIPT, *arguments], text=True))
    from torchlint.profile.explain import LISTENER
    from torchlint.runtime.launch import Blueprint, Launch, Program
    from torchlint.runtime.runner import Runner

    launch = Launch(Program(SCRIPT), arguments, listeners=(LISTENER, Blueprint(f"{SCRIPT.stem}:Clock")))
    with Runner("cpu") as runner:
        [process] = runner.run(launch).processes
        return process.reports[1] - float(process.folder.stdout.read_text().split()[0])


def in_turns(tool: str, batch: int, steps: int) -> tuple[float, float]:
    """The seconds of a plain step, and the tool's time as a multiple of the plain run's."""
    size = (str(batch), str(steps))
    command = [sys.executable, SCRIPT, "--train", "plain", *size, "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as partner:
        try:
            seconds = seconds_under(tool, ("--train", tool, *size, partner.stdout.readline().strip()))
            plain = elapsed(partner.stdout.read())
        finally:
            partner.kill()
    return plain / steps, seconds / plain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rounds", type=int, nargs="?", default=5)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(SCRIPT.parent), os.environ.get("PYTHONPATH"))))
    batch = first_batch()
    ratios = []
    for _ in range(options.rounds):
        step, ratio = in_turns(PROFILE, batch, STEPS)
        print(f"a plain step on {batch} sequences took {1000 * step:.0f} ms: {ratio:.2f} times", flush=True)
        ratios.append(ratio)
        batch = resized(batch, step)
    print(f"{PROFILE}: {statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)
    for tool in () if options.no_peers else PEERS:
        print(f"{tool}: {in_turns(tool, batch, PEER_STEPS)[1]:.1f} times", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--train"]:
        train(sys.argv[2], *map(int, sys.argv[3:]))
    else:
        main()
