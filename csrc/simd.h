// Portable vectors, on the vector extensions of GCC and Clang. Operators work lane by lane, scalars
// broadcast, comparisons give IVec masks, and `mask ? a : b` selects.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define PYVOX_INLINE inline __attribute__((always_inline))
#define PYVOX_UNROLL _Pragma("GCC unroll 32")

namespace pyvox::PYVOX_ISA {

// PYVOX_LANES tests the logic of wide vectors on a processor that lacks them.
#if defined(PYVOX_LANES)
constexpr int kLanes = PYVOX_LANES;
#elif defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

template <class T, int N>
struct VectorOf {
    typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N>
using Vector = typename VectorOf<T, N>::type;

using Vec = Vector<float, kLanes>;
using IVec = Vector<int32_t, kLanes>;

template <class V = Vec, class T>
PYVOX_INLINE V load(const T* source) {
    V value;
    std::memcpy(&value, source, sizeof value);
    return value;
}

template <class V, class T>
PYVOX_INLINE void store(T* target, V value) {
    std::memcpy(target, &value, sizeof value);
}

template <class V = Vec, class T>
PYVOX_INLINE V splat(T value) {
    return value - V{};
}

template <class V = Vec>
PYVOX_INLINE V iota() {
    V value{};
    for (size_t lane = 0; lane < sizeof value / sizeof value[0]; ++lane) value[lane] = lane;
    return value;
}

// Both return `b` when `a` is NaN.
template <class V>
PYVOX_INLINE V min(V a, V b) {
    return a < b ? a : b;
}
template <class V>
PYVOX_INLINE V max(V a, V b) {
    return a > b ? a : b;
}

// GCC would compare and blend when one side is a constant.
#if defined(__AVX512F__) && !defined(PYVOX_LANES)
PYVOX_INLINE Vec min(Vec a, Vec b) { return _mm512_min_ps(a, b); }
PYVOX_INLINE Vec max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
#elif defined(__AVX2__) && !defined(PYVOX_LANES)
PYVOX_INLINE Vec min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
PYVOX_INLINE Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
#endif

// NaN becomes `low`, so a clamped coordinate is always safe to index with.
template <class V>
PYVOX_INLINE V clamp(V value, V low, V high) {
    return min(max(value, low), high);
}

PYVOX_INLINE Vec abs(Vec value) { return (Vec)((IVec)value & 0x7fffffff); }
PYVOX_INLINE IVec to_int(Vec value) { return __builtin_convertvector(value, IVec); }
PYVOX_INLINE Vec to_float(IVec value) { return __builtin_convertvector(value, Vec); }

template <class V>
PYVOX_INLINE V sqrt(V value) {
    for (size_t lane = 0; lane < sizeof value / sizeof value[0]; ++lane) {
        if constexpr (sizeof value[0] == 4)
            value[lane] = __builtin_sqrtf(value[lane]);
        else
            value[lane] = __builtin_sqrt(value[lane]);
    }
    return value;
}

// Bit i is set if lane i of the mask is.
template <class M>
PYVOX_INLINE uint32_t bits(M mask) {
    constexpr size_t lanes = sizeof mask / sizeof mask[0];
#if defined(__AVX512DQ__)
    if constexpr (sizeof mask == 64 && lanes == 16) return _mm512_movepi32_mask((__m512i)mask);
    if constexpr (sizeof mask == 64 && lanes == 8) return _mm512_movepi64_mask((__m512i)mask);
#endif
#if defined(__AVX2__)
    if constexpr (sizeof mask == 32 && lanes == 8) return _mm256_movemask_ps((__m256)mask);
    if constexpr (sizeof mask == 32 && lanes == 4) return _mm256_movemask_pd((__m256d)mask);
#endif
#if defined(__SSE2__)
    if constexpr (sizeof mask == 16 && lanes == 4) return _mm_movemask_ps((__m128)mask);
#endif
    uint32_t result = 0;
    for (size_t lane = 0; lane < lanes; ++lane) result |= uint32_t(mask[lane] & 1) << lane;
    return result;
}

template <class M>
PYVOX_INLINE bool any(M mask) {
    return bits(mask) != 0;
}

template <class V>
PYVOX_INLINE auto sum(V value) {
    auto total = value[0];
    for (size_t lane = 1; lane < sizeof value / sizeof value[0]; ++lane) total += value[lane];
    return total;
}

// e^x = power * (1 + rest), kept apart so that 1 - e^x stays accurate near 0.
struct Exponential {
    Vec power, rest;
    PYVOX_INLINE Vec value() const { return power * rest + power; }
    PYVOX_INLINE Vec complement() const { return (1.0f - power) - power * rest; }
};

// For x <= 88. Exactly 0 below about -87.7; NaN stays NaN. Relative error under 2e-6.
PYVOX_INLINE Exponential exponential(Vec x) {
    constexpr float kRounder = 12582912.0f + 127.0f;  // Leaves the biased exponent in the low bits.
    x = max(splat(-88.0f), x);
    const Vec shifted = x * 1.44269504f + kRounder;
    const Vec r = x - (shifted - kRounder) * 0.693147181f;
    const Vec tail = ((r * 0.00835720f + 0.04183380f) * r + 0.16666631f) * r + 0.49999749f;
    return {(Vec)((Vector<uint32_t, kLanes>)shifted << 23), tail * (r * r) + r};
}

PYVOX_INLINE Vec exp(Vec x) { return exponential(x).value(); }

// log(1 + x) for x in [0, 1]. Relative error under 2e-6.
PYVOX_INLINE Vec log1p_unit(Vec x) {
    const Vec square = x * x;
    const Vec high =
        (square * 0.013814384f + (x * -0.065407412f + 0.148084719f)) * square + (x * -0.234434196f + 0.330948513f);
    return (high * square + (x * -0.499856626f + 0.999998541f)) * x;
}

PYVOX_INLINE Vec sigmoid(Vec x) {
    const Vec small = exp(-abs(x));
    return (x > 0.0f ? splat(1.0f) : small) / (1.0f + small);
}

// Denormal numbers are a hundred times slower on x86, and no result here depends on them.
class FlushDenormals {
#if defined(__SSE2__)
    const unsigned saved_ = _mm_getcsr();

  public:
    FlushDenormals() { _mm_setcsr(saved_ | 0x8040); }
    ~FlushDenormals() { _mm_setcsr(saved_); }
#endif
};

}  // namespace pyvox::PYVOX_ISA
