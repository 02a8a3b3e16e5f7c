"""Modules of earlier releases that guides taught or that pickles name, and where their contents are now."""

import importlib
import sys
from types import ModuleType

MOVED = {
    "algorithms.beam_search": ["search.beam"],
    "algorithms.chunked_search": ["search.chunks"],
    "algorithms.lattice": ["search.utterances"],
    "algorithms.online": ["search.online"],
    "algorithms.search_history": ["search.history"],
    "algorithms.streaming": ["search.stream"],
    "decoding.transducer": ["search.transducer"],
    "decoding.transducer.config": ["search.transducer.config"],
    "decoding.transducer.logs": ["search.transducer.logs"],
    "decoding.transducer.streams": ["search.transducer.streams"],
    "decoding.vocabulary": ["words.vocabulary"],
    "graphs.boost": ["decoding.boost"],
    "graphs.lexicon": ["decoding.graph", "words.lexicon"],
    "graphs.tokens": ["words.alphabet", "words.token_texts", "words.tokens"],
    "io.arpa": ["words.ngrams"],
    "losses.nbest": ["algorithms.nbest"],
}


def keep_old_paths() -> None:
    """Make each old path import its contents, and reach them as an attribute of its package."""
    for old, homes in MOVED.items():
        module, *others = (importlib.import_module(f"fsa.{home}") for home in homes)
        if others:
            names = {name: value for home in (module, *others) for name, value in vars(home).items() if name[0] != "_"}
            module = ModuleType(f"fsa.{old}")
            vars(module).update(names)
        package, _, name = f"fsa.{old}".rpartition(".")
        sys.modules[f"fsa.{old}"] = module
        setattr(sys.modules[package], name, module)
