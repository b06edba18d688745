"""One run of a script, from the process that the server starts."""

from __future__ import annotations

import atexit
import gc
import multiprocessing
import os
import sys
import threading

from torchlint.runtime.child.entry import run_program
from torchlint.runtime.child.family import Member, redirect_output
from torchlint.runtime.records import Hardware, RunFolder, first_record
from torchlint.runtime.shield.installation import prepare_run


def start_method(device: Hardware) -> str:
    """Neither CUDA nor macOS's system libraries survive a fork."""
    return "fork" if sys.platform == "linux" and device.kind == "cpu" else "spawn"


def execute(folder: RunFolder) -> None:
    os.setsid()  # A group of its own lets the server end whatever the script starts.
    launch, device, directory = first_record(folder.launch)
    os.chdir(directory)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # It was the server's line to the command.
    redirect_output(folder.log, folder.log)
    prepare_run(folder, launch)
    if launch.nproc is None:
        _run_script(folder, "main")
    else:
        _start_ranks(folder, launch.nproc, start_method(device))


def _start_ranks(folder: RunFolder, count: int, method: str) -> None:
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    if count > 1:
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # As torchrun does.
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=count,
        run_id="torchlint",
        rdzv_backend="c10d",
        rdzv_endpoint="localhost:0",
        local_addr="127.0.0.1",
        max_restarts=0,
        start_method=method,
    )
    elastic_launch(config, _run_rank)(folder)


def _run_rank(folder: RunFolder) -> None:
    import torch

    if threads := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]:
        torch.set_num_threads(int(threads))
    if not _run_script(folder, f"rank {os.environ['RANK']}"):
        os._exit(1)  # The launcher then ends the other ranks.


def _run_script(folder: RunFolder, name: str) -> bool:
    _become_main_process()
    member = Member(folder, name)
    member.capture_output()
    gc.freeze()  # Keeps torch's own objects out of listeners' searches.
    session = member.watch()
    try:
        run_program(member.launch, member.sources, session.note)
        threading._shutdown()  # type: ignore[attr-defined]
    except BaseException as error:
        if os.getpid() != session.pid:
            raise
        session.end_with(error)
    else:
        session.end_with(None)
    is_clean = session.outcome is not None and session.outcome.is_clean
    # A forked process skips the interpreter's shutdown, on which scripts rely to flush their files.
    atexit._run_exitfuncs()
    multiprocessing.util._exit_function()  # type: ignore[attr-defined]
    session.leave()
    vars(sys.modules["__main__"]).clear()
    gc.collect()
    member.flush_output()
    return is_clean


def _become_main_process() -> None:
    """Undo what multiprocessing did to start this process, which scripts and frameworks would notice."""
    multiprocessing.set_start_method(None, force=True)
    multiprocessing.process._parent_process = None  # type: ignore[attr-defined]
    process = multiprocessing.current_process()
    process.name = "MainProcess"
    process._identity = ()
