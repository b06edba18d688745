"""`torchlint profile`: run a script once, and name what holds its memory."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from torchlint.cli.launch_options import (
    add_launch_options,
    launch_of,
    parse_launch,
    require_packages,
    termination_as_interrupt,
)
from torchlint.cli.terminal import complain
from torchlint.project.config import ConfigError
from torchlint.runtime.errors import CannotRun

_DESCRIPTION = """\
Run a script once, unedited, and name the lines and variables that hold its memory: what grows, what is idle at the
peak, and graphs that no backward uses. Ctrl-C stops the script and still gives the report.
"""
_EPILOG = """\
exit status:
  0  no cause
  1  a cause, a peak over --budget, or a script that did not end well
  2  bad usage, a missing script or torch, or a command that cannot be contained

examples:
  torchlint profile train.py --steps 20 -- --batch-size 8
  torchlint profile train.py --dry-run --budget 24GiB --fit -- --batch-size {}
"""
_USAGE = "torchlint profile (SCRIPT | NOTEBOOK | -m MODULE) [options] [-- SCRIPT_ARGS]"
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?) ?(?:([KMGT])(i?)B|B)", re.IGNORECASE | re.ASCII)


def main(argv: list[str]) -> int:
    flags = _parse(argv)
    try:
        require_packages("profile", flags)
        from torchlint.profile import command

        as_json = flags.output_format == "json"
        options = command.Options(flags.device, flags.budget, flags.plot, as_json, flags.dry_run, flags.fit)
        with termination_as_interrupt():
            return command.run(launch_of(flags, flags.script), options)
    except (CannotRun, ConfigError) as error:
        complain(str(error))
        return 2


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="torchlint profile",
        usage=_USAGE,
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("script", nargs="?", type=Path, metavar="SCRIPT", help="a script or a notebook")
    add_launch_options(parser)
    parser.add_argument("--budget", type=_bytes, metavar="SIZE", help="fail if the peak is over SIZE, such as 24GiB")
    parser.add_argument(
        "--dry-run", action="store_true", help="estimate without computing, for cuda on any machine or for --device cpu"
    )
    parser.add_argument("--fit", action="store_true", help="find the largest {} in SCRIPT_ARGS that is within --budget")
    flags = parse_launch(parser, argv)
    if (flags.script is None) == (flags.module is None):
        parser.error("give either a SCRIPT or -m MODULE")
    if flags.fit and flags.budget is None:
        parser.error("--fit needs --budget, such as --budget 24GiB")
    if flags.fit and not any("{}" in argument for argument in flags.arguments):
        parser.error("--fit needs {} among the script's arguments, as in: -- --batch-size {}")
    if flags.dry_run and flags.allow_writes:
        parser.error("--dry-run cannot go with --allow-writes: the script would save made-up values over your files")
    return flags


def _bytes(text: str) -> int:
    if (found := _SIZE.fullmatch(text.strip())) is None or not float(found[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size above 0 with a unit, such as 24GiB or 500MB")
    number, prefix, is_binary = found.groups()
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    return int(float(number) * (1024 if is_binary else 1000) ** power)
