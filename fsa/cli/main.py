"""The `fsa` command."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

from fsa.cli import align, compile, convert, decode, demo, draw, info, lm, transcribe
from fsa.cli.batch_job import Skipped
from fsa.core.progress import say

_COMMANDS = {
    "compile": compile,
    "decode": decode,
    "align": align,
    "transcribe": transcribe,
    "demo": demo,
    "lm": lm,
    "info": info,
    "draw": draw,
    "convert": convert,
}


def _say(kind: str, message: object) -> None:
    if isinstance(message, OSError) and message.filename:
        message = f"{message.filename}: {message.strerror}"
    say(f"fsa: {kind}: {' '.join(str(message).splitlines())}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="fsa", description="Decode speech with weighted automata, and work with their files."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        summary = (command.__doc__ or "").partition(": ")[2]
        command.add_arguments(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    args = parser.parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            try:
                _COMMANDS[args.command].run(args)
            finally:
                sys.stdout.flush()
    except Skipped:
        return 1
    except BrokenPipeError:  # The reader has had enough, as `head` does. Python would complain again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ValueError, TypeError, RuntimeError, OSError, MemoryError) as error:
        _say("error", error if str(error) else "out of memory")
        return 1
    return 0
