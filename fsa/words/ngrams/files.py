"""Opening and saving a model, in whichever format."""

from fsa.core.files import FilePath, atomic_write, opened
from fsa.core.progress import fraction_bar
from fsa.words.ngrams import arpa, kenlm, mapped
from fsa.words.ngrams.model import NgramModel
from ragged.launch import eager


@eager
def load_lm(path: FilePath, *, progress: bool = False) -> NgramModel:
    """The n-gram model in the file at `path`, whose format is told by its contents.

    It may be ARPA, plain or compressed; a file from `save_lm`; or a KenLM binary file. Ours and KenLM's probing
    files are mapped, not read: they open at once, and processes share their memory. With `progress`, a slow
    read shows a bar on stderr.
    """
    with opened(path, progress) as source:
        if source.starts_with(mapped.MAGIC):
            return mapped.open_mapped(source.mapped(), path)
        if source.starts_with(kenlm.MAGIC):
            with fraction_bar("converting", progress) as bar:
                return kenlm.open_kenlm(source.mapped(), bar.update)
        return arpa.parse_arpa(source)


@eager
def save_lm(lm: NgramModel, path: FilePath, *, progress: bool = False) -> None:
    """Write `lm` to `path`, whole or not at all. With `progress`, a slow write shows a bar on stderr."""
    with atomic_write(path) as file, fraction_bar("writing", progress) as bar:
        mapped.write_mapped(lm, file, bar.update)
