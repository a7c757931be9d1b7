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
    int64_t row = x, layer = x * y;  // Strides, in voxels.

    int64_t voxels() const { return x * y * z; }
    int64_t groups() const { return ceil_div(channels, 4); }
    int width(int64_t group) const { return std::min<int64_t>(4, channels - 4 * group); }
    int64_t next_y() const { return y > 1 ? row : 0; }
    int64_t next_z() const { return z > 1 ? layer : 0; }
    int64_t packed_group() const { return round_up(4 * layer * z, 16); }
    int64_t packed_size() const { return groups() * packed_group(); }
    bool is_small() const { return packed_size() <= 1 << 20; }

    // With strides of an odd number of cache lines, or else a ray's voxels would compete for a few cache sets.
    // A row of one voxel gets a spare, because voxels are read in pairs.
    Shape padded() const {
        const auto pad = [](int64_t stride) { return stride % 32 == 0 ? stride + 4 : stride; };
        const int64_t wider = pad(std::max<int64_t>(x, 2));
        return {x, y, z, channels, wider, pad(wider * y)};
    }
};

// The cell around each lane's sample.
struct Cells {
    IVec voxel;       // The lowest corner.
    Vec rows[4];      // Weights of the four rows along x, with y changing fastest.
    Vec left, right;  // Weights within a row.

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

    void prefetch(int64_t, const Cells&) const {}  // A step's own loads already keep the memory busy.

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
    bool outgrows_cache_;

  public:
    PackedGrid(float* data, Shape shape)
        : data_(data),
          group_size_(shape.packed_group()),
          next_y_(4 * shape.next_y()),
          next_z_(4 * shape.next_z()),
          outgrows_cache_(shape.packed_size() > 1 << 19) {}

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

    // Called from loops that only compute, so that memory works meanwhile.
    PYVOX_INLINE void prefetch(int64_t group, const Cells& cells) const {
        if (!outgrows_cache_) return;
        const float *a = data_ + group * group_size_ + 3, *b = a + next_y_, *c = a + next_z_, *d = c + next_y_;
        PYVOX_UNROLL
        for (int lane = 0; lane < kLanes; ++lane)
            for (const float* row : {a, b, c, d}) __builtin_prefetch(row + 4 * int64_t{cells.voxels()[lane]});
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

// Calls visit(group, planar voxel, packed voxel) with the start of each row, in parallel.
template <class Visit>
void for_each_row(Shape shape, int threads, const Visit& visit) {
    const int64_t rows = shape.y * shape.z;
    // Threads that share a fresh huge page would take turns while the system clears it.
    const int64_t grain = ceil_div(std::clamp<int64_t>(shape.voxels() / (4 * threads), 8192, 1 << 18), shape.x);
    const int64_t parts = ceil_div(rows, grain);
    parallel_for(shape.groups() * parts, threads, [&](int64_t task, int) {
        const int64_t group = task / parts, begin = task % parts * grain;
        int64_t z = begin / shape.y, y = begin % shape.y;
        for (int64_t row = begin; row < std::min(begin + grain, rows); ++row) {
            visit(group, row * shape.x, z * shape.layer + y * shape.row);
            if (++y == shape.y) y = 0, ++z;
        }
    });
}

inline Buffer<float> pack(Planes<const float> planes, Shape shape, int threads) {
    Buffer<float> packed(shape.packed_size());
    for_each_row(shape, threads, [=, data = packed.data()](int64_t group, int64_t from, int64_t to) {
        float* target = data + group * shape.packed_group() + 4 * to;
        const float* sources[4];
        for (int i = 0; i < 4; ++i) sources[i] = planes[std::min(4 * group + i, shape.channels - 1)] + from;
        int64_t x = 0;
        for (const int64_t last = shape.x - 4; x <= last; x += 4) {
            Quad quads[4];
            for (int i = 0; i < 4; ++i) quads[i] = load<Quad>(sources[i] + x);
            transpose_quads(quads);
            for (int i = 0; i < 4; ++i) store(target + 4 * (x + i), quads[i]);
        }
        for (; x < shape.x; ++x)
            for (int i = 0; i < 4; ++i) target[4 * x + i] = sources[i][x];
        if (shape.x == 1) store(target + 4, Quad{});
    });
    return packed;
}

// Writes the sum, in order, of `copies` packed grids that lie one after another.
inline void unpack_sum(const float* packed, int copies, Planes<float> planes, Shape shape, int threads) {
    for_each_row(shape, threads, [=](int64_t group, int64_t to, int64_t from) {
        const float* source = packed + group * shape.packed_group() + 4 * from;
        float* targets[4];
        for (int i = 0; i < 4; ++i) targets[i] = i < shape.width(group) ? advance(planes[4 * group + i], to) : nullptr;
        const auto total = [source, copies, size = shape.packed_size()](int64_t x) {
            Quad value = load<Quad>(source + 4 * x);
            for (int copy = 1; copy < copies; ++copy) value += load<Quad>(source + copy * size + 4 * x);
            return value;
        };
        int64_t x = 0;
        for (const int64_t last = shape.x - 4; x <= last; x += 4) {
            Quad quads[4] = {total(x), total(x + 1), total(x + 2), total(x + 3)};
            transpose_quads(quads);
            for (int i = 0; i < 4; ++i)
                if (targets[i]) store(targets[i] + x, quads[i]);
        }
        for (; x < shape.x; ++x)
            for (int i = 0; i < 4; ++i)
                if (targets[i]) targets[i][x] = total(x)[i];
    });
}

}  // namespace pyvox::PYVOX_ISA
