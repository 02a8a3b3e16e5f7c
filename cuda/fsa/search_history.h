// What a beam search remembers of an utterance: layers of tokens, and the links between them.
// Within a layer they stand in the order that workers arrived, and no result depends on it.
#pragma once

#include "fsa/frames.h"
#include "fsa/search_limits.h"
#include "team/tally.h"

namespace fsa {

// A state that is alive in one layer.
struct Token {
  int state;
  float score;  // Relative to the layer's best.
  int slack_bits;  // Set by pruning. The bits of a float that is not negative order as ints do.
  int moved_to;  // Set by pruning: where the token that stood here has gone.
};

struct Link {
  int source;
  int dest;
  int arc;  // Negative on a link that `allow_partial` made up, and then ordered as its source's state.
  float gap;
};

// What a stream keeps beside each link, since it keeps no frames. See search_stream.h.
struct Note {
  double acoustic;
  double total;
  int64 run;
};

// Where an utterance stands. A search stops and resumes between steps; all zeros is the start.
struct Progress {
  int outcome;
  int step;
  int pruned_step;
  int num_tokens;
  int num_links;
  int needed;  // The candidates of the step that did not fit, when something was full.
  Steering steering;
  float depth;  // How far below its best the last step was cut, if that was within the beam; or else 0.
  int widest;  // The most links of any step, once it has finished.

  KERNEL int size() const { return larger(num_tokens, num_links); }
};

constexpr int kMostPlaceFields = 16;

struct History {
  Span<Token> tokens;
  Span<Link> links;
  Span<Note> notes;  // [link], or empty
  Span<int> token_splits;  // [layer + 1]
  Span<int> link_splits;  // [step + 1]
  Span<int> places;  // [token][field], where a state needs more than its number. See search_space.h.
  int place_size;

  KERNEL Span<int> places_in(Range own) const {
    return places.slice(int64(own.begin) * place_size, int64(own.end) * place_size);
  }
  KERNEL Range layer(int t) const { return {token_splits[t], token_splits[t + 1]}; }
  KERNEL Range step(int t) const { return {link_splits[t], link_splits[t + 1]}; }

  // Drops what lies between layers `first` and `last` with a slack over `beam`. Any token of the last
  // layer may yet win, so each has slack 0; nothing that the final pruning would keep is lost, and
  // when this runs does not change the lattice. The tokens of layer `first` stay where they are.
  KERNEL void prune(Team& team, int first, int last, float beam) const {
    if (first == last) return;
    const int link_begin = link_splits[first], link_end = link_splits[last];
    const Range movable{token_splits[first + 1], token_splits[last + 1]};
    const Range kept{sift_links(team, first, last, beam), link_end};
    if (place_size) pack_places(team, movable);
    const int token_end = pack_tokens(team, movable);
    EACH_IN(team, t, first + 2, last + 2) token_splits[t] = t > last ? token_end : tokens[token_splits[t]].moved_to;
    EACH_IN(team, t, first, last + 1) link_splits[t] -= kept.begin - link_begin;
    if (notes.size()) move_down(team, notes, kept, link_begin, [](Note note) { return note; });
    move_down(team, links, kept, link_begin, [&](Link link) {
      return Link{tokens[link.source].moved_to, tokens[link.dest].moved_to, link.arc, link.gap};
    });
    team.sync();
  }

 private:
  static constexpr int kDead = kMaxInt;

  template <class T, class Changed>
  static KERNEL void move_down(Team& team, Span<T> items, Range from, int to, Changed changed) {
    for (int64 base = from.begin; base < from.end; base += Team::size) {
      const int64 i = base + team.rank;
      const T item = changed(items[smaller<int64>(i, from.end - 1)]);
      team.sync();
      if (i < from.end) items[to + i - from.begin] = item;
    }
  }

  // A dead token's `moved_to` is the next live one's, which gives the layers their new splits. Ends with a barrier.
  KERNEL int pack_tokens(Team& team, Range old) const {
    int end = old.begin;
    for (int64 base = old.begin; base < old.end; base += Team::size) {
      const int64 i = base + team.rank;
      const Token token = i < old.end ? tokens[i] : Token{0, 0, kDead};
      int count;
      const int position = end + team.scan(int(token.slack_bits != kDead), count);
      if (i < old.end) tokens[i].moved_to = position;
      if (token.slack_bits != kDead) tokens[position].state = token.state, tokens[position].score = token.score;
      end += count;
    }
    team.sync();
    return end;
  }

  // The loops have a fixed bound so that a GPU, unrolling them, keeps a place in registers.
  KERNEL void pack_places(Team& team, Range old) const {
    struct Place { int fields[kMostPlaceFields]; };
    pack<Place>(
        team, old, old.begin,
        [&](int i, Place& place) {
          if (tokens[i].slack_bits == kDead) return false;
          for (int k = 0; k < kMostPlaceFields && k < place_size; ++k) place.fields[k] = places_in({i, i + 1})[k];
          return true;
        },
        [&](int, const Place& place, int to) {
          for (int k = 0; k < kMostPlaceFields && k < place_size; ++k) places_in({to, to + 1})[k] = place.fields[k];
        });
  }

  // Sets each token's slack, and leaves the links that stay packed against the end of the last step. Few do, so the
  // rest are read only once. Returns where they begin.
  KERNEL int sift_links(Team& team, int first, int last, float beam) const {
    const int last_layer = token_splits[last];
    EACH_IN(team, i, token_splits[first], token_splits[last + 1])
      tokens[i].slack_bits = i < last_layer ? kDead : 0, tokens[i].moved_to = int(i);  // kDead is a NaN.
    team.sync();
    int unread = link_splits[last], kept = unread;  // Both move down.
    Link ahead = links[larger(unread - 1 - team.rank, 0)];  // Read a round early, so that it has arrived.
    for (int t = last - 1; t >= first; --t) {
      // Every step has a link, and so a barrier, which publishes the slacks of its sources.
      for (const int begin = link_splits[t]; unread > begin; unread = larger(unread - int(Team::size), begin)) {
        const int i = unread - 1 - team.rank;
        Tally tally(team);
        const Link link = ahead;
        ahead = links[larger(larger(unread - int(Team::size), begin) - 1 - team.rank, 0)];
        Note note{};
        int place = -1;
        if (i >= begin) {
          if (const float slack = bit_cast<float>(tokens[link.dest].slack_bits) + link.gap; slack <= beam) {
            atomic_min(tokens[link.source].slack_bits, bit_cast<int>(slack));
            if (notes.size()) note = notes[i];
            place = kept - 1 - tally.next();
          }
        }
        kept -= tally.total();
        if (place < 0) continue;
        links[place] = link;
        if (notes.size()) notes[place] = note;
      }
      if (team.rank == 0) link_splits[t] = kept;
    }
    return kept;
  }
};

// The memory that a batch's histories share. A history's tokens, links, notes and places begin at the same index.
struct HistoryPool {
  Span<int64> starts;  // [utterance]
  Span<Token> tokens;
  Span<Link> links;
  Span<double> notes;  // [link][field of Note], or empty
  Span<int> places;  // [token][field]

  KERNEL int place_size() const { return places.size() ? int(places.size() / tokens.size()) : 0; }
  KERNEL Span<Note> notes_in(int64 begin, int64 end) const {
    const Span<Note> all{reinterpret_cast<Note*>(notes.data), notes.size() / int64(sizeof(Note) / sizeof(double))};
    return notes.size() ? all.slice(begin, end) : all;
  }

  // Copies the history at `from` to a part of `target` that does not overlap it. No barrier follows.
  KERNEL void copy(Team& team, const Progress& progress, int64 from, const HistoryPool& target, int64 to) const {
    EACH(i, progress.num_tokens) target.tokens[to + i] = tokens[from + i];
    EACH(i, progress.num_links) target.links[to + i] = links[from + i];
    const int64 width = place_size();
    EACH(i, progress.num_tokens * width) target.places[to * width + i] = places[from * width + i];
    const Span<Note> own = notes_in(from, from + progress.num_links);
    const Span<Note> copies = target.notes_in(to, to + progress.num_links);
    EACH(i, own.size()) copies[i] = own[i];
  }
};

struct Histories {
  Span<Progress> progress;  // [utterance]
  HistoryPool pool;
  Span<int> token_splits;  // [utterance][layer + 1]
  Span<int> link_splits;  // [utterance][step + 1]

  // An utterance's history, with room in the pool from `begin` to `end`.
  KERNEL History within(const Utterances& batch, int utterance, int64 begin, int64 end) const {
    const int width = pool.place_size();
    return {pool.tokens.slice(begin, end), pool.links.slice(begin, end), pool.notes_in(begin, end),
            batch.own(token_splits, utterance, 2), batch.own(link_splits, utterance, 1),
            pool.places.slice(begin * width, end * width), width};
  }
  // The same where it lies, with no room to spare.
  KERNEL History of(const Utterances& batch, int utterance) const {
    const int64 begin = pool.starts[utterance];
    return within(batch, utterance, begin, begin + progress[utterance].size());
  }
};

// Copies each history to its start in a new pool.
struct MoveHistories {
  Span<const Progress> progress;  // [utterance]
  HistoryPool source;
  HistoryPool target;

  KERNEL void operator()(Team& team) const {
    source.copy(team, progress[team.index], source.starts[team.index], target, target.starts[team.index]);
  }
};
REGISTER(MoveHistories);

}  // namespace fsa
