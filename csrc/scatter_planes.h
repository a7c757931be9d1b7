// lift's gradient where channels lie apart: a plane at a time, vectorised over points.
#pragma once

#include "scatter.h"

namespace pyvox::PYVOX_ISA {

template <class Image>
class PlaneScatterer {
    const Strip strip_;
    const Image image_;
    const float* const lines_;
    // Blocks that are projected at once. Several planes come with few points, and each is then visited once.
    const int64_t blocks_;
    const Buffer<Landings> landed_;

    void clear(int64_t channel) const {
        const int64_t per_row = strip_.views.width * image_.per_pixel;
        if (channel == 0 || image_.per_pixel == 1)
            std::fill_n(strip_.gradient + channel * image_.per_channel + strip_.begin * per_row,
                        (strip_.end - strip_.begin) * per_row, 0.0f);
    }

    // Returns the points whose sample is not finite, which it should have left out.
    PYVOX_INLINE uint64_t add(const Image image, const Landings& landed, int64_t channel, const float* lines) const {
        alignas(64) float shares[4][kBlock];
        uint64_t nonfinite = 0;
        float* const plane = strip_.gradient + channel * image.per_channel;

        image.for_each_sample(strip_.features, channel, landed, [&](int i, const auto& corners, const auto& weights) {
            const Vec samples = bilinear(corners, weights);
            nonfinite |= uint64_t{nonfinite_lanes(samples)} << i;
            const Vec upstream = load(lines + i) + load(lines + kBlock + i) * samples;
            for (int corner = 0; corner < 4; ++corner) store(shares[corner] + i, upstream * weights[corner]);
        });
        const auto add_row = [&](int i, int below) {
            float* pixel = plane + landed.pixel[i] * image.per_pixel + below * image.next_y;
            pixel[0] += shares[2 * below][i], pixel[image.next_x] += shares[2 * below + 1][i];
        };
        const uint64_t inner = strip_.is_whole() ? ~uint64_t{0} : landed.in_rows(strip_.begin, strip_.end - 1);
        for_each_bit(landed.seen & inner, [&](int i) { add_row(i, 0), add_row(i, 1); });
        for_each_bit(landed.seen & ~inner, [&](int i) { add_row(i, landed.row[i] < strip_.begin); });
        return nonfinite & landed.seen;
    }

    // Unless it is `wary`, and checks every channel first, it gives up at a sample that is not finite.
    __attribute__((flatten, noinline)) bool attempt(bool wary) const {
        const Image image = image_;
        const int64_t all = ceil_div(strip_.views.count, kBlock);
        for (int64_t first = 0; first == 0 || first < all; first += blocks_) {
            const int64_t blocks = std::min(blocks_, all - first);
            for (int64_t block = 0; block < blocks; ++block) strip_.land(landed_[block], (first + block) * kBlock);
            for (int64_t channel = 0; wary && channel < image.channels; ++channel)
                for (int64_t block = 0; block < blocks; ++block)
                    image.drop_nonfinite(strip_.features, channel, landed_[block]);
            for (int64_t channel = 0; channel < image.channels; ++channel) {
                if (first == 0) clear(channel);
                const float* lines = lines_ + ((strip_.scene() * image.channels + channel) * all + first) * 2 * kBlock;
                for (int64_t block = 0; block < blocks; ++block)
                    if (add(image, landed_[block], channel, lines + block * 2 * kBlock) && !wary) return false;
            }
        }
        return true;
    }

  public:
    // [scene][channel][block][offset, slope][point]
    static Buffer<float> lines_of(const Image image, const Views& views, const ByStatistics upstream, int threads) {
        const int64_t blocks = ceil_div(views.count, kBlock), channels = image.channels, count = views.count;
        Buffer<float> lines(views.scenes * channels * blocks * 2 * kBlock);
        const auto fill = [=, all = lines.data()](int64_t scene, int64_t block) {
            for (int64_t point = block * kBlock; point < std::min((block + 1) * kBlock, count); point += kLanes) {
                const int64_t row = scene * count + point;
                const Vec seen_by = load_strided(upstream.count + row, 1, count - point);
                for (int64_t channel = 0; channel < channels; ++channel) {
                    const Line<Vec> line = upstream.line(seen_by, [&](const float* values) {
                        return load_strided(values + row * channels + channel, channels, count - point);
                    });
                    float* target = all + ((scene * channels + channel) * blocks + block) * 2 * kBlock + point % kBlock;
                    store(target, line.offset), store(target + kBlock, line.slope);
                }
            }
        };
        parallel_ranges(views.scenes * blocks, ceil_div(512, channels), threads, [&](int64_t begin, int64_t end) {
            for (int64_t task = begin; task < end; ++task) fill(task / blocks, task % blocks);
        });
        return lines;
    }

    PlaneScatterer(const Strip& strip, Image image, const Layout&, const float* lines)
        : strip_(strip),
          image_(image),
          lines_(lines),
          blocks_(image.channels > 1 && image.per_pixel == 1 ? strip.views.count / kBlock + 1 : 1),
          landed_(blocks_) {}

    void run() const {
        if (!attempt(false)) attempt(true);
    }
};

}  // namespace pyvox::PYVOX_ISA
