// Moving data between "a lane per sample" and "a quad of channels per sample".
#pragma once

#include <algorithm>

#include "simd.h"

namespace pyvox::PYVOX_ISA {

using Quad = Vector<float, 4>;
using Duo = Vector<float, 2>;
using Wide = Vector<double, kLanes / 2>;

template <class V>
constexpr int kWidth = sizeof(V) / sizeof(float);

// Loads and stores an array's values from `first` on, without passing its end. Spare lanes repeat the last one.
template <class V>
PYVOX_INLINE V load_part(const float* array, int64_t first, int64_t size) {
    if (first + kWidth<V> <= size) return load<V>(array + first);
    V value{};
    PYVOX_UNROLL
    for (int lane = 0; lane < kWidth<V>; ++lane) value[lane] = array[std::min(first + lane, size - 1)];
    return value;
}

template <>
PYVOX_INLINE float load_part(const float* array, int64_t first, int64_t) {
    return array[first];
}

template <class V>
PYVOX_INLINE void store_part(float* array, int64_t first, int64_t size, V value) {
    if (first + kWidth<V> <= size) return store(array + first, value);
    PYVOX_UNROLL
    for (int lane = 0; lane < kWidth<V> - 1; ++lane)
        if (first + lane < size) array[first + lane] = value[lane];
}

// Loads and stores at most `count` lanes, `stride` floats apart.
PYVOX_INLINE Vec load_strided(const float* source, int64_t stride, int64_t count) {
    if (stride == 1) return load_part<Vec>(source, 0, count);
    Vec value{};
    PYVOX_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) value[lane] = source[std::min<int64_t>(lane, count - 1) * stride];
    return value;
}

PYVOX_INLINE void store_strided(float* target, int64_t stride, int64_t count, Vec value) {
    if (stride == 1) return store_part(target, 0, count, value);
    PYVOX_UNROLL
    for (int lane = 0; lane < kLanes; ++lane)
        if (lane < count) target[lane * stride] = value[lane];
}

template <class Pick, class V, size_t... Lane>
PYVOX_INLINE V shuffle_lanes(V a, V b, std::index_sequence<Lane...>) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, Pick::source(Lane, kWidth<V>)...);
#else
    return __builtin_shuffle(a, b, Vector<int32_t, kWidth<V>>{Pick::source(Lane, kWidth<V>)...});
#endif
}

// Lane i of the result is lane Pick::source(i, width) of a followed by b.
template <class Pick, class V>
PYVOX_INLINE V shuffle(V a, V b) {
    return shuffle_lanes<Pick>(a, b, std::make_index_sequence<kWidth<V>>{});
}

// The same choice within every quad: 0 to 3 are a's lanes, 4 to 7 are b's.
template <int... From>
struct InQuads {
    static constexpr int source(int lane, int width) {
        constexpr int from[] = {From...};
        return lane / 4 * 4 + from[lane % 4] % 4 + from[lane % 4] / 4 * width;
    }
};

// Transposes each 4x4 block.
template <class V>
PYVOX_INLINE void transpose_quads(V (&rows)[4]) {
    using Low = InQuads<0, 1, 4, 5>;
    using High = InQuads<2, 3, 6, 7>;
    using Even = InQuads<0, 2, 4, 6>;
    using Odd = InQuads<1, 3, 5, 7>;
    const V a = shuffle<Low>(rows[0], rows[1]), b = shuffle<High>(rows[0], rows[1]);
    const V c = shuffle<Low>(rows[2], rows[3]), d = shuffle<High>(rows[2], rows[3]);
    rows[0] = shuffle<Even>(a, c), rows[1] = shuffle<Odd>(a, c);
    rows[2] = shuffle<Even>(b, d), rows[3] = shuffle<Odd>(b, d);
}

// A vector's quads, `stride` floats apart in memory.
PYVOX_INLINE Vec load_quads(const float* source, [[maybe_unused]] int64_t stride) {
#if defined(__AVX512DQ__) && !defined(PYVOX_LANES)
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_loadu2_m128(source + stride, source)),
                              _mm256_loadu2_m128(source + 3 * stride, source + 2 * stride), 1);
#elif defined(__AVX2__) && !defined(PYVOX_LANES)
    return _mm256_loadu2_m128(source + stride, source);
#else
    Vec value;
    PYVOX_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) value[lane] = source[lane / 4 * stride + lane % 4];
    return value;
#endif
}

PYVOX_INLINE void store_quads(float* target, int64_t stride, Vec value) {
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(PYVOX_LANES)
    _mm256_storeu2_m128(target + stride, target, value);
#else
    PYVOX_UNROLL
    for (int i = 0; i < kLanes / 4; ++i)
        store(target + i * stride, load<Quad>(reinterpret_cast<const float*>(&value) + 4 * i));
#endif
}

template <int First, bool kLast>
struct EveryThird {
    static constexpr int source(int lane, int width) {
        const int from = 3 * lane + First;
        return from < 2 * width ? (kLast ? lane : from) : (kLast ? from - width : 0);
    }
};

// Lanes First, First + 3 and so on of three vectors in a row.
template <int First>
PYVOX_INLINE Vec every_third(const Vec (&parts)[3]) {
    return shuffle<EveryThird<First, true>>(shuffle<EveryThird<First, false>>(parts[0], parts[1]), parts[2]);
}

template <int Part, bool kLast>
struct Triples {
    static constexpr int source(int lane, int width) {
        const int at = Part * width + lane, axis = at % 3;
        return kLast ? (axis == 2 ? width + at / 3 : lane) : at / 3 + (axis == 1) * width;
    }
};

// x[0], y[0], z[0], x[1] and so on, for at most `count` lanes.
PYVOX_INLINE void store_triples(float* target, int count, Vec x, Vec y, Vec z) {
    const Vec parts[] = {shuffle<Triples<0, true>>(shuffle<Triples<0, false>>(x, y), z),
                         shuffle<Triples<1, true>>(shuffle<Triples<1, false>>(x, y), z),
                         shuffle<Triples<2, true>>(shuffle<Triples<2, false>>(x, y), z)};
    if (count < kLanes) return void(std::memcpy(target, parts, 3 * count * sizeof(float)));
    store(target, parts[0]), store(target + kLanes, parts[1]), store(target + 2 * kLanes, parts[2]);
}

struct PairsApart {
    static constexpr int source(int lane, int width) {
        return lane % (width / 2) / 2 * 4 + lane % 2 + lane / (width / 2) * 2;
    }
};

// `low` gets the first two lanes of each quad, and `high` the last two.
PYVOX_INLINE void widen_pairs(Vec value, Wide& low, Wide& high) {
    const auto both = __builtin_convertvector(shuffle<PairsApart>(value, value), Vector<double, kLanes>);
    PYVOX_UNROLL
    for (int lane = 0; lane < kLanes / 2; ++lane) low[lane] = both[lane], high[lane] = both[kLanes / 2 + lane];
}

template <int Parity>
struct EveryOtherQuad {
    static constexpr int source(int lane, int) { return (lane / 4 * 2 + Parity) * 4 + lane % 4; }
};

template <int Half>
struct ZipQuads {
    static constexpr int source(int lane, int width) {
        return lane / 4 % 2 * width + Half * width / 2 + lane / 8 * 4 + lane % 4;
    }
};

// An Octet is two quads. `kOctets` of them, quad by quad, make two Vecs: `left` and `right`.
constexpr int kOctets = kLanes / 4;

#if defined(__AVX2__)
using Octet = Vector<float, 8>;

PYVOX_INLINE void unzip(const Octet (&octets)[kOctets], Vec& left, Vec& right) {
#if defined(__AVX512DQ__)
    const Vec a = _mm512_insertf32x8(_mm512_castps256_ps512(octets[0]), octets[1], 1);
    const Vec b = _mm512_insertf32x8(_mm512_castps256_ps512(octets[2]), octets[3], 1);
#else
    const Vec a = load(octets), b = load(octets + kOctets / 2);
#endif
    left = shuffle<EveryOtherQuad<0>>(a, b), right = shuffle<EveryOtherQuad<1>>(a, b);
}

PYVOX_INLINE void zip(Vec left, Vec right, Octet (&octets)[kOctets]) {
    store(octets, shuffle<ZipQuads<0>>(left, right));
    store(octets + kOctets / 2, shuffle<ZipQuads<1>>(left, right));
}
#else
struct Octet {
    Quad left, right;
    PYVOX_INLINE Octet operator*(float factor) const { return {left * factor, right * factor}; }
    PYVOX_INLINE Octet operator+(Octet other) const { return {left + other.left, right + other.right}; }
};

PYVOX_INLINE void unzip(const Octet (&octets)[1], Vec& left, Vec& right) {
    left = octets[0].left, right = octets[0].right;
}

PYVOX_INLINE void zip(Vec left, Vec right, Octet (&octets)[1]) { octets[0] = {left, right}; }
#endif

// left[i] = base[offsets[i]] and right[i] = base[offsets[i] + 1], in half the loads of two gathers.
PYVOX_INLINE void gather_pairs(const float* base, const uint32_t* offsets, Vec& left, Vec& right) {
    Wide low, high;
    PYVOX_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
        low[i] = load<double>(base + offsets[i / 2 * 4 + i % 2]);
        high[i] = load<double>(base + offsets[i / 2 * 4 + i % 2 + 2]);
    }
    left = shuffle<InQuads<0, 2, 4, 6>>((Vec)low, (Vec)high);
    right = shuffle<InQuads<1, 3, 5, 7>>((Vec)low, (Vec)high);
}

// Makes the compiler read what was just stored from memory, where a load can broadcast a lane for free,
// instead of extracting it from a register.
PYVOX_INLINE void through_memory(const void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

}  // namespace pyvox::PYVOX_ISA
