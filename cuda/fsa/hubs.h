// A *hub* is a state with many arcs: a unigram state, or any state of a CTC topology over word pieces. A network's
// output is peaky, so few of a frame's classes could bring even a hub's best arc within the beam. A lone worker looks
// those up, in place of trying every arc. That only saves time: it passes over no arc that would have been listed.
#pragma once

#include "fsa/frames.h"
#include "team/table.h"

namespace fsa {

template <class Score>
class Hubs {
 public:
  KERNEL Hubs(Span<const int> labels, Span<const Score> scores) : labels_(labels), scores_(scores) {}

  // Calls `visit(arc)` for at least those of a state's `arcs` that take a path of score `from` to `floor` or above.
  // Returns false, having called nothing, where the caller had better try them all: it can try `kArcsPerLookUp` in the
  // time that one class takes here.
  template <int kArcsPerLookUp, class Visit>
  KERNEL bool look_up(const Step& step, Range arcs, float from, float floor, Visit visit) {
    if (arcs.size() < kLeastArcs || step.row.size() == 0) return false;
    if (step.row.data != ranked_row_) rank_classes(step.row);
    const float bound = from + best_score(arcs);  // Rounding keeps order, so no arc's own sum is higher.
    if (!(bound < infinity())) return false;
    const int most = smaller(arcs.size() / kArcsPerLookUp, int(kRanked) - 1);
    if (!(bound + ranked_[most].score < floor)) return false;
    for (int i = 0; !(bound + ranked_[i].score < floor); ++i) {
      const Range own = labelled(labels_, arcs, ranked_[i].label);
      for (int arc = own.begin; arc < own.end; ++arc) visit(arc);
    }
    return true;
  }

 private:
  // A team of many workers tries every arc, and needs no room.
  static constexpr int kRanked = Team::size == 1 ? 33 : 1, kKnownBits = Team::size == 1 ? 12 : 0;
  static constexpr int kLeastArcs = 144;  // With fewer, as in graphs over characters, looking up was slower.

  struct Class { int label; float score; };
  struct Known { int first_arc; float best_score; };

  // Finds the best classes, best first. Places past the last class score -inf.
  KERNEL void rank_classes(Span<const float> row) {
    if (!ranked_row_) for (Known& known : known_) known.first_arc = -1;  // Not before a hub is met.
    ranked_row_ = row.data;
    for (Class& each : ranked_) each = {-1, -infinity()};
    for (int label = 0; label < row.size(); ++label) {
      int place = kRanked - 1;
      if (!(row[label] > ranked_[place].score)) continue;
      for (; place > 0 && row[label] > ranked_[place - 1].score; --place) ranked_[place] = ranked_[place - 1];
      ranked_[place] = {label, row[label]};
    }
  }

  // +inf where the arcs are not sorted by label; or where a score is NaN or +inf, which trying them all will report.
  KERNEL float best_score(Range arcs) {
    Known& known = known_[uint64(scattered(arcs.begin)) >> (32 - kKnownBits)];
    if (known.first_arc == arcs.begin) return known.best_score;
    float best = -infinity();
    int is_odd = 0;
    for (int arc = arcs.begin; arc < arcs.end; ++arc) best = larger(best, float(scores_[arc]));
    for (int arc = arcs.begin; arc < arcs.end; ++arc) is_odd |= scores_[arc] != scores_[arc];
    for (int arc = arcs.begin + 1; arc < arcs.end; ++arc) is_odd |= unsigned(labels_[arc - 1]) > unsigned(labels_[arc]);
    known = {arcs.begin, is_odd ? infinity() : best};
    return known.best_score;
  }

  Span<const int> labels_;  // [arc]
  Span<const Score> scores_;  // [arc]
  const float* ranked_row_ = nullptr;
  Class ranked_[kRanked];
  Known known_[1 << kKnownBits];  // The hubs met lately, by a hash of their first arc.
};

}  // namespace fsa
