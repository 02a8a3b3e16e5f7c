// Ctrl-C. Long loops on the host call `interruption_point()`, which throws once the call has been told to stop.
// Kernels own no memory, so they can be left at any point. A GPU's kernels run to their end.
#pragma once

#include "team/prelude.h"

#ifdef __CUDACC_RTC__
namespace fsa {
KERNEL void interruption_point() {}
}  // namespace fsa
#else
#include <time.h>

#include <atomic>
#include <utility>

namespace fsa {

struct Interrupted {};

// What a thread knows of the call that it works for. Only the caller's own thread asks whether to stop.
class Watch {
 public:
  Watch(std::atomic<bool>& stopped, bool (*should_stop)()) : stopped(stopped), should_stop_(should_stop) {}
  Watch(const Watch&) = delete;
  ~Watch() { current = outer_; }

  static inline thread_local Watch* current = nullptr;
  std::atomic<bool>& stopped;

  __attribute__((noinline)) bool is_stopped() {
    if (should_stop_ && !stopped.load(std::memory_order_relaxed)) {
      const int64 now = milliseconds();
      if (next_question_ && now >= next_question_ && should_stop_()) stopped = true;
      if (now >= next_question_) next_question_ = now + kMillisecondsBetweenQuestions;
    }
    return stopped.load(std::memory_order_relaxed);
  }

 private:
  static constexpr int kMillisecondsBetweenQuestions = 100;  // Each one waits for the GIL.

  static int64 milliseconds() {
    timespec time;
#ifdef CLOCK_MONOTONIC_COARSE
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
#else
    clock_gettime(CLOCK_MONOTONIC, &time);
#endif
    return time.tv_sec * 1000ll + time.tv_nsec / 1000000;
  }

  bool (*const should_stop_)();
  Watch* const outer_ = std::exchange(current, this);
  int64 next_question_ = 0;
};

inline void interruption_point() {
  if (Watch::current && Watch::current->is_stopped()) throw Interrupted();
}

}  // namespace fsa
#endif
