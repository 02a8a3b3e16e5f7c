# %% [markdown]
# # 8. An automaton is a ragged tensor
#
# A *weighted finite-state automaton* (FSA) is a compact way to score many sequences. It is a graph of *states*, joined
# by *arcs*. Each arc has a label and a score. A path from the start to the end spells a sequence, and its score is the
# sum of its arcs' scores. Think of scores as log-probabilities: higher is better.
#
# Here is what a speech recognizer might believe that it heard. Each line is `source destination label score`.

# %% alt="An automaton for I or eye, then scream or see, and for ice cream"
import math

import pictures
import torch

import fsa

words = fsa.SymbolTable.from_str("<eps> 0\nI 1\neye 2\nice 3\nscream 4\nsee 5\ncream 6")
heard = fsa.Fsa.from_str("""
    0 1 1 -1.0
    0 1 2 -1.5
    0 2 3 -0.8
    1 3 4 -0.4
    1 3 5 -2.0
    2 3 6 -0.5
    3 4 -1 0
    4
""")
heard.labels_sym = words
heard

# %% [markdown]
# Arcs are drawn as `label/score`. State 0 is the start, and the last state is the end. Arcs into the end have the label
# -1, which means "the sequence stops here". The label 0 is reserved too: it is *epsilon*, an arc that spells nothing.
#
# ## Rows of arcs
#
# Each state has its own number of arcs. So an automaton is a ragged tensor with the axes `[state][arc]`, and with a
# flat tensor for each field. An arc's source needs no storage: it is its row id.

# %% alt="row_splits cuts the destinations, labels and scores of the arcs by source state"
sources, dests, labels, _ = heard.arcs.values().T.tolist()
scores = fsa.RaggedTensor(heard.arcs.shape(), heard.scores)
assert scores.row_ids().tolist() == sources

pictures.layout(scores, destination=dests, label=labels, score=heard.scores.tolist())

# %% [markdown]
# A batch is one more axis, `[automaton][state][arc]`. Automata of any sizes lie side by side with no padding, and each
# algorithm takes them all in one call.

# %%
batch = fsa.create_fsa_vec([heard, fsa.linear_fsa([1, 5])])
print(fsa.RaggedTensor(batch.arcs.shape(), batch.labels).tolist())

# %% [markdown]
# ## Semirings: two ways to add up paths
#
# This automaton is small enough to list. We will check the library against the list.


# %%
def paths(graph, state=0):
    """(words, score) for each path from `state` to the end."""
    for (source, dest, label, _), score in zip(graph.arcs.values().tolist(), graph.scores.tolist()):
        if source == state and label == -1:
            yield (), score
        elif source == state:
            yield from (((words[label], *rest), score + more) for rest, more in paths(graph, dest))


listed = dict(paths(heard))
for sentence, score in listed.items():
    print(f"{score:5.1f}", *sentence)

# %% [markdown]
# Along a path, scores add. Across paths there is a choice, and that choice is called a *semiring*.
#
# | Semiring | Combines paths by | The total is |
# | --- | --- | --- |
# | Tropical | `max` | The score of the best path, for decoding |
# | Log | `logsumexp` | The log of the sum of all paths' probabilities, for training |
#
# A real graph has far too many paths to list. But addition distributes over both `max` and `logsumexp`, so paths that
# meet in a state can be combined there, once. That takes one visit to each arc, and the same code serves both.

# %%
best = batch.get_tot_scores(use_double_scores=True, log_semiring=False)[0]
total = batch.get_tot_scores(use_double_scores=True, log_semiring=True)[0]
print(f"tropical {best:.3f}, log {total:.3f}")

assert math.isclose(best, max(listed.values()))
assert math.isclose(total, torch.tensor(list(listed.values())).logsumexp(0), abs_tol=1e-6)

# %% [markdown]
# ## The best path
#
# `shortest_path` returns the path behind the tropical total, as another automaton. (The name comes from costs, where
# lower is better.)

# %% alt="The path ice cream is marked"
assert [sentence for sentence, _ in paths(fsa.shortest_path(heard))] == [max(listed, key=listed.get)]
fsa.to_dot(heard, highlight="best")

# %% [markdown]
# ## Intersection: two opinions at once
#
# A second automaton can hold other knowledge. This grammar likes "I" and then a verb, allows "ice cream" grudgingly,
# and has never heard of "eye". Its loop accepts any number of sentences, so it has infinitely many paths.

# %% alt="A grammar with a loop"
grammar = fsa.Fsa.from_str("""
    0 1 1 -0.2
    0 2 3 -2.0
    0 3 -1 0
    1 0 4 -1.0
    1 0 5 -0.5
    2 0 6 -0.1
    3
""")
grammar.labels_sym = words
grammar

# %% [markdown]
# The *intersection* has the sequences that both accept, with their two scores added. Each of its states is a pair: a
# state of one and a state of the other, reached by the same words. `connect` then drops any dead ends.

# %% alt="The intersection, in which the best path is I scream"
both = fsa.connect(fsa.intersect(heard, grammar))
fsa.to_dot(both, highlight="best")

# %%
grammar_scores = {("I", "scream"): -1.2, ("I", "see"): -0.7, ("ice", "cream"): -2.1}
assert dict(paths(both)).keys() == grammar_scores.keys()
for sentence, score in paths(both):
    print(f"{listed[sentence]:5.1f} + {grammar_scores[sentence]:4.1f} = {score:4.1f}", *sentence)
    assert math.isclose(score, listed[sentence] + grammar_scores[sentence], abs_tol=1e-6)

# %% [markdown]
# The grammar has changed the winner. That is speech recognition in small: intersect what was heard with what is
# likely, and take the best path.
#
# Next: [gradients through all of this](09_gradients.md).
