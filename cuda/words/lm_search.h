// A lexicon and a language model as the space of a beam search.
//
// Asking the model is dear, and CTC output is peaky. So a frame lists its likely classes once, and an arc is tried only
// if it is within reach both before its own score and after the tree's. That is measured from a move of the leader,
// not from the best so far, so it names one set whatever the order of work. A class alone may use up only a share
// of the reach, except where a boost might pay for it.
#pragma once

#include "fsa/beam_search.h"
#include "words/lexicon_walk.h"
#include "words/ngram_hashes.h"
#include "words/ngram_trie.h"

namespace fsa {

// A slot's key is one of the candidates that enter its state.
template <class Model>
struct LexiconSpace {
  using Walk = LexiconWalk<Model>;
  using Place = typename Walk::Place;

  static constexpr bool kListsExactly = false;

  Walk walk;
  Span<Candidate> candidates;
  Span<int> places;  // [candidate][field] of its destination
  Span<int> classes;  // The likely ones, of which there is room for only the best.

  KERNEL int num_states() const { return kMaxInt; }
  KERNEL int final_state() const { return Walk::kFinal; }
  KERNEL Closing closing(const Beams& beams) const { return {kClosingStates, kLastBeams * float(beams.search_beam)}; }

  KERNEL int start(const History& history) const {
    store_state(history.places, 0, walk.start());
    return walk.number(walk.start());
  }

  KERNEL Listed expand(Team& team, Histogram& histogram, const Step& step, const Frontier& layer, float reach) const {
    const Utterances& batch = walk.batch;
    const int blank = walk.tree.rules.blank, top_class = best_class(team, step);
    const float leading = leaders_score(team, step, layer, top_class), floor = larger(kLowestFloat, leading - reach);
    const float class_floor = larger(floor, leading - (walk.is_boosted() ? 1 : kClassShare) * reach);
    const Likely likely = list_classes(team, histogram, step, class_floor);
    const float top_score = step[top_class];
    float best = -infinity();
    Tally tally(team);

    const auto offer = [&](int source, int arc, float score, const Place& dest, bool is_final) {
      if (score < larger(kLowestFloat, best - reach)) return;
      best = Max()(best, score);
      const int position = tally.next();
      if (position >= candidates.size()) return;
      candidates[position] = {source, arc, score, is_final ? Walk::kFinal : walk.number(dest)};
      store_state(places, position, dest);
    };
    // A token's items are the blank, its last class, and then its node's arcs or the likely classes, whichever is less.
    struct Source { int begin, end, token; float score; Range arcs; bool walks_arcs; };
    each_arc(
        team, int(layer.tokens.size()),
        [&](int i) {
          const float score = layer.tokens[i].score;
          if (likely.count == 0 || score + top_score < floor) return Source{-2, 0, i, score};
          const int node = load_state<Place>(layer.places, i).node;
          const Range arcs{batch.graphs.arc_splits[node], batch.graphs.arc_splits[node + 1]};
          const bool walks_arcs = likely.are_all && arcs.size() <= kArcsPerClass * likely.count;
          return Source{-2, walks_arcs ? arcs.size() : likely.count, i, score, arcs, walks_arcs};
        },
        [&](const Source& from, int item) {
          const auto place_of_source = [&] { return load_state<Place>(layer.places, from.token); };
          const int last_class = place_of_source().last_class;  // Holding the whole place would spill registers.
          if (item < 0) {
            if (item == -1 && last_class == blank) return;
            Place place = place_of_source();
            if (item == -2) place.last_class = blank;
            const float score = from.score + step[place.last_class];
            if (step[place.last_class] < class_floor || score < floor) return;
            return offer(from.token, walk.tree.first_stay + place.last_class, score, place, false);
          }
          const int token = from.walks_arcs ? batch.labels[from.arcs.begin + item] : classes[item];
          const float acoustic = step[token];
          if (acoustic < class_floor || from.score + acoustic < floor || token == last_class) return;
          const int arc = from.arcs.begin + item;
          const Range arcs = from.walks_arcs ? Range{arc, arc + 1} : labelled(batch.labels, from.arcs, token);
          for (int arc = arcs.begin; arc < arcs.end; ++arc) {
            if (from.score + batch.scores[arc] + acoustic < floor) continue;
            Place dest = place_of_source();
            const float added = walk.follow(dest, arc).total;
            offer(from.token, arc, from.score + (batch.scores[arc] + added) + acoustic, dest, token < 0);
          }
        });
    return {tally.total(), team.reduce(best, Max())};
  }

  KERNEL auto claim(const Table<Slot>& table, int candidate, unsigned hash) const {
    const int state = candidates[candidate].dest;
    return table.claim(candidate, hash, [&](int other) {
      return candidates[other].dest == state && (state == Walk::kFinal || walk.are_equal(dest(candidate), dest(other)));
    });
  }
  KERNEL int state_of(int key) const { return candidates[key].dest; }
  KERNEL void keep(const History& history, int token, int key) const {
    store_state(history.places, token, state_of(key) == Walk::kFinal ? Place{} : dest(key));
  }

 private:
  static constexpr int kClosingStates = 16, kArcsPerClass = 2;
  static constexpr float kLastBeams = 1.5f, kClassShare = 0.7f;

  struct Likely {
    int count;
    bool are_all;  // Whether every class above the floor is listed.
  };

  KERNEL Place dest(int candidate) const { return load_state<Place>({places.data, places.size()}, candidate); }

  KERNEL uint64 rank_of(const Step& step, int64 label) const {
    return label == walk.tree.rules.blank ? 0 : uint64(ordered_bits(step.row[label])) << 32 | ~unsigned(label);
  }

  // Besides the blank. At the last step it is -1. A barrier.
  KERNEL int best_class(Team& team, const Step& step) const {
    uint64 best = 0;
    float score = -infinity();
    EACH(i, step.row.size()) {
      if (step.row[i] < score || i == walk.tree.rules.blank) continue;
      score = step.row[i], best = larger(best, rank_of(step, i));
    }
    return int(~unsigned(team.reduce(best, Max())));
  }

  // What the leader scores at least, without anything that it gains beyond the tree's scores. A barrier.
  KERNEL float leaders_score(Team& team, const Step& step, const Frontier& layer, int top_class) const {
    float best = -infinity();
    EACH(i, layer.tokens.size()) {
      if (layer.tokens[i].score < 0 || (layer.tokens[i].state != layer.leader && layer.tokens.size() > 1)) continue;
      const Place place = load_state<Place>(layer.places, i);
      best = larger(best, larger(step[walk.tree.rules.blank], step[place.last_class]));
      if (!(step[top_class] > best)) continue;
      const Span<const int> splits = walk.batch.graphs.arc_splits;
      const Range arcs = labelled(walk.batch.labels, {splits[place.node], splits[place.node + 1]}, top_class);
      for (int arc = arcs.begin; arc < arcs.end; ++arc) {
        Place dest = load_state<Place>(layer.places, i);
        best = larger(best, walk.batch.scores[arc] + smaller(walk.follow(dest, arc).total, 0.0f) + step[top_class]);
      }
    }
    return team.reduce(best, Max());
  }

  // Lists the classes, besides the blank, that score at least `floor`. A barrier.
  KERNEL Likely list_classes(Team& team, Histogram& histogram, const Step& step, float floor) const {
    const auto list = [&](auto is_listed) {
      Tally tally(team);
      EACH(i, step.row.size()) {
        if (!is_listed(i)) continue;
        if (const int position = tally.next(); position < classes.size()) classes[position] = int(i);
      }
      if (step.row.size() == 0 && team.rank == 0) classes[tally.next()] = -1;
      return tally.total();
    };
    const int count = list([&](int64 i) { return step.row[i] >= floor && i != walk.tree.rules.blank; });
    if (count <= classes.size()) return {count, true};
    const auto rank = [&](int64 i) { return rank_of(step, i); };
    const uint64 least = select_largest(team, histogram, int(step.row.size()), int(classes.size()), rank);
    return {list([&](int64 i) { return rank(i) >= least; }), false};
  }
};

template <class Model>
struct LmSearch {
  Searches searches;
  Model model;
  LexiconTree tree;
  Span<int> places;  // [lane][room][field] scratch
  int64 most_classes;  // That a frame tries.
  Span<int> classes;  // [lane][most_classes] scratch

  KERNEL void operator()(Team& team) const {
    const int64 fields = searches.scratch.room * searches.histories.pool.place_size();
    searches.run(team, [&](int utterance, Span<Candidate> candidates) {
      return LexiconSpace<Model>{{model, tree, searches.batch, utterance}, candidates,
                                 places.row(team.lane, fields), classes.row(team.lane, most_classes)};
    });
  }
};
REGISTER(LmSearch<NgramTrie>);
REGISTER(LmSearch<NgramHashes>);

// Asks again what each link added to its arc. Few links outlast pruning, so that costs less than keeping it for all.
template <class Model>
struct ScoreLinks {
  Utterances batch;
  Histories histories;
  Model model;
  LexiconTree tree;
  Span<const int> first_steps;  // [utterance], or empty for 0
  Span<Additions> additions;  // Laid out as the pool's links.

  KERNEL void operator()(Team& team) const {
    const int utterance = team.index, first_step = first_steps.size() ? first_steps[utterance] : 0;
    if (first_step >= histories.progress[utterance].step) return;
    const History history = histories.of(batch, utterance);
    const LexiconWalk<Model> walk{model, tree, batch, utterance};
    const Span<const int> places{history.places.data, history.places.size()};
    EACH_IN(team, i, history.link_splits[first_step], histories.progress[utterance].num_links) {
      const Link link = history.links[i];
      auto place = load_state<typename LexiconWalk<Model>::Place>(places, link.source);
      const bool moves = 0 <= link.arc && link.arc < tree.first_stay;
      additions[histories.pool.starts[utterance] + i] = moves ? walk.follow(place, link.arc) : Additions{0, 0};
    }
  }
};
REGISTER(ScoreLinks<NgramTrie>);
REGISTER(ScoreLinks<NgramHashes>);

}  // namespace fsa
