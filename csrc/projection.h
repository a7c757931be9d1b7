// Projecting blocks of points. It is done in double precision, because whether a point is inside an image,
// and which pixel is nearest, would otherwise flip with rounding.
#pragma once

#include <algorithm>

#include "runtime.h"
#include "simd.h"

namespace pyvox::PYVOX_ISA {

constexpr int kBlock = 64;  // Points; one bit each in a mask.
constexpr int kHalf = kLanes / 2;
using Wide = Vector<double, kHalf>;

struct Camera {
    double center[3];
    double rows[4][3];  // From an offset to the pixel's homogeneous x, y and w, and to depth along the axis.

    Camera(const float* intrinsics, const float* pose) {
        const auto at = [&](int row, int column) -> double { return pose[row % 3 * 4 + column % 3]; };
        double inverse[3][3], determinant = 0;  // Stored rotations are not exactly orthonormal.
        for (int i = 0; i < 3; ++i) {
            center[i] = pose[4 * i + 3];
            for (int j = 0; j < 3; ++j)
                inverse[j][i] = at(i + 1, j + 1) * at(i + 2, j + 2) - at(i + 1, j + 2) * at(i + 2, j + 1);
            determinant += at(i, 0) * inverse[0][i];
        }
        for (int j = 0; j < 3; ++j) {
            for (int i = 0; i < 3; ++i) inverse[i][j] /= determinant;
            for (int i = 0; i < 3; ++i) {
                const float* lens = intrinsics + 3 * i;
                rows[i][j] = lens[0] * inverse[0][j] + lens[1] * inverse[1][j] + lens[2] * inverse[2][j];
            }
            rows[3][j] = inverse[2][j];
        }
    }
};

// Up to kBlock consecutive points. Spare places hold NaN, which no camera sees.
struct Block {
    alignas(64) double xyz[3][kBlock];
    int count;

    Block(const float* points, int64_t remaining) : count(std::min<int64_t>(kBlock, remaining)) {
        for (int i = 0; i < count; ++i)
            for (int axis = 0; axis < 3; ++axis) xyz[axis][i] = points[3 * i + axis];
        for (auto& axis : xyz) std::fill(axis + count, axis + kBlock, __builtin_nan(""));
    }
};

// A batch of scenes' points and cameras.
class Views {
    const float* points_;
    Buffer<Camera> cameras_;

  public:
    const int64_t scenes, views, count, height, width;

    Views(const float* points, const float* intrinsics, const float* poses, int64_t scenes, int64_t views,
          int64_t count, int64_t height, int64_t width)
        : points_(points),
          cameras_(scenes * views),
          scenes(scenes),
          views(views),
          count(count),
          height(height),
          width(width) {
        for (int64_t i = 0; i < scenes * views; ++i) cameras_[i] = Camera(intrinsics + 9 * i, poses + 16 * i);
    }

    int64_t pixels() const { return height * width; }
    const Camera& camera(int64_t image) const { return cameras_[image]; }
    Block block(int64_t scene, int64_t first) const { return {points_ + 3 * (scene * count + first), count - first}; }

    // Points for one task: enough to be worth scheduling, and few enough to balance.
    int64_t grain(int threads) const {
        return round_up(std::max(2048 / std::max<int64_t>(views, 1), count / (16 * threads)) + 1, kBlock);
    }

    // Calls visit(i, x, y, squared distance) for points [i, i + kHalf), and returns which points the image
    // sees. The others get pixel (0, 0).
    template <class Visit>
    PYVOX_INLINE uint64_t project(int64_t image, const Block& block, const Visit& visit) const {
        const Camera view = cameras_[image];
        const double last_x = width - 1, last_y = height - 1;
        uint64_t seen = 0;
        // Dividing and choosing are separate loops, so that neither's long chain fills the processor's window.
        Wide xs[kBlock / kHalf], ys[kBlock / kHalf], aheads[kBlock / kHalf], squares[kBlock / kHalf];
        for (int i = 0; i < kBlock; i += kHalf) {
            Wide offset[3], mapped[4];
            for (int axis = 0; axis < 3; ++axis) offset[axis] = load<Wide>(block.xyz[axis] + i) - view.center[axis];
            for (int row = 0; row < 4; ++row)
                mapped[row] =
                    offset[0] * view.rows[row][0] + offset[1] * view.rows[row][1] + offset[2] * view.rows[row][2];
            xs[i / kHalf] = mapped[0] / mapped[2], ys[i / kHalf] = mapped[1] / mapped[2], aheads[i / kHalf] = mapped[3];
            squares[i / kHalf] = offset[0] * offset[0] + offset[1] * offset[1] + offset[2] * offset[2];
        }
        for (int i = 0; i < kBlock; i += kHalf) {
            const Wide x = xs[i / kHalf], y = ys[i / kHalf];
            const auto inside = (aheads[i / kHalf] > 0.0) & (x >= 0.0) & (x <= last_x) & (y >= 0.0) & (y <= last_y);
            seen |= uint64_t{bits(inside)} << i;
            using Bits = decltype(inside);
            visit(i, (Wide)((Bits)x & inside), (Wide)((Bits)y & inside), squares[i / kHalf]);
        }
        return seen;
    }
};

PYVOX_INLINE auto narrow(Wide value) { return __builtin_convertvector(value, Vector<float, kHalf>); }
PYVOX_INLINE auto truncate(Wide value) { return __builtin_convertvector(value, Vector<int32_t, kHalf>); }

// The mask of points [first, first + kLanes) of a block.
PYVOX_INLINE IVec lanes_of(uint64_t mask, int first) {
    return (splat<IVec>(int32_t(mask >> first & 0xffff)) & (1 << iota<IVec>())) != 0;
}

template <class Visit>
PYVOX_INLINE void for_each_bit(uint64_t mask, const Visit& visit) {
    for (; mask; mask &= mask - 1) visit(__builtin_ctzll(mask));
}

}  // namespace pyvox::PYVOX_ISA
