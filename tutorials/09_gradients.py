# %% [markdown]
# # 9. Gradients from the top down
#
# Intersection is hash tables and queues. How can it be differentiable? The answer is that it need not be. Autograd
# never looks inside an algorithm: each one says, for its whole result, how that depends on its input. Two ideas cover
# every case.
#
# We use the automata of [the last tutorial](08_automata.md), with scores that require gradients.

# %%
import pictures
import torch

import fsa

words = fsa.SymbolTable.from_str("<eps> 0\nI 1\neye 2\nice 3\nscream 4\nsee 5\ncream 6")
heard = fsa.Fsa.from_arcs(
    sources=[0, 0, 0, 1, 1, 2, 3],
    dests=[1, 1, 2, 3, 3, 3, 4],
    labels=[1, 2, 3, 4, 5, 6, -1],
    scores=[-1.0, -1.5, -0.8, -0.4, -2.0, -0.5, 0.0],
).requires_grad_()
grammar = fsa.Fsa.from_arcs(
    sources=[0, 0, 0, 1, 1, 2],
    dests=[1, 2, 3, 0, 0, 0],
    labels=[1, 3, -1, 4, 5, 6],
    scores=[-0.2, -2.0, 0.0, -1.0, -0.5, -0.1],
).requires_grad_()
heard.labels_sym = grammar.labels_sym = words

# %% [markdown]
# ## Arc maps: where each arc came from
#
# An algorithm that builds an automaton works on integers alone. Beside its result it returns an *arc map*: for each
# new arc, the index of the old arc behind it. Intersection has two inputs, and so two maps.

# %%
both, from_heard, from_grammar = fsa.intersect(heard, grammar, ret_arc_maps=True)


def names(graph):
    return [words[label] if label > 0 else "(end)" for label in graph.labels.tolist()]


print("word    arc of heard  arc of grammar")
for name, i, j in zip(names(both), from_heard.tolist(), from_grammar.tolist()):
    print(f"{name:<7} {i:>12}  {j:>14}")

# %% [markdown]
# The new scores are then one line of PyTorch, and autograd already knows how to differentiate indexing.

# %%
assert torch.equal(both.scores, heard.scores[from_heard] + grammar.scores[from_grammar])

# %% [markdown]
# Any tensor with an entry for each arc travels the same way. Attach it under a name of your own, and it is still there
# after any chain of algorithms. That is how a decoder's result knows its words and their times.

# %%
heard.milliseconds = torch.tensor([200, 210, 350, 450, 300, 310, 0])
best = fsa.shortest_path(fsa.connect(fsa.intersect(heard, grammar)))
print(list(zip(names(best), best.milliseconds.tolist())))

assert best.milliseconds.tolist() == [200, 450, 0]

# %% [markdown]
# ## Posteriors: the gradient of a total
#
# An algorithm that scores an automaton has a gradient with a meaning. The log total is a `logsumexp` over paths, whose
# gradient is a softmax over paths. An arc collects the share of every path through it. So **the gradient for an arc is
# the probability that a path uses it**, which is called its *posterior*.

# %% alt="The intersection, with the posterior of each arc"
fsa.to_dot(both, highlight="posteriors")

# %% [markdown]
# The library finds all posteriors in two sweeps. The *forward* score of a state sums the paths from the start to it,
# and its *backward* score sums those from it to the end. The paths through an arc are then
# `forward[source] + score + backward[destination]`.

# %%
lattice = fsa.create_fsa_vec([both])
options = {"use_double_scores": False, "log_semiring": True}
total = lattice.get_tot_scores(**options)[0]
forward, backward = lattice.get_forward_scores(**options), lattice.get_backward_scores(**options)
sources, dests = both.arcs.values().T[:2]
posteriors = (forward[sources] + both.scores + backward[dests] - total).exp()

assert torch.allclose(posteriors, lattice.get_arc_post(**options).exp())
assert torch.allclose(posteriors, torch.autograd.grad(total, both.scores, retain_graph=True)[0])

# %% [markdown]
# ## Both together
#
# `backward()` computes the posteriors, and the arc maps deliver them to the inputs. "eye" is on no path of the
# intersection, so it gets nothing.

# %%
total.backward()
for name, gradient in zip(names(heard), heard.scores.grad.tolist()):
    print(f"{name:<7} {gradient:.2f}")

# The three paths, written out as the arcs that they take in each input.
routes = [([0, 3, 6], [0, 3, 2]), ([0, 4, 6], [0, 4, 2]), ([2, 5, 6], [1, 5, 2])]
listed = torch.stack([heard.scores[i].sum() + grammar.scores[j].sum() for i, j in routes]).logsumexp(0)
for graph in (heard, grammar):
    assert torch.allclose(graph.scores.grad, torch.autograd.grad(listed, graph.scores, retain_graph=True)[0])

# %% [markdown]
# In the tropical semiring, `max` takes the place of the softmax: the gradient is 1 on the best path, and 0 elsewhere.
#
# ## Learning
#
# Suppose that the speaker really said "ice cream". Its log-probability is the total of the paths that spell it, less
# the total of all paths. We raise that by gradient descent on the grammar.


# %% alt="The probability of ice cream rises toward 1"
def log_total(graph):
    return fsa.create_fsa_vec([graph]).get_tot_scores(**options)[0]


truth = fsa.linear_fsa([words["ice"], words["cream"]])
optimizer = torch.optim.SGD([grammar.scores], lr=0.2)
history = []
for _ in range(30):
    both = fsa.intersect(heard, grammar)
    loss = log_total(both) - log_total(fsa.intersect(both, truth))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    history.append((-loss).exp().item())

assert names(fsa.shortest_path(fsa.intersect(heard, grammar))) == ["ice", "cream", "(end)"]
pictures.curve(history, "step", "P(ice cream)")

# %% [markdown]
# That loss is known as maximum mutual information (MMI). Next: [CTC, from the same parts](10_ctc.md).
