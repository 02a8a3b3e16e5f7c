"""The files that both sides start from: a vocabulary, word pieces, language models, and a word-piece network's output.

Nothing here uses k2 or this library.
"""

from __future__ import annotations

import gzip
import itertools
import math
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import kaldilm
import numpy as np
import sentencepiece
from measures import Report
from places import INPUTS, SPEECH

NUM_PIECES = 500
CHARS = [line.split()[0] for line in (SPEECH / "tokens.txt").read_text().splitlines()]


def ngrams(arpa: Path) -> Iterator[list[str]]:
    """The n-grams that the network can spell."""
    spellable = re.compile(r"[a-z']+").fullmatch
    for fields in (line.split() for line in arpa.read_text().splitlines() if line.startswith("-")):
        words = [field for field in fields[1:] if not re.fullmatch(r"-?[\d.]+(e-?\d+)?", field)]
        if all(map(spellable, words)):
            yield words


def write_symbols(path: Path, symbols: list[str]) -> None:
    path.write_text("".join(f"{symbol} {i}\n" for i, symbol in enumerate(symbols)))


def train_pieces(sentences: list[str]) -> sentencepiece.SentencePieceProcessor:
    """With the special symbols where icefall has them."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_prefix=str(INPUTS / "bpe"),
        vocab_size=NUM_PIECES,
        character_coverage=1.0,
        user_defined_symbols=["<blk>", "<sos/eos>"],
        unk_id=2,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
    )
    return sentencepiece.SentencePieceProcessor(str(INPUTS / "bpe.model"))


def piece_bigram(sentences: list[list[int]]) -> np.ndarray:
    """Writes a back-off bigram as OpenFst text, and returns it as [piece][next piece] log-probabilities.

    A piece's state has its number. State 0 is the unigram state, and the label NUM_PIECES backs off to it.
    """
    counts = np.zeros((NUM_PIECES, NUM_PIECES))
    for sentence in sentences:
        np.add.at(counts, (sentence[:-1], sentence[1:]), 1)
    unigram = (counts.sum(0) + 1) / (counts.sum() + NUM_PIECES)
    seen = np.maximum(counts - 2, 0) / (counts.sum(1, keepdims=True) + 1)
    backoffs = 1 - seen.sum(1)
    bigram = seen + backoffs[:, None] * unigram
    lines = [f"0 {piece} {piece} {piece} {-math.log(unigram[piece])}" for piece in range(1, NUM_PIECES)] + ["0 2.5"]
    for state in range(1, NUM_PIECES):
        lines += [
            f"{state} {piece} {piece} {piece} {-math.log(bigram[state, piece])}" for piece in seen[state].nonzero()[0]
        ]
        lines.append(f"{state} 0 {NUM_PIECES} 0 {-math.log(backoffs[state])}")
    (INPUTS / "P.fst.txt").write_text("\n".join(lines) + "\n")
    return np.log(bigram).astype(np.float32)


def piece_frames(chars: np.ndarray, model: sentencepiece.SentencePieceProcessor) -> np.ndarray:
    """Stands in for a word-piece network, at half the frame rate of the character network that it is made from.

    The best characters are cut into pieces, each of which gets one frame. There, every piece is scored by the
    frames of those characters, so that the real network's errors and doubts carry over.
    """
    best = chars.argmax(1)
    times = [t for t in range(len(best)) if best[t] >= CHARS.index("|") and (t == 0 or best[t] != best[t - 1])]
    text = "".join(CHARS[best[t]] for t in times)
    spellings = [[CHARS.index(c) for c in model.id_to_piece(i).replace("▁", "|")] for i in range(3, NUM_PIECES)]
    out = np.full((len(chars) // 2 + 4, NUM_PIECES), -25.0, dtype=np.float32)
    out[:, 0], frame = 0, -1
    for word in re.finditer(r"[^|]+", text):
        boundary = np.where(np.arange(len(CHARS)) == CHARS.index("|"), 0, -12)
        rows, start = np.vstack([boundary, chars[times[word.start() : word.end()]]]), 0
        for piece in model.encode(word.group(), out_type=str):
            heard = rows[start : start + len(piece)]
            scores = [
                sum(row[c] for row, c in zip(heard, each)) - 5 * abs(len(each) - len(heard)) for each in spellings
            ]
            frame = max(frame + 1, times[word.start() + max(start - 1, 0)] // 2)
            out[frame + 1, 3:] = np.maximum(scores, -17) - 8  # A trace of the piece lingers.
            out[frame, 0], out[frame, 3:] = -7, np.maximum(scores, -25)
            start += len(piece)
    return out - np.logaddexp.reduce(out, axis=1, keepdims=True)


def make(_: Report) -> None:
    INPUTS.mkdir(exist_ok=True)
    for name, model in (("G_3_gram", "en-20k"), ("G_large", "en-72k")):
        with gzip.open(SPEECH / f"{model}.arpa.gz") as packed, open(INPUTS / f"{name}.arpa", "wb") as plain:
            shutil.copyfileobj(packed, plain)
    listed = list(ngrams(INPUTS / "G_3_gram.arpa"))
    vocabulary = sorted(set(itertools.chain(*listed)))
    (INPUTS / "vocabulary.txt").write_text("\n".join(vocabulary) + "\n")
    write_symbols(INPUTS / "words.txt", ["<eps>", *sorted([*vocabulary, "<UNK>"]), "#0", "<s>", "</s>"])
    for name in ("G_3_gram", "G_large"):  # The larger model loses the words that the smaller lacks.
        arpa, words = str(INPUTS / f"{name}.arpa"), str(INPUTS / "words.txt")
        (INPUTS / f"{name}.fst.txt").write_text(kaldilm.arpa2fst(arpa, disambig_symbol="#0", read_symbol_table=words))
    sentences = [" ".join(words) for words in listed]
    model = train_pieces(sentences)
    np.save(INPUTS / "bigram.npy", piece_bigram(model.encode(sentences)))
    with np.load(SPEECH / "emissions.npz") as emissions:
        frames = {name: piece_frames(chars.astype(np.float32), model) for name, chars in emissions.items()}
    np.savez(INPUTS / "pieces.npz", **frames)
