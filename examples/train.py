"""Train a small recognizer on synthetic speech with CTC, LF-MMI and the pruned transducer loss.

    python examples/train.py
    torchrun --nproc-per-node 2 examples/train.py    # the same training, shared by DistributedDataParallel

One encoder feeds a head for each loss, and each head's token error rate is printed as it falls.
"""

import argparse
import os
import random

import torch
import torch.distributed as dist
from torch import Tensor, nn

import fsa
import ragged

NUM_TOKENS, NUM_FEATURES, WIDTH = 8, 12, 48  # Tokens are 1 to 8, and class 0 is the blank.
LOSSES = ("ctc", "mmi", "transducer")
SOUNDS = torch.randn(NUM_TOKENS + 1, NUM_FEATURES, generator=torch.Generator().manual_seed(0))


def utterances(seed: int, count: int) -> tuple[list[Tensor], list[list[int]]]:
    """[frame][feature] for each, and its tokens. A token is a few noisy frames of its sound, and then a pause."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    transcripts = [rng.choices(range(1, NUM_TOKENS + 1), k=rng.randint(3, 8)) for _ in range(count)]
    frames = [[sound for token in tokens for sound in [token] * rng.randint(2, 4) + [0]] for tokens in transcripts]
    return [
        SOUNDS[each] + 0.5 * torch.randn(len(each), NUM_FEATURES, generator=generator) for each in frames
    ], transcripts


class Recognizer(nn.Module):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.encoder = nn.Conv1d(NUM_FEATURES, WIDTH, kernel_size=5, padding=2)
        self.heads = nn.ModuleDict({name: nn.Linear(WIDTH, NUM_TOKENS + 1) for name in LOSSES})
        self.decoder = nn.Embedding(NUM_TOKENS + 1, WIDTH)  # It sees only the previous token.
        self.decoder_head = nn.Linear(WIDTH, NUM_TOKENS + 1)
        self.joiner = nn.Linear(WIDTH, NUM_TOKENS + 1)
        self.topology = fsa.Topology("ctc", max_token=NUM_TOKENS)
        self.bigram = fsa.estimate_token_lm(utterances(0, 500)[1], self.topology)
        self.denominator = fsa.denominator_graph(self.topology, lm=self.bigram, device=device)
        self.device = device

    def encode(self, features: list[Tensor]) -> tuple[Tensor, list[int]]:
        padded = ragged.from_tensors(features).to_padded().to(self.device)
        return fsa.swoosh_r(self.encoder(padded.mT).mT), [len(each) for each in features]

    def join(self, encoded: Tensor, decoded: Tensor) -> Tensor:
        return self.joiner(torch.tanh(encoded + decoded))

    def forward(self, features: list[Tensor], transcripts: list[list[int]]) -> Tensor:
        """The three losses, each summed over the batch."""
        encoded, lengths = self.encode(features)
        ctc_graphs = fsa.ctc_graph(transcripts, device=self.device)
        ctc = fsa.ctc_loss(ctc_graphs, (self.heads["ctc"](encoded).log_softmax(-1), lengths))

        numerators = fsa.numerator_graphs(transcripts, self.topology, lm=self.bigram, device=self.device)
        mmi = fsa.mmi_loss(numerators, self.denominator, (self.heads["mmi"](encoded), lengths))

        tokens = ragged.RaggedTensor(transcripts).to(self.device)
        decoded = self.decoder(nn.functional.pad(tokens.to_padded(), (1, 0)))
        simple, pruned = fsa.pruned_transducer_loss(
            lm=self.decoder_head(decoded),
            am=self.heads["transducer"](encoded),
            symbols=tokens.to_padded(),
            symbol_lengths=tokens.shape.row_lengths(),
            frame_lengths=torch.tensor(lengths),
            joiner=self.join,
            joiner_lm=decoded,
            joiner_am=encoded,
            s_range=3,
            rnnt_type="modified",
            reduction="sum",
        )
        return torch.stack([ctc, mmi, 0.5 * simple + pruned])

    @torch.no_grad()
    def recognize(self, features: list[Tensor]) -> dict[str, list[list[int]]]:
        """The tokens that each head finds."""
        encoded, lengths = self.encode(features)
        graphs = {
            "ctc": fsa.ctc_topo(NUM_TOKENS, device=self.device),
            "mmi": fsa.compose(fsa.ctc_topo(NUM_TOKENS), self.bigram).to(self.device),
        }
        lattices = {
            name: fsa.get_lattice(self.heads[name](encoded), torch.tensor(lengths), graph)
            for name, graph in graphs.items()
        }

        def transducer(frame: int, rows: Tensor, contexts: Tensor) -> Tensor:
            return self.join(encoded[rows, frame], self.decoder(contexts[:, 0])).log_softmax(-1)

        lattices["transducer"] = fsa.transducer_search(
            transducer, lengths, NUM_TOKENS + 1, context_size=1, beam=4.0, device=self.device
        )
        return {name: fsa.get_aux_labels(fsa.shortest_path(lattice)) for name, lattice in lattices.items()}


def error_rate(references: list[list[int]], hypotheses: list[list[int]]) -> float:
    graphs = fsa.levenshtein_graph(references), fsa.levenshtein_graph(hypotheses)
    alignments = fsa.levenshtein_alignment(*graphs, torch.arange(len(references)))
    return 100 * alignments.scores.sum().abs().item() / sum(map(len, references))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--batch-size", type=int, default=16, help="over all processes")
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--save-gradients", metavar="FILE", help="save those of the first step")
    args = parser.parse_args()
    rank, count = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if args.cuda else torch.device("cpu")

    torch.manual_seed(0)
    model = Recognizer(device).to(device)
    trained: nn.Module = model
    if count > 1:
        dist.init_process_group("nccl" if args.cuda else "gloo")
        trained = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    test_features, references = utterances(10**9, 50)

    for step in range(args.steps + 1):
        if rank == 0 and (step % 30 == 0 or step == args.steps):
            found = model.recognize(test_features)
            print(f"step {step:3}:", *(f"{name} {error_rate(references, found[name]):5.1f}%" for name in LOSSES))
        if step == args.steps:
            break
        features, transcripts = utterances(step + 1, args.batch_size)
        optimizer.zero_grad()
        # The processes' gradients are averaged, and `count` makes that the mean over the whole batch.
        (trained(features[rank::count], transcripts[rank::count]).sum() * count / args.batch_size).backward()
        if step == 0 and rank == 0 and args.save_gradients:
            torch.save({name: each.grad for name, each in model.named_parameters()}, args.save_gradients)
        optimizer.step()
    if count > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
