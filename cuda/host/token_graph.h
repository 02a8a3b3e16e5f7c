// A graph with an arc for each token, not each frame: a lexicon and a grammar composed, with no epsilons.
//
// Each state of the grammar becomes a prefix tree of its words, with the best score below each node
// pushed toward the root. Once one word is left, its tail is shared with every tree from which that
// word leads to the same state. Back-off is folded into the arc that ends a word, which is repeated for
// each shorter history: folding it forward would copy the unigram root, a whole alphabet, into every state.
#pragma once

#include <cmath>
#include <vector>

#include "host/automaton.h"
#include "host/id_table.h"

namespace fsa::host {

constexpr int kNone = -2;  // No token, state or node. A label of -1 marks a final arc.

struct TokenArc {
  int dest, token;
  int word;  // 0 for none. A negative value is ~word, on an arc that first closes a spelled word.
  float score, lexicon_score;

  int own_word() const { return word < 0 ? ~word : word; }

  void write_outputs(Rows& outputs, int unknown_word) const {
    if (word < 0) outputs.values.push(unknown_word);
    if (own_word()) outputs.values.push(own_word());
    outputs.end_row();
  }
};

struct TokenGraph {
  struct Node { int begin, end; };  // Its arcs.

  Buffer<Node> nodes;  // Node 0 is the start.
  Buffer<TokenArc> arcs;
  int unigram = kNone, spelling = kNone;  // Between words with no history, and within a spelled word.
  float start_backoff = 0;  // From the start to the unigram node.
};

using Pauses = std::vector<std::pair<int, float>>;  // Tokens that may stand between words, and their scores.

// Spellings in lexicographic order, so that those below a node of a prefix tree are adjacent.
struct Spellings {
  std::vector<int> splits, tokens;  // [spelling][token]
  std::vector<int> words;
  std::vector<float> scores;
  int separator;
  Pauses pauses;

  int size(int spelling) const { return splits[spelling + 1] - splits[spelling]; }
  int token(int spelling, int depth) const { return tokens[splits[spelling] + depth]; }
};

// How words outside the grammar are spelled. With no `first_tokens`, they are not.
struct Speller {
  std::vector<int> first_tokens, later_tokens;
  std::vector<int> ignored_tokens;  // Allowed anywhere, and writing nothing.
  int bare_mark;  // A first token that is no word by itself.
  bool marks_starts;  // Whether a first token shows that a new word begins.
  bool may_start_within_word;
  int first_piece;
  float word_score, token_score;
};

// Writes nodes, and the parts of a graph that do not depend on its words.
class TokenGraphWriter {
 public:
  TokenGraph graph;

 protected:
  int new_node() {
    graph.nodes.push({0, 0});
    return graph.nodes.size() - 1;
  }

  void add(const TokenArc& arc) {
    if (arc.score > -INFINITY) pending_.push_back(arc);
  }

  // Gives a node the pending arcs from `first` on.
  int finish(int node, size_t first) {
    graph.nodes[node].begin = graph.arcs.size();
    for (size_t i = first; i < pending_.size(); ++i) graph.arcs.push(pending_[i]);
    graph.nodes[node].end = graph.arcs.size();
    pending_.resize(first);
    return node;
  }

  void add_pieces(const Speller& speller, const std::vector<int>& tokens, float score, int after_mark) {
    for (int token : tokens) {
      const int dest = token == speller.bare_mark ? after_mark : graph.spelling;
      add({dest, token, speller.first_piece + token, score + speller.token_score, 0});
    }
  }

  // With the unigram root's arcs pending, adds those that begin a spelled word, and the nodes that finish it.
  void add_speller(const Speller& speller, int separator) {
    graph.spelling = new_node();
    const size_t num_known = pending_.size();
    add_pieces(speller, speller.later_tokens, 0, kNone);
    const int after_mark = finish(new_node(), num_known);
    add_pieces(speller, speller.first_tokens, speller.word_score, after_mark);
    const size_t num_starts = pending_.size();
    for (int token : speller.ignored_tokens) add({graph.unigram, token, 0, 0, 0});

    const size_t first = pending_.size();
    for (size_t i = 0; i < (speller.marks_starts ? num_starts : num_known); ++i) {
      TokenArc arc = pending_[i];
      arc.word = ~arc.word;
      if (separator == kNone || arc.token == -1 || (arc.token == separator && arc.word == ~0))
        add(arc);
    }
    add_pieces(speller, speller.later_tokens, 0, kNone);
    for (int token : speller.ignored_tokens) add({graph.spelling, token, 0, 0, 0});
    finish(graph.spelling, first);
  }

  // Adds a root's arcs as those of the start.
  void add_from_start(int root, float paid, const Speller& speller) {
    for (int i = graph.nodes[root].begin; i < graph.nodes[root].end; ++i) {
      TokenArc arc = graph.arcs[i];
      arc.score += paid;
      if (std::count(speller.ignored_tokens.begin(), speller.ignored_tokens.end(), arc.token)) arc.dest = 0;
      add(arc);
    }
  }

  void finish_start(const Speller& speller) {
    if (speller.may_start_within_word) add_pieces(speller, speller.later_tokens, speller.word_score, kNone);
    finish(0, 0);
  }

  std::vector<TokenArc> pending_;  // A stack: the arcs so far of each node from a root down to the current one.
};

class TokenGraphBuilder : public TokenGraphWriter {
 public:
  // Label 0 of the grammar is back-off. The root of its state s is node s + 1.
  TokenGraphBuilder(const Automaton& grammar, const Spellings& spellings, const Speller& speller)
      : grammar_(grammar), spellings_(spellings), histories_(grammar.final_state()) {
    read_histories();
    for (int spelling = 0; spelling < int(spellings.words.size()); ++spelling) {
      const size_t word = spellings.words[spelling];
      if (word >= spellings_of_.size()) spellings_of_.resize(word + 1);
      spellings_of_[word].push_back(spelling);
    }
    for (int node = 0; node <= grammar.final_state(); ++node) new_node();
    for_each_backoff(0, [&](int state, float paid) { graph.unigram = state + 1, graph.start_backoff = paid; });
    for (int state = 0; state < grammar.final_state(); ++state) {
      interruption_point();
      add_root_arcs(state);
      if (state + 1 == graph.unigram && !speller.first_tokens.empty()) add_speller(speller, spellings.separator);
      finish(state + 1, 0);
    }
    // No word ends at the start, so it is the one node into which back-off is folded forward.
    for_each_backoff(0, [&](int state, float paid) { add_from_start(state + 1, paid, speller); });
    finish_start(speller);
  }

 private:
  struct History {
    int shorter = kNone;
    float backoff = 0;
    float end = -INFINITY;  // Of the sentence, without backing off.
  };

  // A word that may follow a history, in one spelling.
  struct Entry {
    int spelling, dest;
    float score;
  };

  struct Tail { int spelling, dest, last_node; };

  void read_histories() {
    for (int state = 0; state < grammar_.final_state(); ++state)
      for (int arc = grammar_.begin(state); arc < grammar_.end(state); ++arc) {
        History& history = histories_[state];
        if (grammar_.labels[arc] == -1) history.end = float(grammar_.scores[arc]);
        if (grammar_.labels[arc] == 0) history.shorter = grammar_.dests[arc], history.backoff = grammar_.scores[arc];
      }
  }

  template <class Visit>
  void for_each_backoff(int state, Visit visit) const {
    for (float paid = 0; state != kNone; paid += histories_[state].backoff, state = histories_[state].shorter)
      visit(state, paid);
  }

  void add_root_arcs(int state) {
    entries_.clear();
    for (int arc = grammar_.begin(state); arc < grammar_.end(state); ++arc) {
      const int word = grammar_.labels[arc];
      if (word <= 0 || word >= int(spellings_of_.size()) || !(grammar_.scores[arc] > -INFINITY)) continue;
      for (int spelling : spellings_of_[word])
        entries_.push_back({spelling, grammar_.dests[arc], float(grammar_.scores[arc]) + spellings_.scores[spelling]});
    }
    std::sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) { return a.spelling < b.spelling; });
    add_branches(0, entries_.size(), 0, 0);
    for (auto [token, score] : spellings_.pauses) add({state + 1, token, 0, score, score});
    add({kNone, -1, 0, histories_[state].end, 0});
  }

  // The arcs of the node that these entries reach after `depth` tokens, with `paid` of their scores behind them.
  void add_branches(size_t begin, size_t end, int depth, float paid) {
    while (begin < end) {
      const Entry& entry = entries_[begin];
      const int token = spellings_.token(entry.spelling, depth);
      if (spellings_.size(entry.spelling) == depth + 1) {
        add_word_ends(entry.spelling, entry.dest, entry.score - paid);
        ++begin;
        continue;
      }
      size_t stop = begin;
      float best = -INFINITY;
      for (; stop < end && spellings_.token(entries_[stop].spelling, depth) == token; ++stop)
        best = std::max(best, entries_[stop].score);
      const int child = stop == begin + 1 ? tail(entry, depth + 1) : subtree(begin, stop, depth + 1, best);
      add({child, token, 0, best - paid, 0});
      begin = stop;
    }
  }

  int subtree(size_t begin, size_t end, int depth, float paid) {
    const size_t first = pending_.size();
    add_branches(begin, end, depth, paid);
    return finish(new_node(), first);
  }

  void add_word_ends(int spelling, int dest, float score) {
    const int size = spellings_.size(spelling), token = spellings_.token(spelling, size - 1);
    const int word = spellings_.words[spelling];
    const float share = spellings_.scores[spelling];
    float end = -INFINITY;
    for_each_backoff(dest, [&](int state, float paid) {
      add({state + 1, token, word, score + paid, share});
      end = std::max(end, paid + histories_[state].end);
    });
    if (token == spellings_.separator && size > 1) add({kNone, -1, word, score + end, share});
  }

  // The node from which only the entry's tokens from `depth` on remain. Tails grow backward as they are needed.
  int tail(const Entry& entry, int depth) {
    const size_t first = pending_.size();
    const uint64_t hash = mix(0, uint64_t(entry.spelling) << 32 | entry.dest);
    const int id = tail_ids_.find_or_add(hash, tails_.size(), [&](int i) {
      return tails_[i].spelling == entry.spelling && tails_[i].dest == entry.dest;
    });
    if (id == tails_.size()) {
      add_word_ends(entry.spelling, entry.dest, 0);
      tails_.push({entry.spelling, entry.dest, finish(new_node(), first)});
    }
    int node = tails_[id].last_node;
    for (int at = spellings_.size(entry.spelling) - 2; at >= depth; --at) {
      while (earlier_in_tail_.size() <= node) earlier_in_tail_.push(kNone);
      if (earlier_in_tail_[node] == kNone) {
        add({node, spellings_.token(entry.spelling, at), 0, 0, 0});
        const int earlier = finish(new_node(), first);
        earlier_in_tail_[node] = earlier;
      }
      node = earlier_in_tail_[node];
    }
    return node;
  }

  const Automaton grammar_;
  const Spellings& spellings_;
  std::vector<History> histories_;  // [grammar state]
  std::vector<std::vector<int>> spellings_of_;  // [word]
  std::vector<Entry> entries_;  // Of one history.
  Buffer<Tail> tails_;
  IdTable tail_ids_;
  Buffer<int> earlier_in_tail_;  // [node]
};

}  // namespace fsa::host
