"""Differentiable weighted automata on ragged tensors. Names and conventions are k2's."""

import ragged
from fsa.algorithms.arc_sort import arc_sort
from fsa.algorithms.beam_search import intersect_dense_pruned
from fsa.algorithms.connect import connect
from fsa.algorithms.determinize import DeterminizeWeightPushingType, determinize
from fsa.algorithms.expand import expand_ragged_attributes, invert, project
from fsa.algorithms.intersect import compose, intersect, intersect_device
from fsa.algorithms.intersect_dense import intersect_dense
from fsa.algorithms.rational import closure, concat, reverse, union
from fsa.algorithms.remove_epsilon import remove_epsilon
from fsa.algorithms.replace import replace_fsa
from fsa.algorithms.self_loops import add_epsilon_self_loops, remove_epsilon_self_loops
from fsa.algorithms.shortest_path import shortest_path
from fsa.algorithms.top_sort import top_sort
from fsa.core import properties as fsa_properties
from fsa.core.batch import cat, create_fsa_vec, index_fsa
from fsa.core.dense import DenseFsaVec
from fsa.core.fsa import Fsa
from fsa.core.symbols import SymbolTable
from fsa.decoding.paths import get_aux_labels
from fsa.graphs.ctc import ctc_topo
from fsa.graphs.grammar import grammar_fsa
from fsa.graphs.hlg import compile_hlg
from fsa.graphs.lexicon import Lexicon
from fsa.graphs.linear import linear_fsa, linear_fst
from fsa.io.arpa import NgramModel, read_arpa
from fsa.io.draw import to_dot
from fsa.io.saved import load, save
from fsa.io.text import to_str, to_str_simple
from ragged import RaggedShape, RaggedTensor
from ragged.indexes import index_select

__all__ = [
    "DenseFsaVec",
    "DeterminizeWeightPushingType",
    "Fsa",
    "Lexicon",
    "NgramModel",
    "RaggedShape",
    "RaggedTensor",
    "SymbolTable",
    "add_epsilon_self_loops",
    "arc_sort",
    "cat",
    "closure",
    "compile_hlg",
    "compose",
    "concat",
    "connect",
    "create_fsa_vec",
    "ctc_topo",
    "determinize",
    "expand_ragged_attributes",
    "fsa_properties",
    "get_aux_labels",
    "grammar_fsa",
    "index_fsa",
    "index_select",
    "intersect",
    "intersect_dense",
    "intersect_dense_pruned",
    "intersect_device",
    "invert",
    "linear_fsa",
    "linear_fst",
    "load",
    "project",
    "ragged",
    "read_arpa",
    "remove_epsilon",
    "remove_epsilon_self_loops",
    "replace_fsa",
    "reverse",
    "save",
    "shortest_path",
    "to_dot",
    "to_str",
    "to_str_simple",
    "top_sort",
    "union",
]
