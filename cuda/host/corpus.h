// A text as word ids: its sentences end to end, each between its marks.
#pragma once

#include "host/lines.h"
#include "host/word_ids.h"

namespace fsa::host {

enum Mark { kUnknownMark, kStartMark, kEndMark, kNumMarks };

class Corpus {
 public:
  using Spellings = std::vector<std::vector<int>>;  // [word][token]

  WordIds vocabulary;
  Buffer<int> text;
  int64_t num_sentences = 0;

  Corpus() {
    for (const char* mark : {"<unk>", "<s>", "</s>"}) vocabulary.find_or_add(mark);
  }

  // A sentence to a line, which may have its marks already.
  void read(std::string_view lines) {
    for (lines_.resume(lines); lines_.next(); text.push(kEndMark), ++num_sentences) {
      const size_t size = lines_.fields.size();
      if (int64(text.size()) + size + 2 >= kMaxElements) lines_.fail("the text has 2^31 words or more");
      text.push(kStartMark);
      for (size_t i = 0; i < size; ++i) {
        const int word = id_of(lines_.fields[i]);
        if (word != kStartMark && word != kEndMark) text.push(word);
        else if (i != (word == kStartMark ? 0 : size - 1))
          lines_.fail(Lines::quote(lines_.fields[i]) +
                      " stands within a sentence; put each sentence on a line of its own");
      }
    }
  }

  // Puts each word's tokens in its place.
  void spell(const Spellings& spellings) {
    const Buffer<int> words(std::move(text));
    for (int i = 0; i < words.size(); ++i) {
      if (i % 65536 == 0) interruption_point();
      for (int token : spellings[words[i]]) text.push(token);
    }
  }

 private:
  // As in an ARPA file, the sentence marks may be in upper case.
  int id_of(std::string_view word) {
    return word == "<S>" ? kStartMark : word == "</S>" ? kEndMark : vocabulary.find_or_add(word);
  }

  Lines lines_{"", false};
};

}  // namespace fsa::host
