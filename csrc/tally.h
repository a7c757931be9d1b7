// Running statistics of a block of points, part of the way through the views.
#pragma once

#include "images.h"

namespace pyvox::PYVOX_ISA {

template <class Float>
struct Statistics {
    Float *mean, *variance, *count, *direction;
};

// A bilinear sample less `pivot`. Subtracting first keeps the digits of a spread that the mean dwarfs.
template <class V, class Weight>
PYVOX_INLINE V sample_less(const V (&corners)[4], const std::array<Weight, 4>& weights, V pivot) {
    const V differences[] = {corners[0] - pivot, corners[1] - pivot, corners[2] - pivot, corners[3] - pivot};
    return bilinear(differences, weights);
}

template <class V>
PYVOX_INLINE void add_difference(float* sums, int64_t per_sum, V difference) {
    float *total = sums + per_sum, *squares = total + per_sum;
    store(total, load<V>(total) + difference), store(squares, load<V>(squares) + difference * difference);
}

// Each channel of each point has three sums: a pivot, which is the prior's mean or else the first sample, then the
// total and the squares of the differences from it. The image's `sums_at` and `per_sum` say where they lie.
struct Tally {
    Block block;
    int64_t first_row;
    float* sums;
    uint64_t pivoted = 0;
    alignas(64) float directions[3][kBlock] = {}, count[kBlock] = {};

    template <class Image>
    PYVOX_INLINE Tally(const Image image, const Views& views, int64_t scene, int64_t first, float* all_sums,
                       const Statistics<const float>& prior)
        : block(views.block(scene, first)), first_row(scene * views.count + first), sums(all_sums) {
        std::fill_n(all_sums, kBlock * 3 * image.padded, 0.0f);
        for (int i = 0; prior.count && i < block.count; ++i) {
            const int64_t row = first_row + i, channels = image.channels, at = row * channels;
            const float earlier = prior.count[row];
            if (!(earlier > 0)) continue;
            pivoted |= uint64_t{1} << i, count[i] = earlier;
            for (int axis = 0; axis < 3; ++axis) directions[axis][i] = earlier * prior.direction[3 * row + axis];
            image.for_each_vector([&](int64_t channel, auto zero) {
                using V = decltype(zero);
                float* pivot = all_sums + image.sums_at(i, channel);
                store(pivot, load_part<V>(prior.mean + at, channel, channels));
                store(pivot + 2 * image.per_sum(), earlier * load_part<V>(prior.variance + at, channel, channels));
            });
        }
    }

    // Ends a view, whose samples of these points have been added to the sums.
    PYVOX_INLINE void count_view(const Camera camera, uint64_t counted) {
        for (int i = 0; counted && i < kBlock; i += kLanes) {
            const auto [x, y, z] = block.offsets(i, camera);
            const Vec shrink = 1.0f / sqrt(x * x + y * y + z * z + 1e-30f);
            const auto add = [seen = lanes_of(counted, i), i](float* totals, Vec value) {
                store(totals + i, load(totals + i) + (Vec)((IVec)value & seen));
            };
            add(directions[0], x * shrink), add(directions[1], y * shrink), add(directions[2], z * shrink);
            add(count, splat(1.0f));
        }
        pivoted |= counted;
    }

    // Says whether the means are finite.
    template <class Image>
    PYVOX_INLINE bool finish(const Image image, const Statistics<float>& out) {
        const int64_t channels = image.channels, per_sum = image.per_sum();
        const int points = block.count;
        alignas(64) float each[kBlock], spread[kBlock];  // `spread` is 0 for a lone sample, whatever rounding left.
        for (int i = 0; i < points; i += kLanes) {
            const Vec views = load(count + i), share = 1.0f / max(views, splat(1.0f));
            store(each + i, share), store(spread + i, views > 1.0f ? splat(1.0f) : Vec{});
            store_part(out.count + first_row, i, points, views);
            store_triples(out.direction + 3 * (first_row + i), points - i, load(directions[0] + i) * share,
                          load(directions[1] + i) * share, load(directions[2] + i) * share);
        }

        const float* const all_sums = sums;
        float *const means = out.mean + first_row * channels, *const variances = out.variance + first_row * channels;
        uint32_t nonfinite = 0;
        const auto moments = [&](int i, int64_t channel, auto zero, auto share, auto spreads) {
            using V = decltype(zero);
            const float* pivot = all_sums + image.sums_at(i, channel);
            const V shift = load<V>(pivot + per_sum) * share;
            nonfinite |= nonfinite_lanes(shift);
            return std::pair{load<V>(pivot) + shift,
                             max(zero, load<V>(pivot + 2 * per_sum) * share - shift * shift) * spreads};
        };
        if constexpr (kIsPlanar<Image>) {
            for (int i = 0; i < points; i += kLanes) {
                for (int64_t channel = 0; channel < channels; ++channel) {
                    const auto [mean, variance] = moments(i, channel, Vec{}, load(each + i), load(spread + i));
                    store_strided(means + i * channels + channel, channels, points - i, mean);
                    store_strided(variances + i * channels + channel, channels, points - i, variance);
                }
            }
        } else {
            for (int i = 0; i < points; ++i) {
                image.for_each_vector([&](int64_t channel, auto zero) {
                    const auto [mean, variance] = moments(i, channel, zero, each[i], spread[i]);
                    store_part(means + i * channels, channel, channels, mean);
                    store_part(variances + i * channels, channel, channels, variance);
                });
            }
        }
        return !nonfinite;
    }
};

}  // namespace pyvox::PYVOX_ISA
