"""Progress bars, and messages that keep clear of them."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

# Work that ends sooner shows no bar.
DELAY_SECONDS = 1.0

_FULL = 1 + 1e-6

_open_bars: list[Any] = []


@contextmanager
def progress_bar(total: float, *, disable: bool = False, **options: Any) -> Iterator[Any]:
    """A tqdm bar on stderr if that is a terminal. It clears itself at the end."""
    from tqdm import tqdm

    hidden = disable or None  # With None, tqdm looks for a terminal.
    with tqdm(total=total, leave=False, delay=DELAY_SECONDS, miniters=0, disable=hidden, **options) as bar:
        _open_bars.append(bar)
        try:
            yield bar
        finally:
            _open_bars[:] = [other for other in _open_bars if other is not bar]


def fraction_bar(stage: str, is_shown: bool) -> AbstractContextManager[Any]:
    """A bar that is updated by fractions of the whole. They may add up to a little over 1."""
    return progress_bar(_FULL, desc=stage, disable=not is_shown, bar_format="{l_bar}{bar:20}| {elapsed}<{remaining}")


def say(line: str) -> None:
    """Print on stderr. `tqdm.write` would also draw a bar that is not yet due, and never clear it."""
    for bar in _open_bars:
        if not bar.disable and bar.last_print_t >= bar.start_t + bar.delay:
            bar.clear()
    print(line, file=sys.stderr)
