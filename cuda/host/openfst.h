#pragma once

#include <cmath>
#include <cstring>
#include <string_view>
#include <vector>

#include "host/buffer.h"

namespace fsa::host {

// Reads the states and arcs of an OpenFst binary file, numbered as `TextParser` numbers those of its text: the start
// swaps with state 0, and each final weight becomes an arc to one last state. Memory grows only as bytes are read.
class OpenFstReader {
 public:
  Buffer<int> arc_splits, dests, labels, aux_labels;
  Buffer<float> scores;

  // In a vector file each state's arcs follow it. `num_states` is -1 where the writer did not know it.
  static OpenFstReader of_vector(std::string_view body, int64_t num_states, int64_t start) {
    std::vector<State> states;
    while (num_states < 0 ? !body.empty() : int64_t(states.size()) < num_states) {
      if (body.size() < kVectorState) fail(states.size(), "is cut off");
      const State state{load<float>(body.data()), load<uint64_t>(body.data() + 4), body.data() + kVectorState};
      if (state.num_arcs > (body.size() - kVectorState) / sizeof(Arc))
        fail(states.size(), "has " + std::to_string(state.num_arcs) + " arcs, which pass the end of the file");
      body.remove_prefix(kVectorState + state.num_arcs * sizeof(Arc));
      states.push_back(state);
    }
    if (!body.empty()) fail(states.size(), "is beyond the header's count, but has data");
    return OpenFstReader(states, start);
  }

  // A const file has a table of states, and then all the arcs.
  static OpenFstReader of_const(std::string_view table, std::string_view arcs, int64_t start) {
    std::vector<State> states;
    uint64_t next_arc = 0;
    for (; table.size() >= sizeof(ConstState); table.remove_prefix(sizeof(ConstState))) {
      const auto state = load<ConstState>(table.data());
      if (state.first_arc != next_arc || next_arc + state.num_arcs > arcs.size() / sizeof(Arc))
        fail(states.size(), "has arcs out of place");
      states.push_back({state.final_cost, state.num_arcs, arcs.data() + next_arc * sizeof(Arc)});
      next_arc += state.num_arcs;
    }
    if (next_arc * sizeof(Arc) != arcs.size()) fail(states.size(), "is beyond the header's count, but has arcs");
    return OpenFstReader(states, start);
  }

 private:
  struct Arc {
    int32_t label, aux_label;
    float cost;
    int32_t dest;
  };
  struct ConstState {
    float final_cost;
    uint32_t first_arc, num_arcs, num_input_epsilons, num_output_epsilons;
  };
  struct State {
    float final_cost;
    uint64_t num_arcs;
    const char* arcs;
  };
  static constexpr size_t kVectorState = 12;  // A final cost and a 64-bit count of arcs.

  OpenFstReader(const std::vector<State>& states, int64_t start) {
    const int64_t num_states = states.size();
    if (start < -1 || start >= num_states) fail(start, "is the start, but does not exist");
    arc_splits.push(0);
    if (start == -1) return;
    const auto renumber = [&](int64_t state) { return state == start ? 0 : state == 0 ? start : state; };
    for (int64_t source = 0; source < num_states; ++source) {
      interruption_point();
      const int64_t in_file = renumber(source);
      const State& state = states[in_file];
      for (uint64_t i = 0; i < state.num_arcs; ++i) {
        const auto arc = load<Arc>(state.arcs + i * sizeof(Arc));
        if (arc.dest < 0 || arc.dest >= num_states)
          fail(in_file, "has an arc to state " + std::to_string(arc.dest) + ", which does not exist");
        if (arc.label < 0 || arc.aux_label < 0) fail(in_file, "has an arc with a negative label");
        add(in_file, {arc.label, arc.aux_label, arc.cost, int(renumber(arc.dest))});
      }
      if (state.final_cost != INFINITY) add(in_file, {-1, -1, state.final_cost, int(num_states)});
      arc_splits.push(dests.size());
    }
    arc_splits.push(dests.size());
  }

  void add(int64_t state, Arc arc) {
    if (std::isnan(arc.cost)) fail(state, "has a weight that is NaN");
    dests.push(arc.dest), labels.push(arc.label), aux_labels.push(arc.aux_label);
    scores.push(-arc.cost);
  }

  // The header's strings leave the rest of the file unaligned.
  template <class T>
  static T load(const char* bytes) {
    T value;
    std::memcpy(&value, bytes, sizeof(T));
    return value;
  }

  [[noreturn]] static void fail(int64_t state, const std::string& why) {
    throw std::invalid_argument("the OpenFst file is truncated or corrupt: state " + std::to_string(state) + " " + why);
  }
};

}  // namespace fsa::host
