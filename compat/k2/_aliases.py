"""The submodules of k2 that only hold names from `fsa`."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

import fsa

_CONTENTS = {
    "autograd": "intersect_dense intersect_dense_pruned",
    "ctc_loss": "CtcLoss ctc_loss",
    "decode": "get_aux_labels get_lattice one_best_decoding",
    "dense_fsa_vec": "DenseFsaVec convert_dense_to_fsa_vec",
    "fsa_algo": """add_epsilon_self_loops arc_sort closure compose connect ctc_graph ctc_topo determinize
        expand_ragged_attributes intersect intersect_device invert levenshtein_alignment levenshtein_graph linear_fsa
        linear_fsa_with_self_loops linear_fst linear_fst_with_self_loops prune_on_arc_post random_paths remove_epsilon
        remove_epsilon_and_add_self_loops remove_epsilon_self_loops replace_fsa reverse shortest_path top_sort
        trivial_graph union""",
    "mutual_information": "joint_mutual_information_recursion mutual_information_recursion",
    "mwer_loss": "MWERLoss mwer_loss",
    "online_dense_intersecter": "DecodeStateInfo OnlineDenseIntersecter",
    "ops": "cat compose_arc_maps index_add index_fsa index_select",
    "rnnt_decode": "RnntDecodingConfig RnntDecodingStream RnntDecodingStreams",
    "rnnt_loss": """do_rnnt_pruning fix_for_boundary get_hat_logprobs_pruned get_rnnt_logprobs get_rnnt_logprobs_joint
        get_rnnt_logprobs_pruned get_rnnt_logprobs_smoothed get_rnnt_prune_ranges get_rnnt_prune_ranges_deprecated
        rnnt_loss rnnt_loss_pruned rnnt_loss_simple rnnt_loss_smoothed""",
    "symbol_table": "SymbolTable",
}


def register() -> dict[str, ModuleType]:
    modules = {"ragged": fsa.ragged, "fsa_properties": fsa.fsa_properties}
    for name, contents in _CONTENTS.items():
        modules[name] = module_from_spec(ModuleSpec(f"k2.{name}", None))
        vars(modules[name]).update({each: getattr(fsa, each) for each in contents.split()})
    vars(modules["fsa_algo"])["remove_epsilon_iterative_tropical"] = fsa.remove_epsilon
    sys.modules.update({f"k2.{name}": module for name, module in modules.items()})
    return modules
