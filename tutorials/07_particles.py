# %% [markdown]
# # 7. Matrices of different shapes
#
# A system of `n` particles has an `n` by `n` matrix of interactions. With systems of 3, 4 and 6 particles, a batch
# holds matrices of three shapes. We simulate them all at once, and differentiate through the simulation.

# %%
import pictures
import torch

import ragged

torch.manual_seed(0)
sizes = [3, 4, 6]
systems = ragged.from_tensors([torch.randn(n, 2) for n in sizes], ragged_dims=1)  # [system][particle], values (x, y)
start = systems.values
print("row_splits", systems.row_splits().tolist(), "values", list(start.shape))

# %% [markdown]
# ## Every pair within a system
#
# Number the particles across the batch. The partners of a particle are then a range: from the start of its system to
# the end. `row_ids` finds its system, `row_splits` the two ends, and `ragged.arange` makes all the ranges at once.

# %%
splits, system_of = systems.row_splits(), systems.row_ids()
partners = ragged.arange(splits[system_of], splits[system_of + 1])  # [particle][partner]
print("particle 0 meets", partners[0].tolist(), "and particle 3 meets", partners[3].tolist())
print(f"{partners.numel()} pairs, where padding would make {len(sizes) * max(sizes) ** 2}")

assert partners.numel() == sum(n * n for n in sizes)

# %% [markdown]
# Look up each partner's position, and subtract the particle's own: a tensor with an entry for each row broadcasts over
# that row. Our particles attract each other with a strength that fades with distance.


# %%
def offsets_and_strengths(positions):
    offsets = partners.with_values(positions[partners.values]) - positions  # [particle][partner], values (dx, dy)
    return offsets, (1 + offsets.square().sum(dim=-1)) ** -1.5


_, strengths = offsets_and_strengths(start)

# %% [markdown]
# ## A batch of matrices
#
# Group those rows by system, and the result has the axes `[system][particle][partner]`: three matrices in one flat
# tensor. `unbind` gives each as an ordinary dense view. (`ragged.from_tensors` goes the other way.)

# %% alt="Matrices of 3 by 3, 4 by 4 and 6 by 6 strengths"
matrices = ragged.from_row_splits(strengths, splits)
for matrix, points in zip(matrices.unbind(), systems.unbind()):
    assert torch.allclose(matrix, (1 + torch.cdist(points, points) ** 2) ** -1.5)

pictures.heatmaps({f"system {i}": matrix for i, matrix in enumerate(matrices.unbind())})

# %% [markdown]
# `@` and `transpose` work item by item, with gradients, and take one kernel for the whole batch. Here each system's
# `n` by 2 positions times their transpose give its `n` by `n` dot products, and its strengths average its positions.

# %%
dots = systems @ systems.transpose(-1, -2)  # [system][particle][partner]
centres = (matrices / matrices.sum(dim=-1, keepdim=True)) @ systems  # [system][particle][xy]
print("dot products", [list(each.shape) for each in dots.unbind()])

assert torch.allclose(dots[2], systems[2] @ systems[2].T)
assert torch.allclose(centres[2], matrices[2] @ systems[2] / matrices[2].sum(-1, keepdim=True), atol=1e-6)

# %% [markdown]
# For other linear algebra, `map` applies a function to each matrix, with gradients. Matrices of one shape share a call.

# %%
print("log-determinants", [round(x, 2) for x in matrices.map(torch.logdet).tolist()])

# %% [markdown]
# ## Simulate
#
# The force on a particle is a sum over its row. There is no loop over systems, and no ghost particle to mask out.


# %%
def forces(positions):
    offsets, strengths = offsets_and_strengths(positions)
    return (offsets * strengths.unsqueeze(-1)).sum(dim=1)  # [particle][xy]


def simulate(positions, velocities, forces, steps=20, dt=0.08):
    path = [positions]
    for _ in range(steps):
        velocities = velocities + dt * forces(path[-1])
        path.append(path[-1] + dt * velocities)
    return torch.stack(path)  # [step][particle][xy]


# %% [markdown]
# ## Differentiate
#
# How should we throw the particles so that each system ends up as a ring? The loss is the squared distance from the
# targets. We first check its gradient against dense code that takes one system at a time.

# %%
angles = ragged.arange(torch.tensor(sizes)).float() * (2 * torch.pi / torch.tensor(sizes))
targets = 2 * torch.stack([angles.cos(), angles.sin()], dim=-1).values
velocities = torch.zeros_like(start, requires_grad=True)


def miss(forces):
    return (simulate(start, velocities, forces)[-1] - targets).square().sum()


def dense_forces(positions):
    offsets = [points[None] - points[:, None] for points in positions.split(sizes)]
    return torch.cat([(each * (1 + each.square().sum(-1, keepdim=True)) ** -1.5).sum(1) for each in offsets])


gradients = [torch.autograd.grad(miss(each), velocities)[0] for each in (forces, dense_forces)]
assert torch.allclose(*gradients, atol=1e-4)

# %% [markdown]
# Then we descend. Dots are where the particles start, and crosses are their targets.

# %% alt="Released at rest, the particles fall together. With the learned velocities, each lands on its target."
at_rest = simulate(start, velocities, forces)
optimizer = torch.optim.SGD([velocities], lr=0.1, momentum=0.5)
for _ in range(40):
    optimizer.zero_grad()
    miss(forces).backward()
    optimizer.step()

assert miss(dense_forces) < 1e-3
pictures.trajectories({"released at rest": at_rest, "thrown": simulate(start, velocities, forces)}, splits, targets)

# %% [markdown]
# A row of partners is a list of edges, so this was also a graph, stored as a ragged tensor. Next:
# [graphs whose edges have labels and scores](08_automata.md).
