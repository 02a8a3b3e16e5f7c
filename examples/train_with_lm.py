"""Fine-tune a CTC network through the search itself, with the whole language model in the loss.

    python examples/train_with_lm.py [--loss mmi|mwer]

A network that has had a little CTC training goes on with MMI or with expected word errors, on the lattices of
`Decoder.from_lm`. Speech and language are synthetic. A model of any size would serve, since no graph is compiled.
"""

import argparse
import random
import warnings

import torch
from torch import Tensor, nn

import fsa
import ragged

TOKENS, NUM_FEATURES, LM_SCALE = ["<blk>", "|", *"abcdefgh"], 12, 0.7
SOUNDS = torch.randn(len(TOKENS), NUM_FEATURES, generator=torch.Generator().manual_seed(0))
_rng = random.Random(0)
WORDS = sorted({"".join(_rng.choices(TOKENS[2:], k=_rng.randint(2, 4))) for _ in range(60)})
FOLLOWERS = {word: _rng.sample(WORDS, 6) for word in WORDS}

Sentence = list[str]


def sentences(seed: int, count: int) -> list[Sentence]:
    rng = random.Random(seed)
    found = [[rng.choice(WORDS)] for _ in range(count)]
    for words in found:
        for _ in range(rng.randint(1, 4)):
            words.append(rng.choice(FOLLOWERS[words[-1]]))
    return found


def spelled(words: Sentence) -> list[int]:
    return [TOKENS.index(letter) for letter in "|".join(words)]


def utterances(seed: int, count: int) -> tuple[Tensor, list[int], list[Sentence]]:
    """Padded [utterance][frame][feature], the lengths and the words. A token is two noisy frames, and then a pause."""
    texts, generator = sentences(seed, count), torch.Generator().manual_seed(seed)
    frames = [[sound for token in spelled(words) for sound in (token, token, 0)] for words in texts]
    noisy = [SOUNDS[each] + 1.2 * torch.randn(len(each), NUM_FEATURES, generator=generator) for each in frames]
    return ragged.from_tensors(noisy).to_padded(), list(map(len, frames)), texts


def ctc_loss(log_probs: Tensor, lengths: list[int], texts: list[Sentence]) -> Tensor:
    return fsa.ctc_loss(fsa.ctc_graph(list(map(spelled, texts))), (log_probs, lengths), reduction="none")


def mmi_loss(lattices: fsa.Fsa, own_scores: Tensor) -> Tensor:
    """Minus the log of the transcript's share of all paths. It is counted in even where the search has lost it."""
    return (lattices.get_tot_scores(True, True).logaddexp(own_scores) - own_scores).sum()


def mwer_loss(lattices: fsa.Fsa, texts: list[Sentence]) -> Tensor:
    return fsa.mwer_loss(lattices, [[lattices.aux_labels_sym[word] for word in words] for words in texts], num_paths=30)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--loss", choices=["mmi", "mwer"], default="mmi")
    parser.add_argument("--steps", type=int, default=60)
    args = parser.parse_args()

    torch.manual_seed(0)
    warnings.filterwarnings("ignore", "too few n-grams are rare")  # So small a language has no rare words.
    lm = fsa.train_lm(sentences(1, 3000), order=3)
    network = nn.Conv1d(NUM_FEATURES, len(TOKENS), kernel_size=3, padding=1)
    decoder = fsa.Decoder.from_lm(lm, TOKENS, open_vocabulary=False, lm_scale=LM_SCALE, beam=12.0)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    test_features, test_lengths, references = utterances(10**9, 100)

    def heard(features: Tensor) -> Tensor:
        return network(features.mT).mT.log_softmax(-1)

    for step in range(-15, args.steps + 1):  # The first steps are plain CTC.
        if step >= 0 and (step % 20 == 0 or step == args.steps):
            found = decoder(heard(test_features), test_lengths)
            print(f"step {step:3}: WER {word_error_rate(references, [each.words for each in found]):5.1f}%")
        features, lengths, texts = utterances(step + 100, 16)
        log_probs = heard(features)
        ctc = ctc_loss(log_probs, lengths, texts)
        if step < 0:
            loss = ctc.sum()
        elif args.loss == "mmi":
            loss = mmi_loss(decoder.lattices(log_probs, lengths), LM_SCALE * lm.score(texts) - ctc)
        else:
            loss = mwer_loss(decoder.lattices(log_probs, lengths), texts)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def word_error_rate(references: list[Sentence], hypotheses: list[Sentence]) -> float:
    ids = ([[1 + WORDS.index(word) for word in words] for words in each] for each in (references, hypotheses))
    alignments = fsa.levenshtein_alignment(*map(fsa.levenshtein_graph, ids), torch.arange(len(references)))
    return 100 * alignments.scores.sum().abs().item() / sum(map(len, references))


if __name__ == "__main__":
    main()
