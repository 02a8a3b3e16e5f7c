#pragma once

#include <pybind11/pybind11.h>

#include "team/interrupts.h"

namespace fsa {

inline unsigned long main_thread;  // The only one on which Python runs signal handlers.

// Runs `work` with the GIL released. If a signal's handler raises meanwhile, the work stops and that is raised.
template <class Work>
auto without_gil(Work work) {
  bool (*const handler_raises)() = [] {
    pybind11::gil_scoped_acquire held;
    return PyErr_CheckSignals() != 0;
  };
  std::atomic<bool> stopped = false;
  Watch watch(stopped, PyThread_get_thread_ident() == main_thread ? handler_raises : nullptr);
  try {
    pybind11::gil_scoped_release released;
    return work();
  } catch (const Interrupted&) {
    throw pybind11::error_already_set();
  }
}

}  // namespace fsa
