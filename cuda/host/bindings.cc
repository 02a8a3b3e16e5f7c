// Graph construction for Python. Arrays come in as NumPy views of valid automata, and go out as
// NumPy arrays that own their memory. The GIL is released for the work.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "host/arrays.h"
#include "host/ctc_expansion.h"
#include "host/ctc_graphs.h"
#include "host/determinize.h"
#include "host/distances.h"
#include "host/intersect.h"
#include "host/k_best.h"
#include "host/lexicon_tree.h"
#include "host/minimize.h"
#include "host/openfst.h"
#include "host/phrase_paths.h"
#include "host/remove_epsilon.h"
#include "host/text.h"
#include "host/word_lattice.h"
#include "without_gil.h"

namespace py = pybind11;

namespace fsa::host {
namespace {

using host::give;

py::tuple give(Rows& rows) { return py::make_tuple(give(rows.splits), give(rows.values)); }

py::tuple ctc_graphs(const py::array_t<int64_t, py::array::c_style>& tokens, const std::vector<int>& sizes,
                     bool modified, int blank) {
  CtcGraphs result(modified, blank);
  without_gil([&, next = tokens.data()]() mutable { for (int size : sizes) result.add(next, size), next += size; });
  return py::make_tuple(give(result.out), give(result.aux_labels));
}

py::tuple intersect(const Batch& a, const Batch& b, const std::vector<std::pair<int, int>>& pairs,
                    std::optional<int> backoff_label, int64_t max_arcs) {
  Intersection result(backoff_label, max_arcs);
  without_gil([&] { for (auto [i, j] : pairs) result.add(a[i], b[j]); });
  return py::make_tuple(give(result.out), give(result.a_map), give(result.b_map), give(result.backoffs));
}

py::tuple determinize(const Batch& fsas, const Ints& carried, bool push_log_sums, bool log_semiring,
                      int64_t max_arcs, bool limits_work) {
  Determinization result(carried.data(), push_log_sums, log_semiring, max_arcs, limits_work);
  without_gil([&] { for (int i = 0; i < fsas.size(); ++i) result.add(fsas[i]); });
  return py::make_tuple(give(result.out), give(result.scores), give(result.arc_map));
}

py::tuple remove_epsilon(const Batch& fsas, bool may_fold_back, bool lists_closures, int64_t max_arcs) {
  EpsilonRemoval result(may_fold_back, lists_closures, max_arcs);
  without_gil([&] { for (int i = 0; i < fsas.size(); ++i) result.add(fsas[i]); });
  auto& [sources, dests, arcs, origins, node_of, arc_of, num_nodes] = result.closures;
  const py::tuple closures =
      py::make_tuple(give(sources), give(dests), give(arcs), give(origins), give(node_of), give(arc_of));
  return py::make_tuple(give(result.out), give(result.arc_map), num_nodes, closures);
}

py::tuple distances(const Ints& sources, const Ints& dests, const Doubles& scores, const Doubles& seeds,
                    bool log_semiring) {
  Distances result = without_gil([&] {
    return Distances(int(seeds.size()), int(sources.size()), sources.data(), dests.data(), scores.data(), seeds.data(),
                     log_semiring);
  });
  return py::make_tuple(give(result.totals), give(result.best_arcs), give(result.unbounded));
}

py::array_t<int> lowest_equivalent_states(const Batch& fsas) {
  Buffer<int> lowest;
  without_gil([&] { for (int i = 0; i < fsas.size(); ++i) EquivalentStates(fsas[i]).append_lowest(lowest); });
  return give(lowest);
}

py::tuple k_best(const Batch& fsas, const Doubles& to_end, const Ints& best_arcs, int k, int64_t max_arcs) {
  KBest result(max_arcs);
  without_gil([&] {
    for (int i = 0; i < fsas.size(); ++i) {
      const int start = fsas.state_splits.data()[i];
      result.add(fsas[i], to_end.data() + start, best_arcs.data() + start, k);
    }
  });
  return py::make_tuple(give(result.counts), give(result.paths));
}

py::tuple parse_text(std::string_view text, bool openfst, int num_aux, int num_ragged, const Symbols& symbols,
                     const Symbols& aux_symbols) {
  TextParser parsed = without_gil([&] { return TextParser(text, openfst, num_aux, num_ragged, symbols, aux_symbols); });
  py::list ragged;
  for (Rows& rows : parsed.ragged_labels) ragged.append(give(rows));
  return py::make_tuple(parsed.num_states, give(parsed.sources), give(parsed.dests), give(parsed.labels),
                        give(parsed.scores), give(parsed.aux_labels), ragged);
}

py::tuple give(OpenFstReader&& fst) {
  return py::make_tuple(give(fst.arc_splits), give(fst.dests), give(fst.labels), give(fst.aux_labels),
                        give(fst.scores));
}

py::tuple read_vector_fst(const py::buffer& body, int64_t num_states, int64_t start) {
  const std::string_view bytes = bytes_of(body);
  return give(without_gil([&] { return OpenFstReader::of_vector(bytes, num_states, start); }));
}

py::tuple read_const_fst(const py::buffer& states, const py::buffer& arcs, int64_t start) {
  const std::string_view state_bytes = bytes_of(states), arc_bytes = bytes_of(arcs);
  return give(without_gil([&] { return OpenFstReader::of_const(state_bytes, arc_bytes, start); }));
}

py::tuple decoding_graph(const Batch& grammar, const Spellings& spellings, const Speller& speller, int blank,
                         int unknown_word, bool keeps_lexicon_scores) {
  const TokenGraph graph = without_gil([&] { return TokenGraphBuilder(grammar[0], spellings, speller).graph; });
  CtcExpansion result = without_gil([&] { return CtcExpansion(graph, blank, unknown_word, keeps_lexicon_scores); });
  return py::make_tuple(give(result.out), give(result.scores), give(result.lexicon_scores), give(result.words),
                        result.states_of(graph.unigram), result.states_of(graph.spelling), graph.start_backoff);
}

py::tuple lexicon_tree(const Ints& splits, const Ints& symbols, const Ints& words, const Floats& scores,
                       const Floats& lexicon_scores, int first_extra_word, const Pieces& pieces, int separator,
                       const Pauses& pauses, const Speller& speller, int num_classes) {
  const TreeEntries entries{int(words.size()), splits.data(),         symbols.data(),  words.data(),
                            scores.data(),     lexicon_scores.data(), first_extra_word};
  LexiconTreeBuilder tree =
      without_gil([&] { return LexiconTreeBuilder(entries, pieces, separator, pauses, speller, num_classes); });
  return py::make_tuple(give(tree.out), give(tree.scores), give(tree.lexicon_scores), give(tree.outputs),
                        give(tree.last_outputs), give(tree.are_extra));
}

py::tuple phrase_paths(const Batch& fsa, const Ints& word_splits, const Ints& words, int blank, int separator,
                       int unknown_word, const std::vector<int>& silent_tokens, const PhraseTree& tree,
                       const std::vector<int>& starts) {
  const CtcGraph graph{fsa[0], word_splits.data(), words.data(), blank, separator, unknown_word, silent_tokens};
  PhrasePaths paths = without_gil([&] { return PhrasePaths(graph, tree, starts); });
  return py::make_tuple(paths.num_new_states, give(paths.sources), give(paths.dests), give(paths.originals),
                        give(paths.bonuses));
}

py::dict word_lattices(const Batch& frames, const Ints& output_splits, const Ints& outputs, const Floats& am_scores,
                       const Floats& lm_scores, const Floats& lexicon_scores, const std::vector<uint8>& roles,
                       int unknown_word, int first_piece, const WordLatticeLimits& limits) {
  const FrameColumns columns{output_splits.data(), outputs.data(), am_scores.data(), lm_scores.data(),
                             lexicon_scores.data()};
  WordLattices result(columns, {{roles.data(), int64(roles.size())}, -1, unknown_word, first_piece, true}, limits);
  without_gil([&] { for (int i = 0; i < frames.size(); ++i) result.add(frames[i]); });
  using namespace py::literals;
  return py::dict("built"_a = give(result.out), "state_steps"_a = give(result.state_steps),
                  "scores"_a = give(result.scores), "am_scores"_a = give(result.am_scores),
                  "lm_scores"_a = give(result.lm_scores), "lexicon_scores"_a = give(result.lexicon_scores),
                  "arc_spellings"_a = give(result.arc_spellings), "spellings"_a = give(result.spellings),
                  "last_nodes"_a = give(result.last_nodes), "node_splits"_a = give(result.node_splits),
                  "node_parents"_a = give(result.node_parents), "node_arcs"_a = give(result.node_arcs),
                  "node_steps"_a = give(result.node_steps), "num_narrowed"_a = result.num_narrowed);
}

void bind_decoding_graphs(py::module_& module) {
  using IntList = std::vector<int>;
  using FloatList = std::vector<float>;
  py::class_<Spellings>(module, "Spellings")
      .def(py::init<IntList, IntList, IntList, FloatList, int, Pauses>());
  py::class_<Speller>(module, "Speller").def(py::init<IntList, IntList, IntList, int, bool, bool, int, float, float>());
  py::class_<PhraseTree>(module, "PhraseTree")
      .def(py::init<decltype(PhraseTree::children), FloatList, FloatList, IntList, IntList>());
  py::class_<WordLatticeLimits>(module, "WordLatticeLimits").def(py::init<double, int64_t, int64_t, int, int>());
  module.attr("NO_TOKEN") = kNone;
  module.def("word_lattices", &word_lattices);
  module.def("decoding_graph", &decoding_graph);
  module.def("lexicon_tree", &lexicon_tree);
  module.def("phrase_paths", &phrase_paths);
}

}  // namespace

void bind(py::module_& module) {
  py::register_local_exception<TooManyArcs>(module, "TooManyArcs", PyExc_RuntimeError);
  py::class_<Batch>(module, "Batch").def(py::init<Ints, Ints, Ints, Ints, std::optional<Doubles>>());
  module.def("ctc_graphs", &ctc_graphs);
  module.def("intersect", &intersect);
  module.def("determinize", &determinize);
  module.def("remove_epsilon", &remove_epsilon);
  module.def("distances", &distances);
  module.def("lowest_equivalent_states", &lowest_equivalent_states);
  module.def("k_best", &k_best);
  module.def("parse_text", &parse_text);
  module.def("read_vector_fst", &read_vector_fst);
  module.def("read_const_fst", &read_const_fst);
  bind_decoding_graphs(module);
}

}  // namespace fsa::host
