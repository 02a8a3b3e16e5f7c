// The parts of a vocabulary that kernels, and the builder of word lattices, need.
#pragma once

#include "team/prelude.h"

namespace fsa {

// What a token is to a word, as bits.
enum TokenRole { kSilent = 1, kStartsWord = 2, kUnwritten = 4 };

struct WordRules {
  Span<const uint8> roles;  // [token] bits of TokenRole; those past the end have none
  int blank;
  int unknown_word;
  int first_piece;
  int marks_word_ends;

  KERNEL bool is(int token, int role) const { return 0 <= token && token < roles.size() && roles[token] & role; }
  // Whether the word of `label` has ended before its arc's token: the final one, or the next word's first.
  KERNEL bool closes_early(int label, int token) const {
    return token < 0 || (label == unknown_word && !is(token, kSilent));
  }
};

}  // namespace fsa
