// Batched questions to a language model.
#pragma once

#include "words/ngram_hashes.h"
#include "words/ngram_trie.h"

namespace fsa {

constexpr float kUnlistedScore = -230.25851f;  // A probability of 1e-100, as in KenLM.

// `advance`, with `unknown_word` for a word that the model lacks.
template <class Model>
KERNEL auto advance_by_any(const Model& model, const typename Model::State& state, int word, int unknown_word) {
  word = model.has(word) ? word : unknown_word;
  auto next = model.advance(state, word);
  if (!model.has(word)) next.score += kUnlistedScore;
  return next;
}

// Advances each state by one word.
template <class Model>
struct AdvanceStates {
  Model model;
  Span<const int> states;  // [item][field]
  Span<const int> words;  // [item]
  int unknown_word;
  Span<float> scores;  // [item]
  Span<int> next_states;  // [item][field]

  KERNEL void operator()(Team& team) const {
    EACH_ITEM(i, words.size()) {
      const auto next = advance_by_any(model, load_state<typename Model::State>(states, i), words[i], unknown_word);
      scores[i] = next.score;
      store_state(next_states, i, next.state);
    }
  }
};
REGISTER(AdvanceStates<NgramTrie>);
REGISTER(AdvanceStates<NgramHashes>);

// Scores each word of each sentence. A worker takes a whole sentence.
template <class Model>
struct ScoreSentences {
  Model model;
  Span<const int> splits;  // [sentence + 1]
  Span<const int> words;  // [sentence][word]
  int unknown_word;
  int begins;  // Whether a sentence follows <s>.
  Span<float> scores;  // [sentence][word]

  KERNEL void operator()(Team& team) const {
    EACH_ITEM(sentence, splits.size() - 1) {
      typename Model::State state = begins ? model.begin() : model.empty();
      for (int i = splits[sentence]; i < splits[sentence + 1]; ++i) {
        const auto next = advance_by_any(model, state, words[i], unknown_word);
        scores[i] = next.score, state = next.state;
      }
    }
  }
};
REGISTER(ScoreSentences<NgramTrie>);
REGISTER(ScoreSentences<NgramHashes>);

// Scores every word after each state. A team takes a whole state. Most words only back off to their unigrams.
template <class Model>
struct ScoreNextWords {
  Model model;
  Span<const int> states;  // [item][field]
  Span<float> scores;  // [item][word]

  KERNEL void operator()(Team& team) const {
    for (int64 item = team.index; item < scores.size() / model.num_words; item += team.count) {
      interruption_point();
      const auto state = load_state<typename Model::State>(states, item);
      const Span<float> row = scores.row(item, model.num_words);
      const float backoff = model.advance(state, -1).score;
      EACH(word, row.size()) row[word] = sound_score(backoff + model.unigram(int(word)));
      model.each_follower(team, state, [&](int word) { row[word] = model.advance(state, word).score; });
    }
  }
};
REGISTER(ScoreNextWords<NgramTrie>);
REGISTER(ScoreNextWords<NgramHashes>);

}  // namespace fsa
