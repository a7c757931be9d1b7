// depth_cue and reproject, which pair each point with its nearest pixel.
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "projection.h"

namespace pyvox::PYVOX_ISA {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Nearest {
    alignas(64) int32_t pixel[kBlock];
    alignas(64) float squared[kBlock];  // Distance.
    uint64_t seen;

    // One copy of this rounds alike for every caller.
    __attribute__((flatten, noinline)) Nearest(const Views& views, int64_t image, const Block& block) {
        const int32_t width = views.width;
        const Camera camera = views.camera(image);
        // An unseen point gets pixel 0, infinitely far away.
        seen = views.project(image, block, [&](int i, Fixed x, Fixed y, IVec inside) {
            const auto [dx, dy, dz] = block.offsets(i, camera);
            store(pixel + i, (y.nearest() * width + x.nearest()) & inside);
            store(squared + i, inside ? dx * dx + dy * dy + dz * dz : splat(kInfinity));
        });
    }
};

// Sums over the views, for a vector of points.
struct Evidence {
    Vec surface, free, count, surface_slope, free_slope;

    PYVOX_INLINE void add(IVec valid, Vec gap) {
        const Vec near = valid ? exp(-0.5f * gap * gap) : Vec{}, ahead = valid ? sigmoid(gap) : Vec{};
        surface += near, free += ahead, count += valid ? splat(1.0f) : Vec{};
        surface_slope += near * gap * gap, free_slope -= ahead * (1.0f - ahead) * gap;
    }
};

void cue_block(const Views& views, int64_t scene, int64_t first, const float* depth, float sigma, float* cue,
               float* slope) {
    const Block block = views.block(scene, first);
    const float per_sigma = 1 / sigma;
    Evidence sums[kBlock / kLanes] = {};
    for (int64_t image = scene * views.views; image < (scene + 1) * views.views; ++image) {
        const Nearest nearest(views, image, block);
        const float* measurements = depth + image * views.pixels();
        for (int i = 0; i < kBlock; i += kLanes) {
            IVec valid = lanes_of(nearest.seen, i);
            if (!any(valid)) continue;
            Vec measured{};
            PYVOX_UNROLL
            for (int lane = 0; lane < kLanes; ++lane) measured[lane] = measurements[nearest.pixel[i + lane]];
            valid &= (measured > 0.0f) & (measured < kInfinity);
            const Vec gap = (measured - sqrt(load(nearest.squared + i))) * per_sigma;
            sums[i / kLanes].add(valid, clamp(gap, splat(-1e6f), splat(1e6f)));
        }
    }
    for (int i = 0; i < block.count; i += kLanes) {
        const Evidence& total = sums[i / kLanes];
        const Vec each = 1.0f / max(total.count, splat(1.0f)),
                  share = total.count / float(std::max<int64_t>(views.views, 1));
        const auto write = [&](float* out, Vec a, Vec b, Vec c) {
            store_triples(out + 3 * (scene * views.count + first + i), block.count - i, a, b, c);
        };
        write(cue, total.surface * each, total.free * each, share);
        if (slope) write(slope, total.surface_slope * each * per_sigma, total.free_slope * each * per_sigma, Vec{});
    }
}

// `buffer` holds squared distances, and infinity where it is empty.
void draw(const Views& views, int64_t image, const Block& block, float* buffer) {
    const Nearest nearest(views, image, block);
    const auto draw_point = [&](int i) {
        float& pixel = buffer[nearest.pixel[i]];
        pixel = min(nearest.squared[i], pixel);
    };
    // An unseen point draws "empty" on pixel 0, which is cheaper than a mispredicted branch if they are few.
    if (__builtin_popcountll(nearest.seen) < kBlock * 5 / 8) return for_each_bit(nearest.seen, draw_point);
    _Pragma("GCC unroll 8") for (int i = 0; i < kBlock; ++i) draw_point(i);
}

// For points so few that developing every pixel would cost more. `depth` holds the result throughout.
void draw_sparsely(const Views& views, int64_t image, const Block& block, float* depth) {
    const Nearest nearest(views, image, block);
    for_each_bit(nearest.seen, [&](int i) {
        float& pixel = depth[nearest.pixel[i]];
        const float distance = std::sqrt(nearest.squared[i]);
        if (distance < (pixel > 0 ? pixel : kInfinity)) pixel = distance;
    });
}

void develop(float* buffer, int64_t count) {
    for (int64_t i = 0; i < count; ++i) buffer[i] = buffer[i] < kInfinity ? std::sqrt(buffer[i]) : 0.0f;
}

// While points are drawn, `indices` holds keys: a squared distance's bits, which are in its order, then the point.
void draw_indexed(const Views& views, int64_t image, float* depth, int64_t* indices) {
    std::fill_n(indices, views.pixels(), int64_t{load<int32_t>(&kInfinity)} << 32);
    for (int64_t first = 0; first < views.count; first += kBlock) {
        const Nearest nearest(views, image, views.block(image / views.views, first));
        for_each_bit(nearest.seen, [&](int i) {
            int64_t& key = indices[nearest.pixel[i]];
            key = std::min(key, int64_t{load<int32_t>(nearest.squared + i)} << 32 | (first + i));
        });
    }
    for (int64_t pixel = 0, pixels = views.pixels(); pixel < pixels; ++pixel) {
        const int32_t squared = indices[pixel] >> 32;
        depth[pixel] = load<float>(&squared);
        indices[pixel] = depth[pixel] < kInfinity ? indices[pixel] & 0xffffffff : -1;
    }
    develop(depth, views.pixels());
}

}  // namespace

void depth_cue(const float* points, const float* intrinsics, const float* poses, int64_t scenes, int64_t view_count,
               int64_t count, int64_t height, int64_t width, const float* depth, const float* sigma, float* cue,
               float* slope, int threads) {
    const Views views(points, intrinsics, poses, scenes, view_count, count, height, width);
    const int64_t grain = views.grain(threads), parts = ceil_div(count, grain);
    parallel_for(scenes * parts, threads, [&](int64_t task, int) {
        [[maybe_unused]] const FlushDenormals flush;
        const int64_t scene = task / parts, begin = task % parts * grain;
        for (int64_t first = begin; first < std::min(begin + grain, count); first += kBlock)
            cue_block(views, scene, first, depth, sigma[scene], cue, slope);
    });
}

void depth_cue_backward(const float* slope, const float* d_cue, int64_t scenes, int64_t size, float* d_sigma,
                        int threads) {
    constexpr int64_t kRun = 4096;  // Values that are summed in single precision.
    const int64_t runs = ceil_div(size, kRun);
    const Buffer<double> totals(scenes * runs);
    parallel_ranges(scenes * runs, 16, threads, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
            const int64_t first = task / runs * size + task % runs * kRun,
                          last = std::min(first + kRun, (task / runs + 1) * size);
            Vec products{};
            int64_t at = first;
            for (; at + kLanes <= last; at += kLanes) products += load(slope + at) * load(d_cue + at);
            for (; at < last; ++at) products[0] += slope[at] * d_cue[at];
            totals[task] = sum(products);
        }
    });
    for (int64_t scene = 0; scene < scenes; ++scene)
        d_sigma[scene] = std::accumulate(totals.data() + scene * runs, totals.data() + (scene + 1) * runs, 0.0);
}

void reproject(const float* points, const float* intrinsics, const float* poses, int64_t scenes, int64_t view_count,
               int64_t count, int64_t height, int64_t width, float* depth, int64_t* indices, int threads) {
    const Views views(points, intrinsics, poses, scenes, view_count, count, height, width);
    const int64_t images = scenes * view_count, pixels = views.pixels();
    if (images == 0) return;
    if (indices)
        return parallel_for(images, threads, [&](int64_t image, int) {
            draw_indexed(views, image, depth + image * pixels, indices + image * pixels);
        });
    if (8 * count < pixels) {
        clear(depth, images * pixels, threads);
        return parallel_ranges(images, ceil_div(4096, count + 1), threads, [&](int64_t begin, int64_t end) {
            for (int64_t image = begin; image < end; ++image)
                for (int64_t first = 0; first < count; first += kBlock)
                    draw_sparsely(views, image, views.block(image / view_count, first), depth + image * pixels);
        });
    }
    const bool few_images = images < threads || images * pixels <= 1 << 17;
    if (!few_images || 2 * count < threads * pixels) {
        return parallel_for(images, threads, [&](int64_t image, int) {
            std::fill_n(depth + image * pixels, pixels, kInfinity);
            for (int64_t first = 0; first < count; first += kBlock)
                draw(views, image, views.block(image / view_count, first), depth + image * pixels);
            develop(depth + image * pixels, pixels);
        });
    }
    // Threads share out the points instead, and their z-buffers are merged. A minimum needs no fixed order.
    const int64_t size = images * pixels, grain = views.grain(threads), parts = ceil_div(count, grain);
    std::vector<Buffer<float>> copies(threads);
    parallel_for(scenes * parts, threads, [&](int64_t task, int worker) {
        Buffer<float>& copy = copies[worker];
        if (!copy.data()) copy = Buffer<float>(size), std::fill_n(copy.data(), size, kInfinity);
        const int64_t scene = task / parts, begin = task % parts * grain;
        for (int64_t first = begin; first < std::min(begin + grain, count); first += kBlock) {
            const Block block = views.block(scene, first);
            for (int64_t image = scene * view_count; image < (scene + 1) * view_count; ++image)
                draw(views, image, block, &copy[image * pixels]);
        }
    });
    parallel_ranges(size, 16384, threads, [&](int64_t begin, int64_t end) {
        std::fill(depth + begin, depth + end, kInfinity);
        for (const Buffer<float>& copy : copies)
            if (copy.data())
                std::transform(depth + begin, depth + end, &copy[begin], depth + begin,
                               [](float a, float b) { return min(a, b); });
        develop(depth + begin, end - begin);
    });
}

}  // namespace pyvox::PYVOX_ISA
