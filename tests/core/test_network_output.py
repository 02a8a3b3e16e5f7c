"""Every function that takes a network's output takes every form of it, and likewise for tokens."""

import json

import numpy as np
import pytest
import torch

import fsa
import ragged
from examples import ARPA, TOKENS, random_frames

LENGTHS = [6, 4]
FORMS = {
    "tensor and tensor": lambda x, rows: (x, torch.tensor(LENGTHS)),
    "tensor and list": lambda x, rows: (x, LENGTHS),
    "array and array": lambda x, rows: (x.numpy(), np.array(LENGTHS)),
    "pair": lambda x, rows: ((x, torch.tensor(LENGTHS)), None),
    "pair as a list": lambda x, rows: ([x, LENGTHS], None),
    "ragged": lambda x, rows: (ragged.from_tensors(rows), None),
    "tensors": lambda x, rows: (rows, None),
    "tuple of tensors": lambda x, rows: (tuple(rows), None),
    "arrays": lambda x, rows: ([row.numpy().astype(">f4") for row in rows], None),
    "mixed": lambda x, rows: ([rows[0], np.asfortranarray(rows[1].numpy())], None),
}
TOPO, SAID = fsa.ctc_topo(4), fsa.ctc_graph([[2, 1], [3]])


def totals(lattices):
    return lattices.get_tot_scores().tolist()


def online(output, lengths):
    search = fsa.OnlineDenseIntersecter(TOPO, 2, 20, 8, 1, 99)
    return totals(search.decode(output, [None, None], lengths=lengths)[0])


USES = {
    "dense_tot_scores": lambda x, lengths: fsa.dense_tot_scores(SAID, x, lengths).tolist(),
    "ctc_loss": lambda x, lengths: fsa.ctc_loss(SAID, x, lengths=lengths).item(),
    "CtcLoss": lambda x, lengths: fsa.CtcLoss()(SAID, x, lengths=lengths).item(),
    "mmi_loss": lambda x, lengths: fsa.mmi_loss(SAID, TOPO, x, lengths).item(),
    "intersect_dense": lambda x, lengths: totals(fsa.intersect_dense(SAID, x, 9, lengths=lengths)),
    "pruned": lambda x, lengths: totals(fsa.intersect_dense_pruned(TOPO, x, 9, 4, 1, 99, lengths=lengths)),
    "get_lattice": lambda x, lengths: totals(fsa.get_lattice(x, lengths, TOPO)),
    "convert": lambda x, lengths: totals(fsa.convert_dense_to_fsa_vec(x, lengths)),
    "online": online,
    "align": lambda x, lengths: [each.score for each in fsa.align(x, lengths, [[2, 1], [3]])],
    "Decoder": lambda x, lengths: [each.best for each in fsa.Decoder(fsa.compile_hlg(TOKENS.split()[::2]))(x, lengths)],
}


@pytest.mark.parametrize("use", USES)
def test_every_form_of_a_networks_output_gives_the_same_result(use):
    padded = random_frames(0, 2, 6, 5).float()
    expected = USES[use](fsa.DenseFsaVec(padded, torch.tensor([[0, 0, 6], [1, 0, 4]])), None)
    for name, form in FORMS.items():
        assert USES[use](*form(padded, [padded[0], padded[1, :4]])) == expected, name


def test_gradients_reach_each_tensor_of_a_list():
    padded = random_frames(0, 2, 6, 5).requires_grad_()
    outputs = (padded, LENGTHS), [padded[0], padded[1, :4]]
    torch.testing.assert_close(*(torch.autograd.grad(fsa.ctc_loss(SAID, each), padded) for each in outputs))


@pytest.mark.parametrize(
    ("output", "error", "cause"),
    [
        ([torch.zeros(2, 5), torch.zeros(2, 4)], ValueError, r"dense\[1\] has 4 classes"),
        ([torch.zeros(2, 5), torch.zeros(2, 5), torch.zeros(5)], ValueError, r"dense\[2\] must be \[frame\]\[class\]"),
        ([np.zeros((2, 5), int)] * 2, TypeError, r"dense\[0\] must be a float"),
        ([[[0.0]]], TypeError, r"dense\[0\] must be a float"),
        (torch.zeros(2, 6, 5), TypeError, "lengths must be given"),
    ],
)
def test_a_bad_output_is_named(output, error, cause):
    with pytest.raises(error, match=cause):
        fsa.dense_tot_scores(TOPO, output)


def test_every_form_of_tokens_gives_the_same_result(tmp_path):
    table = fsa.SymbolTable.from_str(TOKENS)
    ids = {name: table[name] for name in table}
    for name, text in {"tokens": TOKENS, "vocab.json": json.dumps(ids), "lm": ARPA.replace("zoo", "b")}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "lexicon").write_text("x a b\n")
    lm = fsa.read_arpa(tmp_path / "lm")

    def results(tokens):
        lexicons = fsa.Lexicon([], tokens), fsa.Lexicon.spell(["ab"], tokens)
        listed = fsa.Lexicon.from_file(tmp_path / "lexicon", tokens).spellings("x")
        graphs = fsa.compile_hlg(tokens, lm), fsa.token_lm(lm, tokens)
        return fsa.read_tokens(tokens), [each.spellings("ab") for each in lexicons], listed, [*map(fsa.to_str, graphs)]

    forms = [tmp_path / "tokens", str(tmp_path / "vocab.json"), list(table), np.array(list(table)), ids]
    for tokens in [*forms, dict(enumerate(table))]:
        assert results(tokens) == results(table)
    with pytest.raises(ValueError, match="'a' has both the ids 1 and 2"):
        fsa.read_tokens(["<blk>", "a", "a"])
