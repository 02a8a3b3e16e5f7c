// Graphs laid out for sums over frames. A layout depends on states, arcs and labels, and never on scores.
//
// A *column* is a label that the graph uses, and a *node* is a state together with a column that enters it. A frame's
// score is then applied once to each node rather than to each arc, and a step is a product with a fixed matrix. Node
// s is the first of state s, and any others follow the last state. Column 0 is the label -1, which reads no frame.
#pragma once

#include "fsa/graphs.h"
#include "losses/chance.h"
#include "losses/jagged.h"
#include "team/table.h"

namespace fsa {

// A *key* is 2 * (label + 1), and 1 more where the delay penalty is paid.
KERNEL int label_of(int key) { return int(unsigned(key) / 2) - 1; }

struct LayoutHeader {
  int first_state;
  int first_arc;
  int num_states;
  int num_arcs;
  int num_nodes;
  int num_columns;
  int max_label;
  int is_valid;  // Whether the label -1 is on the arcs into the final state, and on no others.
};

// The ints that a layout takes, and that making it takes. With no matrices, those of kPlain are enough.
enum LayoutRoom {
  kPerState = 12, kPerArc = 16, kPlainPerArc = 6, kPerGraph = 8, kScratchPerItem = 5,
};

// One graph's part of an arena, which begins with every graph's header. All is numbered within the graph.
struct Layout : LayoutHeader {
  Span<int> column_keys;  // [column] With a delay penalty, each label has two side by side.
  Span<int> node_states, node_columns;  // [node]
  Span<int> arc_sources, arc_nodes;  // [arc]
  Span<int> rest;

  KERNEL Layout(Span<int> arena, int num_graphs, int graph, const LayoutHeader& header) : LayoutHeader(header) {
    const int64 before = kPerState * int64(first_state) + kPerArc * int64(first_arc) + kPerGraph * int64(graph);
    rest = arena.slice(num_graphs * int64(sizeof(LayoutHeader) / sizeof(int)) + before, arena.size());
    column_keys = cut_off(rest, 2 * most_nodes() + 2);
    node_states = cut_off(rest, most_nodes()), node_columns = cut_off(rest, most_nodes());
    arc_sources = cut_off(rest, num_arcs), arc_nodes = cut_off(rest, num_arcs);
  }

  KERNEL int64 most_nodes() const { return int64(num_states) + num_arcs; }
  KERNEL bool merges() const { return num_nodes > num_states; }

  // [state][node that an arc enters], [node][source state], and [state][node] if it `merges`.
  KERNEL Jagged leaving() const { return Jagged::within(rest, 0, num_states, num_arcs, true); }
  KERNEL Jagged entering() const { return Jagged::within(rest, leaving_room(), num_nodes, num_arcs, true); }
  KERNEL Jagged merging() const {
    const int64 first = leaving_room() + Jagged::room(num_nodes, num_arcs, true);
    return Jagged::within(rest, first, merges() ? num_states : 0, merges() ? num_nodes : 0, false);
  }

 private:
  KERNEL int64 leaving_room() const { return Jagged::room(num_states, num_arcs, true); }
};

// A team lays out a graph, in O(states + arcs).
struct LayOutGraphs {
  Graphs graphs;
  Span<const int> labels;  // [arc]
  Span<const uint8> delayed;  // [arc] whether it pays the delay penalty; or empty
  int with_matrices;
  Span<int> arena;
  Span<int> scratch;  // kScratchPerItem for each graph, state and arc

  struct Slot {
    int key;  // The first item that came with its value.
  };

  KERNEL void operator()(Team& team) const {
    SHARED(int, counter);
    if (team.rank == 0) counter = 0;
    const Graph graph = graphs[team.index];
    const Range arcs = graph.all_arcs();
    Layout out(arena, team.count, team.index, {graph.first_state, arcs.begin, graph.num_states(), arcs.size()});
    const int64 items_before = int64(out.first_state) + out.first_arc + team.index;
    Span<int> spare = scratch.slice(kScratchPerItem * items_before, scratch.size());
    const Span<int> node_keys = cut_off(spare, out.most_nodes());
    find_nodes(team, graph, out, node_keys, spare, counter);
    find_columns(team, out, node_keys, spare, counter);
    if (team.rank == 0) view_as<LayoutHeader>(arena)[team.index] = out;
    if (!with_matrices) return;
    out.leaving().lay_out(team, spare, out.arc_sources, [&](int arc) { return out.arc_nodes[arc]; });
    out.entering().lay_out(team, spare, out.arc_nodes, [&](int arc) { return out.arc_sources[arc]; });
    if (out.merges()) out.merging().lay_out(team, spare, out.node_states, [](int node) { return node; });
  }

  // Within 32 bits, whatever was edited.
  KERNEL int key_of(int64 arc) const {
    const int label = larger(labels[arc], -1);
    return int(2 * (unsigned(smaller(label, kMaxInt - 1)) + 1) + (delayed.size() && label >= 0 && delayed[arc]));
  }

  KERNEL void find_nodes(Team& team, Graph graph, Layout& out, Span<int> keys, Span<int> spare, int& counter) const {
    EACH(state, out.num_states) keys[state] = 0, out.node_states[state] = int(state);
    team.sync();
    int max_label = -1, is_invalid = 0, num_others = 0;
    each_arc(team, out.num_states, [&](int state) { return leaving(graph, state); }, [&](Leaving from, int arc) {
      const int dest = graphs.dests[arc], label = labels[arc];
      max_label = larger(max_label, label);
      is_invalid |= (label == -1) != (dest == graph.final_state()) || label < -1;
      out.arc_sources[arc - out.first_arc] = from.state, out.arc_nodes[arc - out.first_arc] = dest;
      atomic_max(keys[dest], key_of(arc));
    });
    const auto dest = [&](int i) { return graphs.dests[out.first_arc + i]; };
    const auto key = [&](int i) { return key_of(out.first_arc + i); };
    const auto is_other = [&](int i) { return key(i) != keys[dest(i)]; };
    EACH(i, out.num_arcs) num_others += is_other(int(i));
    out.max_label = team.reduce(max_label, Max()), out.is_valid = !team.reduce(is_invalid, BitOr());
    out.num_nodes = number_distinct(
        team, out.num_arcs, team.reduce(num_others, Plus()), is_other,
        [&](int i) { return int64(dest(i)) << 32 | unsigned(key(i)); }, out.num_states, out.arc_nodes, spare, counter,
        [&](int i, int node) { out.node_states[node] = dest(i), keys[node] = key(i); });
  }

  KERNEL void find_columns(Team& team, Layout& out, Span<int> keys, Span<int> spare, int& counter) const {
    const int variants = delayed.size() ? 2 : 1;
    const auto reads = [&](int node) { return keys[node] != 0; };
    EACH(column, variants) out.column_keys[column] = 0;
    out.num_columns = variants * number_distinct(
        team, out.num_nodes, out.num_nodes, reads, [&](int node) { return int64(label_of(keys[node])); }, 1,
        out.node_columns, spare, counter, [&](int node, int number) {
          for (int i = 0; i < variants; ++i) out.column_keys[variants * number + i] = (keys[node] & ~1) | i;
        });
    EACH(node, out.num_nodes)
      out.node_columns[node] = reads(int(node)) ? variants * out.node_columns[node] + (keys[node] & 1) : 0;
  }

  // Numbers, from `first` on, the distinct values of the items below `count` that are wanted, which are at most
  // `most`. Calls `found(item, number)` once for each value, and returns the number after the last. A barrier.
  template <class Wanted, class Value, class Found>
  KERNEL int number_distinct(Team& team, int count, int most, Wanted is_wanted, Value value, int first,
                             Span<int> numbers, Span<int> spare, int& counter, Found found) const {
    if (most == 0) return first;
    const Table<Slot> table{view_as<Slot>(spare), smaller(31, table_bits(2 * int64(most)))};
    const auto hash = [&](int item) { return unsigned(scattered(value(item)) >> 32); };
    EACH(slot, 1ll << table.bits) table.slots[slot].key = kFreeKey;
    team.sync();
    EACH(i, count) {
      const int item = int(i);
      if (!is_wanted(item) ||
          !table.claim(item, hash(item), [&](int held) { return value(held) == value(item); }).is_new)
        continue;
      found(item, numbers[item] = first + atomic_add(counter, 1));
    }
    const int end = first + take(team, counter);
    EACH(i, count) {
      const int item = int(i);
      if (!is_wanted(item)) continue;
      const int held = table.slots[table.find(hash(item), [&](int held) { return value(held) == value(item); })].key;
      if (held != item) numbers[item] = numbers[held];
    }
    team.sync();
    return end;
  }
};
REGISTER(LayOutGraphs);

}  // namespace fsa
