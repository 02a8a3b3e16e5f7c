#pragma once

#include <numeric>
#include <tuple>
#include <vector>

#include "host/automaton.h"

namespace fsa::host {

// Finds the states of one automaton that have the same future: those with, for each kind of arc and each
// class, equally many arcs of that kind into that class. Hopcroft's refinement, in O(arcs log^2 states).
// An arc's kind is its entry of `fsa.labels`.
class EquivalentStates {
 public:
  explicit EquivalentStates(const Automaton& fsa)
      : members_(fsa.num_states), positions_(fsa.num_states), class_of_(fsa.num_states),
        classes_{{0, 0, fsa.num_states}} {
    std::iota(members_.begin(), members_.end(), 0);
    positions_ = members_;
    std::vector<int> splits(fsa.num_states + 2);
    std::vector<Entering> entering(fsa.begin(fsa.num_states) - fsa.begin(0)), found;
    for (int arc = fsa.begin(0); arc < fsa.begin(fsa.num_states); ++arc) ++splits[fsa.dests[arc] + 2];
    std::partial_sum(splits.begin(), splits.end(), splits.begin());
    for (int state = 0; state < fsa.num_states; ++state)
      for (int arc = fsa.begin(state); arc < fsa.end(state); ++arc)
        entering[splits[fsa.dests[arc] + 1]++] = {fsa.labels[arc], 0, state};
    // A split gives the new number to the smaller part, so going through the numbers once is enough.
    for (size_t splitter = 0; splitter < classes_.size(); ++splitter) {
      interruption_point();
      found.clear();
      for (int i = classes_[splitter].begin; i < classes_[splitter].end; ++i)
        found.insert(found.end(), entering.begin() + splits[members_[i]], entering.begin() + splits[members_[i] + 1]);
      split_by(found);
    }
  }

  // For each state, the lowest one of its class.
  void append_lowest(Buffer<int>& out) const {
    std::vector<int> lowest(classes_.size(), -1);
    for (size_t state = 0; state < class_of_.size(); ++state) {
      if (lowest[class_of_[state]] < 0) lowest[class_of_[state]] = int(state);
      out.push(lowest[class_of_[state]]);
    }
  }

 private:
  struct Entering {
    int kind, repeat, source;  // `repeat` counts a source's earlier arcs of this kind.
    bool operator<(const Entering& other) const {
      return std::tie(kind, repeat, source) < std::tie(other.kind, other.repeat, other.source);
    }
  };

  struct Class {
    int begin, marked_end, end;  // In `members_`, with the marked ones first.
  };

  void split_by(std::vector<Entering>& arcs) {
    std::sort(arcs.begin(), arcs.end());
    bool has_repeats = false;
    for (size_t i = 1; i < arcs.size(); ++i) {
      if (arcs[i].kind != arcs[i - 1].kind || arcs[i].source != arcs[i - 1].source) continue;
      arcs[i].repeat = arcs[i - 1].repeat + 1;
      has_repeats = true;
    }
    if (has_repeats) std::sort(arcs.begin(), arcs.end());
    for (size_t i = 0; i < arcs.size(); ++i) {
      mark(arcs[i].source);
      if (i + 1 == arcs.size() || arcs[i + 1].kind != arcs[i].kind || arcs[i + 1].repeat != arcs[i].repeat)
        split_marked();
    }
  }

  void mark(int state) {
    Class& own = classes_[class_of_[state]];
    if (own.marked_end == own.begin) touched_.push_back(class_of_[state]);
    const int other = members_[own.marked_end++];
    std::swap(members_[positions_[state]], members_[positions_[other]]);
    std::swap(positions_[state], positions_[other]);
  }

  void split_marked() {
    for (int id : touched_) {
      const auto [begin, middle, end] = classes_[id];
      Class smaller{begin, begin, middle}, larger{middle, middle, end};
      if (middle - begin > end - middle) std::swap(smaller, larger);
      classes_[id] = larger;
      if (smaller.begin == smaller.end) continue;
      for (int i = smaller.begin; i < smaller.end; ++i) class_of_[members_[i]] = int(classes_.size());
      classes_.push_back(smaller);
    }
    touched_.clear();
  }

  std::vector<int> members_, positions_, class_of_, touched_;
  std::vector<Class> classes_;
};

}  // namespace fsa::host
