#pragma once

#include <functional>

#include "host/buffer.h"
#include "host/id_table.h"
#include "host/lines.h"

namespace fsa::host {

// Reads an ARPA file of any order into a prefix tree. Node 0 is the empty history; every other node
// is an n-gram, and comes after its parent. Scores are natural logs. A prefix that the file lacks
// gets a node with a NaN score.
class ArpaParser {
 public:
  std::vector<std::string_view> vocabulary;  // In the order of the unigrams.
  Buffer<int> parents, words;  // [node]
  Buffer<float> scores, backoffs;  // [node]
  std::vector<int64_t> declared_counts, counts;  // [order - 1]

  explicit ArpaParser(std::string_view text) : lines_(text, false) {
    add_node(-1, -1);
    skip_title();
    while (lines_.next()) {
      const std::string_view first = lines_.fields[0];
      if (first == "\\end\\") {
        finish();
        return;
      }
      if (lines_.is_last()) break;  // Whatever else is wrong with it, it may have been cut short.
      if (first[0] == '\\') begin_section(first);
      else if (counts.empty()) read_count();
      else read_ngram();
    }
    lines_.fail("the file ends before \\end\\, so it is truncated");
  }

 private:
  static constexpr double kMaxLog = 1e20;  // So that no sum along a path overflows.

  void skip_title() {
    while (lines_.next()) {
      const std::string_view first = lines_.fields[0];
      if (first == "\\data\\" && lines_.fields.size() == 1) return;
      if (lines_.number() == 1 && (first == "iARPA" || first == "qARPA"))  // Their numbers mean something else.
        lines_.fail(Lines::quote(first) + " is a format of IRSTLM's own; convert it with `compile-lm --text=yes`");
    }
    throw std::invalid_argument("no line reads \\data\\, so this is not an ARPA file, or it is truncated at line " +
                                std::to_string(std::max<int64_t>(lines_.number(), 1)));
  }

  // Here and in `begin_section`, an order that the header says is empty needs no heading.
  void finish() {
    if (vocabulary.empty()) lines_.fail("the model has no unigrams");
    for (; counts.size() < declared_counts.size(); counts.push_back(0))
      if (declared_counts[counts.size()])
        lines_.fail("the header promises " + std::to_string(counts.size() + 1) + "-grams, but there are none");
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
    counts.resize(order);
    previous_.clear();
  }

  void read_ngram() {
    const size_t order = counts.size(), size = lines_.fields.size();
    if (size != order + 1 && size != order + 2)
      lines_.fail("a " + std::to_string(order) + "-gram has a log-probability, " + std::to_string(order) +
                  " words and perhaps a back-off weight, but here are " + std::to_string(size) + " fields");
    previous_.resize(order);
    int node = 0;
    bool same_prefix = true;  // Files are mostly sorted, which saves most look-ups.
    for (size_t i = 0; i < order; ++i) {
      const std::string_view word = lines_.fields[i + 1];
      same_prefix = same_prefix && previous_[i].word == word;
      if (!same_prefix) previous_[i] = {word, child(node, word_id(word, order == 1))};
      node = previous_[i].node;
    }
    if (!std::isnan(scores[node])) lines_.fail("this n-gram is listed twice");
    scores[node] = natural_log(0, "the log-probability");
    if (size == order + 2) backoffs[node] = natural_log(order + 1, "the back-off weight");
    ++counts.back();
  }

  float natural_log(size_t field, const char* what) const {
    const double value = lines_.real(field, what);
    if (value > kMaxLog) lines_.fail(std::string(what) + " is infinite or too large");
    return float(value * std::log(10.0));
  }

  int word_id(std::string_view word, bool may_be_new) {
    const int fresh = int(vocabulary.size());
    const int id = word_ids_.find_or_add(std::hash<std::string_view>()(word), fresh,
                                         [&](int other) { return vocabulary[other] == word; });
    if (id != fresh) return id;
    vocabulary.push_back(word);
    if (may_be_new) return id;
    if (word != "<s>") lines_.fail("the word " + Lines::quote(word) + " has no unigram");
    const int unigram = child(0, id);
    scores[unigram] = -INFINITY;  // It is never predicted, so it needs no probability.
    return id;
  }

  int child(int parent, int word) {
    const int node = nodes_.find_or_add(mix(0, uint64_t(parent) << 32 | word), words.size(),
                                        [&](int other) { return parents[other] == parent && words[other] == word; });
    if (node == words.size()) add_node(parent, word);
    return node;
  }

  void add_node(int parent, int word) { parents.push(parent), words.push(word), scores.push(NAN), backoffs.push(0); }

  struct Prefix {
    std::string_view word;
    int node;
  };

  Lines lines_;
  IdTable word_ids_, nodes_;
  std::vector<Prefix> previous_;  // [position in the last n-gram]
};

}  // namespace fsa::host
