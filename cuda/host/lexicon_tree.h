// The prefix tree of a lexicon, with each word's unigram score pushed toward the root, for words/lexicon_walk.h.
//
// Words are spelled in symbols. Those are the tokens themselves, or else characters: a word piece then leads across as
// many nodes as it has characters, so that a word may be read in any pieces.
#pragma once

#include <map>
#include <numeric>

#include "host/token_graph.h"

namespace fsa::host {

struct TreeEntries {
  int count;
  const int *splits, *symbols;  // [entry][symbol]
  const int* words;  // [entry]
  const float *scores, *lexicon_scores;  // [entry] the first includes the second
  int first_extra_word;  // Those from here on are not in the model, and do not count in the scores of others' nodes.
};

using Pieces = std::vector<std::pair<std::vector<int>, int>>;  // The symbols of each token.

class LexiconTreeBuilder : TokenGraphWriter {
 public:
  // An automaton with arcs sorted by token, the final ones last. Its last state but one has a loop for each class.
  Builder out;
  Buffer<float> scores, lexicon_scores;
  Rows outputs;
  Buffer<int> last_outputs;  // [arc] or 0
  Buffer<bool> are_extra;  // [arc] whether it leads only to extra words

  LexiconTreeBuilder(const TreeEntries& entries, const Pieces& pieces, int separator, const Pauses& pauses,
                     const Speller& speller, int num_classes)
      : entries_(entries), separator_(separator), order_(entries.count) {
    for (const auto& [symbols, token] : pieces) add_piece(symbols, token);
    std::iota(order_.begin(), order_.end(), 0);
    std::stable_sort(order_.begin(), order_.end(), [&](int a, int b) {
      return std::lexicographical_compare(spelling(a), spelling(a + 1), spelling(b), spelling(b + 1));
    });
    new_node();
    add_prefix(0, entries.count, 0);
    graph.unigram = kRoot;
    for (int prefix = prefixes_.size() - 1; prefix > 0; --prefix) {
      if (prefix % 4096 == 0) interruption_point();
      if (prefixes_[prefix].node == kNone) continue;
      add_arcs(prefix, prefix, 0, prefixes_[prefix].best);
      finish(prefixes_[prefix].node, 0);
    }
    add_arcs(0, 0, 0, 0);
    for (auto [token, score] : pauses) add({kRoot, token, 0, score, score});
    add({kNone, -1, 0, 0, 0});
    if (!speller.first_tokens.empty()) add_speller(speller, separator_);
    finish(kRoot, 0);
    add_from_start(kRoot, 0, speller);
    finish_start(speller);
    for (int token = 0; token < num_classes; ++token) add({graph.nodes.size(), token, 0, 0, 0});
    finish(new_node(), 0);
    write(speller.first_piece - 1);
  }

 private:
  static constexpr int kRoot = 1;

  // In preorder, so that its first child follows it.
  struct Prefix {
    int symbol;
    int end;  // After its last descendant.
    int first_entry, end_entry;  // Those of `order_` that end here.
    int node;  // Of the graph, if longer spellings pass through it.
    float best;  // Among those.
  };

  // A score, where any word of the model beats every extra one.
  using Rank = std::pair<bool, float>;

  const int* spelling(int entry) const { return entries_.symbols + entries_.splits[entry]; }
  int size(int entry) const { return entries_.splits[entry + 1] - entries_.splits[entry]; }

  void add_piece(const std::vector<int>& symbols, int token) {
    int piece = 0;
    for (int symbol : symbols) {
      piece = piece_edges_.try_emplace({piece, symbol}, int(piece_tokens_.size())).first->second;
      if (piece == int(piece_tokens_.size())) piece_tokens_.push_back(kNone);
    }
    piece_tokens_[piece] = token;
  }

  // The prefix of `depth` symbols that these entries share, and all below it. Returns the best of the entries.
  Rank add_prefix(int begin, int end, int depth) {
    const int prefix = prefixes_.size();
    Rank own{false, -INFINITY}, below = own;
    int next = begin;
    for (; next < end && size(order_[next]) == depth; ++next)
      own = std::max(own, {entries_.words[order_[next]] < entries_.first_extra_word, entries_.scores[order_[next]]});
    const int node = next < end || depth == 0 ? new_node() : kNone;
    prefixes_.push({depth ? spelling(order_[begin])[depth - 1] : kNone, 0, begin, next, node, 0});
    for (int stop = next; next < end; next = stop) {
      while (stop < end && spelling(order_[stop])[depth] == spelling(order_[next])[depth]) ++stop;
      below = std::max(below, add_prefix(next, stop, depth + 1));
    }
    prefixes_[prefix].end = prefixes_.size(), prefixes_[prefix].best = below.second;
    if (depth && node != kNone && !below.first) {
      is_extra_node_.resize(graph.nodes.size());
      is_extra_node_[node] = true;
    }
    return std::max(own, below);
  }

  // The arcs from `source` whose tokens begin with the symbols of `piece`, which lead to `prefix`.
  void add_arcs(int source, int prefix, int piece, float paid) {
    for (int child = prefix + 1; child < prefixes_[prefix].end; child = prefixes_[child].end) {
      const Prefix& dest = prefixes_[child];
      int token = dest.symbol;
      if (!piece_edges_.empty()) {
        const auto edge = piece_edges_.find({piece, dest.symbol});
        if (edge == piece_edges_.end()) continue;
        add_arcs(source, child, edge->second, paid);
        if ((token = piece_tokens_[edge->second]) == kNone) continue;
      }
      if (dest.node != kNone) add({dest.node, token, 0, dest.best - paid, 0});
      for (int i = dest.first_entry; i < dest.end_entry; ++i) {
        const int entry = order_[i];
        TokenArc arc{kRoot, token, entries_.words[entry], entries_.scores[entry] - paid,
                     entries_.lexicon_scores[entry]};
        add(arc);
        arc.token = -1;
        if (token == separator_ && source != 0) add(arc);  // An utterance's last word may do without its separator.
      }
    }
  }

  void write(int unknown_word) {
    is_extra_node_.resize(graph.nodes.size());
    for (int node = 0; node < graph.nodes.size(); ++node) {
      TokenArc* const begin = graph.arcs.data() + graph.nodes[node].begin;
      TokenArc* const end = graph.arcs.data() + graph.nodes[node].end;
      const auto precedes = [](const TokenArc& a, const TokenArc& b) { return unsigned(a.token) < unsigned(b.token); };
      if (!std::is_sorted(begin, end, precedes)) std::stable_sort(begin, end, precedes);
      for (const TokenArc* arc = begin; arc < end; ++arc) {
        const int word = arc->own_word();
        out.add_arc(arc->token == -1 ? -1 : arc->dest, arc->token);
        scores.push(arc->score), lexicon_scores.push(arc->lexicon_score), last_outputs.push(word);
        arc->write_outputs(outputs, unknown_word);
        const bool ends_extra_word = entries_.first_extra_word <= word && word < unknown_word;
        are_extra.push(ends_extra_word || (arc->token != -1 && is_extra_node_[arc->dest]));
      }
      out.end_state();
    }
    out.end_automaton();
  }

  const TreeEntries entries_;
  const int separator_;
  std::vector<int> order_;  // The entries, sorted by their spellings.
  Buffer<Prefix> prefixes_;
  std::vector<bool> is_extra_node_;
  std::map<std::pair<int, int>, int> piece_edges_;  // (piece, symbol) -> a longer piece. Piece 0 is empty.
  std::vector<int> piece_tokens_{kNone};  // [piece]
};

}  // namespace fsa::host
