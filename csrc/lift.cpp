// Multi-view feature statistics, forward. Projection is vectorised over points, and sums over channels.
#include "images.h"

namespace pyvox::PYVOX_ISA {
namespace {

constexpr int64_t kCachedImage = 192 << 10;  // Floats.
constexpr int64_t kLongestSpan = 24 << 10;   // Points.

template <class Float>
struct Statistics {
    Float *mean, *variance, *count, *direction;
};

// What is known of a block of points, part of the way through the views.
struct Tally {
    Block block;
    int64_t first_row;
    // [point][pivot, total, squares][padded channel]. The sums are of differences from the pivot, which is the
    // prior's mean or else the first sample. That keeps the digits of a spread that the mean dwarfs.
    float* sums;
    uint64_t pivoted = 0;
    alignas(64) float directions[3][kBlock] = {}, count[kBlock] = {};
};

template <class Image>
class Lifter {
    const Views& views_;
    const int64_t scene_;
    const Image image_;
    const bool* mask_;
    const Statistics<const float> prior_;
    const Statistics<float> out_;
    bool wary_ = false;  // Whether samples are checked, which starts once a mean is not finite.

    PYVOX_INLINE Tally start(const Image image, int64_t first, float* all_sums) const {
        Tally tally{views_.block(scene_, first), scene_ * views_.count + first, all_sums};
        const int64_t channels = image.channels, padded = image.padded;
        std::fill_n(all_sums, tally.block.count * 3 * padded, 0.0f);
        for (int i = 0; prior_.count && i < tally.block.count; ++i) {
            const int64_t row = tally.first_row + i, at = row * channels;
            const float earlier = prior_.count[row];
            if (!(earlier > 0)) continue;
            tally.pivoted |= uint64_t{1} << i, tally.count[i] = earlier;
            for (int axis = 0; axis < 3; ++axis) tally.directions[axis][i] = earlier * prior_.direction[3 * row + axis];
            float* sums = all_sums + i * 3 * padded;
            image.for_each_vector([&](int64_t channel, auto zero) {
                using V = decltype(zero);
                store(sums + channel, load_part<V>(prior_.mean + at, channel, channels));
                store(sums + 2 * padded + channel, earlier * load_part<V>(prior_.variance + at, channel, channels));
            });
        }
        return tally;
    }

    // Calls meanwhile(i) for each point that the view counts for, and returns those: they are seen and finite.
    template <class Meanwhile>
    PYVOX_INLINE uint64_t add_view(const Image image, int64_t view, const float* pixels, const Landings& landed,
                                   Tally& tally, const Meanwhile& meanwhile) const {
        const int64_t padded = image.padded;
        float* const all_sums = tally.sums;
        alignas(64) float weights[4][kBlock];
        for (int i = 0; landed.seen && i < kBlock; i += kLanes) {
            const auto corners = bilinear_weights(load(landed.right + i), load(landed.down + i));
            for (int corner = 0; corner < 4; ++corner) store(weights[corner] + i, corners[corner]);
        }
        const auto sample_less = [&](int i, const auto& corners, auto pivot) {
            return ((corners[0] - pivot) * weights[0][i] + (corners[1] - pivot) * weights[1][i]) +
                   ((corners[2] - pivot) * weights[2][i] + (corners[3] - pivot) * weights[3][i]);
        };
        // Calls visit(the point's sums from a channel on, its four pixels there, zero).
        const auto for_each_vector = [&](int i, const auto& visit) {
            image.for_each_vector([&](int64_t channel, auto zero) {
                decltype(zero) corners[4];
                image.read(pixels + landed.pixel[i] * image.per_pixel, channel, corners);
                visit(all_sums + i * 3 * padded + channel, corners, zero);
            });
        };
        uint64_t counted = landed.seen;
        for_each_bit(wary_ ? counted : 0, [&](int i) {
            uint32_t nonfinite = 0;
            for_each_vector(i, [&](float*, const auto& corners, auto zero) {
                nonfinite |= nonfinite_lanes(sample_less(i, corners, zero));
            });
            counted ^= uint64_t{nonfinite != 0} << i;
        });
        for_each_bit(counted & ~tally.pivoted, [&](int i) {
            meanwhile(i);
            for_each_vector(i, [&](float* sums, const auto& corners, auto zero) {
                const auto pivot = sample_less(i, corners, zero), difference = sample_less(i, corners, pivot);
                store(sums, pivot), store(sums + padded, difference), store(sums + 2 * padded, difference * difference);
            });
        });
        for_each_bit(counted & tally.pivoted, [&](int i) {
            meanwhile(i);
            for_each_vector(i, [&](float* sums, const auto& corners, auto zero) {
                using V = decltype(zero);
                const V difference = sample_less(i, corners, load<V>(sums));
                float *total = sums + padded, *squares = total + padded;
                store(total, load<V>(total) + difference), store(squares, load<V>(squares) + difference * difference);
            });
        });
        add_directions(views_.camera(scene_ * views_.views + view), counted, tally);
        tally.pivoted |= counted;
        return counted;
    }

    PYVOX_INLINE void add_directions(const Camera camera, uint64_t counted, Tally& tally) const {
        for (int i = 0; counted && i < kBlock; i += kLanes) {
            const auto [x, y, z] = tally.block.offsets(i, camera);
            const Vec shrink = 1.0f / sqrt(x * x + y * y + z * z + 1e-30f);
            const auto add = [seen = lanes_of(counted, i), i](float* sums, Vec value) {
                store(sums + i, load(sums + i) + (Vec)((IVec)value & seen));
            };
            add(tally.directions[0], x * shrink), add(tally.directions[1], y * shrink);
            add(tally.directions[2], z * shrink), add(tally.count, splat(1.0f));
        }
    }

    // Says whether the means are finite.
    PYVOX_INLINE bool finish(const Image image, Tally& tally) const {
        const int64_t first_row = tally.first_row;
        const int64_t channels = image.channels, padded = image.padded;
        const int count = tally.block.count;
        alignas(64) float each[kBlock], spread[kBlock];  // `spread` is 0 for a lone sample, whatever rounding left.
        for (int i = 0; i < kBlock; i += kLanes) {
            const Vec views = load(tally.count + i), share = 1.0f / max(views, splat(1.0f));
            store(each + i, share), store(spread + i, views > 1.0f ? splat(1.0f) : Vec{});
            for (float* sums : tally.directions) store(sums + i, load(sums + i) * share);
        }
        std::copy_n(tally.count, count, out_.count + first_row);
        float* const direction = out_.direction + 3 * first_row;
        for (int i = 0; i < count; ++i)
            for (int axis = 0; axis < 3; ++axis) direction[3 * i + axis] = tally.directions[axis][i];
        const float* const all_sums = tally.sums;
        float *const means = out_.mean + first_row * channels, *const variances = out_.variance + first_row * channels;
        uint32_t nonfinite = 0;
        for (int i = 0; i < count; ++i) {
            image.for_each_vector([&](int64_t channel, auto zero) {
                using V = decltype(zero);
                const float* sums = all_sums + i * 3 * padded + channel;
                const V shift = load<V>(sums + padded) * each[i];
                const V variance = max(zero, load<V>(sums + 2 * padded) * each[i] - shift * shift);
                nonfinite |= nonfinite_lanes(shift);
                store_part(means + i * channels, channel, channels, load<V>(sums) + shift);
                store_part(variances + i * channels, channel, channels, variance * spread[i]);
            });
        }
        return !nonfinite;
    }

    // Takes one block through all the views, while the next view's pixels are fetched.
    __attribute__((flatten, noinline)) bool try_block(const float* images, int64_t first, float* sums) const {
        const Image image = image_;
        const int64_t views = views_.views;
        Tally tally = start(image, first, sums);
        Landings landed[2];
        const auto land = [&](int64_t view) -> const Landings& {
            Landings& found = landed[view & 1];
            view < views ? found.find(views_, scene_ * views + view, tally.block, mask_) : void(found = {});
            return found;
        };
        for_each_bit(land(0).seen, [&](int i) { image.prefetch(images + landed[0].pixel[i] * image.per_pixel); });
        for (int64_t view = 0; view < views; ++view) {
            const float* pixels = images + view * image.per_image;
            const Landings& next = land(view + 1);
            const auto prefetch = [&](int i) {
                image.prefetch(pixels + image.per_image + next.pixel[i] * image.per_pixel);
            };
            for_each_bit(next.seen & ~add_view(image, view, pixels, landed[view & 1], tally, prefetch), prefetch);
        }
        return finish(image, tally);
    }

    // Takes all the points through one view at a time, which it packs into this core's own cache.
    __attribute__((flatten, noinline)) bool try_span(const float* images, const Layout& given, int64_t begin,
                                                     int64_t end) const {
        const Image image = image_;
        const int64_t blocks = ceil_div(end - begin, kBlock), per_block = kBlock * 3 * image.padded;
        const Buffer<float> packed(image.per_image), sums(blocks * per_block);
        const Buffer<Tally> tallies(blocks);
        for (int64_t view = 0; view < views_.views; ++view) {
            repack<true>(images + view * given.per_image, given, packed.data(), image.per_pixel, views_.pixels());
            for (int64_t block = 0; block < blocks; ++block) {
                if (view == 0)
                    new (&tallies[block]) Tally(start(image, begin + block * kBlock, &sums[block * per_block]));
                Landings landed;
                landed.find(views_, scene_ * views_.views + view, tallies[block].block, mask_);
                add_view(image, view, packed.data(), landed, tallies[block], [](int) {});
                if (view == views_.views - 1 && !finish(image, tallies[block]) && !wary_) return false;
            }
        }
        return true;
    }

  public:
    Lifter(const Views& views, int64_t scene, Image image, const bool* mask, Statistics<const float> prior,
           Statistics<float> out)
        : views_(views), scene_(scene), image_(image), mask_(mask), prior_(prior), out_(out) {}

    void lift_blocks(const float* images, int64_t begin, int64_t end) {
        const Buffer<float> sums(kBlock * 3 * image_.padded);
        for (int64_t first = begin; first < end; first += kBlock)
            if (!try_block(images, first, sums.data()) && !std::exchange(wary_, true))
                try_block(images, first, sums.data());
    }

    void lift_span(const float* images, const Layout& given, int64_t begin, int64_t end) {
        if (!try_span(images, given, begin, end)) wary_ = true, try_span(images, given, begin, end);
    }
};

}  // namespace

void lift_forward(const float* points, const float* intrinsics, const float* poses, int64_t scenes, int64_t view_count,
                  int64_t count, int64_t height, int64_t width, const float* features, int64_t channels,
                  bool channel_last, const bool* mask, const float* prior_mean, const float* prior_variance,
                  const float* prior_count, const float* prior_direction, float* mean, float* variance,
                  float* out_count, float* direction, int threads) {
    const Views views(points, intrinsics, poses, scenes, view_count, count, height, width);
    const Layout given = Layout::given(views, channels, channel_last);
    const bool packing = repays_packing(views, given);
    const Layout layout = packing ? Layout::packed(views, channels) : given;
    // Where a thread has a point for every two pixels of an image, and an image about fits its cache, each thread packs
    // for itself. That needs less memory, and reads nothing that a distant core wrote.
    const int64_t span = round_up(ceil_div(count, threads * ceil_div(count + 1, threads * kLongestSpan)), kBlock);
    const bool spans = packing && threads > 1 && view_count > 2 && layout.per_image <= kCachedImage &&
                       2 * span >= views.pixels() && span * layout.padded <= 8 * kLongestSpan;
    const Buffer<float> packed(packing && !spans ? view_count * layout.per_image : 0);
    for (float* out : {mean, variance}) prefer_huge_pages(out, scenes * count * channels * sizeof(float));

    for (int64_t scene = 0; scene < scenes; ++scene) {
        const float* images = features + scene * view_count * given.per_image;
        if (packing && !spans) {
            const int64_t parts = ceil_div(2 * threads, std::max<int64_t>(view_count, 1));
            const int64_t pixels = views.pixels(), grain = round_up(ceil_div(pixels, parts), 16);
            parallel_for(view_count * parts, threads, [&](int64_t task, int) {
                const int64_t view = task / parts, begin = std::min(task % parts * grain, pixels);
                repack<true>(images + view * given.per_image + begin * given.per_pixel, given,
                             &packed[view * layout.per_image + begin * layout.per_pixel], layout.per_pixel,
                             std::min(grain, pixels - begin));
            });
            images = packed.data();
        }
        with_image(layout, [&](auto image) {
            parallel_ranges(count, spans ? span : views.grain(threads), threads, [&](int64_t begin, int64_t end) {
                [[maybe_unused]] const FlushDenormals flush;
                Lifter lifter(views, scene, image, mask, {prior_mean, prior_variance, prior_count, prior_direction},
                              {mean, variance, out_count, direction});
                spans ? lifter.lift_span(images, given, begin, end) : lifter.lift_blocks(images, begin, end);
            });
        });
    }
}

}  // namespace pyvox::PYVOX_ISA
