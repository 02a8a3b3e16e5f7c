"""`fsa demo`: compile a graph, decode real speech, draw a lattice and train through one, with no network."""

import argparse
import shutil
import time
import warnings
from pathlib import Path

import torch
from torch import Tensor

import fsa
from fsa.cli.corpus import Emissions, read_transcripts
from fsa.decoding.errors import WordErrors
from fsa.decoding.graph import DecodingGraph

DATA = Path(__file__).parent / "demo_data"
_FRAMES_PER_SECOND = 50
_ARCS_IN_A_GOOD_PICTURE = 16
WORD_END = "|"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--picture", default="demo-lattice.svg", metavar="FILE", help="where to draw (default: %(default)s)"
    )


def _greedy_words(log_probs: Tensor, tokens: fsa.SymbolTable) -> list[str]:
    best = log_probs.argmax(-1).unique_consecutive()
    return "".join(tokens[token] for token in best.tolist() if token).replace(WORD_END, " ").split()


def _without_times(lattice: fsa.Fsa) -> fsa.Fsa:
    """One path for each sequence of words."""
    words = fsa.Fsa(lattice.arcs)
    words.labels_sym = lattice.labels_sym
    return fsa.top_sort(fsa.minimize(fsa.determinize(words)))


def _train(log_probs: Tensor, words: list[str], tokens: fsa.SymbolTable) -> None:
    """Raise the total of a transcript's lattice, by gradient steps on the network's output itself."""
    spelling = [tokens[letter] for word in words for letter in word + WORD_END]
    graph = fsa.compose(fsa.ctc_topo(len(tokens) - 1), fsa.linear_fsa(spelling))
    segments = torch.tensor([[0, 0, len(log_probs)]], device="cpu")
    logits = log_probs.clone().requires_grad_()
    optimizer = torch.optim.SGD([logits], lr=2.0)
    for step in range(6):
        lattice = fsa.intersect_dense(graph, fsa.DenseFsaVec(logits.log_softmax(-1)[None], segments), output_beam=20.0)
        loss = -lattice.get_tot_scores(use_double_scores=True, log_semiring=True).sum()
        errors = WordErrors.of([(words, _greedy_words(logits, tokens))]).errors
        print(f"   step {step}: loss {loss.item():6.2f}, greedy word errors {errors}")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def run(args: argparse.Namespace) -> None:
    tokens, references = fsa.SymbolTable.from_file(DATA / "tokens.txt"), read_transcripts(DATA / "text")
    speech = dict(Emissions(DATA / "emissions.npz"))

    print("1. Compiling a decoding graph from a trigram language model")
    start = time.perf_counter()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "skipped")
        graph = fsa.compile_hlg(tokens, DATA / "en-20k.arpa.gz", open_vocabulary=True, progress=True)
    known = set(DecodingGraph.from_fsa(graph).vocabulary.known_words())
    print(f"   {len(known):,} words, {graph.num_arcs:,} arcs, {time.perf_counter() - start:.1f} s")

    seconds = sum(map(len, speech.values())) / _FRAMES_PER_SECOND
    print(f"\n2. Decoding {seconds:.0f} s of LibriVox speech, as wav2vec 2.0 heard it")
    start = time.perf_counter()
    decodings = fsa.Decoder(graph)(list(speech.values()))
    outputs = {
        "greedy": [_greedy_words(frames, tokens) for frames in speech.values()],
        "lattice": [each.words for each in decodings],
    }
    arcs = sum(each.lattice.num_arcs for each in decodings)
    print(f"   {arcs:,} words in the lattices, {time.perf_counter() - start:.2f} s")
    for i, name in enumerate(speech):
        print(f"\n   {'spoken':<8}", *references[name])
        for method, hypotheses in outputs.items():
            print(f"   {method:<8}", *hypotheses[i])
    print()
    for method, hypotheses in outputs.items():
        print(f"   {method:<8}", WordErrors.of(zip((references[name] for name in speech), hypotheses)))
    unknown = sorted({word for words in references.values() for word in words if word not in known})
    print(f"   The model lacks these, so they can only be spelled: {', '.join(unknown)}")

    print("\n3. Drawing a lattice")
    if shutil.which("dot"):
        drawn = (_without_times(each.lattice) for each in decodings)
        name, lattice = min(zip(speech, drawn), key=lambda pair: abs(pair[1].num_arcs - _ARCS_IN_A_GOOD_PICTURE))
        lattice.draw(args.picture, title=name)
        print(f"   wrote {args.picture}")
    else:
        print("   skipped: Graphviz's `dot` is not installed")

    name = max(speech, key=lambda name: WordErrors.of([(references[name], _greedy_words(speech[name], tokens))]))
    print(f"\n4. Training through the lattice total of {name}, towards its transcript")
    _train(speech[name], references[name], tokens)
