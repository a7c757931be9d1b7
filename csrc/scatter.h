// What the two ways of adding up lift's gradient share.
#pragma once

#include "images.h"

namespace pyvox::PYVOX_ISA {

// Rows [begin, end) of one image's gradient. The rows above and below are other tasks', so a point on a seam adds
// to one row only.
struct Strip {
    const Views& views;
    const bool* mask;
    int64_t index, begin, end;
    const float* features;
    float* gradient;

    int64_t scene() const { return index / views.views; }
    bool is_whole() const { return end - begin == views.height; }
    bool owns(int64_t row) const { return row >= begin && row < end; }

    // Points that miss the strip count as unseen.
    PYVOX_INLINE void land(Landings& landed, int64_t first) const {
        landed.find(views, index, views.block(scene(), first), mask);
        if (!is_whole()) landed.seen &= landed.in_rows(begin - 1, end);
    }
};

// The gradient by one of a point's samples, x, is offset + slope * x.
template <class V>
struct Line {
    V offset, slope;
};

// What forward gave, and the gradients by that, which may be null.
struct ByStatistics {
    const float *mean, *count, *d_mean, *d_variance;

    // `read` takes some values from an array [point][channel].
    template <class Count, class Read>
    PYVOX_INLINE auto line(Count views, const Read& read) const {
        using V = decltype(read(mean));
        const Count one = splat<Count>(1.0f), each = one / max(views, one);
        // A lone sample has no variance, and a large gradient by that would round the mean's away.
        const V slope = d_variance ? (views > one ? each + each : Count{}) * read(d_variance) : V{};
        return Line<V>{(d_mean ? each * read(d_mean) : V{}) - slope * read(mean), slope};
    }
};

}  // namespace pyvox::PYVOX_ISA
