// Applies the CTC topology to a graph of tokens, giving one with an arc for each frame.
//
// A node becomes a state for the blank, and one for each token that enters it, from which that token
// can only be held. Each would need a copy of the node's other arcs: 25 million, for 5,000 word pieces.
// So the tokens that enter a crowded node are cut into about sqrt(n) groups. A token's state keeps just
// the arcs of its group. The rest leave from the group's hub, which the token's last frame enters instead.
// Either way, a path of tokens has exactly one path for each of its alignments.
#pragma once

#include <tuple>
#include <unordered_map>

#include "host/token_graph.h"

namespace fsa::host {

class CtcExpansion {
 public:
  Builder out;
  Buffer<float> scores, lexicon_scores;
  Rows words;

  CtcExpansion(const TokenGraph& graph, int blank, int unknown_word, bool keeps_lexicon_scores)
      : graph_(graph), blank_(blank), unknown_word_(unknown_word), keeps_lexicon_scores_(keeps_lexicon_scores),
        places_(graph.nodes.size() + 1) {
    find_entering_tokens();
    for (int node = 0; node < graph.nodes.size(); ++node) {
      interruption_point();
      const int count = entering(node).size;
      const bool is_used = count || node == 0 || node == graph.unigram;
      const int64_t end = int64_t(places_[node].first_state) + is_used + count + num_hubs(count);
      if (end >= kMaxElements) throw std::runtime_error("the graph has more states than 32 bits can number");
      places_[node + 1].first_state = int(end);
    }
    for (int node = 0; node < graph.nodes.size(); ++node)
      if (states_of(node).first < states_of(node).second) expand(node);
    out.end_automaton();
  }

  // A range: the blank's state, those of the tokens, and the hubs.
  std::pair<int, int> states_of(int node) const {
    return node == kNone ? std::pair(0, 0) : std::pair(places_[node].first_state, places_[node + 1].first_state);
  }

 private:
  static constexpr int kCrowded = 64;  // Tokens.
  static constexpr int kSeveral = -3;

  struct Place {
    int first_state = 0;
    int token = kNone;  // The one that enters, or kSeveral.
  };

  // In increasing order.
  struct Tokens {
    const int* data;
    int size;

    int position(int token) const { return int(std::lower_bound(data, data + size, token) - data); }
  };

  static int group_size(int count) { return count > kCrowded ? int(std::ceil(std::sqrt(count))) : count + 1; }
  static int num_hubs(int count) { return count > kCrowded ? count / group_size(count) + 1 : 0; }

  void find_entering_tokens() {
    for (int i = 0; i < graph_.arcs.size(); ++i) {
      const TokenArc& arc = graph_.arcs[i];
      if (arc.token == -1) continue;
      int& token = places_[arc.dest].token;
      if (token == kNone) token = arc.token;
      if (token == arc.token) continue;
      std::vector<int>& tokens = several_[arc.dest];
      if (token != kSeveral) tokens.push_back(std::exchange(token, kSeveral));
      const auto at = std::lower_bound(tokens.begin(), tokens.end(), arc.token);
      if (at == tokens.end() || *at != arc.token) tokens.insert(at, arc.token);
    }
  }

  Tokens entering(int node) const {
    const int& token = places_[node].token;
    if (token != kSeveral) return {&token, token != kNone};
    const std::vector<int>& tokens = several_.at(node);
    return {tokens.data(), int(tokens.size())};
  }

  // Lists an arc to a node once for each of the states that it can enter.
  void add_entering(TokenArc arc, std::vector<TokenArc>& arcs) const {
    if (arc.token == -1) return arcs.push_back(arc);
    const Tokens tokens = entering(arc.dest);
    const int first = places_[arc.dest].first_state + 1, position = tokens.position(arc.token);
    arc.dest = first + position;
    arcs.push_back(arc);
    if (tokens.size <= kCrowded) return;
    arc.dest = first + tokens.size + position / group_size(tokens.size);
    arcs.push_back(arc);
  }

  void expand(int node) {
    leaving_.clear();
    for (int i = graph_.nodes[node].begin; i < graph_.nodes[node].end; ++i) add_entering(graph_.arcs[i], leaving_);
    leaving_.push_back({places_[node].first_state, blank_, 0, 0, 0});
    std::sort(leaving_.begin(), leaving_.end(), [](const TokenArc& a, const TokenArc& b) {
      return std::tuple(unsigned(a.token), a.dest, a.word) < std::tuple(unsigned(b.token), b.dest, b.word);
    });
    for (const TokenArc& arc : leaving_) write(arc);
    out.end_state();

    const Tokens tokens = entering(node);
    const int size = group_size(tokens.size);
    groups_.clear();
    for (const TokenArc& arc : leaving_)
      groups_.push_back(tokens.size > kCrowded ? tokens.position(arc.token) / size : 0);
    for (int i = 0; i < tokens.size; ++i) write_token_state(node, tokens.data[i], i / size);
    for (int hub = 0; hub < num_hubs(tokens.size); ++hub) {
      for (size_t i = 0; i < leaving_.size(); ++i)
        if (groups_[i] != hub && !is_in_every_group(leaving_[i])) write(leaving_[i]);
      out.end_state();
    }
  }

  bool is_in_every_group(const TokenArc& arc) const { return arc.token == blank_ || arc.token == -1; }

  void write_token_state(int node, int token, int group) {
    held_.clear();
    add_entering({node, token, 0, 0, 0}, held_);
    const auto write_held = [&] {
      for (const TokenArc& arc : held_) write(arc);
      held_.clear();
    };
    for (size_t i = 0; i < leaving_.size(); ++i) {
      const TokenArc& arc = leaving_[i];
      if (unsigned(arc.token) > unsigned(token)) write_held();
      if (arc.token != token && (groups_[i] == group || is_in_every_group(arc))) write(arc);
    }
    write_held();
    out.end_state();
  }

  void write(const TokenArc& arc) {
    out.add_arc(arc.dest, arc.token);
    scores.push(arc.score);
    if (keeps_lexicon_scores_) lexicon_scores.push(arc.lexicon_score);
    arc.write_outputs(words, unknown_word_);
  }

  const TokenGraph& graph_;
  const int blank_, unknown_word_;
  const bool keeps_lexicon_scores_;
  std::vector<Place> places_;  // [node + 1]
  std::unordered_map<int, std::vector<int>> several_;  // [node] the tokens that enter it
  std::vector<TokenArc> leaving_, held_;  // With states for destinations.
  std::vector<int> groups_;  // [leaving arc]
};

}  // namespace fsa::host
