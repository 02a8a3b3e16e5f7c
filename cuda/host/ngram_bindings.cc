// Building language models, for Python. The GIL is released for the work.
#include <pybind11/stl.h>

#include "host/arpa.h"
#include "host/arrays.h"
#include "without_gil.h"

namespace fsa::host {
namespace {

py::tuple finish(TrieBuilder& trie) {
  without_gil([&] { trie.finish(); });
  return py::make_tuple(give(trie.splits), give(trie.words), give(trie.scores), give(trie.backoffs),
                        give(trie.suffixes), trie.starts);
}

void add_ngrams(TrieBuilder& trie, const Ints& words, const Floats& scores, const Floats& backoffs) {
  without_gil([&] {
    for (py::ssize_t i = 0; i < scores.size(); ++i)
      trie.add(words.data() + i * trie.order(), scores.data()[i], backoffs.data()[i]);
  });
}

template <class T>
Span<const T> span_of(const py::array_t<T, py::array::c_style>& array) { return {array.data(), array.size()}; }

bool is_sound_trie(const Ints& splits, const Ints& words, const Floats& scores, const Floats& backoffs,
                   const Ints& suffixes, const std::vector<int64>& starts) {
  const NgramTrie trie{span_of(splits), span_of(words), span_of(scores), span_of(backoffs), span_of(suffixes),
                       int(starts.size() - 2), int(starts[2] - 1), -1};
  return without_gil([&] { return is_sound(trie, starts); });
}

}  // namespace

void bind_ngrams(py::module_& module) {
  module.def("is_sound_trie", &is_sound_trie);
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
}

}  // namespace fsa::host
