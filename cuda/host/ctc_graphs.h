// The CTC graphs of transcripts. State 2i is the blank before token i, and state 2i + 1 is that token.
#pragma once

#include "host/automaton.h"

namespace fsa::host {

struct CtcGraphs {
  Builder out;
  Buffer<int> aux_labels;

  CtcGraphs(bool modified, int blank) : modified_(modified), blank_(blank) {}

  void add(const int64_t* tokens, int count) {
    const auto token = [&](int i) { return i < count ? int(tokens[i]) : -1; };
    for (int i = 0; i <= count; ++i) {
      stay(2 * i, blank_), begin(2 * i + 1, token(i));
      out.end_state();
      if (i == count) break;
      stay(2 * i + 2, blank_), stay(2 * i + 1, token(i));
      if (modified_ || token(i) != token(i + 1)) begin(2 * i + 3, token(i + 1));
      out.end_state();
    }
    out.end_automaton();
  }

 private:
  void stay(int dest, int label) { out.add_arc(dest, label), aux_labels.push(0); }
  // Among aux labels 0 is epsilon, so token 0 takes the blank's number.
  void begin(int dest, int token) { out.add_arc(dest, token), aux_labels.push(token ? token : blank_); }

  bool modified_;
  int blank_;
};

}  // namespace fsa::host
