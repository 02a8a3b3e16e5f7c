"""A network's output and a language model in, words out: here, and in the decoders that people use without k2.

    python benchmarks/decoders.py fsa LM            # Decoder.from_lm; LM is any file that it takes
    python benchmarks/decoders.py pyctcdecode LM    # LM is ARPA, or KenLM's binary with --words ARPA
    python benchmarks/decoders.py flashlight LM     # the lexicon decoder behind torchaudio's ctc_decoder

Each runs with its defaults on one thread, and prints one JSON line. Imports are not counted, in time or in memory.
Memory includes the pages of a mapped file that were touched. Runs on Python 3.9 and later.
"""

import argparse
import gzip
import json
import math
import statistics
import time
import warnings
from pathlib import Path

import torch
from workloads import SPEECH, TOKENS, megabytes, read_speech, word_errors

NAMES = list(TOKENS)


def vocabulary(arpa):
    """The words of an ARPA file that the tokens can spell."""
    words = []
    with (gzip.open if arpa.endswith(".gz") else open)(arpa, "rt") as lines:
        next(line for line in lines if line.startswith("\\1-grams"))
        for line in lines:
            if line.startswith("\\"):
                break
            words += [word for word in line.split()[1:2] if set(word) <= set(NAMES)]
    return words


# Each of these imports a decoder, and returns a function that loads it. That returns one that decodes a batch.


def ours(args):
    import fsa

    warnings.filterwarnings("ignore", "skipped")  # Words that the tokens cannot spell.

    def load():
        decoder = fsa.Decoder.from_lm(args.lm, SPEECH / "tokens.txt")
        if args.one_at_a_time:
            return lambda batch: [decoder([frames])[0].words for frames in batch]
        return lambda batch: [decoding.words for decoding in decoder(batch)]

    return load


def pyctcdecode(args):
    from pyctcdecode import build_ctcdecoder

    def load():
        decoder = build_ctcdecoder(NAMES, args.lm, vocabulary(args.words or args.lm))
        return lambda batch: [decoder.decode(frames.numpy()).split() for frames in batch]

    return load


def flashlight(args):
    from flashlight.lib.text.decoder import CriterionType, LexiconDecoder, LexiconDecoderOptions, SmearingMode, Trie
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    def load():
        words, bar = [*vocabulary(args.words or args.lm), "<unk>"], TOKENS["|"]
        lm, trie = KenLM(args.lm, Dictionary(words)), Trie(len(TOKENS), bar)
        start = lm.start(False)
        for i, word in enumerate(words[:-1]):
            trie.insert([*map(TOKENS.get, word), bar], i, lm.score(start, i)[1])
        trie.smear(SmearingMode.MAX)
        # Its LM scores are log10, so the weight 1.6 is 0.7 in nats.
        options = LexiconDecoderOptions(50, len(TOKENS), 25.0, 1.6, 0.0, -math.inf, 0.0, False, CriterionType.CTC)
        decoder = LexiconDecoder(options, trie, lm, bar, 0, len(words) - 1, [], False)

        def decode(frames):
            return [words[i] for i in decoder.decode(frames.data_ptr(), *frames.shape)[0].words if i >= 0]

        return lambda batch: list(map(decode, batch))

    return load


def timed(job, clock):
    start = clock()
    return job(), clock() - start


def main():
    decoders = {"fsa": ours, "pyctcdecode": pyctcdecode, "flashlight": flashlight}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=decoders)
    parser.add_argument("lm")
    parser.add_argument("--words", metavar="ARPA", help="where a peer finds the vocabulary of a binary model")
    parser.add_argument("--one-at-a-time", action="store_true", help="as the peers always do")
    args = parser.parse_args()
    torch.set_num_threads(1)
    batch, references = map(list, zip(*read_speech(SPEECH)))

    load = decoders[args.name](args)
    Path("/proc/self/clear_refs").write_text("5")  # Restart the peak-memory counter.
    before = megabytes("VmRSS")
    # With one thread the processor's time is the wall's, less whatever else the machine is doing.
    decode, load_seconds = timed(load, time.process_time)
    runs = [timed(lambda: decode(batch), time.process_time) for _ in range(5)]
    result = {
        "load_seconds": round(load_seconds, 3),
        "seconds": round(statistics.median(seconds for _, seconds in runs), 4),
        "peak_mb": round(megabytes("VmHWM") - before),
        "wer": round(100 * sum(map(word_errors, references, runs[0][0])) / sum(map(len, references)), 2),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
