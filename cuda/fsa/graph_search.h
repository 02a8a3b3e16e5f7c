// A graph as the space of a beam search. Its inner loop scores the arcs that leave a layer's tokens.
#pragma once

#include "fsa/beam_search.h"
#include "fsa/hubs.h"
#include "team/simd.h"

#ifdef FSA_X86_HOST
#include <immintrin.h>
#endif

namespace fsa {

// Lists at least the arcs that arrive within `reach` of the best, in `candidates` as far as they fit.
template <class Score>
struct Expansion {
  Graph graph;
  Span<const int> labels, dests;  // [arc]
  Span<const Score> scores;  // [arc]
  Step step;
  Span<const Token> tokens;
  Span<Candidate> candidates;
  float reach;
  Hubs<Score>* hubs;

  // A barrier.
  KERNEL Listed run(Team& team) const {
    if constexpr (Team::size == 1) {
      const Listed listed = alone();
      // A loop of its own, so that many of these loads are in flight at once.
      if (listed.count <= candidates.size()) EACH(i, listed.count) candidates[i].dest = dests[candidates[i].arc];
      return listed;
    } else {
      return together(team);
    }
  }

 private:
  static constexpr int kLookAhead = 12;  // Tokens.

  struct Source { int begin, end, token; float score; };

  KERNEL Source source(int token) const {
    const Range arcs = graph.arcs(tokens[token].state);
    return {arcs.begin, arcs.end, token, tokens[token].score};
  }
  KERNEL float arrival(const Source& from, int arc) const {
    return from.score + float(scores[arc]) + step[labels[arc]];
  }

  // The team scores a round of arcs, and lists those that are within reach of the best so far.
  KERNEL Listed together(Team& team) const {
    constexpr int kHand = 4;
    Tally tally(team);
    float best = -infinity();
    const auto open = [&](int token) { return source(token); };
    deal_arcs<kHand, unsigned>(team, int(tokens.size()), open, [&](const auto& hand) {
      Candidate own[kHand];
      for (int k = 0; k < kHand; ++k) {
        const int arc = hand[k].arc;
        own[k] = {hand[k].source.token, arc, arrival(hand[k].source, arc), dests[arc]};
        best = Max()(best, own[k].score);
      }
      best = team.reduce(best, Max());
      const auto passes = [&](int k) { return hand[k].is_own & !(own[k].score < cutoff(best)); };
      int count = 0;
      for (int k = 0; k < kHand; ++k) count += passes(k);
      if (count == 0) return;
      int position = tally.next(count);
      if (position + int64(count) > candidates.size()) return;
      for (int k = 0; k < kHand; ++k)
        if (passes(k)) candidates[position++] = own[k];
    });
    return {tally.total(), best};
  }

  // For a lone worker. The arcs of a best token give a cut-off before the rest are looked at.
  KERNEL Listed alone() const {
    int leader = 0;
    while (leader + 1 < tokens.size() && tokens[leader].score < 0) ++leader;
    const Source leading = source(leader);
    float best = -infinity();
    for (int arc = leading.begin; arc < leading.end; ++arc) best = larger(best, arrival(leading, arc));
#ifdef FSA_X86_HOST
    if constexpr (sizeof(Score) == sizeof(float)) {
      if (vector_bits() == 512 && step.row.size()) return step.row.size() <= 32 ? wide<true>(best) : wide<false>(best);
    }
#endif
    int count = 0;
    float floor = cutoff(best);
    const Expansion self = *this;  // A copy, which no store can alias.
    for (int i = 0; i < self.tokens.size(); ++i) {
      self.fetch_ahead(i);
      const Source from = self.source(i);
      const auto offer = [&](int arc) {
        const float score = self.arrival(from, arc);
        if (score < floor) return;
        best = Max()(best, score), floor = self.cutoff(best);
        prefetch(self.dests.data + arc);
        if (count < self.candidates.size()) self.candidates[count] = {i, arc, score, 0};
        ++count;
      };
      if (self.hubs->template look_up<12>(self.step, {from.begin, from.end}, from.score, floor, offer)) continue;
      for (int arc = from.begin; arc < from.end; ++arc) offer(arc);
    }
    return {count, best};
  }

  KERNEL float cutoff(float best) const { return larger(kLowestFloat, best - reach); }

  KERNEL void fetch_ahead(int64 i) const {
    if (i + 2 * kLookAhead < tokens.size()) prefetch(&graph.splits[tokens[i + 2 * kLookAhead].state]);
    if (i + kLookAhead >= tokens.size()) return;
    const int arc = graph.splits[tokens[i + kLookAhead].state];
    prefetch(labels.data + arc);
    prefetch(scores.data + arc);
  }

#ifdef FSA_X86_HOST
  // The same with AVX-512, 16 arcs at a time: most states then take no branch on their degree or on an arc's fate.
  // With `kFewClasses` the frame is in two registers. The last step, with its label -1, does not come here.
  template <bool kFewClasses>
  __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,bmi2"), flatten, noinline))
  Listed wide(float best) const {
    constexpr int kBlock = 128;
    const Expansion self = *this;  // A copy, which no store can alias.
    const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    const __m512i num_classes = _mm512_set1_epi32(int(step.row.size()));
    const __m512 no_class = _mm512_set1_ps(-infinity());
    const unsigned classes = kFewClasses ? _bzhi_u32(~0u, step.row.size()) : 0;
    const __m512 low = _mm512_maskz_loadu_ps(classes, step.row.data);
    const __m512 high = classes >> 16 ? _mm512_maskz_loadu_ps(classes >> 16, step.row.data + 16) : low;
    int sources[kBlock + 16], arcs[kBlock + 16];
    float found[kBlock + 16];
    int64 size = 0, total = 0;
    const auto flush = [&] {
      const bool fits = total + size <= self.candidates.size();
      for (int k = 0; k < size; ++k) {
        best = Max()(best, found[k]);
        prefetch(self.dests.data + arcs[k]);
        if (fits) self.candidates[total + k] = {sources[k], arcs[k], found[k], 0};
      }
      total += size;
      size = 0;
    };
    for (int i = 0; i < smaller<int64>(kLookAhead, self.tokens.size()); ++i) self.fetch_ahead(i - kLookAhead);
    __m512 floor = _mm512_set1_ps(cutoff(best));
    for (int64 i = 0; i < self.tokens.size(); ++i) {
      self.fetch_ahead(i);
      const Source leaving = self.source(int(i));
      const auto offer = [&](int arc) {
        sources[size] = int(i), arcs[size] = arc, found[size] = self.arrival(leaving, arc);
        size += !(found[size] < self.cutoff(best));
        if (size == kBlock) flush();
      };
      const Range all{leaving.begin, leaving.end};
      if (self.hubs->template look_up<64>(self.step, all, leaving.score, self.cutoff(best), offer)) continue;
      for (int64 arc = leaving.begin; arc < leaving.end; arc += 16) {
        const __mmask16 own = _bzhi_u32(~0u, smaller<int64>(leaving.end - arc, 16));
        const __m512i label = _mm512_maskz_loadu_epi32(own, self.labels.data + arc);
        const __mmask16 known = _mm512_mask_cmplt_epu32_mask(own, label, num_classes);
        const __m512 acoustic =
            kFewClasses ? _mm512_mask_mov_ps(no_class, known, _mm512_permutex2var_ps(low, label, high))
                        : _mm512_mask_i32gather_ps(no_class, known, label, self.step.row.data, 4);
        const __m512 score = self.tokens[i].score + _mm512_maskz_loadu_ps(own, self.scores.data + arc) + acoustic;
        const __mmask16 passed = _mm512_mask_cmp_ps_mask(own, score, floor, _CMP_NLT_UQ);
        const __m512i numbers = _mm512_add_epi32(lanes, _mm512_set1_epi32(int(arc)));
        _mm512_storeu_si512(sources + size, _mm512_set1_epi32(int(i)));
        _mm512_storeu_si512(arcs + size, _mm512_mask_compress_epi32(numbers, passed, numbers));
        _mm512_storeu_ps(found + size, _mm512_mask_compress_ps(score, passed, score));
        size += __builtin_popcount(passed);
        if (size < kBlock) continue;
        flush();
        floor = _mm512_set1_ps(self.cutoff(best));
      }
    }
    flush();
    return {int(total), best};
  }
#endif
};

// A state is the graph's own, and is its key in the table.
template <class Score>
struct GraphSpace {
  static constexpr bool kListsExactly = true;

  Graph graph;
  Span<const int> labels, dests;  // [arc]
  Span<const Score> scores;  // [arc]
  Span<Candidate> candidates;
  Hubs<Score>* hubs;

  KERNEL int num_states() const { return graph.num_states(); }
  KERNEL Closing closing(const Beams&) const { return {1000, infinity()}; }
  KERNEL int start(const History&) const { return 0; }
  KERNEL int final_state() const { return graph.final_state(); }

  KERNEL Listed expand(Team& team, Histogram&, const Step& step, const Frontier& layer, float reach) const {
    return Expansion<Score>{graph, labels, dests, scores, step, layer.tokens, candidates, reach, hubs}.run(team);
  }

  KERNEL auto claim(const Table<Slot>& table, int candidate, unsigned hash) const {
    return table.claim(candidates[candidate].dest, hash);
  }
  KERNEL int state_of(int key) const { return key; }
  KERNEL void keep(const History&, int, int key) const { prefetch(&graph.splits[key]); }
};

template <class Score>
struct BeamSearch {
  Searches searches;
  Span<const Score> scores;  // [arc] read in place of the batch's, so that a stream need not convert a whole graph

  KERNEL void operator()(Team& team) const {
    const Utterances& batch = searches.batch;
    Hubs<Score> hubs(batch.labels, scores);
    searches.run(team, [&](int utterance, Span<Candidate> candidates) {
      return GraphSpace<Score>{batch.graph(utterance), batch.labels, batch.graphs.dests, scores, candidates, &hubs};
    });
  }
};
REGISTER(BeamSearch<float>);
REGISTER(BeamSearch<double>);

}  // namespace fsa
