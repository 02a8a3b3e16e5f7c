#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "host/buffer.h"
#include "host/lines.h"

namespace fsa::host {

// The ids of a column that holds symbols, or nothing for one that holds integers.
using Symbols = std::optional<std::unordered_map<std::string, int>>;

// Reads k2 or OpenFst text into arcs in the order written, already numbered as an Fsa needs:
// state 0 starts, and arcs labelled -1 enter one last, final state.
class TextParser {
 public:
  int num_states = 0;
  Buffer<int> sources, dests, labels;
  Buffer<float> scores;
  Buffer<int> aux_labels;  // [arc][column]
  std::vector<Rows> ragged_labels;  // [column][arc][label]

  TextParser(std::string_view text, bool openfst, int num_aux, int num_ragged, const Symbols& symbols,
             const Symbols& aux_symbols)
      : ragged_labels(num_ragged), lines_(text, !symbols && !aux_symbols), num_aux_(num_aux), symbols_(symbols),
        aux_symbols_(aux_symbols),
        max_state_(std::min<int64_t>(kMaxElements - 2, kSpareStates + int64_t(text.size()))) {
    if (openfst) read_openfst();
    else read_k2();
  }

 private:
  // Unused state numbers cost memory, so a slip of the finger must not ask for billions.
  static constexpr int64_t kSpareStates = 1 << 24;

  void read_k2() {
    int highest_inner = 0, final_dest = -1;  // An inner state is a source, or entered by an ordinary label.
    while (lines_.next()) {
      if (num_states) lines_.fail("nothing may follow the line with the final state");
      if (lines_.fields.size() == 1) {
        const int final_state = state(0, "the final state");
        if (final_state <= highest_inner)
          lines_.fail("the final state must be above state " + std::to_string(highest_inner) +
                      ": it comes last, no arc leaves it, and those that enter it have the label -1");
        if (final_dest >= 0 && final_dest != final_state)
          lines_.fail("arcs with the label -1 enter state " + std::to_string(final_dest) +
                      ", so that must be the final state");
        num_states = final_state + 1;
        continue;
      }
      const int arc = read_arc(1);
      if (arc > 0 && sources[arc] < sources[arc - 1]) lines_.fail("arcs must be in order of their source state");
      highest_inner = std::max({highest_inner, sources[arc], labels[arc] == -1 ? 0 : dests[arc]});
      if (labels[arc] != -1) continue;
      if (final_dest >= 0 && dests[arc] != final_dest)
        lines_.fail("every arc with the label -1 must enter the one final state");
      final_dest = dests[arc];
    }
    if (labels.size() && !num_states) lines_.fail("the text must end with a line that holds only the final state");
  }

  void read_openfst() {
    int start = -1, highest = -1;
    std::vector<std::pair<int, float>> finals;  // Their arcs come after a state's others.
    while (lines_.next()) {
      const int source = state(0, "the state");
      if (start < 0) start = source;
      highest = std::max(highest, source);
      if (lines_.fields.size() > 2) {
        const int arc = read_arc(-1);
        if (labels[arc] == -1) lines_.fail("OpenFst text has no label -1; a final state is a line of its own");
        highest = std::max(highest, dests[arc]);
        continue;
      }
      const float score = lines_.fields.size() == 2 ? read_score(1, -1) : -0.0f;  // As k2 prints it.
      if (score != -INFINITY) finals.emplace_back(source, score);
    }
    for (auto [source, score] : finals) add_final_arc(source, score);
    num_states = start < 0 ? 0 : highest + 2;
    const auto renumber = [&](int state) { return state == start ? 0 : state == 0 ? start : state; };
    for (int arc = 0; arc < labels.size(); ++arc) {
      sources[arc] = renumber(sources[arc]);
      dests[arc] = labels[arc] == -1 ? num_states - 1 : renumber(dests[arc]);
    }
  }

  int state(size_t field, const char* what) const {
    const int state = lines_.integer(field, what);
    if (state < 0) lines_.fail(std::string(what) + " cannot be negative");
    if (state > max_state_)
      lines_.fail("state " + std::to_string(state) +
                  " is too high for a text of this size; number the states without gaps");
    return state;
  }

  int read_label(size_t field, const char* what, const Symbols& symbols, const char* table) const {
    if (!symbols) return lines_.integer(field, what);
    const auto found = symbols->find(std::string(lines_.at(field, what)));
    if (found == symbols->end())
      lines_.fail("the symbol " + Lines::quote(lines_.fields[field]) + " is not in " + table);
    return found->second;
  }

  // k2's own format takes a whole float here, such as 1.0. OpenFst's does not: there it would be a misplaced cost.
  int read_k2_aux_label(size_t field) const {
    double value = 0;
    const bool is_whole = Lines::parse(lines_.at(field, "an aux label"), value) && value == std::trunc(value);
    return is_whole && value >= INT32_MIN && value <= INT32_MAX ? int(value) : lines_.integer(field, "an aux label");
  }

  // The sign is 1 for k2's scores, and -1 for OpenFst's costs.
  int read_arc(int sign) {
    sources.push(state(0, "the source state"));
    dests.push(state(1, "the destination state"));
    const int label = read_label(2, "the label", symbols_, "isymbols");
    if (label < -1) lines_.fail("a label cannot be below -1");
    labels.push(label);
    size_t field = 3;
    for (int column = 0; column < num_aux_; ++column, ++field) {
      if (column == 0 && aux_symbols_) aux_labels.push(read_label(field, "an aux label", aux_symbols_, "osymbols"));
      else aux_labels.push(sign > 0 ? read_k2_aux_label(field) : lines_.integer(field, "an aux label"));
    }
    for (Rows& rows : ragged_labels) {
      if (lines_.at(field++, "a list of labels") != "[") lines_.fail("a list of labels must begin with '['");
      while (lines_.at(field, "']'") != "]") rows.values.push(lines_.integer(field++, "a label in a list"));
      ++field;
      rows.end_row();
    }
    if (lines_.fields.size() > field + 1)
      lines_.fail("an arc has " + std::to_string(field) + " fields and a score, but here are " +
                  std::to_string(lines_.fields.size()) + "; for a transducer, pass acceptor=False");
    scores.push(field < lines_.fields.size() ? read_score(field, sign) : sign * 0.0f);
    return labels.size() - 1;
  }

  float read_score(size_t field, int sign) const {
    const double score = sign * lines_.real(field, sign > 0 ? "the score" : "the cost");
    if (float(score) == INFINITY && score != INFINITY)
      lines_.fail(Lines::quote(lines_.fields[field]) + " overflows float32");
    return float(score);
  }

  void add_final_arc(int source, float score) {
    sources.push(source), dests.push(-1), labels.push(-1), scores.push(score);
    for (int column = 0; column < num_aux_; ++column) aux_labels.push(-1);
    for (Rows& rows : ragged_labels) rows.end_row();
  }

  Lines lines_;
  const int num_aux_;
  const Symbols &symbols_, &aux_symbols_;
  const int64_t max_state_;
};

}  // namespace fsa::host
