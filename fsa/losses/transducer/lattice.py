"""The pruned band as an automaton."""

import torch
from torch import Tensor

from fsa.core.arcs import RaggedArc
from fsa.core.structure import Structure
from fsa.losses.transducer.inputs import band_starts, check_entries, check_ints, check_scores, extents_of
from ragged.indexes import check_size, count_up, gather, splits_from_sizes
from ragged.launch import eager


@eager
def pruned_ranges_to_lattice(
    ranges: Tensor, frames: Tensor, symbols: Tensor, logits: Tensor
) -> tuple[RaggedArc, Tensor]:
    """The arcs of a batch of regular transducer lattices, for `Fsa(arcs)`, and their arc map into `logits.flatten()`.

    `ranges` is [B, T, R], `frames` [B], `symbols` [B, S] and `logits` [B, T, R, C]. State t * R + j is slot j of
    frame t. It has an arc for its symbol to slot j + 1, then one for blank, class 0, to the same s in the next frame,
    where those exist. The last state of the last frame has the final arc, whose map is -1. Scores are the raw logits,
    with no gradient: assign `index_select(logits.flatten(), arc_map)` for one.
    """
    check_scores(logits, "logits", batch=None, frames=None, s_range=None, classes=None)
    (batch, max_frames, width, classes), device = logits.shape, logits.device
    check_ints(frames, "frames", batch=batch)
    check_ints(symbols, "symbols", batch=batch, symbols=None)
    check_size(logits.numel(), "logits to map arcs to")
    if classes == 0:
        raise ValueError("logits must have at least one class, for blank")
    check_entries(frames, "frames", (frames < 0) | (frames > max_frames), f"not within 0 to {max_frames}", ValueError)
    frames, symbols = frames.to(device, torch.int64), symbols.to(device, torch.int64)
    extents = extents_of(None, batch, symbols.shape[1], max_frames, device)
    extents.boundary[:, 3] = frames
    starts = band_starts(ranges, extents, width)[0].long()[:, :, None]

    # Each node, [utterance][frame][slot], is offered two arcs: its symbol or the final arc, and then blank.
    t, slot, ends = count_up(max_frames, device)[:, None], count_up(width, device), frames[:, None, None]
    inside = (t < ends).expand(-1, -1, width)
    emits, is_last = inside & (slot < width - 1), (t == ends - 1) & (slot == width - 1)
    labels = torch.nn.functional.pad(symbols, (0, 1)).gather(1, (starts + slot).flatten(1)).view(inside.shape)
    unknown = emits & ((labels < 0) | (labels >= classes))
    check_entries(labels, "the symbol at ranges", unknown, f"out of range for {classes} classes")
    next_slot = slot + starts - starts.roll(-1, 1)
    present = torch.stack([emits | is_last, (t + 1 < ends) & (next_slot >= 0) & (next_slot < width)], 3)

    def of_arcs(first: Tensor, second: Tensor) -> Tensor:
        return torch.stack([first.expand_as(inside), second.expand_as(inside)], 3)[present].int()

    rows = classes * count_up(inside.numel(), device).view(inside.shape).long()
    arc_map = of_arcs((rows + labels).masked_fill(is_last, -1), rows)
    dests = of_arcs((t * width + slot + 1).long(), (t + 1) * width + next_slot)

    # Every utterance with a frame gets one more state, the final one.
    degrees = torch.nn.functional.pad(present.sum(3).flatten(1), (0, 1))
    num_states = frames * width + (frames > 0)
    degrees = degrees[count_up(degrees.shape[1], device) < num_states[:, None]]
    structure = Structure.of(splits_from_sizes(num_states)[0], splits_from_sizes(degrees, "arcs")[0], dests)
    labels = of_arcs(labels.masked_fill(is_last, -1), torch.zeros_like(labels))
    return RaggedArc(structure, labels, gather(logits.detach().flatten(), arc_map).float()), arc_map
