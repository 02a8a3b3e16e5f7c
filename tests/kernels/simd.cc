// `simd_exp` and `simd_log` in a dispatched kernel, as a library for ctypes.
#include "team/simd.h"

namespace fsa {

struct ExpAndLog {
  Span<const float> in;
  Span<float> exps;
  Span<float> logs;

  KERNEL void operator()(Team& team) const {
    EACH_SIMD(i, in.size()) exps[i] = simd_exp(in[i]);
    EACH_SIMD(i, in.size()) logs[i] = simd_log(in[i]);
  }
};
REGISTER_SIMD(ExpAndLog);

}  // namespace fsa

extern "C" void exp_and_log(const float* in, float* exps, float* logs, int count) {
  const fsa::ExpAndLog kernel{{in, count}, {exps, count}, {logs, count}};
  std::atomic<bool> stopped = false;
  fsa::Watch watch(stopped, nullptr);
  fsa::kernel_table().at("ExpAndLog").run(&kernel, 1, 1);
}
