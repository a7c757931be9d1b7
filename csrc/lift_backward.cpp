// Multi-view feature statistics, backward. Each task owns some rows of one image's gradient, so threads
// need neither atomics nor copies, and the order of every sum is fixed.
#include <numeric>
#include <vector>

#include "images.h"

namespace pyvox::PYVOX_ISA {
namespace {

struct Job {
    const Views& views;
    const bool* mask;
    const float* lines;  // [point][2][padded channel]: the gradient by a sample x is line[0] + line[1] * x.
};

// Pixels [begin, end) of one image, in whole rows. `features` and `gradient` start at pixel `origin`.
struct Band {
    int64_t image, begin, end, origin;
    const float* features;
    float* gradient;
};

// The points of a block that touch a band.
struct Touches {
    int point[kBlock];
    int64_t offset[kBlock + 4 * kAhead];
    bool top[kBlock], bottom[kBlock];  // Which of its rows are in the band, if its sample is finite.
};

template <class Image>
__attribute__((flatten)) void scatter(const Job job, const Image given, const Band band) {
    const Image image = given.known();
    const Views& views = job.views;
    const int64_t scene = band.image / views.views, channels = image.channels, padded = round_up(channels, 4);
    const int64_t next_row = views.height > 1 ? views.width : 0;
    const uint64_t extent = band.end - band.begin;
    const Buffer<float> scratch(kBlock * padded);
    float* const by_sample = scratch.data();
    Footprints found;
    Touches touches = {};
    for (int64_t first = 0; first < views.count; first += kBlock) {
        found.find(views, band.image, views.block(scene, first), job.mask);
        int count = 0;
        for_each_bit(found.seen, [&](int point) {
            const int64_t pixel = found.pixel[point];
            const bool top = uint64_t(pixel - band.begin) < extent;
            const bool bottom = uint64_t(pixel + next_row - band.begin) < extent;
            if (!(top | bottom)) return;
            touches.point[count] = point, touches.top[count] = top, touches.bottom[count] = bottom;
            touches.offset[count++] = (pixel - band.origin) * image.per_pixel;
        });
        for (int i = 0; i < count; ++i) {
            image.prefetch(band.features + touches.offset[i + 4 * kAhead]);
            if (band.gradient != band.features + padded || padded > 8)
                image.prefetch(band.gradient + touches.offset[i]);
            const float* line = job.lines + (scene * views.count + first + touches.point[i]) * 2 * padded;
            __builtin_prefetch(line + 16 * padded, 0, 0);
            uint32_t nonfinite = 0;
            image.for_each_vector([&](int64_t channel, auto zero) {
                using V = decltype(zero);
                V corners[4];
                image.read(band.features + touches.offset[i], channel, corners);
                const V sample = deviation(corners, found, touches.point[i], zero);
                nonfinite |= nonfinite_lanes(sample);
                store(by_sample + i * padded + channel,
                      load<V>(line + channel) + load<V>(line + padded + channel) * sample);
            });
            if (nonfinite) touches.top[i] = touches.bottom[i] = false;
        }
        for (int i = 0; i < count; ++i) {
            const int point = touches.point[i];
            const bool top = touches.top[i], bottom = touches.bottom[i];
            const float weights[] = {found.weights[0][point], found.weights[1][point], found.weights[2][point],
                                     found.weights[3][point]};
            float* target = band.gradient + touches.offset[i];
            image.for_each_vector([&](int64_t channel, auto zero) {
                const auto gradient = load<decltype(zero)>(by_sample + i * padded + channel);
                if (top) image.add_row(target, channel, gradient * weights[0], gradient * weights[1]);
                if (bottom) image.add_row(target + image.next_y, channel, gradient * weights[2], gradient * weights[3]);
            });
        }
    }
}

void scatter_in_place(const Job& job, const Layout& layout, const Band& band) {
    const int64_t planes = layout.per_pixel == 1 ? layout.channels : 1;
    for (int64_t plane = 0; plane < planes; ++plane) {
        float* first = band.gradient + plane * layout.per_channel;
        std::fill(first + band.begin * layout.per_pixel, first + band.end * layout.per_pixel, 0.0f);
    }
    with_image(layout, [&](auto image) { scatter(job, image, band); });
}

// Packs the band, and the row on either side that its samples also read. In `scratch`, each pixel's gradient
// follows its features, so that a sample touches fewer cache lines.
void scatter_packed(const Job& job, const Layout& given, const Band& band, float* scratch) {
    const int64_t padded = round_up(given.channels, 4), width = job.views.width, stride = 2 * padded;
    const int64_t origin = std::max<int64_t>(band.begin - width, 0);
    for (int64_t pixel = origin; pixel < std::min(band.end + width, job.views.pixels()); pixel += width) {
        float* row = scratch + (pixel - origin) * stride;
        std::fill_n(row, width * stride, 0.0f);
        repack<true>(band.features + pixel * given.per_pixel, given, row, stride, width);
    }
    with_image(Layout::of(job.views, given.channels, 1, stride), [&](auto image) {
        scatter(job, image, {band.image, band.begin, band.end, origin, scratch, scratch + padded});
    });
    repack<false>(band.gradient + band.begin * given.per_pixel, given,
                  scratch + padded + (band.begin - origin) * stride, stride, band.end - band.begin);
}

}  // namespace

void lift_backward(const float* points, const float* intrinsics, const float* poses, int64_t scenes, int64_t view_count,
                   int64_t count, int64_t height, int64_t width, const float* features, int64_t channels,
                   bool channel_last, const bool* mask, const float* mean, const float* total, const float* d_mean,
                   const float* d_variance, float* d_features, int threads) {
    const Views views(points, intrinsics, poses, scenes, view_count, count, height, width);
    const Layout given = Layout::given(views, channels, channel_last);
    const int64_t images = scenes * view_count, padded = round_up(channels, 4);
    if (images == 0) return;
    const Buffer<float> lines(scenes * count * 2 * padded);
    parallel_ranges(
        scenes * count, ceil_div(32768, padded), threads, [&, line = lines.data()](int64_t begin, int64_t end) {
            for (int64_t row = begin; row < end; ++row) {
                const float each = 1.0f / std::max(total[row], 1.0f);
                for (int64_t channel = 0; channel < padded; channel += 4) {
                    const auto read = [&](const float* values) {
                        return values ? load_part<Quad>(values + row * channels, channel, channels) : Quad{};
                    };
                    const Quad slope = 2 * each * read(d_variance);
                    store(line + row * 2 * padded + channel, each * read(d_mean) - slope * read(mean));
                    store(line + (row * 2 + 1) * padded + channel, slope);
                }
            }
        });
    const Job job{views, mask, lines.data()};
    prefer_huge_pages(d_features, images * given.per_image * sizeof(float));

    // Every band projects all the points, so there are only as many as share out evenly.
    const int64_t wanted = std::min(threads / std::gcd<int64_t>(images, threads), ceil_div(2 * threads, images));
    const int64_t rows = ceil_div(height, wanted), bands = ceil_div(height, rows);
    const bool packing = repays_packing(views, given);
    std::vector<Buffer<float>> scratch(threads);
    parallel_for(images * bands, threads, [&](int64_t task, int worker) {
        [[maybe_unused]] const FlushDenormals flush;
        const int64_t image = task / bands, first_row = task % bands * rows, at = image * given.per_image;
        const Band band{image, first_row * width, std::min(first_row + rows, height) * width,
                        0,     features + at,     d_features + at};
        if (!packing) return scatter_in_place(job, given, band);
        if (!scratch[worker].data()) scratch[worker] = Buffer<float>(2 * (rows + 2) * width * round_up(channels, 4));
        scatter_packed(job, given, band, scratch[worker].data());
    });
}

}  // namespace pyvox::PYVOX_ISA
