// Writes the lines of a language model's text formats.
#pragma once

#include <charconv>
#include <string>

#include "host/trie_arrays.h"

namespace fsa::host {

template <class... Number>
void append_number(std::string& text, Number... number) {
  char digits[32];
  text.append(digits, std::to_chars(digits, std::end(digits), number...).ptr);
}

class ArpaWriter {
 public:
  explicit ArpaWriter(std::vector<std::string> vocabulary) : vocabulary_(std::move(vocabulary)) {}

  // The lines of some nodes of one length.
  std::string lines(const NgramTrie& trie, int length, int64 begin, int64 end) const {
    std::string text;
    std::vector<int64> path(length);  // The nodes of a line's prefixes, and its own.
    for (int64 node = begin; node < end; ++node) {
      path.back() = node;
      for (int i = length - 2; i >= 0; --i) {
        const auto is_parent = [&](int64 history) { return trie.splits[history + 1] > path[i + 1]; };
        if (node == begin) path[i] = first_where<int64>(0, trie.backoffs.size(), is_parent);
        while (!is_parent(path[i])) ++path[i];
      }
      append_log10(text, trie.scores[node]);
      for (int i = 0; i < length; ++i) (text += i ? ' ' : '\t') += vocabulary_[trie.words[path[i]]];
      if (length < trie.order && trie.backoffs[node] != 0) append_log10(text += '\t', trie.backoffs[node]);
      text += '\n';
    }
    return text;
  }

 private:
  static void append_log10(std::string& text, float score) {
    append_number(text, std::isinf(score) ? -99 : score / M_LN10, std::chars_format::general, 7);
  }

  const std::vector<std::string> vocabulary_;
};

// OpenFst's text. A row is a source, a destination and two labels, or with a destination of -1, a final state.
inline std::string transducer_lines(Span<const int> rows, Span<const float> costs) {
  std::string text;
  for (int64 i = 0; i < costs.size(); ++i) {
    append_number(text, rows[4 * i]);
    for (int field = 1; field < 4 && rows[4 * i + 1] >= 0; ++field) append_number(text += '\t', rows[4 * i + field]);
    if (std::isinf(costs[i])) text += "\tInfinity";
    else if (costs[i] != 0) append_number(text += '\t', costs[i]);
    text += '\n';
  }
  return text;
}

}  // namespace fsa::host
