// The table of kernel instantiations in the host build.
#pragma once

#include <map>
#include <string>

namespace fsa {

struct KernelEntry {
  size_t argument_bytes;
  void (*run)(const void* arguments, int teams, int threads);
};

inline std::map<std::string, KernelEntry>& kernel_table() {
  static std::map<std::string, KernelEntry> table;
  return table;
}

template <class Kernel>
bool register_kernel(const char* name) {
  const auto run = [](const void* arguments, int teams, int threads) {
    Kernel kernel;
    memcpy(&kernel, arguments, sizeof(Kernel));
    run_teams(kernel, teams, threads);
  };
  return kernel_table().emplace(name, KernelEntry{sizeof(Kernel), run}).second;
}

}  // namespace fsa

#define FSA_JOIN(a, b) a##b
#define FSA_UNIQUE(prefix, number) FSA_JOIN(prefix, number)
#define REGISTER(...) \
  [[maybe_unused]] static const bool FSA_UNIQUE(registered_, __COUNTER__) = register_kernel<__VA_ARGS__>(#__VA_ARGS__)
