// Checks a kernel's arguments and packs them as its struct, the same way for every build. Tensors
// are asked through their Python attributes. This runs for every tiny operation, hence C++.
#pragma once

#include <pybind11/pybind11.h>

#include <cstring>
#include <string>
#include <vector>

#include "huge_pages.h"

namespace fsa {

namespace py = pybind11;

class Arguments {
 public:
  // `fields` are the `Field`s of ragged/launch/signature.py.
  explicit Arguments(const py::tuple& fields) : fields_(lay_out(fields)) {}

  size_t size() const { return size_; }

  py::bytes pack(const py::dict& given, const py::object& device) const {
    std::string packed(size_, '\0');
    fill(fields_, given, device, packed.data());
    return packed;
  }

 private:
  struct Field {
    py::str name;
    char kind;
    size_t offset, item_bytes;
    py::object dtype;
    bool is_written;
    std::vector<Field> members;
  };

  size_t reserve(size_t bytes, size_t alignment) {
    size_ = (size_ + alignment - 1) / alignment * alignment + bytes;
    return size_ - bytes;
  }

  // Every struct holds a pointer or a 64-bit number, and so is aligned to 8 bytes.
  std::vector<Field> lay_out(const py::tuple& fields) {
    std::vector<Field> laid;
    reserve(0, 8);
    for (py::handle field : fields) {
      const char kind = field.attr("kind").cast<char>();
      const size_t bytes = field.attr("item_bytes").cast<size_t>();
      laid.push_back({field.attr("name"), kind, 0, bytes, field.attr("dtype"), field.attr("is_written").cast<bool>(), {}});
      if (kind == 's') laid.back().members = lay_out(field.attr("members"));
      else laid.back().offset = kind == 't' ? reserve(16, 8) : reserve(bytes, bytes);
    }
    reserve(0, 8);
    return laid;
  }

  template <class T>
  static void put(char* at, T value) { std::memcpy(at, &value, sizeof(T)); }

  void fill(const std::vector<Field>& fields, const py::dict& given, const py::object& device, char* packed) const {
    if (given.size() != fields.size()) throw py::type_error("a kernel was given the wrong number of arguments");
    for (const Field& field : fields) {
      const py::object value = given[field.name];
      char* const at = packed + field.offset;
      const bool wide = field.item_bytes == 8;
      if (field.kind == 's') fill(field.members, value, device, packed);
      else if (field.kind == 'i') wide ? put(at, value.cast<long long>()) : put(at, value.cast<int>());
      else if (field.kind == 'f') wide ? put(at, value.cast<double>()) : put(at, value.cast<float>());
      else if (!value.is_none()) put_tensor(field, value, device, at);
    }
  }

  void put_tensor(const Field& field, const py::object& tensor, const py::object& device, char* at) const {
    const auto text = [](const py::object& object) { return std::string(py::str(object)); };
    if (const py::object found = tensor.attr(device_); !found.equal(device))
      throw py::value_error("mixed devices: " + text(field.name) + " is on " + text(found) + ", and the rest on " +
                            text(device));
    if (!field.dtype.is_none() && !field.dtype.is(tensor.attr(dtype_)))
      throw py::type_error(text(field.name) + " must be " + text(field.dtype) + ", not " + text(tensor.attr(dtype_)));
    if (!call(tensor, is_contiguous_).cast<bool>()) throw py::value_error(text(field.name) + " must be contiguous");
    const auto address = call(tensor, data_ptr_).cast<uintptr_t>(), bytes = tensor.attr(nbytes_).cast<uintptr_t>();
    if (field.is_written && bytes >> 20 && tensor.attr("is_cpu").cast<bool>())
      prefer_huge_pages(reinterpret_cast<void*>(address), bytes);
    put(at, uint64_t(address));
    put(at + 8, uint64_t(bytes / field.item_bytes));
  }

  static py::object call(const py::object& tensor, const py::str& method) {
    PyObject* const result = PyObject_CallMethodNoArgs(tensor.ptr(), method.ptr());
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  static py::str interned(const char* name) { return py::reinterpret_steal<py::str>(PyUnicode_InternFromString(name)); }

  size_t size_ = 0;
  const std::vector<Field> fields_;
  const py::str device_ = interned("device"), dtype_ = interned("dtype"), nbytes_ = interned("nbytes");
  const py::str is_contiguous_ = interned("is_contiguous"), data_ptr_ = interned("data_ptr");
};

}  // namespace fsa
