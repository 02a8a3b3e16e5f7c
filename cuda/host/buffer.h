#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>

#include "huge_pages.h"
#include "team/interrupts.h"

namespace fsa::host {

constexpr int64_t kMaxElements = INT32_MAX;

struct TooManyArcs : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// How many arcs an algorithm may make, or do the work of making.
struct Budget {
  int64_t max_arcs;
  const char *algorithm, *advice;

  void check(int64_t arcs) const {
    if (arcs <= max_arcs) return;
    throw TooManyArcs(std::string(algorithm) + " stopped at a size of " + std::to_string(arcs) +
                      " arcs, past max_arcs=" + std::to_string(max_arcs) + "; " + advice + ", or raise max_arcs");
  }
};

// A growing array of plain values. It grows with realloc, which moves large blocks by remapping
// them, so that unlike a vector it never holds two copies; and NumPy can take over its memory.
template <class T, class Size = int>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)),
        capacity_(std::exchange(other.capacity_, 0)) {}
  ~Buffer() { std::free(data_); }

  Size size() const { return Size(size_); }
  T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }
  void truncate(Size size) { size_ = size; }

  void resize(Size size, T filler) {
    while (size_ < size) push(filler);
    size_ = size;
  }

  void push(T value) {
    if (size_ == capacity_) grow();
    data_[size_++] = value;
  }

  // The caller frees the memory.
  T* release() {
    size_ = capacity_ = 0;
    return std::exchange(data_, nullptr);
  }

 private:
  __attribute__((noinline)) void grow() {
    constexpr int64_t kLimit = std::numeric_limits<Size>::max();
    if (size_ == kLimit)
      throw std::runtime_error("the result has more than " + std::to_string(kLimit) + " elements, which is the limit");
    const int64_t capacity = std::min(kLimit, capacity_ + capacity_ / 2 + 16);
    T* const data = static_cast<T*>(std::realloc(data_, capacity * sizeof(T)));
    if (!data) throw std::bad_alloc();
    prefer_huge_pages(data, capacity * sizeof(T));
    data_ = data;
    capacity_ = capacity;
  }

  T* data_ = nullptr;
  int64_t size_ = 0, capacity_ = 0;
};

// Rows of integers, built one row at a time.
struct Rows {
  Buffer<int> splits, values;

  Rows() { splits.push(0); }
  void end_row() { splits.push(values.size()); }
};

}  // namespace fsa::host
