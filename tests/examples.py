"""Seeded random inputs. Scores are multiples of 1/1024, so that sums of them are exact."""

import contextlib
import random

import torch

import fsa


def ints(data, device="cpu"):
    return torch.tensor(data, dtype=torch.int32, device=device)


@contextlib.contextmanager
def host_threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def random_fsa(seed, device="cpu", *, states=6, density=2.5, labels=(1, 2, 3), cyclic=False, spread=1, aux=None):
    """Some are empty or have no path. States are shuffled, so few are top-sorted; scores are never positive."""
    rng = random.Random(seed)
    if seed % 10 == 9:
        return fsa.Fsa.from_str("", acceptor=aux is None).to(device)
    final = rng.randint(max(1, states // 2), states - 1)
    names = [0, *rng.sample(range(1, final), final - 1), final]
    lines = []
    for _ in range(int(density * final) + 1):
        source = rng.randrange(final)
        dest = rng.randint(0, final) if cyclic else rng.randint(source + 1, min(final, source + 3))
        columns = [-1 if dest == final else rng.choice(choices) for choices in ([labels, aux] if aux else [labels])]
        lines.append((names[source], names[dest], *columns, -spread * rng.randrange(4096) / 1024))
    lines.sort(key=lambda line: line[0])
    text = "".join(" ".join(map(str, line)) + "\n" for line in lines) + str(final)
    return fsa.Fsa.from_str(text, acceptor=aux is None).to(device)


def convergent(graph):
    """With scores low enough that the sum over all paths, round any cycles, is finite."""
    graph.scores = graph.scores - 2
    return graph


def from_text(text, device="cpu", **options):
    """With ; for a line break."""
    return fsa.Fsa.from_str(text.replace(";", "\n"), **options).to(device)


def numbered(graph, name="number"):
    """With an attribute that counts the arcs from 1."""
    setattr(graph, name, torch.arange(1, graph.num_arcs + 1, dtype=torch.int32, device=graph.device))
    return graph


def random_frames(seed, *shape, device="cpu"):
    return (torch.randint(-4096, 0, shape, generator=torch.Generator().manual_seed(seed)) / 1024).to(device)


def dense(log_probs, durations):
    return fsa.DenseFsaVec(log_probs, ints([[i, 0, duration] for i, duration in enumerate(durations)]).view(-1, 3))


def random_rows(rng, depth, item, longest=4):
    size = rng.choice([0, 1, 2, 3, longest])
    return [item() if depth == 1 else random_rows(rng, depth - 1, item, longest) for _ in range(size)]


def same(first, second):
    """Whether two automata have the same states, arcs and scores, exactly."""
    return first.arcs.cpu() == second.arcs.cpu()


TOKENS = "<blk> 0\n| 1\na 2\nb 3\nc 4\n"
ARPA = """\\data\\
ngram 1=6
ngram 2=4
ngram 3=1

\\1-grams:
-99\t<s>\t-0.5
-0.9\t</s>
-0.6\ta\t-0.4
-0.8\tab\t-0.3
-1.1\tcab\t-0.2
-1.3\tzoo

\\2-grams:
-0.2\t<s> a\t-0.1
-0.3\ta ab
-0.4\tab </s>
-0.25\tcab a

\\3-grams:
-0.1\t<s> a ab

\\end\\
"""


def spoken(text, tokens):
    """Confident [frame][class] log-probabilities of one token after another, with _ for the blank."""
    labels = torch.tensor([0 if token == "_" else tokens[token] for token in text], dtype=torch.int64)
    return (9.0 * torch.nn.functional.one_hot(labels, len(tokens))).log_softmax(-1)
