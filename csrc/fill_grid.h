// Images split into the four corners of their 2x2 cells. Every multigrid step is then one flat,
// unit-stride loop over cells, which the compiler vectorises for each instruction set.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "simd.h"

#define PYVOX_FLAT __attribute__((always_inline))
// Before a loop in which no cell reads what another writes.
#if defined(__clang__)
#define PYVOX_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define PYVOX_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace pyvox::PYVOX_ISA::harmonic {

// A zeroed array over cells that may be read one row and one cell past either end.
template <class T>
class Planes {
  public:
    Planes(int64_t count, int64_t cells, int64_t guard)
        : guard_(guard), pitch_(cells + guard), storage_(count * pitch_ + guard) {}
    T* operator[](int64_t plane) { return storage_.data() + guard_ + plane * pitch_; }

  private:
    int64_t guard_, pitch_;
    std::vector<T> storage_;
};

// Pixels of a cell, as (y, x): node (0,0), across (0,1), down (1,0) and centre (1,1). The nodes are the
// pixels of the next coarser grid. Padding, one cell a row included, holds no unknown and stays zero.
struct Grid {
    int64_t height, width, rows, columns, stride, cells, guard;

    Grid(int64_t height, int64_t width)
        : height(height),
          width(width),
          rows((height + 1) / 2),
          columns((width + 1) / 2),
          stride(columns + 1),
          cells((rows * stride + 15) / 16 * 16),
          guard((stride + 16) / 16 * 16) {}

    template <class T>
    Planes<T> planes(int64_t count) const {
        return Planes<T>(count, cells, guard);
    }

    // Where pixel (y, x), counted from a cell's node, lies in four consecutive planes.
    int64_t at(int64_t y, int64_t x) const {
        return (2 * (y & 1) + (x & 1)) * (cells + guard) + (y >> 1) * stride + (x >> 1);
    }

    template <class From, class To>
    void split(const From* image, int64_t pitch, To* planes) const {
        for (int64_t y = 0; y < height; ++y) {
            const From* row = image + y * pitch;
            To *even = planes + at(y, 0), *odd = planes + at(y, 1);
            PYVOX_INDEPENDENT
            for (int64_t x = 0; x < width / 2; ++x) even[x] = row[2 * x], odd[x] = row[2 * x + 1];
            if (width & 1) even[width / 2] = row[width - 1];
        }
    }

    template <class T>
    void join(const T* planes, T* image, int64_t pitch) const {
        for (int64_t y = 0; y < height; ++y) {
            T* row = image + y * pitch;
            const T *even = planes + at(y, 0), *odd = planes + at(y, 1);
            PYVOX_INDEPENDENT
            for (int64_t x = 0; x < width / 2; ++x) row[2 * x] = even[x], row[2 * x + 1] = odd[x];
            if (width & 1) row[width - 1] = even[width / 2];
        }
    }

    // The sum of the four pixels beside pixel (y, x) of cell i, or of a vector V of cells from i on.
    template <class V = void, class T>
    PYVOX_FLAT auto around(const T* planes, int y, int x, int64_t i) const {
        const auto read = [&](int64_t offset) PYVOX_FLAT {
            if constexpr (std::is_void_v<V>)
                return planes[offset + i];
            else
                return load<V>(planes + offset + i);
        };
        return (read(at(y, x - 1)) + read(at(y, x + 1))) + (read(at(y - 1, x)) + read(at(y + 1, x)));
    }
};

template <int Radius, class Body, int... Index>
PYVOX_INLINE void unrolled(const Body& body, std::integer_sequence<int, Index...>) {
    constexpr int side = 2 * Radius + 1;
    (body(std::integral_constant<int, Index / side - Radius>{}, std::integral_constant<int, Index % side - Radius>{}),
     ...);
}

// Calls body(y, x) with every pair of compile-time constants in [-Radius, Radius].
template <int Radius, class Body>
PYVOX_INLINE void for_offsets(const Body& body) {
    unrolled<Radius>(body, std::make_integer_sequence<int, (2 * Radius + 1) * (2 * Radius + 1)>{});
}

}  // namespace pyvox::PYVOX_ISA::harmonic
