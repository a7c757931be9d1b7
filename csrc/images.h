// Bilinear reads from, and additions to, feature images in each layout.
#pragma once

#include <array>

#include "projection.h"
#include "shuffle.h"

namespace pyvox::PYVOX_ISA {

// Top left, top right, bottom left, bottom right.
template <class V>
PYVOX_INLINE std::array<V, 4> bilinear_weights(V right, V down) {
    return {(1.0f - right) * (1.0f - down), right * (1.0f - down), (1.0f - right) * down, right * down};
}

template <class V, class Weight>
PYVOX_INLINE V bilinear(const V (&corners)[4], const std::array<Weight, 4>& weights) {
    return (corners[0] * weights[0] + corners[1] * weights[1]) + (corners[2] * weights[2] + corners[3] * weights[3]);
}

template <class V>
PYVOX_INLINE uint32_t nonfinite_lanes(V value) {
    return bits(value - value != 0.0f);
}

// Where a block's points fall in one image.
struct Landings {
    alignas(64) int32_t pixel[kBlock], row[kBlock];  // The top left of four.
    alignas(64) float right[kBlock], down[kBlock];
    uint64_t seen;

    PYVOX_INLINE std::array<Vec, 4> weights(int first) const {
        return bilinear_weights(load(right + first), load(down + first));
    }

    // The points whose top left pixel lies in rows [begin, end).
    PYVOX_INLINE uint64_t in_rows(int32_t begin, int32_t end) const {
        uint64_t found = 0;
        for (int i = 0; i < kBlock; i += kLanes)
            found |= uint64_t{bits((load<IVec>(row + i) >= begin) & (load<IVec>(row + i) < end))} << i;
        return found;
    }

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
    return !layout.is_packed() && layout.channels > 1 &&
           std::min<int64_t>(layout.channels, 10) * views.count >= views.pixels();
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

    PYVOX_INLINE int64_t sums_at(int point, int64_t channel) const { return 3 * padded * point + channel; }
    PYVOX_INLINE int64_t per_sum() const { return padded; }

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
        asm volatile("");  // Or else GCC finds that a caller which only prefetches has no effect, and drops it.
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

struct OneChannel : Layout {
    static constexpr int64_t channels = 1, padded = 1, per_pixel = 1;
};

// Any strides, so a channel at a time.
template <class Strides>
struct PlanarImage : Strides {
    using Strides::channels, Strides::per_channel, Strides::per_pixel, Strides::next_x, Strides::next_y;

    PYVOX_INLINE int64_t sums_at(int point, int64_t channel) const { return 3 * kBlock * channel + point; }
    PYVOX_INLINE int64_t per_sum() const { return kBlock; }

    template <class Visit>
    PYVOX_INLINE void for_each_vector(const Visit& visit) const {
        for (int64_t channel = 0; channel < channels; ++channel) visit(channel, 0.0f);
    }

    // Calls visit(i, corners, weights) with one channel of points [i, i + kLanes), if any of them is seen.
    template <class Visit>
    PYVOX_INLINE void for_each_sample(const float* image, int64_t channel, const Landings& landed,
                                      const Visit& visit) const {
        const float* plane = image + channel * per_channel;
        for (int i = 0; i < kBlock; i += kLanes) {
            if (!(landed.seen >> i & ((1 << kLanes) - 1))) continue;
            Vec corners[4];
            if (next_x == 1) {
                const auto* offsets = reinterpret_cast<const uint32_t*>(landed.pixel + i);
                gather_pairs(plane, offsets, corners[0], corners[1]);
                gather_pairs(plane + next_y, offsets, corners[2], corners[3]);
            } else {
                PYVOX_UNROLL
                for (int lane = 0; lane < kLanes; ++lane) {
                    const float *top = plane + landed.pixel[i + lane] * per_pixel, *bottom = top + next_y;
                    corners[0][lane] = top[0], corners[1][lane] = top[next_x];
                    corners[2][lane] = bottom[0], corners[3][lane] = bottom[next_x];
                }
            }
            visit(i, corners, landed.weights(i));
        }
    }

    PYVOX_INLINE void drop_nonfinite(const float* image, int64_t channel, Landings& landed) const {
        for_each_sample(image, channel, landed, [&](int i, const auto& corners, const auto& weights) {
            landed.seen &= ~(uint64_t{nonfinite_lanes(bilinear(corners, weights))} << i);
        });
    }
};

template <class Image>
constexpr bool kIsPlanar = false;
template <class Strides>
constexpr bool kIsPlanar<PlanarImage<Strides>> = true;

// Common counts of channels get code of their own, if a pixel takes kSpread times its channels' room.
template <int kSpread = 1, class Body>
void with_image(const Layout& layout, const Body& body) {
    const auto has = [&](int padded) { return layout.padded == padded && layout.next_x == kSpread * padded; };
    if (layout.channels == 1) return body(PlanarImage<OneChannel>{{layout}});
    if (!layout.is_packed()) return body(PlanarImage<Layout>{layout});
    if (has(4)) return body(PackedImage<KnownLayout<4, kSpread * 4>>{{layout}});
    if (has(8)) return body(PackedImage<KnownLayout<8, kSpread * 8>>{{layout}});
    if (has(16)) return body(PackedImage<KnownLayout<16, kSpread * 16>>{{layout}});
    body(PackedImage<Layout>{layout});
}

// Copies `count` pixels from a given layout into a packed one with `per_pixel` floats a pixel, or back.
template <bool kPack, class Given, class Packed>
void repack(Given* given, const Layout& layout, Packed* packed, int64_t per_pixel, int64_t count) {
    constexpr int64_t kRun = 128;  // Pixels; their packed form stays in cache while all channels pass.
    const int64_t channels = layout.channels, per_channel = layout.per_channel;
    const bool planar = layout.per_pixel == 1;
    for (int64_t begin = 0; begin < count; begin += kRun) {
        const int64_t end = std::min(begin + kRun, count);
        int64_t channel = 0;
        if constexpr (kPack)
            for (; planar && (end - begin) % 4 == 0 && channel + kLanes <= channels; channel += kLanes) {
                for (int64_t pixel = begin; pixel < end; pixel += 4) {
                    Vec rows[4];
                    PYVOX_UNROLL
                    for (int i = 0; i < 4; ++i)
                        rows[i] = load_quads(given + (channel + i) * per_channel + pixel, 4 * per_channel);
                    transpose_quads(rows);
                    PYVOX_UNROLL
                    for (int i = 0; i < 4; ++i) store(packed + (pixel + i) * per_pixel + channel, rows[i]);
                }
            }
        for (; channel < channels; channel += 4) {
            Given* planes[4];
            for (int i = 0; i < 4; ++i) planes[i] = given + std::min(channel + i, channels - 1) * layout.per_channel;
            int64_t pixel = begin;
            for (; planar && pixel + kLanes <= end; pixel += kLanes) {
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
