"""Progress bars."""

from typing import Any

# Work that ends sooner shows no bar.
DELAY_SECONDS = 1.0


def progress_bar(total: int, **options: Any) -> Any:
    """A tqdm bar on stderr, which clears itself at the end."""
    from tqdm import tqdm

    return tqdm(total=total, leave=False, delay=DELAY_SECONDS, miniters=0, **options)
