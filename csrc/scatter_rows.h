// lift's gradient where a pixel's channels lie side by side, or repay being packed so: vectorised over channels.
#pragma once

#include <numeric>

#include "scatter.h"

namespace pyvox::PYVOX_ISA {

// Points are sorted by row, so that only two rows need be in cache.
template <class Image>
class RowScatterer {
    // A point, its top left pixel, and how far from that it lies.
    struct Touch {
        int32_t point, pixel;
        float right, down;
    };

    static constexpr int kAhead = 16;         // Points. Their lines are fetched while the current one is added.
    static constexpr int64_t kCleared = 8;    // Rows that are zeroed at once, if not packing.
    static constexpr int64_t kFetched = 384;  // Floats, for each block of points.
    const Strip strip_;
    const Image image_;
    const Layout given_;
    const float* const lines_;
    const bool packing_;
    const int64_t above_, width_;
    const int64_t chunk_;  // Points that are sorted at once.
    // If packing, an even row and an odd one. A pixel's gradient follows its features, to share their cache line.
    const Buffer<float> packed_, by_sample_;
    const Buffer<Landings> landed_;
    const Buffer<Touch> touches_;
    const Buffer<int32_t> ends_;  // Of each row's touches, from `above_` on.

    __attribute__((flatten, noinline)) void sort(int64_t first) const {
        const int32_t blocks = ceil_div(std::min(chunk_, strip_.views.count - first), kBlock);
        const int32_t low = above_, rows = strip_.end - above_;
        int32_t* const places = ends_.data();
        Touch* const touches = touches_.data();
        std::fill_n(places, rows + 1, 0);
        // Projecting leaves the memory idle, so the features are fetched meanwhile.
        const int64_t fetched =
            first == 0 && strip_.is_whole() ? std::min(given_.per_image / (blocks + 1), kFetched) : 0;
        for (int32_t block = 0; block < blocks; ++block) {
            for (int64_t at = 0; at < fetched; at += 16)
                __builtin_prefetch(strip_.features + block * fetched + at, 0, 2);
            Landings& landed = landed_[block];
            strip_.land(landed, first + block * kBlock);
            for_each_bit(landed.seen, [&](int i) { ++places[landed.row[i] - low + 1]; });
        }
        std::partial_sum(places, places + rows + 1, places);
        std::fill_n(touches + places[rows], kAhead, Touch{});
        for (int32_t block = 0; block < blocks; ++block) {
            const Landings& landed = landed_[block];
            for_each_bit(landed.seen, [&](int i) {
                Touch* touch = touches + places[landed.row[i] - low]++;
                __builtin_prefetch(touch + 8, 1);
                *touch = {block * kBlock + i, landed.pixel[i], landed.right[i], landed.down[i]};
            });
        }
    }

    float* packed_row(int64_t row) const { return &packed_[row % 2 * width_ * image_.per_pixel]; }

    // A row's gradient starts at 0 if `fresh`, or else where the chunk before left it.
    void open(int64_t row, bool fresh) const {
        const Image image = image_;
        const int64_t per_row = width_ * given_.per_pixel;
        if (!packing_) {
            if (fresh && strip_.owns(row) && (row - strip_.begin) % kCleared == 0)
                std::fill_n(strip_.gradient + row * per_row, std::min(kCleared, strip_.end - row) * per_row, 0.0f);
            return;
        }
        float *const sums = packed_row(row) + image.padded, *const end = sums + width_ * image.per_pixel;
        repack<true>(strip_.features + row * per_row, given_, packed_row(row), image.per_pixel, width_);
        if (!fresh && strip_.owns(row))
            return repack<true>(strip_.gradient + row * per_row, given_, sums, image.per_pixel, width_);
        for (float* pixel = sums; pixel < end; pixel += image.per_pixel)
            image.for_each_vector([&](int64_t channel, auto zero) { store(pixel + channel, zero); });
    }

    void close(int64_t row) const {
        if (packing_ && strip_.owns(row))
            repack<false>(strip_.gradient + row * width_ * given_.per_pixel, given_, packed_row(row) + image_.padded,
                          image_.per_pixel, width_);
    }

    __attribute__((flatten, noinline)) void scatter(int64_t row, const Touch* touch, const Touch* end,
                                                    const float* lines) const {
        Image image = image_;
        const int64_t padded = image.padded, origin = packing_ ? row * width_ : 0;
        const bool top = strip_.owns(row), bottom = strip_.owns(row + 1);
        const float* const features = packing_ ? packed_row(row) : strip_.features;
        float* const gradient = packing_ ? packed_row(row) + padded : strip_.gradient;
        float* const by_sample = by_sample_.data();
        if (packing_ && row % 2) image.next_y = -image.next_y;
        for (; touch < end; ++touch) {
            for (int64_t at = 0; at < 2 * padded; at += 16)
                __builtin_prefetch(lines + 2 * padded * touch[kAhead].point + at);
            const int64_t offset = (touch->pixel - origin) * image.per_pixel;
            const float* line = lines + 2 * padded * touch->point;
            const auto weights = bilinear_weights(touch->right, touch->down);
            uint32_t nonfinite = 0;
            image.for_each_vector([&](int64_t channel, auto zero) {
                using V = decltype(zero);
                V corners[4];
                image.read(features + offset, channel, corners);
                const V sample = bilinear(corners, weights);
                nonfinite |= nonfinite_lanes(sample);
                store(by_sample + channel, load<V>(line + channel) + load<V>(line + padded + channel) * sample);
            });
            if (nonfinite) continue;
            image.for_each_vector([&](int64_t channel, auto zero) {
                const auto upstream = load<decltype(zero)>(by_sample + channel);
                float* target = gradient + offset;
                if (top) image.add_row(target, channel, upstream * weights[0], upstream * weights[1]);
                if (bottom) image.add_row(target + image.next_y, channel, upstream * weights[2], upstream * weights[3]);
            });
        }
    }

  public:
    // [scene][point][offset, slope][padded channel]
    static Buffer<float> lines_of(const Image image, const Views& views, const ByStatistics upstream, int threads) {
        const int64_t rows = views.scenes * views.count;
        Buffer<float> lines(rows * 2 * image.padded);
        const auto fill = [=, all = lines.data()](int64_t begin, int64_t end) {
            for (int64_t row = begin; row < end; ++row) {
                const float seen_by = upstream.count[row];
                image.for_each_vector([&](int64_t channel, auto zero) {
                    const auto line = upstream.line(seen_by, [&](const float* values) {
                        return load_part<decltype(zero)>(values + row * image.channels, channel, image.channels);
                    });
                    float* target = all + row * 2 * image.padded + channel;
                    store(target, line.offset), store(target + image.padded, line.slope);
                });
            }
        };
        parallel_ranges(rows, ceil_div(32768, image.padded), threads, fill);
        return lines;
    }

    RowScatterer(const Strip& strip, Image image, const Layout& given, const float* lines)
        : strip_(strip),
          image_(image),
          given_(given),
          lines_(lines + strip.scene() * strip.views.count * 2 * image.padded),
          packing_(!given.is_packed()),
          above_(std::max<int64_t>(strip.begin - 1, 0)),
          width_(strip.views.width),
          chunk_(round_up(std::min(strip.views.count + 1,
                                   std::clamp<int64_t>(2 * (strip.end - strip.begin) * width_, 1 << 15, 1 << 24)),
                          kBlock)),
          packed_(packing_ ? 2 * width_ * image.per_pixel : 0),
          by_sample_(image.padded),
          landed_(chunk_ / kBlock),
          touches_(chunk_ + kAhead),
          ends_(strip.end - above_ + 1) {}

    void run() const {
        for (int64_t first = 0; first == 0 || first < strip_.views.count; first += chunk_) {
            sort(first);
            open(above_, first == 0);
            const Touch* done = touches_.data();
            for (int64_t row = above_; row < strip_.end; ++row) {
                const Touch* end = &touches_[ends_[row - above_]];
                if (row + 1 < strip_.views.height) open(row + 1, first == 0);
                scatter(row, std::exchange(done, end), end, lines_ + first * 2 * image_.padded);
                close(row);
            }
        }
    }
};

}  // namespace pyvox::PYVOX_ISA
