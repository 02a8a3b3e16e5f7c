// From lattices with an arc for each frame to lattices with an arc for each word.
//
// A word state is a place where some word ends. Each place keeps a list of the word states from which an unfinished
// word reaches it, with the best way from each; within a spelled word, with that of each of the best few spellings,
// since another language model may know one of them. Only ways on a path within the beam are ever listed. Where even
// those are many times the lattice's size, as when a network is unsure of everything, one spelling is kept, and if that
// is not enough, a place keeps only its best few ways.
#pragma once

#include <cmath>
#include <tuple>
#include <vector>

#include "fsa/word_rules.h"
#include "host/automaton.h"
#include "host/id_table.h"

namespace fsa::host {

// What the arcs of the frame lattices carry.
struct FrameColumns {
  const int *output_splits, *outputs;
  const float *am_scores, *lm_scores, *lexicon_scores;
};

struct WordLatticeLimits {
  double beam;
  int64_t free_work, work_per_link;  // The ways that may be tried: so many, and so many more for each link.
  int narrowed_ways;  // What a place keeps once that is spent.
  int spellings;  // What a place keeps from each word state, of a word that is being spelled.
};

class WordLattices {
 public:
  Builder out;
  Buffer<int> state_steps;  // [state] the steps that have been read
  Buffer<double> scores;
  Buffer<float> am_scores, lm_scores, lexicon_scores;
  Buffer<int> arc_spellings;  // [arc] -> row of `spellings`, or -1
  Rows spellings;
  // The arcs' frames, as a tree whose nodes point toward the starts of words. Numbered across the batch.
  Buffer<int> last_nodes;  // [arc] or -1
  Buffer<int> node_splits, node_parents, node_arcs, node_steps;
  int num_narrowed = 0;

  WordLattices(const FrameColumns& columns, const WordRules& rules, const WordLatticeLimits& limits)
      : columns_(columns), rules_(rules), limits_(limits) {
    node_splits.push(0);
  }

  void add(const Automaton& frames) {
    if (frames.num_states > 0) {
      make_links(frames);
      find_best_endings(frames.final_state());
      const int64_t work = limits_.free_work + limits_.work_per_link * int64_t(links_.size());
      if (!list_words(work, limits_.spellings, kMaxInt) && !list_words(work, 1, kMaxInt)) {
        list_words(INT64_MAX, 1, limits_.narrowed_ways);
        ++num_narrowed;
      }
      write(frames);
    }
    out.end_automaton();
    node_splits.push(node_parents.size());
  }

 private:
  // An arc of the frame lattice, or a part of one that has several outputs. It has at most one.
  struct Link {
    int source;
    int arc;  // Whose frame and scores it has, or -1.
    int output;  // A word, a piece, 0, or -1 on entering the final state.
    int next_entering;  // Another link with the same destination, or -1.
    double score;
  };

  // The frame lattice's states, and then those within its arcs.
  struct Place {
    int steps = 0, first_entering = -1;
    double to_end = -INFINITY;
    Range ways{0, 0};
  };

  // A path from a word state that ends no word, unless with its last link.
  struct Way {
    int origin, previous, link;
    double score;  // From the start of the utterance.
    uint64_t spelling = 0;  // A hash of its pieces, if it has any.
  };

  struct Word { int dest, way; };

  // What a way adds up to.
  struct Sums {
    double score = 0, am = 0, lm = 0, lexicon = 0;
    int spelling = 0, node = -1;
  };

  // A node of the tree of spellings. Node 0 is the empty one.
  struct Spelling { int shorter, token, row; };

  bool ends_word(const Link& link) const { return link.output != 0 && link.output < rules_.first_piece; }

  int add_link(const Automaton& frames, int source, int dest, int arc, int output) {
    if (dest < 0) {
      dest = int(places_.size());
      places_.emplace_back();
      order_.push_back(dest);
    }
    places_[dest].steps = places_[source].steps + (arc >= 0 && output != -1);
    const int next = std::exchange(places_[dest].first_entering, int(links_.size()));
    links_.push_back({source, arc, output, next, arc < 0 ? 0 : frames.scores[arc]});
    return dest;
  }

  void make_links(const Automaton& frames) {
    places_.assign(frames.num_states, {});
    links_.clear(), order_.clear();
    std::vector<int> outputs;
    for (int state = 0; state < frames.num_states; ++state) {
      interruption_point();
      order_.push_back(state);
      int closed = -1;  // The place after a spelled word that ends here, which every arc that closes it shares.
      for (int arc = frames.begin(state); arc < frames.end(state); ++arc) {
        const int token = frames.labels[arc];
        outputs.clear();
        for (int i = columns_.output_splits[arc]; i < columns_.output_splits[arc + 1]; ++i)
          if (columns_.outputs[i] > 0) outputs.push_back(columns_.outputs[i]);
        int place = state;
        if (!outputs.empty() && outputs[0] == rules_.unknown_word && rules_.closes_early(outputs[0], token)) {
          place = closed = closed < 0 ? add_link(frames, state, -1, -1, outputs[0]) : closed;
          outputs.erase(outputs.begin());
        }
        if (token == -1 || outputs.empty()) outputs.push_back(token == -1 ? -1 : 0);
        const size_t last = outputs.size() - 1, with_frame = token == -1 ? last : 0;
        for (size_t i = 0; i <= last; ++i)
          place = add_link(frames, place, i == last ? frames.dests[arc] : -1, i == with_frame ? arc : -1, outputs[i]);
      }
    }
  }

  void find_best_endings(int final_state) {
    places_[final_state].to_end = 0;
    for (size_t i = order_.size(); i-- > 0;) {
      const Place& place = places_[order_[i]];
      for (int link = place.first_entering; link >= 0; link = links_[link].next_entering) {
        double& to_end = places_[links_[link].source].to_end;
        to_end = std::max(to_end, links_[link].score + place.to_end);
      }
    }
  }

  // Lists every word, with its way, unless that takes more than `work`.
  bool list_words(int64_t work, int most_spellings, int most_ways) {
    constexpr double kRounding = 1e-10;  // Relative. Sums add a path's scores in different orders.
    const double best = places_[0].to_end, floor = best - limits_.beam - kRounding * (std::abs(best) + 1e3);
    std::vector<int> way_from(places_.size(), 0);  // [origin] its way to the current place, if it has one yet
    std::vector<Way> endings, spelled;
    ways_.clear(), words_.clear();
    for (int dest : order_) {
      interruption_point();
      Place& place = places_[dest];
      const int begin = int(ways_.size());
      double best_ending = dest == 0 ? 0 : -INFINITY;
      endings.clear(), spelled.clear();
      for (int link = place.first_entering; link >= 0; link = links_[link].next_entering) {
        const Range earlier = places_[links_[link].source].ways;
        if ((work -= earlier.size()) < 0) return false;
        for (int previous = earlier.begin; previous < earlier.end; ++previous) {
          const Way way = extended_way(previous, link);
          if (way.score + place.to_end < floor) continue;
          if (ends_word(links_[link])) {
            endings.push_back(way);
            best_ending = std::max(best_ending, way.score);
          } else if (way.spelling) {
            spelled.push_back(way);
          } else if (int& rival = way_from[way.origin]; is_listed(rival, begin, way.origin)) {
            if (way.score >= ways_[rival].score) ways_[rival] = way;  // Ties go to the earlier link, met later.
          } else {
            rival = int(ways_.size());
            ways_.push_back(way);
          }
        }
      }
      list_best_spellings(spelled, most_spellings);
      if (best_ending > -INFINITY) ways_.push_back({dest, -1, -1, best_ending});
      keep_best(begin, most_ways);
      place.ways = {begin, int(ways_.size())};
      if (int64_t(ways_.size() + endings.size()) > kMaxElements / 2) throw std::bad_alloc();
      std::reverse(endings.begin(), endings.end());
      for (const Way& way : endings) {
        words_.push_back({dest, int(ways_.size())});
        ways_.push_back(way);
      }
    }
    return true;
  }

  Way extended_way(int previous, int link) const {
    const Way& way = ways_[previous];
    const int output = links_[link].output;
    const uint64_t spelling = output >= rules_.first_piece ? mix(way.spelling, output) | 1 : way.spelling;
    return {way.origin, previous, link, way.score + links_[link].score, spelling};
  }

  // From each origin, the best way of each of its best few spellings.
  void list_best_spellings(std::vector<Way>& candidates, int most) {
    std::sort(candidates.begin(), candidates.end(), [](const Way& a, const Way& b) {
      return std::tie(a.origin, b.score, a.link, a.previous) < std::tie(b.origin, a.score, b.link, b.previous);
    });
    size_t first = 0;  // The origin's first way.
    for (size_t i = 0; i < candidates.size(); ++i) {
      const Way& way = candidates[i];
      if (i == 0 || way.origin != candidates[i - 1].origin) first = ways_.size();
      const auto is_alike = [&](const Way& other) { return other.spelling == way.spelling; };
      if (int(ways_.size() - first) < most && std::none_of(ways_.begin() + first, ways_.end(), is_alike))
        ways_.push_back(way);
    }
  }

  bool is_listed(int way, int begin, int origin) const {
    return begin <= way && way < int(ways_.size()) && ways_[way].origin == origin;
  }

  void keep_best(int begin, int count) {
    if (int(ways_.size()) - begin <= count) return;
    std::partial_sort(
        ways_.begin() + begin, ways_.begin() + begin + count, ways_.end(),
        [](const Way& a, const Way& b) { return a.score != b.score ? a.score > b.score : a.origin < b.origin; });
    ways_.resize(begin + count);
  }

  // Writes the words that lead to the end, grouped by their sources.
  void write(const Automaton& frames) {
    std::vector<char> leads_to_end(places_.size());
    std::vector<Word> kept;
    leads_to_end[frames.final_state()] = true;
    for (size_t i = words_.size(); i-- > 0;) {
      if (!leads_to_end[words_[i].dest]) continue;
      leads_to_end[ways_[words_[i].way].origin] = true;
      kept.push_back(words_[i]);
    }
    std::vector<int> numbers(places_.size());
    const int first_state = state_steps.size();
    for (int place : order_) {
      if (!leads_to_end[place]) continue;
      numbers[place] = state_steps.size() - first_state;
      state_steps.push(places_[place].steps);
    }
    const auto source_of = [&](const Word& word) { return numbers[ways_[word.way].origin]; };
    std::reverse(kept.begin(), kept.end());
    std::stable_sort(kept.begin(), kept.end(),
                     [&](const Word& a, const Word& b) { return source_of(a) < source_of(b); });
    const std::vector<Sums> sums = add_up(frames, kept);
    for (size_t i = 0; i < kept.size(); ++i) {
      const Sums& sum = sums[i];
      const int label = links_[ways_[kept[i].way].link].output;
      out.add_arc(numbers[kept[i].dest], label);
      scores.push(sum.score);
      am_scores.push(float(sum.am)), lm_scores.push(float(sum.lm)), lexicon_scores.push(float(sum.lexicon));
      arc_spellings.push(label == rules_.unknown_word ? row_of(sum.spelling) : -1);
      last_nodes.push(sum.node);
      if (i + 1 == kept.size() || source_of(kept[i + 1]) != source_of(kept[i])) out.end_state();
    }
  }

  // The sums of each word's way, whose frames join the tree. Ways are many, so a sum is kept only until its last use.
  std::vector<Sums> add_up(const Automaton& frames, const std::vector<Word>& words) {
    std::vector<int> uses(ways_.size()), slots(ways_.size()), free_slots;  // [way]
    for (const Word& word : words) ++uses[word.way];
    for (size_t way = ways_.size(); way-- > 0;)
      if (uses[way] && ways_[way].previous >= 0) ++uses[ways_[way].previous];
    std::vector<Sums> sums(1);  // Slot 0 is for the ways that begin a word.
    for (size_t way = 0; way < ways_.size(); ++way) {
      const int previous = ways_[way].previous;
      if (!uses[way] || previous < 0) continue;
      if (--uses[previous] == 0 && slots[previous]) free_slots.push_back(slots[previous]);
      if (free_slots.empty()) free_slots.push_back(int(sums.size())), sums.emplace_back();
      slots[way] = free_slots.back();
      free_slots.pop_back();
      const Link& link = links_[ways_[way].link];
      Sums& sum = sums[slots[way]] = sums[slots[previous]];
      if (link.output >= rules_.first_piece) sum.spelling = extended(sum.spelling, link.output - rules_.first_piece);
      if (link.arc < 0) continue;
      sum.score += link.score, sum.am += columns_.am_scores[link.arc];
      sum.lm += columns_.lm_scores[link.arc], sum.lexicon += columns_.lexicon_scores[link.arc];
      if (frames.labels[link.arc] == -1) continue;
      node_parents.push(std::exchange(sum.node, node_arcs.size()));
      node_arcs.push(link.arc);
      node_steps.push(places_[link.source].steps);
    }
    std::vector<Sums> totals;
    totals.reserve(words.size());
    for (const Word& word : words) totals.push_back(sums[slots[word.way]]);
    return totals;
  }

  int extended(int spelling, int token) {
    const int fresh = int(spelling_tree_.size());
    const int found = spelling_ids_.find_or_add(mix(spelling, uint64_t(token) << 32), fresh, [&](int i) {
      return spelling_tree_[i].shorter == spelling && spelling_tree_[i].token == token;
    });
    if (found == fresh) spelling_tree_.push_back({spelling, token, -1});
    return found;
  }

  int row_of(int spelling) {
    if (spelling_tree_[spelling].row < 0) {
      Buffer<int>& tokens = spellings.values;
      const int begin = tokens.size();
      for (int node = spelling; node > 0; node = spelling_tree_[node].shorter) tokens.push(spelling_tree_[node].token);
      std::reverse(tokens.data() + begin, tokens.data() + tokens.size());
      spelling_tree_[spelling].row = spellings.splits.size() - 1;
      spellings.end_row();
    }
    return spelling_tree_[spelling].row;
  }

  const FrameColumns columns_;
  const WordRules rules_;
  const WordLatticeLimits limits_;
  std::vector<Place> places_;
  std::vector<int> order_;  // The places, such that every link leads to a later one.
  std::vector<Link> links_;
  std::vector<Way> ways_;
  std::vector<Word> words_;  // In the order of their destinations.
  std::vector<Spelling> spelling_tree_{{0, 0, -1}};
  IdTable spelling_ids_;
};

}  // namespace fsa::host
