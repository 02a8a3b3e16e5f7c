import itertools

import pytest

import fsa
import oracle


@pytest.mark.parametrize("modified", [False, True])
def test_frames_collapse_as_ctc_defines(device, modified):
    topology = fsa.ctc_topo(2, modified, device)
    for frames in itertools.product(range(3), repeat=4):
        paths = fsa.intersect(topology, fsa.linear_fsa(frames, device), treat_epsilons_specially=False)
        runs = [(token, len(list(run))) for token, run in itertools.groupby(frames) if token]
        # In the modified form, a run of n frames may be any number of tokens up to n.
        choices = [[(token,) * count for count in range(1, size + 1 if modified else 2)] for token, size in runs]
        expected = {tuple(itertools.chain(*choice)) for choice in itertools.product(*choices)}
        assert {outputs for _, outputs, _ in oracle.listing(paths, "aux_labels")} == expected


def test_a_topology_past_the_limit_is_refused_before_it_is_built():
    with pytest.raises(RuntimeError, match="2,500,150,002 arcs"):
        fsa.ctc_topo(50_000)
