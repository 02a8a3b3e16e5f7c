#pragma once

#include <cmath>
#include <cstring>
#include <tuple>

#include "host/automaton.h"
#include "host/distances.h"
#include "host/id_table.h"

namespace fsa::host {

// Weighted subset construction over connected automata.
//
// An output state is a set of input states. Each has a residual, the score that its best path has
// not yet given to an output arc, and a backlog, the arcs of that path whose attributes have not
// been. An output arc takes the score and the start of the backlog that all members share.
// In the log semiring a residual sums all the paths to its state, and the backlog follows the largest term.
class Determinization {
 public:
  Builder out;
  Buffer<double> scores;  // [arc]
  Rows arc_map;  // [arc][input arc whose attributes it carries]

  // `carried[arc]` is -1 for an arc with no attributes, or else the first arc with the same ones.
  // With `limits_work`, it also gives up on an automaton whose subsets far outgrow its arcs.
  Determinization(const int* carried, bool push_log_sums, bool log_semiring, int64_t max_arcs, bool limits_work)
      : carried_(carried), push_log_sums_(push_log_sums), log_semiring_(log_semiring), limits_work_(limits_work),
        budget_{max_arcs, "determinize", "prune the input"} {}

  void add(const Automaton& fsa) {
    in_ = fsa;
    set_limits();
    members_.truncate(0), backlogs_.truncate(0), subset_ends_.truncate(0);
    ids_ = {};
    if (fsa.num_states) {
      members_.push({0, 0, 0.0});
      intern(0);
    }
    for (int subset = 0; subset < subset_ends_.size(); ++subset) {
      expand(subset);
      out.end_state();
    }
    out.end_automaton();
  }

 private:
  // Residuals that round to the same multiple of 2^-16 count as equal, or cycles might never close.
  static constexpr double kResolution = 65536;

  static constexpr int64_t kMembersPerArc = 4, kFreeMembers = 1 << 20;  // As memory counts against the budget.

  struct Member {
    int state;
    int backlog_end;  // Its backlog begins where that of the member before it ends.
    double residual;
  };

  struct Move {
    unsigned label;
    int dest, member, arc;
    double score;
  };

  int subset_begin(int subset) const { return subset ? subset_ends_[subset - 1] : 0; }
  int backlog_begin(int member) const { return member ? members_[member - 1].backlog_end : 0; }
  int backlog_size(int member) const { return members_[member].backlog_end - backlog_begin(member); }

  // The backlog of a move is its member's, followed by its own arc.
  int backlog_size(const Move& move) const { return backlog_size(move.member) + (carried_[move.arc] >= 0); }
  int backlog_at(const Move& move, int i) const {
    return i < backlog_size(move.member) ? backlogs_[backlog_begin(move.member) + i] : carried_[move.arc];
  }

  void expand(int subset) {
    moves_.clear();
    for (int member = subset_begin(subset); member < subset_ends_[subset]; ++member) {
      const Member from = members_[member];
      for (int arc = in_.begin(from.state); arc < in_.end(from.state); ++arc)
        if (in_.scores[arc] > -INFINITY)
          moves_.push_back({unsigned(in_.labels[arc]), in_.dests[arc], member, arc, from.residual + in_.scores[arc]});
    }
    std::sort(moves_.begin(), moves_.end(), [](const Move& a, const Move& b) {
      return std::tie(a.label, a.dest, b.score, a.arc) < std::tie(b.label, b.dest, a.score, b.arc);
    });
    size_t kept = 0;
    for (const Move& move : moves_) {
      Move* const last = kept ? &moves_[kept - 1] : nullptr;
      if (!last || last->label != move.label || last->dest != move.dest) moves_[kept++] = move;
      else if (log_semiring_) last->score = log_add(last->score, move.score);
    }
    moves_.resize(kept);
    for (size_t begin = 0, end = 0; begin < moves_.size(); begin = end) {
      while (end < moves_.size() && moves_[end].label == moves_[begin].label) ++end;
      add_arc(moves_.data() + begin, moves_.data() + end);
    }
  }

  void add_arc(const Move* begin, const Move* end) {
    double score = -INFINITY;
    int shared = backlog_size(*begin);
    for (const Move* move = begin; move < end; ++move) {
      score = std::max(score, move->score);
      shared = std::min(shared, backlog_size(*move));
      for (int i = 0; i < shared; ++i)
        if (backlog_at(*move, i) != backlog_at(*begin, i)) shared = i;
    }
    if (push_log_sums_) {
      double sum = 0;
      for (const Move* move = begin; move < end; ++move) sum += std::exp(move->score - score);
      score += std::log(sum);
    }
    budget_.check(int64_t(scores.size()) + 1);
    scores.push(score);
    for (int i = 0; i < shared; ++i) arc_map.values.push(backlog_at(*begin, i));
    arc_map.end_row();

    const int label = int(begin->label), first_member = members_.size();
    if (label == -1) return out.add_arc(-1, label);
    for (const Move* move = begin; move < end; ++move) {
      for (int i = shared; i < backlog_size(*move); ++i) backlogs_.push(backlog_at(*move, i));
      members_.push({move->dest, backlogs_.size(), move->score - score});
      check_limits(members_.size() - 1);
    }
    out.add_arc(intern(first_member), label);
  }

  // Numbers the subset made of the members from `first` on, which are dropped if it is not new.
  int intern(int first) {
    uint64_t hash = 0;
    for (int member = first; member < members_.size(); ++member) {
      const double residual = rounded(member);
      uint64_t bits;
      std::memcpy(&bits, &residual, sizeof(bits));
      hash = mix(mix(hash, members_[member].state), bits ^ (bits >> 32));
    }
    for (int i = backlog_begin(first); i < backlogs_.size(); ++i) hash = mix(hash, backlogs_[i]);
    const int id = ids_.find_or_add(hash, subset_ends_.size(), [&](int other) { return equals(other, first); });
    if (id == subset_ends_.size()) {
      subset_ends_.push(members_.size());
    } else {
      backlogs_.truncate(backlog_begin(first));
      members_.truncate(first);
    }
    return id;
  }

  double rounded(int member) const { return std::floor(members_[member].residual * kResolution + 0.5); }

  bool equals(int subset, int first) const {
    if (subset_ends_[subset] - subset_begin(subset) != members_.size() - first) return false;
    for (int a = subset_begin(subset), b = first; b < members_.size(); ++a, ++b) {
      if (members_[a].state != members_[b].state || rounded(a) != rounded(b)) return false;
      const int* const backlogs = backlogs_.data();
      if (!std::equal(backlogs + backlog_begin(a), backlogs + members_[a].backlog_end, backlogs + backlog_begin(b),
                      backlogs + members_[b].backlog_end))
        return false;
    }
    return true;
  }

  // Two paths that read the same labels repeat a pair of states within states^2 arcs. If they have
  // drifted further apart than that many arcs allow, they go round cycles that differ.
  void set_limits() {
    double lowest = 0, highest = 0;
    for (int arc = in_.begin(0); arc < in_.begin(in_.num_states); ++arc) {
      if (std::isnan(in_.scores[arc]) || in_.scores[arc] == INFINITY)
        throw std::invalid_argument("determinize: the score of arc " + std::to_string(arc) + " is NaN or +inf");
      if (in_.scores[arc] > -INFINITY) lowest = std::min(lowest, in_.scores[arc]);
      highest = std::max(highest, in_.scores[arc]);
    }
    max_backlog_ = double(in_.num_states) * in_.num_states;
    if (log_semiring_) highest += std::log1p(in_.begin(in_.num_states) - in_.begin(0));
    min_residual_ = -max_backlog_ * (highest - lowest) - std::log(in_.num_states + 1.0);
    max_work_ = (int64_t(1) << 24) + 32 * int64_t(in_.begin(in_.num_states) - in_.begin(0));
  }

  void check_limits(int member) const {
    const auto fail = [](const std::string& why) { throw std::runtime_error("cannot determinize: " + why); };
    if (members_[member].residual < min_residual_)
      fail("two cycles read the same labels with different scores (the twins property fails)");
    if (backlog_size(member) > max_backlog_)
      fail("two cycles read the same labels with different attributes (the twins property fails)");
    const int64_t held = int64_t(members_.size()) + backlogs_.size() / 4;
    if (limits_work_ && held + (out.dests.size() - arcs_before()) / 2 > max_work_)
      fail("stopped at " + std::to_string(subset_ends_.size()) + " states. The graph may have no deterministic " +
           "equivalent: add disambiguation symbols, prune it first, or pass max_arcs to go on");
    if (held > kMembersPerArc * budget_.max_arcs + kFreeMembers) budget_.check(held / kMembersPerArc);
  }

  int arcs_before() const { return out.arc_splits[out.state_splits[out.state_splits.size() - 1]]; }

  const int* const carried_;
  const bool push_log_sums_, log_semiring_, limits_work_;
  const Budget budget_;
  Automaton in_;
  Buffer<Member> members_;  // [subset][member], in order of state
  Buffer<int> backlogs_;  // [subset][member][arc]
  Buffer<int> subset_ends_;
  IdTable ids_;
  std::vector<Move> moves_;
  double max_backlog_, min_residual_;
  int64_t max_work_;
};

}  // namespace fsa::host
