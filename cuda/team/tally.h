// Hands out places in a list that a team is filling, and then tells every worker how many there were, for one barrier.
// A kernel calls `prepare` once, and then has one tally open at a time.
#pragma once

#include "team/team.h"

namespace fsa {

#ifdef __CUDACC_RTC__
// Three counters take turns, so that one can be read, one added to and one cleared between the same two barriers.
class Tally {
 public:
  static KERNEL void prepare(Team& team) {
    if (team.rank < 3) counters()[team.rank] = 0;
    team.sync();
  }

  KERNEL explicit Tally(Team& team) : team_(team) {}

  KERNEL int next(int taken = 1) { return atomic_add(counters()[team_.tally_turn], taken); }

  // Closes the tally. A barrier.
  KERNEL int total() {
    team_.sync();
    const int turn = team_.tally_turn;
    if (team_.rank == 0) counters()[turn == 0 ? 2 : turn - 1] = 0;
    team_.tally_turn = turn == 2 ? 0 : turn + 1;
    return counters()[turn];
  }

 private:
  static KERNEL int* counters() {
    __shared__ int three[3];
    return three;
  }

  Team& team_;
};
#else
class Tally {
 public:
  static KERNEL void prepare(Team&) {}

  KERNEL explicit Tally(Team&) {}

  KERNEL int next(int taken = 1) { return atomic_add(count_, taken); }
  KERNEL int total() const { return count_; }

 private:
  int count_ = 0;
};
#endif

}  // namespace fsa
