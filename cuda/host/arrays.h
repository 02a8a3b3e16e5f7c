// Arrays on their way to and from NumPy.
#pragma once

#include <pybind11/numpy.h>

#include <optional>
#include <string_view>

#include "host/automaton.h"

namespace fsa::host {

namespace py = pybind11;

using Ints = py::array_t<int, py::array::c_style>;
using Floats = py::array_t<float, py::array::c_style>;
using Doubles = py::array_t<double, py::array::c_style>;

struct Batch {
  Ints state_splits, arc_splits, dests, labels;
  std::optional<Doubles> scores;

  int size() const { return int(state_splits.size()) - 1; }
  Automaton operator[](int fsa) const {
    const int* const states = state_splits.data() + fsa;
    return {states[1] - states[0], arc_splits.data() + states[0], dests.data(), labels.data(),
            scores ? scores->data() : nullptr};
  }
};

// An array that takes over the buffer's memory.
template <class T, class Size>
py::array_t<T> give(Buffer<T, Size>& buffer) {
  const py::ssize_t size = buffer.size();
  if (size == 0) return py::array_t<T>(0);
  T* const data = buffer.release();
  return py::array_t<T>(size, data, py::capsule(data, [](void* memory) { std::free(memory); }));
}

inline py::tuple give(Builder& out) {
  return py::make_tuple(give(out.state_splits), give(out.arc_splits), give(out.dests), give(out.labels));
}

inline std::string_view bytes_of(const py::buffer& buffer) {
  const py::buffer_info info = buffer.request();
  return {static_cast<const char*>(info.ptr), size_t(info.size)};
}

}  // namespace fsa::host
