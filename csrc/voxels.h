// Trilinear reads from, and additions to, one scene's grid.
//
// Channel 0 is density and the rest are colour. Kernels take them in groups of four. A grid is either
// planar, as torch holds it, or packed as [group][voxel][4], where one load fetches two corners of a group.
#pragma once

#include <algorithm>

#include "runtime.h"
#include "shuffle.h"

namespace pyvox::PYVOX_ISA {

struct Shape {
    int64_t x, y, z, channels;

    int64_t voxels() const { return x * y * z; }
    int64_t groups() const { return ceil_div(channels, 4); }
    int width(int64_t group) const { return std::min<int64_t>(4, channels - 4 * group); }
    int64_t next_y() const { return y > 1 ? x : 0; }
    int64_t next_z() const { return z > 1 ? x * y : 0; }
    // One spare voxel, because a grid with x = 1 is read in pairs too.
    int64_t packed_group() const { return round_up(4 * voxels() + 4, 16); }
    int64_t packed_size() const { return groups() * packed_group(); }
    bool is_small() const { return packed_size() <= 1 << 20; }
};

// The cell around each lane's sample.
struct Cells {
    IVec voxel;        // The lowest corner.
    Vec rows[4];       // Weights of the four rows along x, with y changing fastest.
    Vec left, right;   // Weights within a row.

    const uint32_t* voxels() const { return reinterpret_cast<const uint32_t*>(&voxel); }
    const float* row_weights() const { return reinterpret_cast<const float*>(rows); }
};

template <class Float>
struct Planes {
    Float *density, *color;  // Null for a gradient that is not wanted.
    int64_t voxels;

    Float* operator[](int64_t channel) const {
        return channel == 0 ? density : color ? color + (channel - 1) * voxels : nullptr;
    }
};

constexpr int64_t kVoxelsPerTask = 8192;

class PlanarGrid {
    Planes<const float> planes_;
    Shape shape_;

  public:
    PlanarGrid(Planes<const float> planes, Shape shape) : planes_(planes), shape_(shape) {}

    PYVOX_INLINE void sample(int64_t group, const Cells& cells, Vec (&out)[4]) const {
        const int64_t next_y = shape_.next_y(), next_z = shape_.next_z();
        const int64_t rows[] = {0, next_y, next_z, next_y + next_z};
        PYVOX_UNROLL
        for (int i = 0; i < 4; ++i) out[i] = i < shape_.width(group) ? channel(4 * group + i, rows, cells) : Vec{};
    }

  private:
    __attribute__((noinline)) Vec channel(int64_t index, const int64_t* rows, const Cells& cells) const {
        const float* plane = planes_[index];
        Vec left{}, right{};
        PYVOX_UNROLL
        for (int row = 0; row < 4; ++row) {
            Vec a, b;
            gather_pairs(plane + rows[row], cells.voxels(), a, b);
            left += a * cells.rows[row], right += b * cells.rows[row];
        }
        return left * cells.left + right * cells.right;
    }
};

class PackedGrid {
    float* data_;
    int64_t group_size_, next_y_, next_z_;

  public:
    PackedGrid(float* data, Shape shape)
        : data_(data), group_size_(shape.packed_group()), next_y_(4 * shape.next_y()), next_z_(4 * shape.next_z()) {}

    PYVOX_INLINE void sample(int64_t group, const Cells& cells, Vec (&out)[4]) const {
        const float *a = data_ + group * group_size_, *b = a + next_y_, *c = a + next_z_, *d = c + next_y_;
        Vec left[4], right[4];
        PYVOX_UNROLL
        for (int i = 0; i < 4; ++i) {
            Octet octets[kOctets];
            PYVOX_UNROLL
            for (int j = 0; j < kOctets; ++j) {
                const int64_t at = 4 * int64_t{cells.voxels()[i + 4 * j]};
                const float* weights = cells.row_weights() + i + 4 * j;
                octets[j] = load<Octet>(a + at) * weights[0] + load<Octet>(b + at) * weights[kLanes] +
                            load<Octet>(c + at) * weights[2 * kLanes] + load<Octet>(d + at) * weights[3 * kLanes];
            }
            unzip(octets, left[i], right[i]);
        }
        transpose_quads(left), transpose_quads(right);
        PYVOX_UNROLL
        for (int i = 0; i < 4; ++i) out[i] = left[i] * cells.left + right[i] * cells.right;
    }

    // Adds a group's left and right values to the four rows of one cell. Row i weighs weights[i * stride].
    PYVOX_INLINE void add(int64_t group, int64_t voxel, Octet values, const float* weights, int stride) const {
        float* first = data_ + group * group_size_ + 4 * voxel;
        float* rows[] = {first, first + next_y_, first + next_z_, first + next_y_ + next_z_};
        PYVOX_UNROLL
        for (int i = 0; i < 4; ++i) store(rows[i], load<Octet>(rows[i]) + values * weights[i * stride]);
    }
};

class PlanarGradient {
    Planes<float> planes_;
    Shape shape_;

  public:
    PlanarGradient(Planes<float> planes, Shape shape) : planes_(planes), shape_(shape) {}

    PYVOX_INLINE void add(int64_t group, int64_t voxel, Octet octet, const float* weights, int stride) const {
        const int64_t next_y = shape_.next_y(), next_z = shape_.next_z();
        float values[8];
        store(values, octet);
        for (int channel = 0; channel < shape_.width(group); ++channel) {
            float* first = planes_[4 * group + channel];
            if (!first) continue;
            first += voxel;
            float* rows[] = {first, first + next_y, first + next_z, first + next_y + next_z};
            const Duo pair = {values[channel], values[channel + 4]};
            PYVOX_UNROLL
            for (int i = 0; i < 4; ++i) store(rows[i], load<Duo>(rows[i]) + pair * weights[i * stride]);
        }
    }
};

// Calls visit(group, begin, end) on parts of a grid, in parallel.
template <class Visit>
void for_each_part(Shape shape, int threads, const Visit& visit) {
    const int64_t voxels = shape.voxels();
    // Threads that share a fresh huge page would take turns while the system clears it.
    const int64_t grain = std::clamp<int64_t>(voxels / (4 * threads) / 16 * 16, kVoxelsPerTask, 1 << 18);
    const int64_t parts = ceil_div(voxels, grain);
    parallel_for(shape.groups() * parts, threads, [&](int64_t task, int) {
        const int64_t begin = task % parts * grain;
        visit(task / parts, begin, std::min(begin + grain, voxels));
    });
}

inline Buffer<float> pack(Planes<const float> planes, Shape shape, int threads) {
    Buffer<float> packed(shape.packed_size());
    for_each_part(shape, threads, [&](int64_t group, int64_t at, int64_t end) {
        float* target = packed.data() + group * shape.packed_group();
        const int width = shape.width(group);
        const float* sources[4];
        for (int i = 0; i < 4; ++i) sources[i] = planes[4 * group + std::min(i, width - 1)];
        for (; at + 4 <= end; at += 4) {
            Quad quads[4];
            for (int i = 0; i < 4; ++i) quads[i] = load<Quad>(sources[i] + at);
            transpose_quads(quads);
            for (int i = 0; i < 4; ++i) store(target + 4 * (at + i), quads[i]);
        }
        for (; at < end; ++at)
            for (int i = 0; i < 4; ++i) target[4 * at + i] = sources[i][at];
        if (end == shape.voxels()) store(target + 4 * end, Quad{});
    });
    return packed;
}

// Writes the sum, in order, of `copies` packed grids that lie one after another.
inline void unpack_sum(const float* packed, int copies, Planes<float> planes, Shape shape, int threads) {
    for_each_part(shape, threads, [&](int64_t group, int64_t at, int64_t end) {
        const float* source = packed + group * shape.packed_group();
        const int64_t copy_size = shape.packed_size();
        float* targets[4];
        for (int i = 0; i < 4; ++i) targets[i] = i < shape.width(group) ? planes[4 * group + i] : nullptr;
        const auto total = [&](int64_t voxel) {
            Quad value = load<Quad>(source + 4 * voxel);
            for (int copy = 1; copy < copies; ++copy) value += load<Quad>(source + copy * copy_size + 4 * voxel);
            return value;
        };
        for (; at + 4 <= end; at += 4) {
            Quad quads[4] = {total(at), total(at + 1), total(at + 2), total(at + 3)};
            transpose_quads(quads);
            for (int i = 0; i < 4; ++i)
                if (targets[i]) store(targets[i] + at, quads[i]);
        }
        for (; at < end; ++at)
            for (int i = 0; i < 4; ++i)
                if (targets[i]) targets[i][at] = total(at)[i];
    });
}

}  // namespace pyvox::PYVOX_ISA
