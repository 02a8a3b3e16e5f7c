"""Differentiable weighted automata on ragged tensors. Names and conventions are k2's."""

import ragged
from fsa import _moved
from fsa.algorithms.arc_sort import arc_sort
from fsa.algorithms.connect import connect
from fsa.algorithms.determinize import DeterminizeWeightPushingType, determinize
from fsa.algorithms.equivalence import is_rand_equivalent
from fsa.algorithms.expand import expand_ragged_attributes, invert, project
from fsa.algorithms.expectation import entropy, expected_cost
from fsa.algorithms.intersect import compose, intersect, intersect_device
from fsa.algorithms.minimize import minimize
from fsa.algorithms.nbest import Nbest
from fsa.algorithms.paths import k_best_paths, random_paths
from fsa.algorithms.prune import prune, prune_on_arc_post
from fsa.algorithms.push_weights import push_weights
from fsa.algorithms.rational import closure, concat, reverse, union
from fsa.algorithms.remove_epsilon import remove_epsilon, remove_epsilon_and_add_self_loops
from fsa.algorithms.replace import replace_fsa
from fsa.algorithms.self_loops import add_epsilon_self_loops, remove_epsilon_self_loops
from fsa.algorithms.shortest_path import shortest_path
from fsa.algorithms.top_sort import top_sort
from fsa.core import properties as fsa_properties
from fsa.core.arcs import RaggedArc
from fsa.core.batch import cat, create_fsa_vec, index_fsa, to_tensor
from fsa.core.dense import DenseFsaVec
from fsa.core.fsa import Fsa
from fsa.core.maps import compose_arc_maps, create_sparse, index_add, simple_ragged_index_select
from fsa.core.properties import to_str as properties_to_str
from fsa.core.structure import Structure
from fsa.core.symbols import SymbolTable
from fsa.decoding.align import Alignment, align
from fsa.decoding.boost import boosted
from fsa.decoding.decoder import Decoder
from fsa.decoding.grammar_graph import compile_grammar
from fsa.decoding.graph import lexicon_of
from fsa.decoding.hlg import compile_hlg
from fsa.decoding.matching import get_best_matching_stats
from fsa.decoding.result import Decoding, Hypothesis
from fsa.decoding.shorthands import get_aux_labels, get_lattice, one_best_decoding
from fsa.decoding.spans import Span
from fsa.decoding.stream import DecoderStream, PartialResult
from fsa.decoding.tuning import Tuning, tune
from fsa.graphs.ctc import ctc_graph, ctc_topo
from fsa.graphs.frames import convert_dense_to_fsa_vec
from fsa.graphs.levenshtein import levenshtein_alignment, levenshtein_graph
from fsa.graphs.linear import (
    linear_fsa,
    linear_fsa_with_self_loops,
    linear_fst,
    linear_fst_with_self_loops,
    trivial_graph,
)
from fsa.graphs.random import random_fsa, random_fsa_vec
from fsa.graphs.token_lm import estimate_token_lm, token_lm
from fsa.graphs.topology import Topology
from fsa.graphs.training import denominator_graph, numerator_graphs
from fsa.io.draw import to_dot
from fsa.io.openfst import read_openfst, write_openfst
from fsa.io.saved import load, save
from fsa.io.text import to_openfst, to_str, to_str_simple
from fsa.losses.crf import CRF
from fsa.losses.ctc import CtcLoss, ctc_loss
from fsa.losses.expected_errors import MWERLoss, expected_error_loss, mwer_loss
from fsa.losses.mmi import mmi_loss
from fsa.losses.modules import FsaModule
from fsa.losses.structured import (
    dense_best_labels,
    dense_entropy,
    dense_expected_cost,
    dense_kl_divergence,
    dense_marginals,
    dense_sample,
)
from fsa.losses.swoosh import (
    swoosh_l,
    swoosh_l_forward,
    swoosh_l_forward_and_deriv,
    swoosh_r,
    swoosh_r_forward,
    swoosh_r_forward_and_deriv,
)
from fsa.losses.totals import dense_tot_scores
from fsa.losses.transducer.lattice import pruned_ranges_to_lattice
from fsa.losses.transducer.logprobs import (
    fix_for_boundary,
    get_hat_logprobs_pruned,
    get_rnnt_logprobs,
    get_rnnt_logprobs_joint,
    get_rnnt_logprobs_pruned,
    get_rnnt_logprobs_smoothed,
)
from fsa.losses.transducer.losses import rnnt_loss, rnnt_loss_pruned, rnnt_loss_simple, rnnt_loss_smoothed
from fsa.losses.transducer.pruning import do_rnnt_pruning, get_rnnt_prune_ranges, get_rnnt_prune_ranges_deprecated
from fsa.losses.transducer.recipe import TransducerLosses, pruned_transducer_loss
from fsa.losses.transducer.recursion import joint_mutual_information_recursion, mutual_information_recursion
from fsa.search.beam import intersect_dense_pruned
from fsa.search.exact import intersect_dense
from fsa.search.online import DecodeStateInfo, OnlineDenseIntersecter
from fsa.search.stream import SearchStream
from fsa.search.transducer.config import RnntDecodingConfig
from fsa.search.transducer.search import transducer_search
from fsa.search.transducer.streams import RnntDecodingStream, RnntDecodingStreams
from fsa.words.grammar import grammar_fsa, save_grammar
from fsa.words.lexicon import Lexicon
from fsa.words.ngrams import NgramModel, Perplexity, load_lm, perplexity, prune_lm, read_arpa, save_lm, train_lm
from fsa.words.tokens import read_tokens
from fsa.words.word_grammars import read_grammar
from ragged import RaggedShape, RaggedTensor
from ragged.indexes import index_select

_moved.keep_old_paths()

# The reference is built from these three groups.
__all__ = [
    # Start here
    "Fsa",
    "RaggedTensor",
    "SymbolTable",
    "load",
    "save",
    "intersect",
    "shortest_path",
    "Decoder",
    "Decoding",
    "compile_hlg",
    "Lexicon",
    "read_tokens",
    "align",
    "ctc_graph",
    "ctc_loss",
    "dense_tot_scores",
    "Topology",
    "numerator_graphs",
    "denominator_graph",
    "mmi_loss",
    "rnnt_loss",
    "pruned_transducer_loss",
    "transducer_search",
    # Algorithms, with the types that they take and return
    "Alignment",
    "CRF",
    "DecoderStream",
    "FsaModule",
    "Hypothesis",
    "Nbest",
    "NgramModel",
    "PartialResult",
    "Perplexity",
    "RaggedShape",
    "SearchStream",
    "Span",
    "Structure",
    "TransducerLosses",
    "Tuning",
    "add_epsilon_self_loops",
    "arc_sort",
    "boosted",
    "cat",
    "closure",
    "compile_grammar",
    "compose",
    "concat",
    "connect",
    "create_fsa_vec",
    "ctc_topo",
    "dense_best_labels",
    "dense_entropy",
    "dense_expected_cost",
    "dense_kl_divergence",
    "dense_marginals",
    "dense_sample",
    "determinize",
    "entropy",
    "estimate_token_lm",
    "expected_cost",
    "expected_error_loss",
    "grammar_fsa",
    "index_fsa",
    "intersect_dense",
    "intersect_dense_pruned",
    "invert",
    "is_rand_equivalent",
    "k_best_paths",
    "levenshtein_alignment",
    "levenshtein_graph",
    "lexicon_of",
    "linear_fsa",
    "linear_fst",
    "minimize",
    "mwer_loss",
    "project",
    "prune",
    "prune_on_arc_post",
    "push_weights",
    "ragged",
    "random_fsa",
    "random_fsa_vec",
    "random_paths",
    "load_lm",
    "save_lm",
    "train_lm",
    "prune_lm",
    "perplexity",
    "save_grammar",
    "read_arpa",
    "read_grammar",
    "read_openfst",
    "remove_epsilon",
    "remove_epsilon_self_loops",
    "replace_fsa",
    "reverse",
    "rnnt_loss_pruned",
    "rnnt_loss_simple",
    "rnnt_loss_smoothed",
    "to_dot",
    "to_openfst",
    "to_str",
    "token_lm",
    "top_sort",
    "trivial_graph",
    "tune",
    "union",
    "write_openfst",
    # k2's spellings, for programs written against it
    "CtcLoss",
    "DecodeStateInfo",
    "DenseFsaVec",
    "DeterminizeWeightPushingType",
    "MWERLoss",
    "OnlineDenseIntersecter",
    "RaggedArc",
    "RnntDecodingConfig",
    "RnntDecodingStream",
    "RnntDecodingStreams",
    "compose_arc_maps",
    "convert_dense_to_fsa_vec",
    "create_sparse",
    "do_rnnt_pruning",
    "expand_ragged_attributes",
    "fix_for_boundary",
    "fsa_properties",
    "get_aux_labels",
    "get_best_matching_stats",
    "get_hat_logprobs_pruned",
    "get_lattice",
    "get_rnnt_logprobs",
    "get_rnnt_logprobs_joint",
    "get_rnnt_logprobs_pruned",
    "get_rnnt_logprobs_smoothed",
    "get_rnnt_prune_ranges",
    "get_rnnt_prune_ranges_deprecated",
    "index_add",
    "index_select",
    "intersect_device",
    "joint_mutual_information_recursion",
    "linear_fsa_with_self_loops",
    "linear_fst_with_self_loops",
    "mutual_information_recursion",
    "one_best_decoding",
    "properties_to_str",
    "pruned_ranges_to_lattice",
    "remove_epsilon_and_add_self_loops",
    "simple_ragged_index_select",
    "swoosh_l",
    "swoosh_l_forward",
    "swoosh_l_forward_and_deriv",
    "swoosh_r",
    "swoosh_r_forward",
    "swoosh_r_forward_and_deriv",
    "to_str_simple",
    "to_tensor",
]
