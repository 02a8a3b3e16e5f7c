// Reads a lattice out of a transducer stream's log, without the hypotheses that lead nowhere. One team
// takes one stream. It goes from the last frame to the first, and so counts states and arcs from the end.
#pragma once

#include "fsa/transducer_streams.h"

namespace fsa {

struct RnntRequest {
  int num_frames;
  int num_advanced;
  int first_mark;
  int state_end;  // This and the next are where the lattice ends in the batch, once that is known.
  int arc_end;
};

struct RnntSizes {
  int outcome;
  int num_states;
  int num_arcs;
};

struct RnntArcs {
  Span<int> sources;  // Numbered across the batch.
  Span<int> dests;
  Span<int> labels;
  Span<int> arc_map;  // Into the stream's own graph, or -1.
  Span<float> log_probs;
  Span<int> cells;  // Into all the log-probs that were given, or -1.
};

class RnntReader {
 public:
  // With `out` empty it only counts; otherwise `sizes` is what it counted.
  KERNEL RnntReader(Team& team, const RnntStream& stream, RnntRequest request, RnntSizes sizes, Span<int> marks,
                    const RnntArcs& out)
      : team(team), stream_(stream), request_(request), sizes_(sizes), marks_(marks), out_(out) {}

  int num_states = 1, num_arcs = 0;  // So far, beginning with the final state.

  // Joins the record's hypotheses to the final state. False if a final arc's score is NaN or +inf.
  KERNEL bool finish(const RnntRecord& record, bool allow_partial) {
    constexpr int kEnds = 1, kSpoiled = 2;
    const int count = int(record.hypotheses.size());
    const auto arcs_of = [&](int64 i) { return stream_.arcs(record.hypotheses[i].state); };
    const auto ends = [&](int64 arc) {
      return stream_.dests[arc] == stream_.final_state() && stream_.score(arc) != -infinity();
    };
    int found = 0;
    each_range(team, count, arcs_of, [&](auto& crew, int64 i, Range arcs) {
      int endings = 0;
      EACH_IN(crew, arc, arcs.begin, arcs.end) {
        if (ends(arc)) ++endings, found |= stream_.score(arc) < infinity() ? kEnds : kSpoiled;
      }
      endings = crew.reduce(endings, Plus());
      if (crew.rank == 0) mark(record, i) = endings;
    });
    found = team.reduce(found, BitOr());
    const bool is_partial = allow_partial && !found;
    if (is_partial) EACH(i, count) mark(record, i) = 1;
    team.sync();
    // A hypothesis may have several final arcs, so its mark first counts them, and only then numbers it.
    num_arcs = pack<int>(
        team, Range{0, count}, 0, [&](int i, int&) { return mark(record, count - 1 - i); },
        [&](int i, int, int position) { mark(record, count - 1 - i) = position + 1; });
    num_states = pack<int>(
        team, Range{0, count}, num_states, [&](int i, int& first) { return (first = mark(record, count - 1 - i)) > 0; },
        [&](int i, int first, int state) {
          mark(record, count - 1 - i) = state;
          if (is_partial) return write(first - 1, state, 0, -1, -1, 0, -1);
          const Range arcs = arcs_of(count - 1 - i);
          for (int arc = arcs.end - 1, position = first - 1; arc >= arcs.begin; --arc)
            if (ends(arc)) write(position++, state, 0, -1, arc, 0, -1);
        });
    return !(found & kSpoiled);
  }

  // Adds the links into the live hypotheses of `later`, and their sources. `first_row` is that of the
  // frame's log-probs, or -1 where cells are not wanted.
  KERNEL void step_back(const RnntRecord& earlier, const RnntRecord& later, int first_row) {
    const int count = int(earlier.hypotheses.size()), num_links = int(later.links.size());
    EACH(i, count) mark(earlier, i) = 0;
    team.sync();
    EACH(i, num_links) if (mark(later, later.links[i].dest)) atomic_store(mark(earlier, later.links[i].source), 1);
    team.sync();
    num_states = pack<int>(
        team, Range{0, count}, num_states, [&](int i, int&) { return mark(earlier, count - 1 - i); },
        [&](int i, int, int state) { mark(earlier, count - 1 - i) = state; });
    num_arcs = pack<RnntLink>(
        team, Range{0, num_links}, num_arcs,
        [&](int i, RnntLink& link) { return link = later.links[num_links - 1 - i], mark(later, link.dest) > 0; },
        [&](int, RnntLink link, int position) {
          if (!is_writing()) return;
          const int label = link.arc >= 0 && stream_.reads_frame(link.arc) ? stream_.labels[link.arc] : 0;
          const int row = first_row + earlier.hypotheses[link.source].context;
          const int cell = first_row < 0 ? -1 : row * stream_.vocab_size + label;
          write(position, mark(earlier, link.source), mark(later, link.dest), label, link.arc, link.log_prob, cell);
        });
  }

 private:
  // A hypothesis's state, counted from the end, or 0 if it leads nowhere.
  KERNEL int& mark(const RnntRecord& record, int64 hypothesis) const {
    return marks_[request_.first_mark + record.first_hypothesis + hypothesis];
  }

  KERNEL bool is_writing() const { return out_.sources.size() > 0; }

  KERNEL void write(int position, int source, int dest, int label, int arc, float log_prob, int cell) const {
    if (!is_writing()) return;
    const int i = request_.arc_end - 1 - position;
    out_.sources[i] = request_.state_end - 1 - source;
    out_.dests[i] = sizes_.num_states - 1 - dest;
    out_.labels[i] = label, out_.arc_map[i] = arc, out_.log_probs[i] = log_prob, out_.cells[i] = cell;
  }

  Team& team;  // Named for EACH.
  const RnntStream stream_;
  const RnntRequest request_;
  const RnntSizes sizes_;
  const Span<int> marks_;
  const RnntArcs out_;
};

// Runs twice, to count and to fill.
struct RnntLattice {
  RnntStreams streams;
  Span<const RnntRequest> requests;  // [stream]
  int allow_partial;
  Span<const int> row_splits;  // [frame][stream] -> its rows of log-probs; or empty
  Span<int> marks;
  Span<RnntSizes> sizes;  // [stream]
  RnntArcs out;

  KERNEL void operator()(Team& team) const {
    const RnntSizes found = read(team);
    team.sync();  // Every worker has read the old sizes.
    if (team.rank == 0) sizes[team.index] = found;
  }

  KERNEL RnntSizes read(Team& team) const {
    const RnntStream stream = streams[team.index];
    const RnntRequest request = requests[team.index];
    RnntRecord later = stream.record(streams.cursors[team.index].record);
    for (int frame = request.num_advanced; frame > request.num_frames; --frame) later = stream.record(later.previous);
    RnntReader reader(team, stream, request, sizes[team.index], marks, out);
    if (!reader.finish(later, allow_partial)) return {kRnntBadGraphScore};
    if (reader.num_arcs == 0) return {kRnntDone};
    for (int frame = request.num_frames - 1; frame >= 0; --frame) {
      const RnntRecord earlier = stream.record(later.previous);
      int first_row = -1;
      if (row_splits.size()) {
        const int64 i = int64(frame) * team.count + team.index;
        first_row = row_splits[i];
        if (row_splits[i + 1] - first_row != earlier.num_contexts) return {kRnntBadRows};
      }
      reader.step_back(earlier, later, first_row);
      later = earlier;
    }
    return {kRnntDone, reader.num_states, reader.num_arcs};
  }
};
REGISTER(RnntLattice);

}  // namespace fsa
