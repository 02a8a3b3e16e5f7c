"""Plain definitions to test against, which share no code with the library."""

import itertools
import math
from collections import defaultdict

import torch


def arcs_of(graph):
    """(source, dest, label, score) of each arc of one automaton."""
    return [(*row, score) for row, score in zip(graph.arcs_as_tensor()[:, :3].tolist(), graph.scores.tolist())]


def walks(graph, start, end, max_arcs=math.inf):
    """Every list of arc indexes that leads from one state to another."""
    arcs, leaving = arcs_of(graph), defaultdict(list)
    for i, arc in enumerate(arcs):
        leaving[arc[0]].append(i)

    def extend(state, path):
        if state == end:
            yield path
        if len(path) < max_arcs:
            for i in leaving[state]:
                yield from extend(arcs[i][1], [*path, i])

    return list(extend(start, []))


def all_paths(graph, max_arcs=math.inf):
    return walks(graph, 0, graph.shape[0] - 1, max_arcs) if graph.shape[0] else []


def values_along(graph, name, paths):
    """For each path, an attribute's entries along it, flattened, without 0 and -1."""
    rows = [row if isinstance(row, list) else [row] for row in getattr(graph, name).tolist()]
    return [tuple(value for arc in path for value in rows[arc] if value > 0) for path in paths]


def listing(graph, *names, max_arcs=math.inf):
    """Sorted (labels, the named attributes..., score) of every path. Test scores are exact in binary."""
    paths, scores = all_paths(graph, max_arcs), graph.scores.tolist()
    columns = [values_along(graph, name, paths) for name in ("labels", *names)]
    return sorted(zip(*columns, (sum(scores[arc] for arc in path) for path in paths)))


def best_by_labels(graph, max_labels):
    """Label sequence -> best score, for sequences up to a length. Cycles may have any labels but no gain."""
    arcs, best, todo = arcs_of(graph), {(0, ()): 0.0}, [(0, ())]
    while todo:
        state, labels = place = todo.pop()
        for source, dest, label, score in arcs:
            to = (dest, (*labels, label) if label > 0 else labels)
            if source == state and len(to[1]) <= max_labels and best[place] + score > best.get(to, -math.inf):
                best[to] = best[place] + score
                todo.append(to)
    return {labels: score for (state, labels), score in best.items() if state and state == graph.shape[0] - 1}


def sums_by_labels(graph, alphabet, max_labels, scores=None):
    """The summed probability of each label sequence up to a length, from a matrix for each label. Differentiable."""
    sequences = [each for size in range(max_labels + 1) for each in itertools.product(alphabet, repeat=size)]
    size, scores = max(graph.shape[0], 2), (graph.scores if scores is None else scores).cpu().double()
    steps = defaultdict(lambda: torch.zeros(size, size, dtype=torch.float64))
    for (source, dest, label, _), score in zip(arcs_of(graph), scores):
        steps[label][source, dest] += score.exp()
    epsilons = torch.linalg.inv(torch.eye(size) - steps[0])
    reached = {(): epsilons[0]}
    for sequence in sequences[1:]:
        reached[sequence] = reached[sequence[:-1]] @ steps[sequence[-1]] @ epsilons
    return torch.stack([reached[sequence] @ steps[-1][:, -1] for sequence in sequences])


def edit_distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(edit_distance(a[1:], b[1:]) + (a[0] != b[0]), edit_distance(a[1:], b) + 1, edit_distance(a, b[1:]) + 1)


def dense_paths(graph, rows):
    """(graph arcs, score) of every path that reads one label at each row of scores and then ends."""
    arcs = arcs_of(graph)
    paths = [path for path in all_paths(graph, len(rows) + 1) if len(path) == len(rows) + 1]
    scored = [
        (tuple(path), sum(arcs[i][3] for i in path) + sum(row[arcs[i][2]] for i, row in zip(path, rows)))
        for path in paths
    ]
    return [(path, score) for path, score in scored if score > -math.inf]


def searched_arcs(graph, rows, beam, min_active, max_active):
    """The (frame, graph arc) pairs on a complete path of a beam search, by the rule in docs/automata.md."""
    arcs, alive, kept = arcs_of(graph), {0: 0.0}, []
    widening, narrowing, leaders = 0.0, 0.0, [0]
    for frame, row in enumerate([*rows, None]):
        left = len(rows) - frame
        arrivals = {
            i: alive[source] + score + (row[label] if row else 0)
            for i, (source, _, label, score) in enumerate(arcs)
            if source in alive and (label == -1) == (row is None)
        }
        arrivals = {i: score for i, score in arrivals.items() if score > -math.inf}
        alive = {}
        for i, score in arrivals.items():
            alive[arcs[i][1]] = max(score, alive.get(arcs[i][1], -math.inf))
        if not alive:
            return set()
        floor = -math.inf
        if left > 1:
            ranked = sorted(alive, key=lambda state: (-alive[state], state))
            best, scores = alive[ranked[0]], [alive[state] for state in ranked] + [-math.inf]
            leaders.append(ranked[0])
            is_pause = leaders[-52:] == [ranked[0]] * 52
            least = max(min_active, min(max_active // 2, 1000) if left <= 5 else 0)
            most = min(max(max_active // 32, 256, least), max_active) if is_pause else max_active
            edge, inner_edge = best - beam - widening, best - min(beam + widening, 10) * (1 - narrowing)
            floor = min(edge, scores[min(least - 1, len(ranked))]) if least else edge
            if len(ranked) > most and scores[most] >= floor:
                floor = min(scores[most - 1], inner_edge)
            if len(ranked) > (ceiling := max_active + min(63 * max_active, 50_000)) and scores[ceiling] >= floor:
                floor = scores[ceiling - 1]
            alive = {state: alive[state] for state in ranked[:ceiling] if alive[state] >= floor}
            widening = min(1.25 * (beam + widening) - beam, beam) if floor < edge else 0.8 * widening
            if len(ranked) > most and scores[most] >= inner_edge:
                narrowing = 1 - 0.8 * (1 - narrowing)
            elif not is_pause:
                narrowing *= 0.8
        kept.append([i for i, score in arrivals.items() if score >= floor and arcs[i][1] in alive])
    result = set()
    for frame in reversed(range(len(kept))):
        useful = [i for i in kept[frame] if arcs[i][1] in alive]
        alive = {arcs[i][0] for i in useful}
        result.update((frame, i) for i in useful)
    return result


def arcs_within_beam(graph, rows, beam):
    """The (frame, graph arc) pairs on any path within `beam` of the best, by a Viterbi pass in each direction."""
    arcs = arcs_of(graph)
    steps = [
        [
            (i, a, b, score + (row[label] if row else 0))
            for i, (a, b, label, score) in enumerate(arcs)
            if (label < 0) != bool(row)
        ]
        for row in [*rows, None]
    ]
    forward, backward = defaultdict(lambda: -math.inf), defaultdict(lambda: -math.inf)
    forward[0, 0] = backward[len(steps), graph.shape[0] - 1] = 0
    for frame, step in enumerate(steps):
        for _, source, dest, score in step:
            forward[frame + 1, dest] = max(forward[frame + 1, dest], forward[frame, source] + score)
    for frame, step in reversed(list(enumerate(steps))):
        for _, source, dest, score in step:
            backward[frame, source] = max(backward[frame, source], backward[frame + 1, dest] + score)
    return {
        (frame, i)
        for frame, step in enumerate(steps)
        for i, source, dest, score in step
        if forward[frame, source] + score + backward[frame + 1, dest] >= backward[0, 0] - beam
    }


def sentence_score(ngrams, order, words):
    """The log10 probability of a sentence, by true back-off. `ngrams` maps words to (score, back-off)."""

    def score(ngram):
        if ngram in ngrams:
            return ngrams[ngram][0]
        return ngrams.get(ngram[:-1], (0, 0))[1] + score(ngram[1:])

    padded = ("<s>", *words, "</s>")
    return sum(score(padded[max(0, end - order) : end]) for end in range(2, len(padded) + 1))


def matched_words(reference, hypothesis):
    """[hypothesis word] whether an alignment with the fewest edits has it right."""
    row = [(j, (False,) * j) for j in range(len(hypothesis) + 1)]
    for word in reference:
        previous, row = row, [(row[0][0] + 1, ())]
        for j, guess in enumerate(hypothesis):
            paired = previous[j][0] + (guess != word), (*previous[j][1], guess == word)
            deleted, inserted = (previous[j + 1][0] + 1, previous[j + 1][1]), (row[j][0] + 1, (*row[j][1], False))
            row.append(min(paired, deleted, inserted, key=lambda way: way[0]))
    return row[-1][1]
