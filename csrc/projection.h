// Projecting blocks of points. Pixel coordinates are found in double precision, because whether a point is
// inside an image, and which pixel is nearest, would otherwise flip with rounding.
#pragma once

#include <algorithm>
#include <array>

#include "runtime.h"
#include "shuffle.h"

namespace pyvox::PYVOX_ISA {

constexpr int kBlock = 64;  // Points; one bit each in a mask.
constexpr int kHalf = kLanes / 2;

struct Camera {
    double wide_center[3], rows[3][3];  // From an offset to the pixel's homogeneous x, y and w.
    float center[3], forward[3];

    Camera(const float* intrinsics, const float* pose) {
        const auto at = [&](int row, int column) -> double { return pose[row % 3 * 4 + column % 3]; };
        double inverse[3][3], determinant = 0;  // Stored rotations are not exactly orthonormal.
        for (int i = 0; i < 3; ++i) {
            wide_center[i] = center[i] = pose[4 * i + 3];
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
            forward[j] = inverse[2][j];
        }
    }
};

// Up to kBlock consecutive points. Spare places hold NaN, which no camera sees.
struct Block {
    alignas(64) float xyz[3][kBlock];
    Wide wide[3][kBlock / kHalf];  // In the order that `Fixed` undoes for free.
    int count;

    PYVOX_INLINE Block(const float* points, int64_t remaining) : count(std::min<int64_t>(kBlock, remaining)) {
        float padded[3 * kBlock];
        if (count < kBlock) {
            std::fill(std::copy_n(points, 3 * count, padded), padded + 3 * kBlock, __builtin_nanf(""));
            points = padded;
        }
        for (int i = 0; i < kBlock; i += kLanes) {
            const Vec parts[] = {load(points + 3 * i), load(points + 3 * i + kLanes),
                                 load(points + 3 * i + 2 * kLanes)};
            const Vec axes[] = {every_third<0>(parts), every_third<1>(parts), every_third<2>(parts)};
            PYVOX_UNROLL
            for (int axis = 0; axis < 3; ++axis) {
                store(xyz[axis] + i, axes[axis]);
                widen_pairs(axes[axis], wide[axis][i / kHalf], wide[axis][i / kHalf + 1]);
            }
        }
    }

    // Of points [first, first + kLanes) from a camera. Both are floats, so nothing is lost far from the origin.
    PYVOX_INLINE std::array<Vec, 3> offsets(int first, const Camera& from) const {
        return {load(xyz[0] + first) - from.center[0], load(xyz[1] + first) - from.center[1],
                load(xyz[2] + first) - from.center[2]};
    }
};

// A pixel coordinate with 32 bits after the point. Added to 2^20, a double holds just that in its two words.
struct Fixed {
    static constexpr double kShift = 0x1p20;
    static constexpr int32_t kShiftsHighWord = 0x41300000;
    IVec whole, fraction;

    PYVOX_INLINE explicit Fixed(const Wide* shifted)
        : whole((IVec)shuffle<InQuads<1, 3, 5, 7>>((Vec)shifted[0], (Vec)shifted[1]) - kShiftsHighWord),
          fraction((IVec)shuffle<InQuads<0, 2, 4, 6>>((Vec)shifted[0], (Vec)shifted[1])) {}

    // Whether it lies in [0, last], with last below 2^20. Here and below, subtracting a true mask adds 1.
    PYVOX_INLINE IVec within(int32_t last) const { return (whole >= 0) & (whole < last - (fraction == 0)); }
    PYVOX_INLINE IVec nearest() const { return whole - ((fraction ^ INT32_MIN) > -(whole & 1)); }  // Ties to even.
    // How far it lies past a pixel that is at most 1 behind.
    PYVOX_INLINE Vec beyond(IVec pixel) const {
        return to_float((IVec)((Vector<uint32_t, kLanes>)fraction >> 2) + ((whole - pixel) << 30)) * 0x1p-30f;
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
    PYVOX_INLINE Block block(int64_t scene, int64_t first) const {
        return {points_ + 3 * (scene * count + first), count - first};
    }

    // Points for one task: enough to be worth scheduling, and few enough to balance.
    int64_t grain(int threads) const {
        return round_up(std::max(2048 / std::max<int64_t>(views, 1), count / (16 * threads)) + 1, kBlock);
    }

    // Calls visit(i, x, y, seen) for points [i, i + kLanes), and returns which points the image sees.
    template <class Visit>
    PYVOX_INLINE uint64_t project(int64_t image, const Block& block, const Visit& visit) const {
        const Camera view = cameras_[image];
        const int32_t last_x = width - 1, last_y = height - 1;
        // Dividing and choosing are separate loops, so that neither's long chain fills the processor's window.
        Wide xs[kBlock / kHalf], ys[kBlock / kHalf];
        for (int i = 0; i < kBlock / kHalf; ++i) {
            Wide offset[3], mapped[3];
            for (int axis = 0; axis < 3; ++axis) offset[axis] = block.wide[axis][i] - view.wide_center[axis];
            for (int row = 0; row < 3; ++row)
                mapped[row] =
                    offset[0] * view.rows[row][0] + offset[1] * view.rows[row][1] + offset[2] * view.rows[row][2];
            const Wide shrink = 1.0 / mapped[2];
            xs[i] = mapped[0] * shrink + Fixed::kShift, ys[i] = mapped[1] * shrink + Fixed::kShift;
        }
        uint64_t seen = 0;
        for (int i = 0; i < kBlock; i += kLanes) {
            const Fixed x(xs + i / kHalf), y(ys + i / kHalf);
            const auto offset = block.offsets(i, view);
            const Vec ahead = offset[0] * view.forward[0] + offset[1] * view.forward[1] + offset[2] * view.forward[2];
            const IVec inside = (ahead > 0.0f) & x.within(last_x) & y.within(last_y);
            seen |= uint64_t{bits(inside)} << i;
            visit(i, x, y, inside);
        }
        return seen;
    }
};

// The mask of points [first, first + kLanes) of a block.
PYVOX_INLINE IVec lanes_of(uint64_t mask, int first) {
    return (splat<IVec>(int32_t(mask >> first & 0xffff)) & (1 << iota<IVec>())) != 0;
}

template <class Visit>
PYVOX_INLINE void for_each_bit(uint64_t mask, const Visit& visit) {
    for (; mask; mask &= mask - 1) visit(__builtin_ctzll(mask));
}

}  // namespace pyvox::PYVOX_ISA
