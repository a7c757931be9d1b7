// depth_cue and reproject, which pair each point with its nearest pixel.
#include <limits>
#include <vector>

#include "projection.h"

namespace pyvox::PYVOX_ISA {
namespace {

struct Nearest {
    alignas(64) int32_t pixel[kBlock];
    alignas(64) float distance[kBlock];
    uint64_t seen;

    PYVOX_INLINE Nearest(const Views& views, int64_t image, const Block& block) {
        constexpr double kRounder = 0x1.8p52;  // Rounds ties to even.
        const double width = views.width;
        seen = views.project(image, block, [&](int i, Wide x, Wide y, Wide squared) {
            store(pixel + i, truncate((y + kRounder - kRounder) * width + (x + kRounder - kRounder)));
            store(distance + i, narrow(squared));
        });
        for (int i = 0; seen && i < kBlock; i += kLanes)
            store(distance + i, lanes_of(seen, i) ? sqrt(load(distance + i)) : Vec{});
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
            valid &= (measured > 0.0f) & (measured < std::numeric_limits<float>::infinity());
            const Vec gap = (measured - load(nearest.distance + i)) * per_sigma;
            sums[i / kLanes].add(valid, clamp(gap, splat(-1e6f), splat(1e6f)));
        }
    }
    for (int i = 0; i < block.count; i += kLanes) {
        const Evidence& total = sums[i / kLanes];
        const Vec each = 1.0f / max(total.count, splat(1.0f)),
                  share = total.count / float(std::max<int64_t>(views.views, 1));
        const auto write = [&](float* out, Vec a, Vec b, Vec c) {
            out += 3 * (scene * views.count + first + i);
            for (int lane = 0; lane < std::min(kLanes, block.count - i); ++lane)
                out[3 * lane] = a[lane], out[3 * lane + 1] = b[lane], out[3 * lane + 2] = c[lane];
        };
        write(cue, total.surface * each, total.free * each, share);
        if (slope) write(slope, total.surface_slope * each * per_sigma, total.free_slope * each * per_sigma, Vec{});
    }
}

// Positive floats order like their bits. Less one, 0 becomes the largest, so an empty pixel loses to any point.
PYVOX_INLINE uint32_t nearer(uint32_t a, uint32_t b) { return std::min(a - 1, b - 1) + 1; }

void draw(const Views& views, int64_t image, const Block& block, uint32_t* buffer) {
    const Nearest nearest(views, image, block);
    const auto draw_point = [&](int i) {
        uint32_t& pixel = buffer[nearest.pixel[i]];
        pixel = nearer(pixel, load<uint32_t>(nearest.distance + i));
    };
    // An unseen point draws "empty" on pixel 0, which is cheaper than a mispredicted branch if they are few.
    if (__builtin_popcountll(nearest.seen) < kBlock * 5 / 8) return for_each_bit(nearest.seen, draw_point);
    _Pragma("GCC unroll 8") for (int i = 0; i < kBlock; ++i) draw_point(i);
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

void reproject(const float* points, const float* intrinsics, const float* poses, int64_t scenes, int64_t view_count,
               int64_t count, int64_t height, int64_t width, uint32_t* depth_bits, int threads) {
    const Views views(points, intrinsics, poses, scenes, view_count, count, height, width);
    const int64_t images = scenes * view_count, pixels = views.pixels();
    if (images == 0) return;
    prefer_huge_pages(depth_bits, images * pixels * sizeof(float));
    const bool few_images = images < threads || images * pixels <= 1 << 17;
    if (!few_images || 2 * count < threads * pixels) {
        return parallel_for(images, threads, [&](int64_t image, int) {
            std::fill_n(depth_bits + image * pixels, pixels, 0);
            for (int64_t first = 0; first < count; first += kBlock)
                draw(views, image, views.block(image / view_count, first), depth_bits + image * pixels);
        });
    }
    // Threads share out the points instead, and their z-buffers are merged. A minimum needs no fixed order.
    const int64_t size = images * pixels, grain = views.grain(threads), parts = ceil_div(count, grain);
    std::vector<Buffer<uint32_t>> copies(threads);
    parallel_for(scenes * parts, threads, [&](int64_t task, int worker) {
        Buffer<uint32_t>& copy = copies[worker];
        if (!copy.data()) copy = Buffer<uint32_t>(size), std::fill_n(copy.data(), size, 0);
        const int64_t scene = task / parts, begin = task % parts * grain;
        for (int64_t first = begin; first < std::min(begin + grain, count); first += kBlock) {
            const Block block = views.block(scene, first);
            for (int64_t image = scene * view_count; image < (scene + 1) * view_count; ++image)
                draw(views, image, block, &copy[image * pixels]);
        }
    });
    parallel_ranges(size, 16384, threads, [&](int64_t begin, int64_t end) {
        std::fill(depth_bits + begin, depth_bits + end, 0);
        for (const Buffer<uint32_t>& copy : copies)
            if (copy.data())
                std::transform(depth_bits + begin, depth_bits + end, &copy[begin], depth_bits + begin,
                               [](uint32_t a, uint32_t b) { return nearer(a, b); });
    });
}

}  // namespace pyvox::PYVOX_ISA
