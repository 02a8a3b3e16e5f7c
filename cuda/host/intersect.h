#pragma once

#include "host/automaton.h"
#include "host/id_table.h"

namespace fsa::host {

// Intersects arc-sorted automata in which 0 is epsilon, breadth first from the start.
// Between two matched labels, a's epsilons are taken before b's, so each pair of paths gives one path.
class Intersection {
 public:
  Builder out;  // An arc has the label that was matched, or 0.
  Buffer<int> a_map, b_map;  // [arc] -> input arc, or -1 where that side stays

  void add(const Automaton& a, const Automaton& b) {
    a_ = a, b_ = b;
    pairs_.truncate(0);
    ids_ = {};
    if (a.num_states && b.num_states) id_of({0, 0, false});
    for (int id = 0; id < pairs_.size(); ++id) {
      expand(pairs_[id]);
      out.end_state();
    }
    out.end_automaton();
  }

 private:
  struct Pair {
    int a;
    unsigned b : 31;
    unsigned a_must_wait : 1;  // b has taken an epsilon since the last match.
  };

  int id_of(Pair pair) {
    const uint64_t key = uint64_t(pair.a) << 32 | pair.b << 1 | pair.a_must_wait;
    const int id = ids_.find_or_add(mix(0, key), pairs_.size(), [&](int other) {
      return pairs_[other].a == pair.a && pairs_[other].b == pair.b && pairs_[other].a_must_wait == pair.a_must_wait;
    });
    if (id == pairs_.size()) pairs_.push(pair);
    return id;
  }

  void add_arc(int label, int a_arc, int b_arc, Pair dest) {
    out.add_arc(label == -1 ? -1 : id_of(dest), label);
    a_map.push(a_arc);
    b_map.push(b_arc);
  }

  // The first arc of [begin, end) whose label is at least `label`.
  static int seek(const Automaton& fsa, int begin, int end, unsigned label) {
    const auto before = [](int have, unsigned want) { return unsigned(have) < want; };
    return int(std::lower_bound(fsa.labels + begin, fsa.labels + end, label, before) - fsa.labels);
  }

  void expand(Pair from) {
    const int a_end = a_.end(from.a), b_end = b_.end(from.b);
    int i = seek(a_, a_.begin(from.a), a_end, 1), j = seek(b_, b_.begin(from.b), b_end, 1);
    const bool a_has_epsilons = i > a_.begin(from.a);
    if (!from.a_must_wait)
      for (int arc = a_.begin(from.a); arc < i; ++arc) add_arc(0, arc, -1, {a_.dests[arc], from.b, false});
    if (i < a_end)  // Otherwise a could never move again.
      for (int arc = b_.begin(from.b); arc < j; ++arc)
        add_arc(0, -1, arc, {from.a, unsigned(b_.dests[arc]), a_has_epsilons});
    while (i < a_end && j < b_end) {
      const unsigned a_label = a_.labels[i], b_label = b_.labels[j];
      if (a_label < b_label) {
        i = seek(a_, i + 1, a_end, b_label);
      } else if (b_label < a_label) {
        j = seek(b_, j + 1, b_end, a_label);
      } else {
        for (int arc = j; arc < b_end && unsigned(b_.labels[arc]) == a_label; ++arc)
          add_arc(a_label, i, arc, {a_.dests[i], unsigned(b_.dests[arc]), false});
        ++i;
      }
    }
  }

  Automaton a_, b_;
  Buffer<Pair> pairs_;  // [output state]
  IdTable ids_;
};

}  // namespace fsa::host
