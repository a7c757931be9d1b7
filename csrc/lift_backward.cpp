// Multi-view feature statistics, backward. Each task owns some rows of one image's gradient, so threads
// need neither atomics nor copies, and the order of every sum is fixed.
#include <vector>

#include "images.h"

namespace pyvox::PYVOX_ISA {
namespace {

struct Job {
    const Views& views;
    const bool* mask;
    const float *mean, *count, *d_mean, *d_variance;
};

// Pixels [begin, end) of one image, in whole rows. `features` and `gradient` start at pixel `origin`.
struct Band {
    int64_t image, begin, end, origin;
    const float* features;
    float* gradient;
};

template <class Image>
__attribute__((flatten)) void scatter(const Job job, const Image image, const Band band) {
    const Views& views = job.views;
    const int64_t scene = band.image / views.views, channels = image.channels;
    const int64_t next_row = views.height > 1 ? views.width : 0;
    const Buffer<float> scratch(round_up(channels, 4));
    float* const by_sample = scratch.data();
    Footprints found;
    for (int64_t first = 0; first < views.count; first += kBlock) {
        found.find(views, band.image, views.block(scene, first), job.mask);
        for_each_bit(found.seen, [&](int point) {
            const int64_t pixel = found.pixel[point];
            const bool top = pixel >= band.begin && pixel < band.end;
            const bool bottom = pixel + next_row >= band.begin && pixel + next_row < band.end;
            if (!top && !bottom) return;
            if (const int64_t later = found.pixel[std::min(point + 2 * kAhead, kBlock - 1)] - band.origin; later >= 0)
                for (const float* pixels : {band.features, static_cast<const float*>(band.gradient)}) image.prefetch(pixels + later * image.per_pixel);
            const int64_t row = scene * views.count + first + point, at = row * channels;
            const int64_t offset = (pixel - band.origin) * image.per_pixel;
            const float each = 1.0f / job.count[row];
            uint32_t nonfinite = 0;
            image.for_each_vector([&](int64_t channel, auto zero) {
                using V = decltype(zero);
                V corners[4];
                image.read(band.features + offset, channel, corners);
                const V mean = job.d_variance ? load_channels<V>(job.mean + at, channel, channels) : zero;
                const V spread = deviation(corners, found, point, mean);
                nonfinite |= nonfinite_lanes(spread);
                V gradient = job.d_mean ? load_channels<V>(job.d_mean + at, channel, channels) : zero;
                if (job.d_variance) gradient += 2.0f * spread * load_channels<V>(job.d_variance + at, channel, channels);
                store(by_sample + channel, gradient * each);
            });
            if (nonfinite) return;
            const float weights[] = {found.weights[0][point], found.weights[1][point], found.weights[2][point],
                                     found.weights[3][point]};
            image.for_each_vector([&](int64_t channel, auto zero) {
                const auto gradient = load<decltype(zero)>(by_sample + channel);
                float* target = band.gradient + offset;
                if (top) image.add_row(target, channel, gradient * weights[0], gradient * weights[1]);
                if (bottom) image.add_row(target + image.next_y, channel, gradient * weights[2], gradient * weights[3]);
            });
        });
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

// Packs the band, and the row on either side that its samples also read. `scratch` holds that twice.
void scatter_packed(const Job& job, const Layout& given, const Band& band, float* scratch) {
    const Layout layout = Layout::packed(job.views, given.channels);
    const int64_t origin = std::max<int64_t>(band.begin - job.views.width, 0);
    const int64_t pixels = std::min(band.end + job.views.width, job.views.pixels()) - origin;
    float* gradient = scratch + pixels * layout.per_pixel;
    repack<true>(band.features + origin * given.per_pixel, given, scratch, pixels);
    std::fill_n(gradient, pixels * layout.per_pixel, 0.0f);
    scatter(job, PackedImage{layout}, {band.image, band.begin, band.end, origin, scratch, gradient});
    repack<false>(band.gradient + band.begin * given.per_pixel, given, gradient + (band.begin - origin) * layout.per_pixel,
                  band.end - band.begin);
}

}  // namespace

void lift_backward(const float* points, const float* intrinsics, const float* poses, int64_t scenes,
                   int64_t view_count, int64_t count, int64_t height, int64_t width, const float* features,
                   int64_t channels, bool channel_last, const bool* mask, const float* mean, const float* total,
                   const float* d_mean, const float* d_variance, float* d_features, int threads) {
    const Views views(points, intrinsics, poses, scenes, view_count, count, height, width);
    const Layout given = Layout::given(views, channels, channel_last);
    const Job job{views, mask, mean, total, d_mean, d_variance};
    const int64_t images = scenes * view_count;
    if (images == 0) return;
    prefer_huge_pages(d_features, images * given.per_image * sizeof(float));

    // Every band projects all the points, so there are only as many as keep the threads busy.
    const int64_t rows = ceil_div(height, ceil_div(threads, images)), bands = ceil_div(height, rows);
    const bool packing = repays_packing(views, given);
    std::vector<Buffer<float>> scratch(threads);
    parallel_for(images * bands, threads, [&](int64_t task, int worker) {
        [[maybe_unused]] const FlushDenormals flush;
        const int64_t image = task / bands, first_row = task % bands * rows, at = image * given.per_image;
        const Band band{image, first_row * width, std::min(first_row + rows, height) * width, 0, features + at, d_features + at};
        if (!packing) return scatter_in_place(job, given, band);
        if (!scratch[worker].data()) scratch[worker] = Buffer<float>(2 * (rows + 2) * width * round_up(channels, 4));
        scatter_packed(job, given, band, scratch[worker].data());
    });
}

}  // namespace pyvox::PYVOX_ISA
