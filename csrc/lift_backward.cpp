// Multi-view feature statistics, backward. Each task owns some rows of one image's gradient, so threads
// need neither atomics nor copies, and the order of every sum is fixed.
#include "scatter_planes.h"
#include "scatter_rows.h"

namespace pyvox::PYVOX_ISA {

void lift_backward(const float* points, const float* intrinsics, const float* poses, int64_t scenes, int64_t view_count,
                   int64_t count, int64_t height, int64_t width, const float* features, int64_t channels,
                   bool channel_last, const bool* mask, const float* mean, const float* seen_by, const float* d_mean,
                   const float* d_variance, float* d_features, int threads) {
    const Views views(points, intrinsics, poses, scenes, view_count, count, height, width);
    const Layout given = Layout::given(views, channels, channel_last);
    const int64_t images = scenes * view_count, padded = round_up(channels, 4);
    if (images == 0) return;

    // Every part of an image projects all the points, so there are only as many as share out evenly.
    if (images * (count * padded + given.per_image / 8) < 1 << 15) threads = 1;
    const int64_t wanted = std::min(threads / std::gcd<int64_t>(images, threads), ceil_div(2 * threads, images));
    const int64_t rows = ceil_div(height, wanted), parts = ceil_div(height, rows);
    with_image<2>(repays_packing(views, given) ? Layout::of(views, channels, 1, 2 * padded) : given, [&](auto image) {
        using Image = decltype(image);
        using Scatterer = std::conditional_t<kIsPlanar<Image>, PlaneScatterer<Image>, RowScatterer<Image>>;
        const Buffer<float> lines = Scatterer::lines_of(image, views, {mean, seen_by, d_mean, d_variance}, threads);
        parallel_for(images * parts, threads, [&](int64_t task, int) {
            [[maybe_unused]] const FlushDenormals flush;
            // The images that forward read last are the likeliest to be in cache.
            const int64_t index = images - 1 - task / parts, begin = task % parts * rows, at = index * given.per_image;
            const Strip strip{views,         mask,           index, begin, std::min(begin + rows, height),
                              features + at, d_features + at};
            Scatterer(strip, image, given, lines.data()).run();
        });
    });
}

}  // namespace pyvox::PYVOX_ISA
