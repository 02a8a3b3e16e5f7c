"""The `fsa` command."""

import argparse
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fsa.cli import align, compile, convert, decode, demo, draw, info, lm, transcribe, tune
from fsa.cli.batch_job import Skipped
from fsa.core.progress import say

_COMMANDS = {
    "compile": compile,
    "decode": decode,
    "align": align,
    "transcribe": transcribe,
    "tune": tune,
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


class _Terminated(KeyboardInterrupt):
    """Its argument is the signal's number."""


def _terminate(number: int, _frame: object) -> None:
    raise _Terminated(number)


@contextmanager
def _ending_in_order() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP as Ctrl-C, so that files are closed. One that is ignored, as by nohup, stays so."""
    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each in (signal.SIGTERM, signal.SIGHUP) if is_main and signal.getsignal(each) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, _terminate)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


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
        with warnings.catch_warnings(), _ending_in_order():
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
    except _Terminated as stop:
        return 128 + stop.args[0]
    except KeyboardInterrupt:
        return 130
    except (ValueError, TypeError, RuntimeError, OSError, MemoryError) as error:
        _say("error", error if str(error) else "out of memory")
        return 1
    return 0
