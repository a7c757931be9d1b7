// Bilinear reads from, and additions to, feature images, a vector of channels at a time.
#pragma once

#include <array>

#include "projection.h"
#include "shuffle.h"

namespace pyvox::PYVOX_ISA {

// Where a block's points fall in one image.
struct Landings {
    alignas(64) int32_t pixel[kBlock], row[kBlock];  // The top left of four.
    alignas(64) float right[kBlock], down[kBlock];
    uint64_t seen;

    PYVOX_INLINE void find(const Views& views, int64_t image, const Block& block, const bool* mask) {
        const int32_t width = views.width;
        const IVec last_x = splat<IVec>(std::max(width - 2, 0)),
                   last_y = splat<IVec>(std::max<int32_t>(views.height - 2, 0));
        seen = views.project(image, block, [&](int i, Fixed x, Fixed y, IVec inside) {
            const IVec left = min(x.whole, last_x), top = min(y.whole, last_y);
            store(pixel + i, (top * width + left) & inside), store(row + i, top);
            store(right + i, x.beyond(left)), store(down + i, y.beyond(top));
        });
        if (!mask) return;
        const int64_t next_x = views.width > 1, next_y = views.height > 1 ? views.width : 0;
        for_each_bit(seen, [&](int i) {
            const bool* kept = mask + image * views.pixels() + pixel[i];
            seen ^= uint64_t{!(kept[0] & kept[next_x] & kept[next_y] & kept[next_x + next_y])} << i;
        });
    }
};

// Top left, top right, bottom left, bottom right.
template <class V>
PYVOX_INLINE std::array<V, 4> bilinear_weights(V right, V down) {
    return {(1.0f - right) * (1.0f - down), right * (1.0f - down), (1.0f - right) * down, right * down};
}

// Strides of an image, in floats.
struct Layout {
    int64_t channels, padded, per_channel, per_pixel, next_x, next_y, per_image;

    static Layout of(const Views& views, int64_t channels, int64_t per_channel, int64_t per_pixel) {
        return {channels,
                round_up(channels, 4),
                per_channel,
                per_pixel,
                views.width > 1 ? per_pixel : 0,
                views.height > 1 ? views.width * per_pixel : 0,
                views.pixels() * std::max(channels, per_pixel)};
    }
    static Layout given(const Views& views, int64_t channels, bool channel_last) {
        return channel_last ? of(views, channels, 1, channels) : of(views, channels, views.pixels(), 1);
    }
    static Layout packed(const Views& views, int64_t channels) { return of(views, channels, 1, round_up(channels, 4)); }

    bool is_packed() const { return per_channel == 1 && per_pixel % 4 == 0; }
};

// Packing costs a pass over the pixels, and spares each point a cache line per channel.
inline bool repays_packing(const Views& views, const Layout& layout) {
    return !layout.is_packed() && layout.channels > 1 && 4 * views.count >= views.pixels();
}

// Hides some strides behind constants, from which the compiler can unroll the loops over channels.
template <int kPadded, int kPerPixel>
struct KnownLayout : Layout {
    static constexpr int64_t padded = kPadded, per_pixel = kPerPixel, next_x = kPerPixel;
};

// Channel-last, with room for a multiple of four channels.
template <class Strides>
struct PackedImage : Strides {
    using Strides::padded, Strides::next_x, Strides::next_y;

    // Calls visit(first channel, a value of the vector type to use) until all channels are covered.
    template <class Visit>
    PYVOX_INLINE void for_each_vector(const Visit& visit) const {
        int64_t channel = 0;
        for (; channel + kLanes <= padded; channel += kLanes) visit(channel, Vec{});
        if constexpr (kLanes > 8)
            if (channel + 8 <= padded) visit(channel, Vector<float, 8>{}), channel += 8;
        if constexpr (kLanes > 4)
            if (channel < padded) visit(channel, Quad{});
    }

    PYVOX_INLINE void prefetch(const float* pixel) const {
        for (int64_t channel = 0; channel < padded; channel += 16)
            for (const int64_t corner : {int64_t{0}, next_x, next_y, next_y + next_x})
                __builtin_prefetch(pixel + corner + channel);
    }

    template <class V>
    PYVOX_INLINE void read(const float* pixel, int64_t channel, V (&corners)[4]) const {
        pixel += channel;
        corners[0] = load<V>(pixel), corners[1] = load<V>(pixel + next_x);
        corners[2] = load<V>(pixel + next_y), corners[3] = load<V>(pixel + next_y + next_x);
    }

    template <class V>
    PYVOX_INLINE void add_row(float* pixel, int64_t channel, V left, V right) const {
        pixel += channel;
        store(pixel, load<V>(pixel) + left);
        store(pixel + next_x, load<V>(pixel + next_x) + right);
    }
};

// Any strides. Lanes past the last channel repeat it.
struct StridedImage : Layout {
    template <class Visit>
    PYVOX_INLINE void for_each_vector(const Visit& visit) const {
        for (int64_t channel = 0; channel < channels; channel += 4) visit(channel, Quad{});
    }

    void prefetch(const float*) const {}  // One point's own loads already keep the memory busy.

    PYVOX_INLINE void read(const float* pixel, int64_t channel, Quad (&corners)[4]) const {
        PYVOX_UNROLL
        for (int lane = 0; lane < 4; ++lane) {
            const float *top = pixel + std::min(channel + lane, channels - 1) * per_channel, *bottom = top + next_y;
            corners[lane] = next_x == 1 ? (Quad)Vector<double, 2>{load<double>(top), load<double>(bottom)}
                                        : Quad{top[0], top[next_x], bottom[0], bottom[next_x]};
        }
        transpose_quads(corners);
    }

    PYVOX_INLINE void add_row(float* pixel, int64_t channel, Quad left, Quad right) const {
        if (next_x == 1 && channel + 4 <= channels) {
            float* target = pixel + channel * per_channel;
            for (const Quad pairs :
                 {shuffle<InQuads<0, 4, 1, 5>>(left, right), shuffle<InQuads<2, 6, 3, 7>>(left, right)}) {
                using Two = Vector<double, 2>;
                const Two sums = (Two)((Quad)Two{load<double>(target), load<double>(target + per_channel)} + pairs);
                store(target, sums[0]), store(target + per_channel, sums[1]);
                target += 2 * per_channel;
            }
            return;
        }
        PYVOX_UNROLL
        for (int lane = 0; lane < 4; ++lane) {
            if (channel + lane >= channels) break;
            float* target = pixel + (channel + lane) * per_channel;
            target[0] += left[lane], target[next_x] += right[lane];
        }
    }
};

// One channel, which is a plain float.
struct GreyImage : Layout {
    static constexpr int64_t channels = 1, padded = 1, per_pixel = 1;

    template <class Visit>
    PYVOX_INLINE void for_each_vector(const Visit& visit) const {
        visit(0, 0.0f);
    }

    void prefetch(const float*) const {}

    PYVOX_INLINE void read(const float* pixel, int64_t, float (&corners)[4]) const {
        corners[0] = pixel[0], corners[1] = pixel[next_x];
        corners[2] = pixel[next_y], corners[3] = pixel[next_y + next_x];
    }

    PYVOX_INLINE void add_row(float* pixel, int64_t, float left, float right) const {
        pixel[0] += left, pixel[next_x] += right;
    }
};

// Common counts of channels get code of their own, if a pixel takes kSpread times its channels' room.
template <int kSpread = 1, class Body>
void with_image(const Layout& layout, const Body& body) {
    const auto has = [&](int padded) { return layout.padded == padded && layout.next_x == kSpread * padded; };
    if (layout.channels == 1) return body(GreyImage{layout});
    if (!layout.is_packed()) return body(StridedImage{layout});
    if (has(4)) return body(PackedImage<KnownLayout<4, kSpread * 4>>{{layout}});
    if (has(8)) return body(PackedImage<KnownLayout<8, kSpread * 8>>{{layout}});
    if (has(16)) return body(PackedImage<KnownLayout<16, kSpread * 16>>{{layout}});
    body(PackedImage<Layout>{layout});
}

template <class V>
PYVOX_INLINE uint32_t nonfinite_lanes(V value) {
    return bits(value - value != 0.0f);
}
PYVOX_INLINE uint32_t nonfinite_lanes(float value) { return value - value != 0.0f; }

// Copies `count` pixels from a given layout into a packed one with `per_pixel` floats a pixel, or back.
template <bool kPack, class Given, class Packed>
void repack(Given* given, const Layout& layout, Packed* packed, int64_t per_pixel, int64_t count) {
    constexpr int64_t kRun = 128;  // Pixels; their packed form stays in cache while all channels pass.
    const int64_t channels = layout.channels;
    for (int64_t begin = 0; begin < count; begin += kRun) {
        const int64_t end = std::min(begin + kRun, count);
        for (int64_t channel = 0; channel < channels; channel += 4) {
            Given* planes[4];
            for (int i = 0; i < 4; ++i) planes[i] = given + std::min(channel + i, channels - 1) * layout.per_channel;
            int64_t pixel = begin;
            for (; layout.per_pixel == 1 && pixel + kLanes <= end; pixel += kLanes) {
                Packed* quads = packed + pixel * per_pixel + channel;
                Vec rows[4];
                PYVOX_UNROLL
                for (int i = 0; i < 4; ++i)
                    rows[i] = kPack ? load(planes[i] + pixel) : load_quads(quads + i * per_pixel, 4 * per_pixel);
                transpose_quads(rows);
                PYVOX_UNROLL
                for (int i = 3; i >= 0; --i) {  // Downwards, so that the last channel overwrites its repeats.
                    if constexpr (kPack)
                        store_quads(quads + i * per_pixel, 4 * per_pixel, rows[i]);
                    else
                        store(planes[i] + pixel, rows[i]);
                }
            }
            for (; pixel < end; ++pixel) {
                for (int i = 3; i >= 0; --i) {
                    if constexpr (kPack)
                        packed[pixel * per_pixel + channel + i] = planes[i][pixel * layout.per_pixel];
                    else
                        planes[i][pixel * layout.per_pixel] = packed[pixel * per_pixel + channel + i];
                }
            }
        }
    }
}

}  // namespace pyvox::PYVOX_ISA
