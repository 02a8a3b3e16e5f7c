// The extension `ragged._native`. It includes nothing of torch: kernels get pointers and sizes.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "arguments.h"
#include "team/team.h"
#include "without_gil.h"

namespace py = pybind11;

namespace fsa {

namespace host {
void bind(py::module_& module);
void bind_ngrams(py::module_& module);
}  // namespace host

// Header name -> text. setup.py generates the definition from the headers that it compiles.
std::map<std::string, std::string> kernel_text();

}  // namespace fsa

PYBIND11_MODULE(_native, module) {
  fsa::main_thread = py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();

  // Recipes catch RuntimeError, shrink the problem and try again.
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      if (error) std::rethrow_exception(error);
    } catch (const std::bad_alloc&) {
      PyErr_SetString(PyExc_RuntimeError, "out of memory while building a graph; try a smaller one");
    }
  });

  py::class_<fsa::KernelEntry>(module, "HostKernel")
      .def_readonly("argument_bytes", &fsa::KernelEntry::argument_bytes)
      .def("__call__", [](const fsa::KernelEntry& kernel, std::string_view arguments, int teams, int threads) {
        if (arguments.size() != kernel.argument_bytes)
          throw std::logic_error("a kernel's arguments have the wrong size");
        fsa::without_gil([&] { kernel.run(arguments.data(), teams, threads); });
      });
  py::class_<fsa::Arguments>(module, "Arguments")
      .def(py::init<py::tuple>())
      .def_property_readonly("size", &fsa::Arguments::size)
      .def("pack", &fsa::Arguments::pack);
  module.def("host_kernels", [] { return fsa::kernel_table(); });
  module.def("kernel_text", &fsa::kernel_text);
  // glibc keeps what was freed in the middle of its heap, where it counts as the process's own.
  module.def("release_free_memory", [] {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
  });
  fsa::host::bind(module);
  fsa::host::bind_ngrams(module);
}
