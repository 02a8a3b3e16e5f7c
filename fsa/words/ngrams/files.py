"""Opening and saving a model, in whichever format."""

from pathlib import Path

from fsa.core.files import COMPRESSIONS, FilePath, compressed_write, opened
from fsa.core.progress import fraction_bar
from fsa.words.ngrams import arpa, kenlm, mapped
from fsa.words.ngrams.model import NgramModel
from ragged.launch import eager

FORMATS = {"mapped": mapped.write_mapped, "arpa": arpa.write_arpa}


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


def format_of(path: FilePath, format: str | None) -> str:
    if format is not None:
        if format not in FORMATS:
            raise ValueError(f"format must be {' or '.join(map(repr, FORMATS))}, not {format!r}")
        return format
    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    if ".fst" in suffixes:
        raise ValueError(f"{path}: the name is an automaton's, which needs a table of words (--words, or save_grammar)")
    return "arpa" if {".arpa", *COMPRESSIONS}.intersection(suffixes[-1:]) else "mapped"


@eager
def save_lm(lm: NgramModel, path: FilePath, *, format: str | None = None, progress: bool = False) -> None:
    """Write `lm` to `path`, whole or not at all. With `progress`, a slow write shows a bar on stderr.

    `format` is "mapped", our own file, which `load_lm` opens at once, or "arpa". By default it is ARPA for a name that
    ends in .arpa, or in .gz, .bz2 or .xz, which compress it.
    """
    write = FORMATS[format_of(path, format)]
    with compressed_write(path) as file, fraction_bar("writing", progress) as bar:
        write(lm, file, bar.update)
