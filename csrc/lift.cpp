// Multi-view feature statistics, forward. Projection is vectorised over points, and sums over channels.
#include "images.h"

namespace pyvox::PYVOX_ISA {
namespace {

template <class Float>
struct Statistics {
    Float *mean, *variance, *count, *direction;
};

// Sums a block of points one view at a time, while the next view's pixels are fetched.
template <class Image>
class Lifter {
    const Views& views_;
    const int64_t scene_;
    const Image image_;
    const float* features_;  // The scene's first image.
    const bool* mask_;
    const Statistics<const float> prior_;
    const Statistics<float> out_;
    // [point][pivot, total, squares][padded channel]. The sums are of differences from the pivot, which is the
    // prior's mean or else the first sample. That keeps the digits of a spread that the mean dwarfs.
    const Buffer<float> sums_;
    bool wary_ = false;  // Whether samples are checked, which starts with the first block that is not finite.

    struct Directions {
        alignas(64) float sums[3][kBlock], count[kBlock];
    };

    // Returns the points that have a pivot.
    PYVOX_INLINE uint64_t start(const Image image, int64_t first_row, const Block& block,
                                Directions& directions) const {
        const int64_t channels = image.channels, padded = image.padded;
        std::fill_n(sums_.data(), block.count * 3 * padded, 0.0f);
        uint64_t pivoted = 0;
        for (int i = 0; prior_.count && i < block.count; ++i) {
            const int64_t at = (first_row + i) * channels;
            const float earlier = prior_.count[first_row + i];
            if (!(earlier > 0)) continue;
            pivoted |= uint64_t{1} << i;
            directions.count[i] = earlier;
            for (int axis = 0; axis < 3; ++axis)
                directions.sums[axis][i] = earlier * prior_.direction[3 * (first_row + i) + axis];
            float* sums = &sums_[i * 3 * padded];
            image.for_each_vector([&](int64_t channel, auto zero) {
                using V = decltype(zero);
                store(sums + channel, load_part<V>(prior_.mean + at, channel, channels));
                store(sums + 2 * padded + channel, earlier * load_part<V>(prior_.variance + at, channel, channels));
            });
        }
        return pivoted;
    }

    // Returns the points whose sample counts: it is seen and finite.
    PYVOX_INLINE uint64_t add_view(const Image image, const float* pixels, const Landings& landed, const Landings& next,
                                   uint64_t pivoted) const {
        const int64_t padded = image.padded;
        float* const all_sums = sums_.data();
        alignas(64) float weights[4][kBlock];
        for (int i = 0; landed.seen && i < kBlock; i += kLanes) {
            const auto corners = bilinear_weights(load(landed.right + i), load(landed.down + i));
            for (int corner = 0; corner < 4; ++corner) store(weights[corner] + i, corners[corner]);
        }
        const auto sample_less = [&](int i, int64_t channel, auto pivot) {
            decltype(pivot) corners[4];
            image.read(pixels + landed.pixel[i] * image.per_pixel, channel, corners);
            return ((corners[0] - pivot) * weights[0][i] + (corners[1] - pivot) * weights[1][i]) +
                   ((corners[2] - pivot) * weights[2][i] + (corners[3] - pivot) * weights[3][i]);
        };
        uint64_t counted = landed.seen;
        for_each_bit(wary_ ? counted : 0, [&](int i) {
            uint32_t nonfinite = 0;
            image.for_each_vector(
                [&](int64_t channel, auto zero) { nonfinite |= nonfinite_lanes(sample_less(i, channel, zero)); });
            counted ^= uint64_t{nonfinite != 0} << i;
        });
        for_each_bit(counted & ~pivoted, [&](int i) {
            image.for_each_vector([&](int64_t channel, auto zero) {
                store(all_sums + i * 3 * padded + channel, sample_less(i, channel, zero));
            });
        });
        const auto prefetch = [&](int i) {
            image.prefetch(pixels + image.per_image + next.pixel[i] * image.per_pixel);
        };
        for_each_bit(counted, [&](int i) {
            prefetch(i);
            float* sums = all_sums + i * 3 * padded;
            image.for_each_vector([&](int64_t channel, auto zero) {
                using V = decltype(zero);
                const V difference = sample_less(i, channel, load<V>(sums + channel));
                float *total = sums + padded + channel, *squares = total + padded;
                store(total, load<V>(total) + difference), store(squares, load<V>(squares) + difference * difference);
            });
        });
        for_each_bit(next.seen & ~counted, prefetch);
        return counted;
    }

    PYVOX_INLINE void add_directions(const Camera camera, const Block& block, uint64_t counted,
                                     Directions& directions) const {
        for (int i = 0; counted && i < kBlock; i += kLanes) {
            const auto [x, y, z] = block.offsets(i, camera);
            const Vec shrink = 1.0f / sqrt(x * x + y * y + z * z + 1e-30f);
            const auto add = [seen = lanes_of(counted, i), i](float* sums, Vec value) {
                store(sums + i, load(sums + i) + (Vec)((IVec)value & seen));
            };
            add(directions.sums[0], x * shrink), add(directions.sums[1], y * shrink);
            add(directions.sums[2], z * shrink), add(directions.count, splat(1.0f));
        }
    }

    // Says whether the means are finite.
    PYVOX_INLINE bool finish(const Image image, int64_t first_row, const Block& block, Directions& directions) const {
        const int64_t channels = image.channels, padded = image.padded;
        const int count = block.count;
        alignas(64) float each[kBlock], spread[kBlock];  // `spread` is 0 for a lone sample, whatever rounding left.
        for (int i = 0; i < kBlock; i += kLanes) {
            const Vec views = load(directions.count + i), share = 1.0f / max(views, splat(1.0f));
            store(each + i, share), store(spread + i, views > 1.0f ? splat(1.0f) : Vec{});
            for (float* sums : directions.sums) store(sums + i, load(sums + i) * share);
        }
        std::copy_n(directions.count, count, out_.count + first_row);
        float* const direction = out_.direction + 3 * first_row;
        for (int i = 0; i < count; ++i)
            for (int axis = 0; axis < 3; ++axis) direction[3 * i + axis] = directions.sums[axis][i];
        const float* const all_sums = sums_.data();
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

    __attribute__((flatten, noinline)) bool try_block(int64_t first) const {
        const Image image = image_;
        const Block block = views_.block(scene_, first);
        const int64_t views = views_.views, first_row = scene_ * views_.count + first;
        Directions directions = {};
        uint64_t pivoted = start(image, first_row, block, directions);
        Landings landed[2];
        const auto land = [&](int64_t view) -> const Landings& {
            Landings& found = landed[view & 1];
            view < views ? found.find(views_, scene_ * views + view, block, mask_) : void(found = {});
            return found;
        };
        for_each_bit(land(0).seen, [&](int i) { image.prefetch(features_ + landed[0].pixel[i] * image.per_pixel); });
        for (int64_t view = 0; view < views; ++view) {
            const Landings& next = land(view + 1);
            const uint64_t counted =
                add_view(image, features_ + view * image.per_image, landed[view & 1], next, pivoted);
            add_directions(views_.camera(scene_ * views + view), block, counted, directions);
            pivoted |= counted;
        }
        return finish(image, first_row, block, directions);
    }

  public:
    Lifter(const Views& views, int64_t scene, Image image, const float* features, const bool* mask,
           Statistics<const float> prior, Statistics<float> out)
        : views_(views),
          scene_(scene),
          image_(image),
          features_(features),
          mask_(mask),
          prior_(prior),
          out_(out),
          sums_(kBlock * 3 * image.padded) {}

    void lift_block(int64_t first) {
        if (!try_block(first) && !std::exchange(wary_, true)) try_block(first);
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
    const Buffer<float> packed(packing ? view_count * layout.per_image : 0);
    for (float* out : {mean, variance}) prefer_huge_pages(out, scenes * count * channels * sizeof(float));

    for (int64_t scene = 0; scene < scenes; ++scene) {
        const float* images = features + scene * view_count * given.per_image;
        if (packing) {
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
            parallel_ranges(count, views.grain(threads), threads, [&](int64_t begin, int64_t end) {
                [[maybe_unused]] const FlushDenormals flush;
                Lifter lifter(views, scene, image, images, mask,
                              {prior_mean, prior_variance, prior_count, prior_direction},
                              {mean, variance, out_count, direction});
                for (int64_t first = begin; first < end; first += kBlock) lifter.lift_block(first);
            });
        });
    }
}

}  // namespace pyvox::PYVOX_ISA
