// Vector instructions on the host. A kernel that is listed with REGISTER_SIMD, in place of REGISTER, is
// compiled for AVX-512, for AVX2 and for the baseline, and runs as the best that the processor has. As
// in torch, ATEN_CPU_CAPABILITY=avx2 or =default lowers the choice. Only `fused` fuses a multiply-add.
//
// The compiler does the vectorising: write branch-free loops with EACH_SIMD, `simd_exp` and `simd_log`.
#pragma once

#include "team/team.h"

#ifdef __CUDACC_RTC__
#define SIMD_LOOP
#define UNROLLED _Pragma("unroll 4")
#define WHOLLY_UNROLLED _Pragma("unroll")
#else
#define SIMD_LOOP _Pragma("omp simd")
#define UNROLLED _Pragma("GCC unroll 4")
#define WHOLLY_UNROLLED _Pragma("GCC unroll 16")
#endif

// EACH, where no iteration reads or writes what another writes. That rules out a running sum.
#define EACH_SIMD(i, count) SIMD_LOOP for (int i = team.rank; i < int(count); i += team.size)

namespace fsa {

// a * b + c, rounded once. On x86 without AVX2 it is a slow call.
KERNEL float fused(float a, float b, float c) { return fmaf(a, b, c); }
KERNEL double fused(double a, double b, double c) { return fma(a, b, c); }

KERNEL double simd_exp(double x) { return exp(x); }
KERNEL double simd_log(double x) { return log(x); }

#ifdef __CUDACC_RTC__
KERNEL float simd_exp(float x) { return expf(x); }
KERNEL float simd_log(float x) { return logf(x); }
#else
// ln 2 in two parts. The first is so short that its product with an exponent is exact.
constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;

// Within 2 units in the last place; results below 1.2e-38 are 0. The polynomials are those of Cephes.
KERNEL float simd_exp(float x) {
  constexpr float kRounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves the nearest integer in the low bits.
  const float rounded = x * 1.44269504f + kRounder, twos = rounded - kRounder;
  const float r = x - twos * kLn2High - twos * kLn2Low, r2 = r * r;
  const float high = (1.9875691500e-4f * r + 1.3981999507e-3f) * r2 + (8.3334519073e-3f * r + 4.1665795894e-2f);
  const float near_one = (high * r2 + (1.6666665459e-1f * r + 5.0000001201e-1f)) * r2 + r + 1.0f;
  const float scaled = bit_cast<float>(bit_cast<unsigned>(near_one) + (bit_cast<unsigned>(rounded) << 23));
  const float bounded = x < 88.72283f ? scaled : x + infinity();  // NaN stays NaN.
  return x < -87.3365f ? 0.0f : bounded;
}

// Within 2 units in the last place. It is -inf at 0, and NaN below.
KERNEL float simd_log(float x) {
  constexpr unsigned kRootHalf = 0x3f3504f3;
  const bool is_subnormal = x < 1.17549435e-38f;
  const unsigned above = bit_cast<unsigned>(x * (is_subnormal ? 8388608.0f : 1.0f)) - kRootHalf;
  const float twos = float(int(above) >> 23) - (is_subnormal ? 23.0f : 0.0f);
  const float r = bit_cast<float>((above & 0x7fffff) + kRootHalf) - 1.0f, r2 = r * r, r4 = r2 * r2;
  const float high = (-1.1514610310e-1f * r + 1.1676998740e-1f) * r2 + (-1.2420140846e-1f * r + 1.4249322787e-1f);
  const float low = (-1.6668057665e-1f * r + 2.0000714765e-1f) * r2 + (-2.4999993993e-1f * r + 3.3333331174e-1f);
  const float tail = ((7.0376836292e-2f * r4 + high) * r4 + low) * r * r2;
  const float found = r + (tail + twos * kLn2Low - 0.5f * r2) + twos * kLn2High;
  const float bounded = x < infinity() ? found : x;  // NaN stays NaN.
  const float at_most_zero = x == 0 ? -infinity() : bit_cast<float>(0x7fc00000);
  return x <= 0 ? at_most_zero : bounded;
}
#endif

}  // namespace fsa

#if defined(__x86_64__) && !defined(__CUDACC_RTC__)
#define FSA_X86_HOST
#include <stdlib.h>

namespace fsa {

// The width of the vectors to use.
inline int vector_bits() {
  static const int bits = [] {
    const char* const limit = getenv("ATEN_CPU_CAPABILITY");
    const auto limited_to = [&](const char* name) { return limit && strcmp(limit, name) == 0; };
    if (limited_to("default") || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 128;
    const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return has_avx512 && !limited_to("avx2") ? 512 : 256;
  }();
  return bits;
}

template <class Kernel>
struct Dispatched : Kernel {
  __attribute__((flatten, noinline, target("fma,avx512f,avx512dq,avx512bw,avx512vl"))) void avx512(Team& team) const {
    Kernel{*this}(team);  // A copy, which no store can alias.
  }
  __attribute__((flatten, noinline, target("avx2,fma"))) void avx2(Team& team) const { Kernel{*this}(team); }

  void operator()(Team& team) const {
    const int bits = vector_bits();
    if (bits == 512) avx512(team);
    else if (bits == 256) avx2(team);
    else Kernel::operator()(team);
  }
};

}  // namespace fsa

#define REGISTER_SIMD(...)                                                  \
  [[maybe_unused]] static const bool FSA_UNIQUE(registered_, __COUNTER__) = \
      register_kernel<Dispatched<__VA_ARGS__>>(#__VA_ARGS__)
#else
#define REGISTER_SIMD(...) REGISTER(__VA_ARGS__)
#endif
