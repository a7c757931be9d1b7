// What render's forward and backward passes share: packets of rays, and the maths of one step.
#pragma once

#include <limits>

#include "voxels.h"

namespace pyvox::PYVOX_ISA {

enum Activation { kSoftplus, kRelu, kExp };  // As in pyvox/ops/cpu/render.py.

constexpr float kParallel = 1e-12f, kMaxExpLogit = 60.0f;  // As in pyvox/reference/render.py.
constexpr float kOpaque = 1e-12f;                          // A ray ends when less light than this is left.
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// One scene's inputs.
struct March {
    Planes<const float> planes;
    const float *bounds, *origins, *directions, *limits;
    Shape shape;
    int64_t rays;
    int samples, activation;
    float density_scale;
    bool zeros;

    March scene(int64_t index) const {
        March other = *this;
        other.planes = {planes.density + index * planes.voxels,
                        advance(planes.color, index * (shape.channels - 1) * planes.voxels), planes.voxels};
        other.bounds += 6 * index;
        other.origins += 3 * index * rays, other.directions += 3 * index * rays;
        other.limits = advance(limits, 5 * index * rays);
        return other;
    }

    int64_t steps() const { return rays * samples; }
    int64_t packets() const { return ceil_div(rays, kLanes); }

    // Packing costs a pass over the grid, and saves most on full groups.
    bool repays_packing() const {
        return shape.x == 1 || steps() * 2 * (std::min<int64_t>(shape.channels, 4) - 1) >= shape.voxels();
    }
};

// Calls body(march, grid) with the scene's grid in the layout that suits the job, and that layout's strides.
template <class Body>
void with_grid(March march, int threads, const Body& body) {
    if (!march.repays_packing()) return body(march, PlanarGrid(march.planes, march.shape));
    march.shape = march.shape.padded();
    const Buffer<float> packed = pack(march.planes, march.shape, threads);
    body(march, PackedGrid(packed.data(), march.shape));
}

// Consecutive rays, a lane each, clipped to the box. Spare lanes miss.
struct Packet {
    int64_t first;
    int count;
    IVec hit;
    Vec direction[3], start, step, band_near, band_far;
    Vec position[3], pace[3];  // In voxels, at the first sample and per step.
    float voxels_per_metre[3];

    Packet(const March& march, int64_t packet)
        : first(packet * kLanes), count(std::min<int64_t>(kLanes, march.rays - first)) {
        Vec origin[3], largest{};
        hit = iota<IVec>() < count;
        for (int axis = 0; axis < 3; ++axis) {
            origin[axis] = read(march.origins + axis, 3), direction[axis] = read(march.directions + axis, 3);
            hit &= (abs(origin[axis]) < kInfinity) & (abs(direction[axis]) < kInfinity);
            largest = max(abs(direction[axis]), largest);
        }
        hit &= largest > 0.0f;
        Vec squared{};
        for (Vec& part : direction) part /= largest, squared += part * part;
        const Vec shrink = 1.0f / sqrt(squared);

        Vec enter{}, leave = splat(kInfinity), offset = splat(0.5f);
        for (int axis = 0; axis < 3; ++axis) {
            direction[axis] *= shrink;
            const Vec to_low = march.bounds[axis] - origin[axis], to_high = march.bounds[3 + axis] - origin[axis];
            const IVec parallel = abs(direction[axis]) < kParallel;
            const Vec a = to_low / direction[axis], b = to_high / direction[axis];
            enter = parallel ? enter : max(min(a, b), enter), leave = parallel ? leave : min(max(a, b), leave);
            hit &= ~(parallel & ((to_low > 0.0f) | (to_high < 0.0f)));
        }
        band_near = band_far = Vec{};
        if (march.limits) {
            enter = max(enter, read(march.limits, 5)), leave = min(leave, read(march.limits + 1, 5));
            offset = read(march.limits + 2, 5);
            band_near = read(march.limits + 3, 5), band_far = read(march.limits + 4, 5);
        }
        hit &= (leave > enter) & (leave < kInfinity);
        step = keep((leave - enter) / float(march.samples)), start = keep(enter + offset * step);

        const int64_t sides[] = {march.shape.x, march.shape.y, march.shape.z};
        for (int axis = 0; axis < 3; ++axis) {
            const float scale = voxels_per_metre[axis] = sides[axis] / (march.bounds[3 + axis] - march.bounds[axis]);
            direction[axis] = keep(direction[axis]);
            position[axis] = keep((origin[axis] - march.bounds[axis] + start * direction[axis]) * scale - 0.5f);
            pace[axis] = direction[axis] * step * scale;
        }
    }

    PYVOX_INLINE Vec keep(Vec value) const { return hit ? value : Vec{}; }
    PYVOX_INLINE Vec distance(int sample) const { return start + float(sample) * step; }
    PYVOX_INLINE IVec in_band(Vec at) const { return (at >= band_near) & (at <= band_far); }

    // Each ray's element of an array with `stride` elements a ray.
    PYVOX_INLINE Vec read(const float* values, int64_t stride) const {
        Vec result{};
        values += first * stride;
        if (count == kLanes) {
            PYVOX_UNROLL
            for (int lane = 0; lane < kLanes; ++lane) result[lane] = values[lane * stride];
        } else {
            for (int lane = 0; lane < count; ++lane) result[lane] = values[lane * stride];
        }
        return result;
    }

    PYVOX_INLINE void write(float* values, int64_t stride, Vec value) const {
        value = keep(value);
        if (stride == 1 && count == kLanes) return store(values + first, value);
        for (int lane = 0; lane < count; ++lane) values[(first + lane) * stride] = value[lane];
    }
};

// Finds the cells of a packet's samples.
class Locator {
    struct Axis {
        IVec index;
        Vec low, high;  // Weights of the two layers.
    };

    Vec position_[3], pace_[3], last_[3], last_cell_[3];
    int32_t row_, layer_;
    bool zeros_;

    PYVOX_INLINE Vec position(int axis, int sample) const { return position_[axis] + float(sample) * pace_[axis]; }

    PYVOX_INLINE Axis along(int axis, int sample, bool zeros) const {
        const Vec at = position(axis, sample), inside = clamp(at, Vec{}, last_[axis]);
        const IVec index = to_int(min(inside, last_cell_[axis]));
        const Vec high = inside - to_float(index);
        if (!zeros) return {index, 1.0f - high, high};
        const Vec fade = 1.0f - abs(at - inside);  // Zero padding is the border's value, faded.
        return {index, fade - fade * high, fade * high};
    }

    PYVOX_INLINE Cells combine(const Axis& x, const Axis& y, const Axis& z) const {
        return {x.index + y.index * row_ + z.index * layer_,
                {z.low * y.low, z.low * y.high, z.high * y.low, z.high * y.high},
                x.low,
                x.high};
    }

  public:
    Locator(const March& march, const Packet& packet)
        : row_(march.shape.row), layer_(march.shape.layer), zeros_(march.zeros) {
        const int64_t sides[] = {march.shape.x, march.shape.y, march.shape.z};
        for (int axis = 0; axis < 3; ++axis) {
            position_[axis] = packet.position[axis], pace_[axis] = packet.pace[axis];
            last_[axis] = splat(float(sides[axis] - 1)), last_cell_[axis] = max(last_[axis] - 1.0f, Vec{});
        }
    }

    // Fills cells[0, count) for the samples from `first` on.
    void locate(int first, int count, Cells* __restrict cells) const {
        const auto run = [&](auto zeros) {
            for (int i = 0; i < count; ++i)
                cells[i] = combine(along(0, first + i, zeros), along(1, first + i, zeros), along(2, first + i, zeros));
        };
        zeros_ ? run(std::true_type{}) : run(std::false_type{});
    }

    PYVOX_INLINE IVec index(int axis, int sample) const { return along(axis, sample, false).index; }

    // Cells whose weights give the derivative of a sample along an axis, per voxel.
    PYVOX_INLINE Cells slope(int axis, int sample) const {
        Axis axes[] = {along(0, sample, zeros_), along(1, sample, zeros_), along(2, sample, zeros_)};
        const Vec at = position(axis, sample), one = splat(1.0f);
        const IVec below = at <= 0.0f, above = at >= last_[axis];
        const Axis border = along(axis, sample, false);
        const Vec fading = zeros_ ? (below ? one : -one) : Vec{};
        axes[axis].low = below | above ? fading * border.low : -one;
        axes[axis].high = below | above ? fading * border.high : one;
        return combine(axes[0], axes[1], axes[2]);
    }
};

struct Density {
    Vec value, slope;
};

template <int kActivation>
PYVOX_INLINE Density activate(Vec logit) {
    const Vec one = splat(1.0f), positive = max(Vec{}, logit);
    if constexpr (kActivation == kRelu) return {positive, logit > 0.0f ? one : Vec{}};
    if constexpr (kActivation == kExp) {
        const Vec value = exp(min(splat(kMaxExpLogit), logit));
        return {value, logit > kMaxExpLogit ? Vec{} : value};
    }
    const Vec small = exp(-abs(logit));
    return {positive + log1p_unit(small), (logit > 0.0f ? one : small) / (1.0f + small)};
}

// Calls body(std::integral_constant) with the activation.
template <class Body>
PYVOX_INLINE void with_activation(int activation, const Body& body) {
    if (activation == kSoftplus)
        body(std::integral_constant<int, kSoftplus>{});
    else if (activation == kRelu)
        body(std::integral_constant<int, kRelu>{});
    else
        body(std::integral_constant<int, kExp>{});
}

// Passes the light through one step of this optical thickness, and returns the step's weight.
PYVOX_INLINE Vec absorb(Vec& light, Vec thickness) {
    const Exponential passing = exponential(-thickness);
    const Vec weight = light * passing.complement();
    light *= passing.value();
    return weight;
}

// Ends the rays that have gone dark, and says whether any goes on.
PYVOX_INLINE bool still_lit(Vec& light) {
    light = light < kOpaque ? Vec{} : light;
    return any(light != 0.0f);
}

constexpr int kTile = 16;  // Steps that go through each stage together.

}  // namespace pyvox::PYVOX_ISA
