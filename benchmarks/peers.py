"""The `decode` and `hlg` workloads in Kaldi's FasterDecoder and in OpenFst, in the form of workloads.py.

python benchmarks/peers.py export --lm en-20k     # under ragged-fsa: the cached graph, for Kaldi
python benchmarks/peers.py kaldi --lm en-20k      # with kaldi-decoder and kaldifst
python benchmarks/peers.py openfst --lm en-20k    # with OpenFst's programs on the PATH
"""

import argparse
import json
import multiprocessing
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import workloads
from workloads import CACHE, LM_SCALE, SPEECH, TOKENS

# Epsilons stay, as in Kaldi's graphs: fstrmepsilon would more than double the arcs and the time.
RECIPE = """
fstcompile G.txt | fstarcsort > G.fst
fstcompile L.txt | fstarcsort --sort_type=olabel | fstcompose - G.fst | fstdeterminize |
  fstrelabel --relabel_ipairs=backoff.txt | fstarcsort > LG.fst
fstcompile H.txt | fstarcsort --sort_type=olabel | fstcompose - LG.fst | fstarcsort | fstinfo --test_properties=false
"""

_shared = {}  # With the forked workers.


def export(args):
    """Kaldi keeps label 0 for epsilon, so tokens move up by one."""
    import fsa

    _, graph = workloads.cached_hlg(fsa, args.lm)
    graph.scores = graph.scores * LM_SCALE
    graph.labels = graph.labels + (graph.labels >= 0)
    fsa.write_openfst(graph, CACHE / f"hlg-{args.lm}.fst", fst_type="const")


def _kaldi_errors(utterance):
    import kaldi_decoder
    import kaldifst

    frames, reference = _shared["speech"][utterance]
    options = kaldi_decoder.FasterDecoderOptions(beam=20.0, max_active=10000, min_active=30)
    decoder = kaldi_decoder.FasterDecoder(_shared["graph"], options)
    decoder.decode(kaldi_decoder.DecodableCtc(frames.numpy()))
    _, _, found, _ = kaldifst.get_linear_symbol_sequence(decoder.get_best_path()[1])
    return workloads.word_errors(reference, [_shared["words"][word] for word in found])


def kaldi(args):
    """Best paths only, with no lattices. Its search has one thread, so each of ours is a process of its."""
    import kaldifst

    speech, words = workloads.read_speech(SPEECH), list(np.load(CACHE / f"hlg-{args.lm}.npz")["words"])
    _shared.update(speech=speech, words=words, graph=kaldifst.StdConstFst.read(str(CACHE / f"hlg-{args.lm}.fst")))
    pool = multiprocessing.get_context("fork").Pool(args.threads)
    return lambda: 100 * sum(pool.imap_unordered(_kaldi_errors, range(len(speech)))) / sum(len(r) for _, r in speech)


def openfst(args):
    _, g_text, l_text = workloads.grammar_and_lexicon_text(args.lm)
    states = range(len(TOKENS))
    arcs = [f"{last} {token} {token + 1} {token * (token != last)}" for last in states for token in states]
    texts = {"G": g_text, "L": l_text, "H": "\n".join([*arcs, *map(str, states)]), "backoff": f"{len(TOKENS)} 0"}

    def job():
        with tempfile.TemporaryDirectory() as folder:
            for name, text in texts.items():
                Path(folder, f"{name}.txt").write_text(text + "\n")
            report = subprocess.check_output(["bash", "-eo", "pipefail", "-c", RECIPE], cwd=folder, text=True)
        return int(re.search(r"# of arcs\s+(\d+)", report)[1])

    return job


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=["export", "kaldi", "openfst"])
    parser.add_argument("--lm", default="en-20k")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if job := {"export": export, "kaldi": kaldi, "openfst": openfst}[args.name](args):
        print(json.dumps({**workloads.measure(job, args.repeats, "cpu"), "peak_mb": None}))  # Others do the work.


if __name__ == "__main__":
    main()
