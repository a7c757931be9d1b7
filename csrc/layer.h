// A convolution of channel-last values, a run of voxels along x at a time. A vector holds output channels.
#pragma once

#include <algorithm>

#include "runtime.h"
#include "shuffle.h"

namespace pyvox::PYVOX_ISA {

enum class Nonlinearity { kNone, kSilu, kGelu };

struct Activated {
    Vec value, slope;
};

template <Nonlinearity kKind>
PYVOX_INLINE Activated activate(Vec x) {
    if constexpr (kKind == Nonlinearity::kSilu) {
        const Vec open = sigmoid(x);
        return {x * open, open + x * open * (1.0f - open)};
    } else if constexpr (kKind == Nonlinearity::kGelu) {
        // The normal distribution's tail, by Abramowitz and Stegun's 26.2.17.
        const Vec density = 0.39894228f * exp(-0.5f * x * x), t = 1.0f / (1.0f + 0.2316419f * abs(x));
        const Vec tail =
            density * t * (0.31938153f + t * (-0.35656378f + t * (1.78147794f + t * (-1.82125598f + t * 1.33027443f))));
        const Vec below = x > 0.0f ? 1.0f - tail : tail;
        return {x * below, below + x * density};
    } else {
        return {x, splat(1.0f)};
    }
}

template <class Body>
PYVOX_INLINE void with_nonlinearity(int kind, const Body& body) {
    if (kind == int(Nonlinearity::kSilu)) return body([](Vec x) { return activate<Nonlinearity::kSilu>(x); });
    if (kind == int(Nonlinearity::kGelu)) return body([](Vec x) { return activate<Nonlinearity::kGelu>(x); });
    body([](Vec x) { return activate<Nonlinearity::kNone>(x); });
}

constexpr int64_t kRun = 128;

// Consecutive voxels of one row.
struct Run {
    int64_t z, y, x, count, first;  // `first` counts voxels from the start of the grid.
};

// A kernel spans three voxels along the last `axes` axes, of which there are 0, 2 or 3.
struct Stencil {
    int64_t z, y, x, inputs, outputs;
    int axes;

    int taps() const { return axes ? 3 : 1; }                  // Along x.
    int rows() const { return axes == 3 ? 9 : axes ? 3 : 1; }  // That one row of outputs reads.
    int64_t runs() const { return z * y * ceil_div(x, kRun); }
    Stencil transposed() const { return {z, y, x, outputs, inputs, axes}; }

    Run run(int64_t index) const {
        const int64_t per_row = ceil_div(x, kRun), row = index / per_row, start = index % per_row * kRun;
        return {row / y, row % y, start, std::min(kRun, x - start), row * x + start};
    }

    // The start of the `row`th row of values that a run reads; null outside the grid.
    const float* source(const float* values, const Run& run, int row) const {
        const int64_t at_z = run.z + (axes == 3 ? row / 3 - 1 : 0), at_y = run.y + (axes ? row % 3 - 1 : 0);
        return at_z < 0 || at_z >= z || at_y < 0 || at_y >= y ? nullptr : values + (at_z * y + at_y) * x * inputs;
    }

    // How many tasks the work repays.
    int64_t parts(int64_t most) const {
        const int64_t work = z * y * x * (rows() * taps() * inputs + 16) * round_up(outputs, 8);
        return std::clamp<int64_t>(work >> 19, 1, std::clamp<int64_t>(runs(), 1, most));
    }
};

// Calls body(a value of the vector type for so many channels, taps along x as a constant).
template <class Body>
void with_tiles(const Stencil& stencil, const Body& body) {
    const auto with_taps = [&](auto zero) {
        stencil.axes ? body(zero, std::integral_constant<int, 3>{}) : body(zero, std::integral_constant<int, 1>{});
    };
    if constexpr (kLanes > 8)
        if (stencil.outputs <= 8) return with_taps(Vector<float, 8>{});
    with_taps(Vec{});
}

// out = activation(gate * (weight * values + bias) + addend). `sums` gets the activation's argument. If
// `mirrored`, `weight` belongs to the transposed stencil, and is applied as its adjoint.
struct Convolution {
    const float *values, *weight, *bias, *gate, *addend;
    bool mirrored;
    int nonlinearity;
    float *out, *sums;
};

void convolve(const Stencil& stencil, const Convolution& job, int threads);

}  // namespace pyvox::PYVOX_ISA
