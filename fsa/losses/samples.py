"""Random paths over frames (cuda/losses/samples.h)."""

import torch
from torch import Tensor

from fsa.losses.forward_backward import scratch_room
from fsa.losses.problem import Problem
from fsa.search.utterances import Utterances
from ragged.indexes import check_size, empty_ints
from ragged.launch import lanes_for, launch


def sample_paths(utterances: Utterances, num_samples: int, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
    """[utterance][sample][step] the arc taken, or -1 where there is no path; and [utterance] the total."""
    problem, device = Problem(utterances), utterances.device
    size, longest = check_size(problem.num_steps * num_samples, "sampled frames"), max(problem.durations, default=0)
    draws = torch.rand(size, generator=generator, dtype=torch.float64, device=generator.device if generator else device)
    room = scratch_room(problem, "DoubleChance", longest, longest + 2, for_arcs=False)
    paths, totals = empty_ints(size, device).fill_(-1), torch.empty(problem.count, dtype=torch.float64, device=device)
    launch(
        "DenseSamples",
        device,
        problem.count,
        batch=problem.batch,
        scores=problem.scores(utterances.dense._output.detach(), utterances.graphs.scores.detach()),
        graphs=problem.structure.graphs,
        num_samples=num_samples,
        draws=draws.to(device),
        scratch=empty_ints(lanes_for(problem.count, device) * room, device),
        room=room,
        totals=totals,
        paths=paths,
    )
    return paths, totals
