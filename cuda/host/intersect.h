#pragma once

#include <optional>

#include "host/automaton.h"
#include "host/id_table.h"

namespace fsa::host {

// Intersects arc-sorted automata in which 0 is epsilon, breadth first from the start.
// Between two matched labels, a's epsilons are taken before b's, so each pair of paths gives one path.
// With a back-off label, b takes the arc of that label only on the way to a label that its state lacks.
class Intersection {
 public:
  Builder out;  // An arc has the label that was matched, or 0.
  Buffer<int> a_map, b_map;  // [arc] -> input arc, or -1 where that side stays
  Rows backoffs;  // [arc][arc by which b backed off before it]; only with a back-off label

  Intersection(std::optional<int> backoff_label, int64_t max_arcs)
      : backoff_label_(backoff_label), budget_{max_arcs, "the intersection", "prune or split the inputs"} {}

  void add(const Automaton& a, const Automaton& b) {
    a_ = a, b_ = b;
    pairs_.truncate(0);
    ids_ = {};
    if (a.num_states && b.num_states) id_of({0, 0, false});
    for (int id = 0; id < pairs_.size(); ++id) {
      look_ahead(id);
      expand(pairs_[id]);
      out.end_state();
      if (id + 1 == pairs_.size()) number_waiting();
    }
    out.end_automaton();
  }

 private:
  struct Pair {
    int a;
    unsigned b : 31;
    unsigned a_must_wait : 1;  // b has taken an epsilon since the last match.
  };

  static uint64_t hash(Pair pair) { return mix(0, uint64_t(pair.a) << 32 | pair.b << 1 | pair.a_must_wait); }

  // Destinations are looked up a few arcs late, by when their slots have come from memory.
  void number_waiting() {
    for (auto [arc, dest] : waiting_) out.dests[arc] = id_of(dest);
    waiting_.clear();
  }

  int id_of(Pair pair) {
    const int id = ids_.find_or_add(hash(pair), pairs_.size(), [&](int other) {
      return pairs_[other].a == pair.a && pairs_[other].b == pair.b && pairs_[other].a_must_wait == pair.a_must_wait;
    });
    if (id == pairs_.size()) pairs_.push(pair);
    return id;
  }

  void add_arc(int label, int a_arc, int b_arc, Pair dest) {
    if (a_map.size() % 4096 == 0) interruption_point();
    budget_.check(int64_t(a_map.size()) + 1);
    if (waiting_.size() == kMaxWaiting) number_waiting();
    if (label != -1) ids_.prefetch(hash(dest)), waiting_.push_back({a_map.size(), dest});
    out.add_arc(-1, label);
    a_map.push(a_arc);
    b_map.push(b_arc);
    if (!backoff_label_) return;
    for (int arc : backed_off_) backoffs.values.push(arc);
    backoffs.end_row();
  }

  // Fetches the splits of a pair well down the queue, and the arcs of one whose splits have come.
  void look_ahead(int id) const {
    if (id + 2 * kLookAhead >= pairs_.size()) return;
    const Pair far = pairs_[id + 2 * kLookAhead], near = pairs_[id + kLookAhead];
    __builtin_prefetch(a_.splits + far.a), __builtin_prefetch(b_.splits + far.b);
    __builtin_prefetch(a_.labels + a_.begin(near.a)), __builtin_prefetch(a_.dests + a_.begin(near.a));
    __builtin_prefetch(b_.labels + b_.begin(near.b)), __builtin_prefetch(b_.dests + b_.begin(near.b));
  }

  // The first arc of [begin, end) whose label is at least `label`.
  static int seek(const Automaton& fsa, int begin, int end, unsigned label) {
    if (begin == end || unsigned(fsa.labels[begin]) >= label) return begin;
    const auto before = [](int have, unsigned want) { return unsigned(have) < want; };
    return int(std::lower_bound(fsa.labels + begin, fsa.labels + end, label, before) - fsa.labels);
  }

  void expand(Pair from) {
    const int a_end = a_.end(from.a), b_end = b_.end(from.b);
    int i = seek(a_, a_.begin(from.a), a_end, 1), j = seek(b_, b_.begin(from.b), b_end, 1);
    const bool a_has_epsilons = i > a_.begin(from.a);
    if (!from.a_must_wait)
      for (int arc = a_.begin(from.a); arc < i; ++arc) add_arc(0, arc, -1, {a_.dests[arc], from.b, false});
    const bool a_could_never_move = a_has_epsilons && i == a_end;  // Once b has taken an epsilon.
    if (!a_could_never_move && backoff_label_ != 0)
      for (int arc = b_.begin(from.b); arc < j; ++arc)
        add_arc(0, -1, arc, {from.a, unsigned(b_.dests[arc]), a_has_epsilons});
    const auto join = [&](int a_arc, int b_arc) {
      add_arc(a_.labels[a_arc], a_arc, b_arc, {a_.dests[a_arc], unsigned(b_.dests[b_arc]), false});
    };
    if (backoff_label_)
      for (; i < a_end; ++i) match_backing_off(i, from.b);
    else if (a_end - i <= b_end - j)
      each_match(a_, i, a_end, b_, j, b_end, join);
    else
      each_match(b_, j, b_end, a_, i, a_end, [&](int b_arc, int a_arc) { join(a_arc, b_arc); });
  }

  // Visits the pairs of arcs with equal labels, in the order of the outer side. That is the side with fewer
  // arcs, as in the kernel and in k2, so that all three number a result alike.
  template <class Visit>
  static void each_match(const Automaton& outer, int i, int outer_end, const Automaton& inner, int j, int inner_end,
                         Visit visit) {
    while (i < outer_end && j < inner_end) {
      const unsigned outer_label = outer.labels[i], inner_label = inner.labels[j];
      if (outer_label < inner_label) {
        i = seek(outer, i + 1, outer_end, inner_label);
      } else if (inner_label < outer_label) {
        j = seek(inner, j + 1, inner_end, outer_label);
      } else {
        for (int arc = j; arc < inner_end && unsigned(inner.labels[arc]) == outer_label; ++arc) visit(i, arc);
        ++i;
      }
    }
  }

  std::pair<int, int> b_arcs_with(int label, int state) const {
    const int begin = seek(b_, b_.begin(state), b_.end(state), label);
    int end = begin;
    while (end < b_.end(state) && b_.labels[end] == label) ++end;
    return {begin, end};
  }

  void match_backing_off(int a_arc, int state) {
    const auto fail = [](const std::string& why) { throw std::invalid_argument(why); };
    const int label = a_.labels[a_arc];
    if (label == backoff_label_) fail("the first input has the back-off label, which only the second may have");
    for (;; state = b_.dests[backed_off_.back()]) {
      interruption_point();
      const auto [begin, end] = b_arcs_with(label, state);
      for (int arc = begin; arc < end; ++arc)
        add_arc(label, a_arc, arc, {a_.dests[a_arc], unsigned(b_.dests[arc]), false});
      if (begin < end) break;
      const auto [backoff, backoffs_end] = b_arcs_with(*backoff_label_, state);
      if (backoff == backoffs_end) break;
      if (backoffs_end > backoff + 1) fail("state " + std::to_string(state) + " has more than one back-off arc");
      if (backed_off_.size() == size_t(b_.num_states))
        fail("back-off arcs form a cycle through state " + std::to_string(state));
      backed_off_.push_back(backoff);
    }
    backed_off_.clear();
  }

  static constexpr size_t kMaxWaiting = 64;
  static constexpr int64_t kLookAhead = 8;

  std::vector<std::pair<int, Pair>> waiting_;  // Arcs, and their destinations.
  const std::optional<int> backoff_label_;
  const Budget budget_;
  std::vector<int> backed_off_;  // On the way to the arcs being matched.
  Automaton a_, b_;
  Buffer<Pair> pairs_;  // [output state]
  IdTable ids_;
};

}  // namespace fsa::host
