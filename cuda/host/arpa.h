#pragma once

#include "host/lines.h"
#include "host/trie_builder.h"
#include "host/word_ids.h"

namespace fsa::host {

// Reads an ARPA file of any order into a trie, a block of lines at a time.
class ArpaParser {
 public:
  WordIds vocabulary;  // In the order of the unigrams.
  TrieBuilder trie;
  std::vector<int64_t> declared_counts, counts;  // [order - 1]

  void read(std::string_view text, bool is_last) {
    lines_.resume(text);
    while (part_ != kAfterEnd && lines_.next()) {
      const std::string_view first = lines_.fields[0];
      if (part_ == kTitle) read_title(first);
      else if (first == "\\end\\") read_end();
      else if (is_last && lines_.is_last()) break;  // Whatever else is wrong with it, it may have been cut short.
      else if (first[0] == '\\') begin_section(first);
      else if (counts.empty()) read_count();
      else read_ngram();
    }
    if (is_last && part_ == kTitle)
      throw std::invalid_argument("no line reads \\data\\, so this is not an ARPA file, or it is truncated at line " +
                                  std::to_string(std::max<int64_t>(lines_.number(), 1)));
    if (is_last && part_ == kData) lines_.fail("the file ends before \\end\\, so it is truncated");
  }

 private:
  static constexpr double kMaxLog10 = 1e20;

  void read_title(std::string_view first) {
    if (first == "\\data\\" && lines_.fields.size() == 1) part_ = kData;
    if (lines_.number() == 1 && (first == "iARPA" || first == "qARPA"))  // Their numbers mean something else.
      lines_.fail(Lines::quote(first) + " is a format of IRSTLM's own; convert it with `compile-lm --text=yes`");
  }

  // Here and in `begin_section`, an order that the header says is empty needs no heading.
  void read_end() {
    if (vocabulary.size() == 0) lines_.fail("the model has no unigrams");
    for (; counts.size() < declared_counts.size(); begin_order())
      if (declared_counts[counts.size()])
        lines_.fail("the header promises " + std::to_string(counts.size() + 1) + "-grams, but there are none");
    part_ = kAfterEnd;
  }

  void read_count() {
    std::string line;
    for (std::string_view field : lines_.fields) line += field;
    const std::string start = "ngram" + std::to_string(declared_counts.size() + 1) + "=";
    int64_t count = 0;
    if (line.compare(0, start.size(), start) != 0 || !Lines::parse(std::string_view(line).substr(start.size()), count))
      lines_.fail("expected 'ngram " + std::to_string(declared_counts.size() + 1) + "=COUNT' or \\1-grams:");
    declared_counts.push_back(count);
  }

  void begin_section(std::string_view heading) {
    const auto heading_of = [](size_t order) { return "\\" + std::to_string(order) + "-grams:"; };
    size_t order = counts.size() + 1;
    while (heading != heading_of(order) && order < declared_counts.size() && !declared_counts[order - 1]) ++order;
    if (heading != heading_of(order))
      lines_.fail("expected " + heading_of(counts.size() + 1) + " or \\end\\, not " + Lines::quote(heading));
    while (counts.size() < order) begin_order();
  }

  void begin_order() {
    trie.begin_order();
    counts.push_back(0);
    ngram_.assign(counts.size(), -1);
  }

  void read_ngram() {
    const size_t order = counts.size(), size = lines_.fields.size();
    if (size != order + 1 && size != order + 2)
      lines_.fail("a " + std::to_string(order) + "-gram has a log-probability, " + std::to_string(order) +
                  " words and perhaps a back-off weight, but here are " + std::to_string(size) + " fields");
    for (size_t i = 0; i < order; ++i) {
      const std::string_view word = lines_.fields[i + 1];
      if (ngram_[i] < 0 || vocabulary[ngram_[i]] != word) ngram_[i] = word_id(word);  // Most files are sorted.
    }
    const float score = natural_log(0, "the log-probability");
    trie.add(ngram_.data(), score, size == order + 2 ? natural_log(order + 1, "the back-off weight") : 0);
    ++counts.back();
  }

  float natural_log(size_t field, const char* what) const {
    const double value = lines_.real(field, what);
    if (value > kMaxLog10) lines_.fail(std::string(what) + " is infinite or too large");
    return float(value * M_LN10);
  }

  int word_id(std::string_view word) {
    const int fresh = vocabulary.size(), id = vocabulary.find_or_add(word);
    if (id != fresh || counts.size() == 1) return id;
    if (word != "<s>") lines_.fail("the word " + Lines::quote(word) + " has no unigram");
    trie.add_late_word(id);  // It is never predicted, so it needs no probability.
    return id;
  }

  enum { kTitle, kData, kAfterEnd } part_ = kTitle;
  Lines lines_{"", false};
  std::vector<int> ngram_;  // The words of the last line.
};

}  // namespace fsa::host
