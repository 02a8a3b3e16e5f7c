"""Reading labels off best paths."""

from fsa.core.attribute_store import label_attribute
from fsa.core.fsa import Fsa
from ragged import RaggedTensor
from ragged.launch import eager


@eager
def get_aux_labels(best_paths: Fsa) -> list[list[int]]:
    """The aux labels along each path of a batch, as `shortest_path` returns it, without 0 and -1."""
    shape, aux_labels = best_paths._structure.batch_shape, label_attribute(best_paths, "aux_labels")
    if isinstance(aux_labels, RaggedTensor):
        shape, aux_labels = shape.compose(aux_labels.shape), aux_labels.values
    while shape.num_axes > 2:
        shape = shape.remove_axis(1)
    return RaggedTensor(shape, aux_labels).remove_values_leq(0).tolist()
