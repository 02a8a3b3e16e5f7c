#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "host/id_table.h"

namespace fsa::host {

// Numbers words from 0, in the order in which they are first seen.
class WordIds {
 public:
  int size() const { return int(words_.size()); }
  std::string_view operator[](int id) const { return words_[id]; }
  const std::vector<std::string>& words() const { return words_; }

  int find_or_add(std::string_view word) {
    const int id = ids_.find_or_add(std::hash<std::string_view>()(word), size(),
                                    [&](int other) { return words_[other] == word; });
    if (id == size()) words_.emplace_back(word);
    return id;
  }

 private:
  std::vector<std::string> words_;
  IdTable ids_;
};

}  // namespace fsa::host
