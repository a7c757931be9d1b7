// Multi-view feature statistics, backward. Each task owns some rows of one image's gradient, so threads
// need neither atomics nor copies, and the order of every sum is fixed.
#include <numeric>

#include "images.h"

namespace pyvox::PYVOX_ISA {
namespace {

struct Job {
    const Views& views;
    const bool* mask;
    const float* lines;  // [point][2][padded channel]: the gradient by a sample x is line[0] + line[1] * x.
    Layout given;
    bool packing;
};

template <class Image>
Buffer<float> lines_of(const Image image, int64_t rows, const float* mean, const float* seen_by, const float* d_mean,
                       const float* d_variance, int threads) {
    Buffer<float> lines(rows * 2 * image.padded);
    parallel_ranges(
        rows, ceil_div(32768, image.padded), threads, [=, first = lines.data()](int64_t begin, int64_t end) {
            for (int64_t row = begin; row < end; ++row) {
                // A lone sample has no variance, and a large gradient by that would round the mean's away.
                const float each = 1.0f / std::max(seen_by[row], 1.0f), twice = seen_by[row] > 1 ? 2 * each : 0.0f;
                float* line = first + row * 2 * image.padded;
                image.for_each_vector([&](int64_t channel, auto zero) {
                    const auto read = [&](const float* values) {
                        return values
                                   ? load_part<decltype(zero)>(values + row * image.channels, channel, image.channels)
                                   : zero;
                    };
                    const auto slope = twice * read(d_variance);
                    store(line + channel, each * read(d_mean) - slope * read(mean)),
                        store(line + image.padded + channel, slope);
                });
            }
        });
    return lines;
}

// A point, its top left pixel, and how far from that it lies.
struct Touch {
    int32_t point, pixel;
    float right, down;
};

// Rows [begin, end) of one image's gradient. Points are sorted by row, so that only two rows need be in cache.
template <class Image>
class Scatterer {
    static constexpr int kAhead = 16;       // Points. Their lines are fetched while the current one is added.
    static constexpr int64_t kCleared = 8;  // Rows that are zeroed at once, if not packing.
    const Job job_;
    const Image image_;
    const int64_t index_, begin_, end_, above_, width_;
    const float* const given_;
    float* const d_given_;
    const int64_t chunk_;  // Points that are sorted at once.
    // If packing, an even row and an odd one. A pixel's gradient follows its features, to share their cache line.
    const Buffer<float> packed_, by_sample_;
    const Buffer<Landings> landed_;
    const Buffer<Touch> touches_;
    const Buffer<int32_t> ends_;  // Of each row's touches, from `above_` on.

    __attribute__((flatten, noinline)) void sort(int64_t first) const {
        const Views& views = job_.views;
        const int32_t blocks = ceil_div(std::min(chunk_, views.count - first), kBlock), low = above_, high = end_;
        int32_t* const places = ends_.data();
        Touch* const touches = touches_.data();
        std::fill_n(places, high - low + 1, 0);
        for (int32_t block = 0; block < blocks; ++block) {
            Landings& landed = landed_[block];
            landed.find(views, index_, views.block(index_ / views.views, first + block * kBlock), job_.mask);
            for (int i = 0; high - low < views.height && i < kBlock; i += kLanes) {
                const IVec row = load<IVec>(landed.row + i);
                landed.seen &= ~(uint64_t{bits((row < low) | (row >= high))} << i);
            }
            for_each_bit(landed.seen, [&](int i) { ++places[landed.row[i] - low + 1]; });
        }
        std::partial_sum(places, places + high - low + 1, places);
        std::fill_n(touches + places[high - low], kAhead, Touch{});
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
    bool owns(int64_t row) const { return row >= begin_ && row < end_; }

    // A row's gradient starts at 0 if `fresh`, or else where the chunk before left it.
    void open(int64_t row, bool fresh) const {
        const Layout& given = job_.given;
        const int64_t per_row = width_ * given.per_pixel;
        if (job_.packing) {
            std::fill_n(packed_row(row), width_ * image_.per_pixel, 0.0f);
            repack<true>(given_ + row * per_row, given, packed_row(row), image_.per_pixel, width_);
            if (!fresh && owns(row))
                repack<true>(d_given_ + row * per_row, given, packed_row(row) + image_.padded, image_.per_pixel,
                             width_);
        } else if (fresh && owns(row) && (row - begin_) % kCleared == 0) {
            const int64_t size = std::min(kCleared, end_ - row) * per_row;
            for (int64_t plane = 0; plane < (given.per_pixel == 1 ? given.channels : 1); ++plane)
                std::fill_n(d_given_ + plane * given.per_channel + row * per_row, size, 0.0f);
        }
    }

    void close(int64_t row) const {
        if (job_.packing && owns(row))
            repack<false>(d_given_ + row * width_ * job_.given.per_pixel, job_.given, packed_row(row) + image_.padded,
                          image_.per_pixel, width_);
    }

    // The rows above and below the task's are other tasks', so a point on a seam adds to one row only.
    __attribute__((flatten, noinline)) void scatter(int64_t row, const Touch* touch, const Touch* end,
                                                    const float* lines) const {
        Image image = image_;
        const int64_t padded = image.padded, origin = job_.packing ? row * width_ : 0;
        const bool top = owns(row), bottom = owns(row + 1);
        const float* const features = job_.packing ? packed_row(row) : given_;
        float* const gradient = job_.packing ? packed_row(row) + padded : d_given_;
        float* const by_sample = by_sample_.data();
        if (job_.packing && row % 2) image.next_y = -image.next_y;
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
                const V sample = (corners[0] * weights[0] + corners[1] * weights[1]) +
                                 (corners[2] * weights[2] + corners[3] * weights[3]);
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
    Scatterer(const Job& job, Image image, int64_t index, int64_t begin, int64_t end, const float* features,
              float* d_features)
        : job_(job),
          image_(image),
          index_(index),
          begin_(begin),
          end_(end),
          above_(std::max<int64_t>(begin - 1, 0)),
          width_(job.views.width),
          given_(features),
          d_given_(d_features),
          chunk_(
              round_up(std::min(job.views.count + 1, std::clamp<int64_t>(2 * (end - begin) * width_, 1 << 15, 1 << 24)),
                       kBlock)),
          packed_(job.packing ? 2 * width_ * image.per_pixel : 0),
          by_sample_(image.padded),
          landed_(chunk_ / kBlock),
          touches_(chunk_ + kAhead),
          ends_(end - above_ + 1) {}

    void run() const {
        const Views& views = job_.views;
        for (int64_t first = 0; first == 0 || first < views.count; first += chunk_) {
            sort(first);
            const float* lines = job_.lines + (index_ / views.views * views.count + first) * 2 * image_.padded;
            open(above_, first == 0);
            const Touch* done = touches_.data();
            for (int64_t row = above_; row < end_; ++row) {
                const Touch* end = &touches_[ends_[row - above_]];
                if (row + 1 < views.height) open(row + 1, first == 0);
                scatter(row, std::exchange(done, end), end, lines);
                close(row);
            }
        }
    }
};

}  // namespace

void lift_backward(const float* points, const float* intrinsics, const float* poses, int64_t scenes, int64_t view_count,
                   int64_t count, int64_t height, int64_t width, const float* features, int64_t channels,
                   bool channel_last, const bool* mask, const float* mean, const float* seen_by, const float* d_mean,
                   const float* d_variance, float* d_features, int threads) {
    const Views views(points, intrinsics, poses, scenes, view_count, count, height, width);
    const Layout given = Layout::given(views, channels, channel_last);
    const int64_t images = scenes * view_count, padded = round_up(channels, 4);
    if (images == 0) return;
    const bool packing = repays_packing(views, given);
    prefer_huge_pages(d_features, images * given.per_image * sizeof(float));

    // Every part of an image projects all the points, so there are only as many as share out evenly.
    if (images * (count * padded + given.per_image / 8) < 1 << 15) threads = 1;
    const int64_t wanted = std::min(threads / std::gcd<int64_t>(images, threads), ceil_div(2 * threads, images));
    const int64_t rows = ceil_div(height, wanted), parts = ceil_div(height, rows);
    with_image<2>(packing ? Layout::of(views, channels, 1, 2 * padded) : given, [&](auto image) {
        const Buffer<float> lines = lines_of(image, scenes * count, mean, seen_by, d_mean, d_variance, threads);
        const Job job{views, mask, lines.data(), given, packing};
        parallel_for(images * parts, threads, [&](int64_t task, int) {
            [[maybe_unused]] const FlushDenormals flush;
            // The images that forward read last are the likeliest to be in cache.
            const int64_t index = images - 1 - task / parts, begin = task % parts * rows, at = index * given.per_image;
            Scatterer(job, image, index, begin, std::min(begin + rows, height), features + at, d_features + at).run();
        });
    });
}

}  // namespace pyvox::PYVOX_ISA
