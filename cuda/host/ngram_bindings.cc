// Building language models, and applying them on the host, for Python. The GIL is released for the work.
#include <pybind11/stl.h>

#include "host/arpa.h"
#include "host/arrays.h"
#include "host/entropy_pruning.h"
#include "host/kneser_ney.h"
#include "host/ngram_text.h"
#include "host/with_histories.h"
#include "without_gil.h"
#include "words/ngram_hashes.h"

namespace fsa::host {
namespace {

template <class T>
Span<const T> span_of(py::handle array) {
  using Array = py::array_t<T, py::array::c_style>;
  if (!py::isinstance<Array>(array)) throw py::type_error("an array of the model has the wrong type");
  const auto typed = py::reinterpret_borrow<Array>(array);
  return {typed.data(), typed.size()};
}

// A model comes as a dict of its fields, which must outlive the view.
NgramTrie trie_of(const py::dict& model) {
  return {span_of<int>(model["splits"]), span_of<int>(model["words"]), span_of<float>(model["scores"]),
          span_of<float>(model["backoffs"]), span_of<int>(model["suffixes"]), model["order"].cast<int>(),
          model["num_words"].cast<int>(), model["start_word"].cast<int>()};
}

NgramHashes hashes_of(const py::dict& model) {
  const Span<const int64_t> tables = span_of<int64_t>(model["tables"]);
  return {span_of<int>(model["cells"]), {reinterpret_cast<const int64*>(tables.data), tables.size()},
          model["order"].cast<int>(), model["num_words"].cast<int>(), model["num_weights"].cast<int>(),
          model["max_probes"].cast<int>(), model["start_word"].cast<int>()};
}

Progress progress_of(const py::function& advance) {
  return [&advance](double share) {
    const py::gil_scoped_acquire held;
    advance(share);
  };
}

py::tuple give_trie(TrieArrays& trie) {
  return py::make_tuple(give(trie.splits), give(trie.words), give(trie.scores), give(trie.backoffs),
                        give(trie.suffixes), trie.starts);
}

py::tuple finish(TrieBuilder& trie) {
  without_gil([&] { trie.finish(); });
  return give_trie(trie);
}

void add_ngrams(TrieBuilder& trie, const Ints& words, const Floats& scores, const Floats& backoffs) {
  without_gil([&] {
    for (py::ssize_t i = 0; i < scores.size(); ++i)
      trie.add(words.data() + i * trie.order(), scores.data()[i], backoffs.data()[i]);
  });
}

bool is_sound_trie(const py::dict& model, const Starts& starts) {
  const NgramTrie trie = trie_of(model);
  return without_gil([&] { return is_sound(trie, starts); });
}

py::tuple prune_trie(const py::dict& model, const Starts& starts, int end_word, double threshold, const py::function& advance) {
  const Progress progress = progress_of(advance);
  const NgramTrie trie = trie_of(model);
  TrieArrays kept = without_gil([&] { return EntropyPruning(trie, starts, end_word).pruned(threshold, progress); });
  return give_trie(kept);
}

py::tuple kneser_ney(Corpus& corpus, int num_words, const std::vector<int>& thresholds, const py::function& advance) {
  const Progress progress = progress_of(advance);
  KneserNey estimator;
  TrieArrays trie = without_gil([&] {
    NgramCounts counts(std::move(corpus.text), num_words, int(thresholds.size()), progress);
    return estimator.estimate(std::move(counts), thresholds);
  });
  return py::make_tuple(give_trie(trie), estimator.kept_words, estimator.fallbacks);
}

py::bytes arpa_lines(const ArpaWriter& writer, const py::dict& model, int length, int64 begin, int64 end) {
  const NgramTrie trie = trie_of(model);
  return without_gil([&] { return writer.lines(trie, length, begin, end); });
}

py::tuple with_histories(const Batch& fsa, const Ints& words, const py::dict& model, int64_t max_arcs) {
  const auto split = [&](const auto& view) {
    return without_gil([&] { return WithHistories(fsa[0], words.data(), view, max_arcs); });
  };
  WithHistories result = model.contains("cells") ? split(hashes_of(model)) : split(trie_of(model));
  return py::make_tuple(give(result.out), give(result.arc_map), give(result.scores));
}

void bind_builders(py::module_& module) {
  py::class_<TrieBuilder>(module, "TrieBuilder")
      .def(py::init())
      .def("begin_order", [](TrieBuilder& trie) { without_gil([&] { trie.begin_order(); }); })
      .def("add", &add_ngrams)
      .def("finish", &finish);
  py::class_<ArpaParser>(module, "ArpaParser")
      .def(py::init())
      .def("read", [](ArpaParser& arpa, std::string_view text, bool is_last) { without_gil([&] { arpa.read(text, is_last); }); })
      .def("finish", [](ArpaParser& arpa) { return finish(arpa.trie); })
      .def_property_readonly("vocabulary", [](const ArpaParser& arpa) { return arpa.vocabulary.words(); })
      .def_property_readonly("repeats", [](const ArpaParser& arpa) { return arpa.trie.repeats; })
      .def_property_readonly("first_repeat", [](const ArpaParser& arpa) { return arpa.trie.first_repeat; })
      .def_readonly("declared_counts", &ArpaParser::declared_counts)
      .def_readonly("counts", &ArpaParser::counts);
  py::class_<Corpus>(module, "Corpus")
      .def(py::init())
      .def("read", [](Corpus& corpus, std::string_view lines) { without_gil([&] { corpus.read(lines); }); })
      .def("spell", [](Corpus& corpus, const Corpus::Spellings& spellings) { without_gil([&] { corpus.spell(spellings); }); })
      .def("take_text", [](Corpus& corpus) { return give(corpus.text); })
      .def_property_readonly("vocabulary", [](const Corpus& corpus) { return corpus.vocabulary.words(); })
      .def_readonly("num_sentences", &Corpus::num_sentences);
}

}  // namespace

void bind_ngrams(py::module_& module) {
  bind_builders(module);
  py::class_<ArpaWriter>(module, "ArpaWriter").def(py::init<std::vector<std::string>>()).def("lines", &arpa_lines);
  module.attr("MAX_NGRAM_ORDER") = kMaxOrder;
  module.attr("READS_NO_WORD") = kReadsNoWord;
  module.def("is_sound_trie", &is_sound_trie);
  module.def("prune_trie", &prune_trie);
  module.def("kneser_ney", &kneser_ney);
  module.def("with_histories", &with_histories);
  module.def("transducer_lines", [](const Ints& rows, const Floats& costs) {
    return py::bytes(transducer_lines(span_of<int>(rows), span_of<float>(costs)));
  });
}

}  // namespace fsa::host
