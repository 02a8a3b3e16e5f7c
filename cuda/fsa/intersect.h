// Intersection of arc-sorted automata in which 0 is an ordinary label. One kernel finds the pairs
// of states that are reached; Python sorts them; a second counts, then fills, their arcs. `BreadthFirst`
// then gives the states their numbers.
#pragma once

#include "fsa/graphs.h"
#include "team/table.h"

namespace fsa {

struct Labelled {
  Graphs graphs;
  Span<const int> labels;
  Span<const int> chosen;  // [output] -> the automaton that it comes from
};

// The arcs that leave a pair of states. We walk the side with fewer, and search the other.
struct Meeting {
  int begin, end;
  Range searched;
  bool walks_a;
};

// The product of two automata. A pair of states is the key b * (states of a) + a, so that sorting
// puts the start first and the final state last.
struct Product {
  const Labelled &a, &b;
  Graph a_graph, b_graph;

  KERNEL Product(const Labelled& a, const Labelled& b, int output)
      : a(a), b(b), a_graph(a.graphs[a.chosen[output]]), b_graph(b.graphs[b.chosen[output]]) {}

  KERNEL int64 key(int a_state, int b_state) const { return int64(b_state) * a_graph.num_states() + a_state; }

  KERNEL Meeting open(int64 key) const {
    const Range a_arcs = a_graph.arcs(key % a_graph.num_states()), b_arcs = b_graph.arcs(key / a_graph.num_states());
    if (a_arcs.size() <= b_arcs.size()) return {a_arcs.begin, a_arcs.end, b_arcs, true};
    return {b_arcs.begin, b_arcs.end, a_arcs, false};
  }

  // The searched arcs with the label of a walked one.
  KERNEL Range matches(const Meeting& at, int arc) const {
    const unsigned label = (at.walks_a ? a : b).labels[arc];
    const Span<const int> labels = (at.walks_a ? b : a).labels;
    const int begin =
        first_where(at.searched.begin, at.searched.end, [&](int i) { return unsigned(labels[i]) >= label; });
    int end = begin;
    while (end < at.searched.end && unsigned(labels[end]) == label) ++end;
    return {begin, end};
  }

  template <class Visit>
  KERNEL void each_match(const Meeting& at, int arc, Range found, Visit visit) const {
    for (int other = found.begin; other < found.end; ++other) {
      const int a_arc = at.walks_a ? arc : other, b_arc = at.walks_a ? other : arc;
      visit(a_arc, b_arc, key(a.graphs.dests[a_arc], b.graphs.dests[b_arc]));
    }
  }
};

struct PairSlot {
  int64 key;
};

// Lists the reachable pairs, and the final pair, in no fixed order.
struct FindPairs {
  Labelled a;
  Labelled b;
  Span<const int64> room_splits;  // [output + 1] each has room for a power of two of pairs
  Span<int64> table;  // Twice the room, all kFreeKey on entry: a hash set of pairs.
  Span<int64> pairs;
  Span<int> num_pairs;  // [output] or -1 if there was no room
  Span<int64> num_arcs;  // [output] only a lower bound, once it is past `max_arcs`
  int64 max_arcs;

  KERNEL void operator()(Team& team) const {
    SHARED(int, found);
    const Product product(a, b, team.index);
    const Span<int64> queue = pairs.slice(room_splits[team.index], room_splits[team.index + 1]);
    const Span<int64> keys = table.slice(2 * room_splits[team.index], 2 * room_splits[team.index + 1]);
    const Table<PairSlot> set{{reinterpret_cast<PairSlot*>(keys.data), keys.size()}, table_bits(keys.size())};
    Waves waves(team, found);
    int full = 0;
    int64 arcs = 0;
    const auto visit = [&](int64 key) {
      if (full) return;
      const auto claim = set.claim(key, scattered(key));
      if (claim.slot < 0) full = 1;
      if (!claim.is_new) return;
      const int position = waves.add();
      if (position < queue.size()) queue[position] = key;
      else full = 1;
    };
    if (team.rank == 0 && product.a_graph.num_states() && product.b_graph.num_states()) {
      visit(0);
      visit(product.key(product.a_graph.final_state(), product.b_graph.final_state()));
    }
    while (!(full = team.reduce(full, BitOr())) && waves.next(team)) {
      const Range wave = waves.wave;
      each_arc(
          team, wave.size(), [&](int i) { return product.open(queue[wave.begin + i]); },
          [&](const Meeting& at, int arc) {
            if (full || arcs > max_arcs) return;
            const Range matches = product.matches(at, arc);
            arcs += matches.size();
            if (matches.size() > 16) interruption_point();
            product.each_match(at, arc, matches, [&](int, int, int64 key) { visit(key); });
          });
    }
    arcs = team.reduce(arcs, Plus());
    if (team.rank == 0) {
      num_pairs[team.index] = full ? -1 : waves.wave.end;
      num_arcs[team.index] = arcs;
    }
  }
};
REGISTER(FindPairs);

// Runs twice over the sorted pairs: to count the arcs of each, and then to fill them in.
struct JoinPairs {
  Labelled a;
  Labelled b;
  Span<const int> state_splits;  // [output + 1]
  Span<const int> outputs;  // [state]
  Span<const int64> pairs;  // [state]
  int filling;
  Span<int> slots;  // [state] its arc count when counting, its first arc when filling
  Span<int> dests;  // [arc]
  Span<int> a_map;
  Span<int> b_map;

  KERNEL void operator()(Team& team) const {
    const int64 begin = share_begin(team, team.index, pairs.size());
    each_range(
        team, share_begin(team, team.index + 1, pairs.size()) - begin,
        [&](int64 i) {
          const Meeting at = Product(a, b, outputs[begin + i]).open(pairs[begin + i]);
          return Range{at.begin, at.end};
        },
        [&](auto& crew, int64 i, Range walked) { join(crew, begin + i, walked); });
  }

  // Keys are distinct and sorted, so one stands below its value by no more than the number that are absent. That
  // leaves nothing to search where every pair is reached, as in an edit distance.
  static KERNEL int position_of(int64 key, Span<const int64> keys) {
    const int64 last = keys.size() - 1, absent = keys[last] - last;
    const int begin = int(larger<int64>(key - absent, 0)), end = int(smaller(key, last));
    return first_where(begin, end, [&](int i) { return keys[i] >= key; });
  }

  template <class Crew>
  KERNEL void join(Crew& crew, int64 state, Range walked) const {
    const int output = outputs[state];
    const Product product(a, b, output);
    const Meeting at = product.open(pairs[state]);
    const Span<const int64> keys = pairs.slice(state_splits[output], state_splits[output + 1]);
    const int end = pack<Range>(
        crew, walked, filling ? slots[state] : 0,
        [&](int arc, Range& matches) { return (matches = product.matches(at, arc)).size(); },
        [&](int arc, Range matches, int position) {
          if (!filling) return;
          product.each_match(at, arc, matches, [&](int a_arc, int b_arc, int64 key) {
            dests[position] = position_of(key, keys);
            a_map[position] = a_arc;
            b_map[position++] = b_arc;
          });
        });
    if (!filling && crew.rank == 0) slots[state] = end;
  }
};
REGISTER(JoinPairs);

}  // namespace fsa
