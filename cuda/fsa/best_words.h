// From lattices with an arc for each frame to the words of their best paths, and those words' times.
// An utterance of T frames has T + 1 steps, and `room` places for words, and for pieces, at each.
#pragma once

#include "fsa/search_links.h"
#include "fsa/word_rules.h"

namespace fsa {

// The best path of each utterance, and its words.
struct Paths {
  Span<const int> step_splits;  // [utterance + 1]
  Span<const int> frames;  // [step] the first frame that it reads; a shortened pause reads many
  Span<int> tokens;  // [step]
  Span<float> token_scores;  // [step] the network's log-probabilities
  int64 room;
  Span<int> num_words;  // [utterance]; if this or the next is more than there is room for, the lists are cut short
  Span<int> num_pieces;  // [utterance]
  Span<int> word_steps;  // [utterance][word] the steps that have been read when its label is put out

  KERNEL Range steps(int64 utterance) const { return {step_splits[utterance], step_splits[utterance + 1]}; }
  template <class T>
  KERNEL Span<T> by_step(Span<T> all, int64 utterance) const {
    return all.slice(steps(utterance).begin, steps(utterance).end);
  }
  template <class T>
  KERNEL Span<T> by_word(Span<T> all, int64 utterance) const {
    return all.slice(room * steps(utterance).begin, room * steps(utterance).end);
  }
};

// A decoding graph's columns.
struct GraphArcs {
  Span<const int> labels;  // [arc]
  Span<const float> scores;  // [arc]
  Span<const float> lm_scores;  // [arc] with the next
  Span<const float> lexicon_scores;  // [arc], or empty
  Span<const int> output_splits;  // [arc + 1], or empty if each has one
  Span<const int> outputs;  // [arc][output]

  KERNEL Range outputs_of(int arc) const {
    return output_splits.size() ? Range{output_splits[arc], output_splits[arc + 1]} : Range{arc, arc + 1};
  }
};

// Finds the path that `shortest_path` would find in the lattices, without making them.
struct BestWords {
  Links links;
  int is_wide;  // Whether the lattices' scores would be float64.
  GraphArcs graph;
  WordRules rules;
  Span<double> totals;  // [link] scratch: the score of the best path that ends with it
  Span<int> best_links;  // [token] scratch
  Span<int> path_links;  // [step] scratch
  Paths paths;
  Span<double> path_scores;  // [utterance][total, acoustic, language model]
  Span<int> words;  // [utterance][word]
  Span<int> piece_ends;  // [utterance][word] its pieces begin where the last word's end
  Span<int> pieces;  // [utterance][piece]

  KERNEL void operator()(Team& team) const {
    const Range steps = paths.steps(team.index);
    const bool has_path = links.step_splits[steps.end] > links.step_splits[steps.begin];
    if (has_path) find_best_links(team, steps);
    if (team.rank != 0) return;
    paths.num_words[team.index] = paths.num_pieces[team.index] = 0;
    const Span<double> sums = path_scores.row(team.index, 3);
    sums[0] = sums[1] = sums[2] = has_path ? 0 : -infinity();
    if (!has_path) return;
    const Span<int> path = paths.by_step(path_links, team.index);
    int token = links.dests[links.step_splits[steps.end] - 1];
    for (int64 t = path.size() - 1; t >= 0; --t) {
      path[t] = best_links[token];
      token = links.sources[path[t]];
    }
    read_path(team.index, path, sums);
  }

 private:
  KERNEL double score(int64 link) const {
    const int arc = links.arcs[link];
    const float own = arc < 0 ? 0 : graph.scores[arc] + (links.additions.size() ? links.additions[link].total : 0);
    return is_wide ? own + links.acoustic[link] : own + float(links.acoustic[link]);
  }

  KERNEL void find_best_links(Team& team, Range steps) const {
    const auto arrival = [&](int link) {
      return Arrival{totals[link], links.states[links.sources[link]], links.arcs[link]};
    };
    const auto is_better = [&](int a, int b) { return arrival(a).beats(arrival(b)); };
    EACH_IN(team, token, links.layer_splits[steps.begin + team.index], links.layer_splits[steps.end + team.index + 1])
      best_links[token] = -1;
    for (int step = steps.begin; step < steps.end; ++step) {
      interruption_point();
      const Range own{links.step_splits[step], links.step_splits[step + 1]};
      EACH_IN(team, link, own.begin, own.end)
        totals[link] = (step == steps.begin ? 0 : totals[best_links[links.sources[link]]]) + score(link);
      team.sync();
      EACH_IN(team, link, own.begin, own.end) offer_link(int(link), best_links[links.dests[link]], is_better);
      team.sync();
    }
  }

  KERNEL void read_path(int utterance, Span<int> path, Span<double> sums) const {
    const Span<int> own_words = paths.by_word(words, utterance), own_pieces = paths.by_word(pieces, utterance);
    int num_words = 0, num_pieces = 0, closed_pieces = 0, most_pieces = 0;
    bool is_written = false;  // Whether the open pieces make any text.
    double am_score = 0, lm_score = 0;
    for (int t = 0; t < path.size(); ++t) {
      const int link = path[t], arc = links.arcs[link], token = arc < 0 ? -1 : graph.labels[arc];
      paths.by_step(paths.tokens, utterance)[t] = token;
      paths.by_step(paths.token_scores, utterance)[t] = float(links.acoustic[link]);
      am_score += float(links.acoustic[link]);
      if (arc < 0) continue;
      const float lm = graph.lm_scores[arc] + (links.additions.size() ? links.additions[link].lm : 0);
      lm_score += graph.lexicon_scores.size() ? lm - graph.lexicon_scores[arc] : lm;
      const Range outputs = graph.outputs_of(arc);
      for (int i = outputs.begin; i < outputs.end; ++i) {
        const int label = graph.outputs[i];
        if (label >= rules.first_piece) {
          if (num_pieces < own_pieces.size()) own_pieces[num_pieces] = label - rules.first_piece;
          most_pieces = larger(most_pieces, ++num_pieces);
          is_written |= !rules.is(label - rules.first_piece, kUnwritten);
        } else if (label > 0) {
          const bool is_spelled = label == rules.unknown_word;
          if (is_spelled && is_written) closed_pieces = num_pieces;
          if (!is_spelled || is_written) {
            if (num_words < own_words.size()) {
              own_words[num_words] = label;
              paths.by_word(piece_ends, utterance)[num_words] = closed_pieces;
              paths.by_word(paths.word_steps, utterance)[num_words] = t + !rules.closes_early(label, token);
            }
            ++num_words;
          }
          num_pieces = closed_pieces;
          is_written = false;
        }
      }
    }
    paths.num_words[utterance] = num_words;
    paths.num_pieces[utterance] = most_pieces;
    sums[0] = totals[path[path.size() - 1]];
    sums[1] = am_score;
    sums[2] = lm_score;
  }
};
REGISTER(BestWords);

// A word runs from its first token to its last, silent ones aside. One worker takes one utterance.
struct TimeWords {
  Paths paths;
  WordRules rules;
  Span<int> starts;  // [utterance][word] frames
  Span<int> ends;  // [utterance][word] exclusive
  Span<float> weakest;  // [utterance][word] the least, among its tokens, of a token's best log-probability

  KERNEL void operator()(Team& team) const {
    EACH_ITEM(utterance, paths.num_words.size()) {
      const int count = int(smaller<int64>(paths.num_words[utterance], paths.by_word(ends, utterance).size()));
      if (count > 0) time_words(utterance, count);
    }
  }

 private:
  // The steps, from `t` on, of the next token that is not the blank. It is empty where there is none.
  KERNEL Range next_token(Span<int> tokens, int t) const {
    const int end = int(tokens.size()) - 1;
    while (t < end && tokens[t] == rules.blank) ++t;
    Range run{t, t};
    while (run.end < end && tokens[run.end] == tokens[t]) ++run.end;
    return run;
  }

  // Leaves in `limits` the step before which each word's tokens begin, and returns that from which the first's do.
  KERNEL int find_limits(Span<int> tokens, Span<int> word_steps, Span<int> limits) const {
    const int count = int(limits.size()), end = int(tokens.size()) - 1;
    if (rules.marks_word_ends) {
      for (int word = 0; word < count; ++word) limits[word] = word_steps[word];
      return 0;
    }
    int first = 0, num_starts = 0;
    bool is_between_words = true;
    limits[count - 1] = end;
    for (Range run = next_token(tokens, 0); run.size(); run = next_token(tokens, run.end)) {
      const bool is_silent = rules.is(tokens[run.begin], kSilent);
      if (!is_silent && (is_between_words || rules.is(tokens[run.begin], kStartsWord))) {
        if (num_starts == 0) first = run.begin;
        else if (num_starts <= count) limits[num_starts - 1] = run.begin;
        ++num_starts;
      }
      is_between_words = is_silent;
    }
    if (num_starts == count || num_starts == count + 1) return first;  // One more where speech stops within a word.
    // The tokens do not show where words begin. Such graphs name a word as early as they can.
    for (int word = 1; word < count; ++word) limits[word - 1] = larger(word_steps[word] - 1, 0);
    limits[count - 1] = end;
    return 0;
  }

  KERNEL void time_words(int64 utterance, int count) const {
    const Span<int> tokens = paths.by_step(paths.tokens, utterance);
    const Span<const int> frames = paths.by_step(paths.frames, utterance);
    const Span<float> scores = paths.by_step(paths.token_scores, utterance);
    const Span<int> limits = paths.by_word(ends, utterance).slice(0, count);  // Each is read before its end is written.
    Range run = next_token(tokens, find_limits(tokens, paths.by_word(paths.word_steps, utterance), limits));
    for (int word = 0; word < count; ++word) {
      Range spoken{limits[word], limits[word]};
      float lowest = 0;
      for (; run.size() && run.begin < limits[word]; run = next_token(tokens, run.end)) {
        if (rules.is(tokens[run.begin], kSilent)) continue;
        spoken = {smaller(spoken.begin, run.begin), run.end};
        float peak = -infinity();
        for (int t = run.begin; t < run.end; ++t) peak = larger(peak, scores[t]);
        lowest = smaller(lowest, peak);
      }
      paths.by_word(starts, utterance)[word] = frames[spoken.begin];
      paths.by_word(ends, utterance)[word] = frames[spoken.end];
      paths.by_word(weakest, utterance)[word] = lowest;
    }
  }
};
REGISTER(TimeWords);

}  // namespace fsa
