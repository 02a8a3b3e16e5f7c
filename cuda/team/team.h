// A team is a group of workers that run one kernel together. Both builds give the same interface:
//
//   index, count        which team this is, and how many were launched
//   lane                a number that no team running at the same time has: it picks scratch memory
//   rank, size          which worker this is, and how many the team has
//   sync()              a barrier; writes before it are seen by the whole team after it
//   reduce(x, op)       op over every worker's x, returned to all; also a barrier
//   scan(x, total)      the sum of x over lower ranks, and over all in `total`; also a barrier
//   SHARED(T, name)     one uninitialized T for the team; once in a kernel, and it may be large
//   parked(team, x)     x, which all workers have, where it takes no registers; a barrier. Once for each type.
//   interruption_point()  lets Ctrl-C end a long loop; `each_arc`, `each_range` and `take` call it
//   atomic_*            atomic within the team only, since the host makes them plain operations
//
// A kernel is a struct. Its leading fields, one to a line, are its arguments: the launcher reads
// their names and types from this text. `operator()(Team&)` is its body, and REGISTER lists each
// instantiation.
#pragma once

#include "team/interrupts.h"
#include "team/prelude.h"

#ifdef __CUDACC_RTC__
#include "team/cuda_team.h"
#define REGISTER(...)
#else
#include "team/host_team.h"
#include "team/registry.h"
#endif

// Shares [begin, end) among the workers of `crew`. No barrier follows.
#define EACH_IN(crew, i, begin, end) \
  for (int64 i = int64(begin) + (crew).rank, i##_end = (end); i < i##_end; i += (crew).size)

#define EACH(i, count) EACH_IN(team, i, 0, count)

// Flat work: shares [0, count) among all the workers of all the teams.
#define EACH_ITEM(i, count) \
  EACH_IN(team, i, share_begin(team, team.index, count), share_begin(team, team.index + 1, count))

namespace fsa {

KERNEL int64 share_begin(const Team& team, int index, int64 count) {
  return smaller(count, (count + team.count - 1) / team.count * index);
}

}  // namespace fsa
