// Multi-view feature statistics, forward. Projection is vectorised over points, and sums over channels.
#include "images.h"

namespace pyvox::PYVOX_ISA {
namespace {

template <class Float>
struct Statistics {
    Float *mean, *variance, *count, *direction;
};

// One view's part in one point.
struct Tap {
    const float* pixel;
    const Footprints* found;
};

template <class Image>
class Lifter {
    const Views& views_;
    const int64_t scene_;
    const Image image_;
    const float* features_;  // The scene's first image.
    const bool* mask_;
    const Statistics<const float> prior_;
    const Statistics<float> out_;
    const Buffer<Footprints> found_;
    const Buffer<Tap> taps_;  // [point][view]

    // Writes a point's mean and variance, and says whether they are finite.
    PYVOX_INLINE bool reduce(int64_t row, int point, const Tap* taps, int count) const {
        const Image image = image_.known();
        const int64_t channels = image.channels, at = row * channels;
        const float earlier = prior_.count ? prior_.count[row] : 0.0f, each = 1.0f / std::max(earlier + count, 1.0f);
        uint32_t nonfinite = 0;
        image.for_each_vector([&](int64_t channel, auto zero) {
            using V = decltype(zero);
            // Sums of differences from the prior's mean, or else from the first sample, pivot + shift.
            V pivot{}, shift{}, total{}, squares{}, corners[4];
            int next = 0;
            if (earlier > 0) {
                pivot = load_part<V>(prior_.mean + at, channel, channels);
                squares = earlier * load_part<V>(prior_.variance + at, channel, channels);
            } else if (count) {
                image.read(taps[next++].pixel, channel, corners);
                pivot = corners[0], shift = deviation(corners, *taps[0].found, point, pivot);
            }
            for (; next < count; ++next) {
                image.read(taps[next].pixel, channel, corners);
                const V difference = deviation(corners, *taps[next].found, point, pivot) - shift;
                total += difference, squares += difference * difference;
            }
            total *= each;
            const V mean = pivot + (shift + total);
            nonfinite |= nonfinite_lanes(mean);
            store_part(out_.mean + at, channel, channels, mean);
            store_part(out_.variance + at, channel, channels, max(zero, squares * each - total * total));
        });
        out_.count[row] = earlier + count;
        return !nonfinite;
    }

    // The rare path: drops the views whose sample is not finite, and reduces again.
    __attribute__((noinline)) void reduce_finite(int64_t row, int point, Tap* taps, int count) const {
        const Tap* end = std::remove_if(taps, taps + count, [&](const Tap& tap) {
            uint32_t nonfinite = 0;
            image_.for_each_vector([&](int64_t channel, auto zero) {
                decltype(zero) corners[4];
                image_.read(tap.pixel, channel, corners);
                nonfinite |= nonfinite_lanes(deviation(corners, *tap.found, point, zero));
            });
            if (nonfinite) found_[tap.found - found_.data()].seen &= ~(uint64_t{1} << point);
            return nonfinite;
        });
        reduce(row, point, taps, end - taps);
    }

    void write_directions(int64_t first_row, const Block& block) const {
        // Relative to the first camera, so that single precision is enough far from the origin.
        alignas(64) float xyz[3][kBlock];
        const double* anchor = views_.camera(scene_ * views_.views).center;
        for (int axis = 0; views_.views && axis < 3; ++axis)
            for (int i = 0; i < kBlock; ++i) xyz[axis][i] = block.xyz[axis][i] - anchor[axis];
        Vec sums[3][kBlock / kLanes] = {};
        for (int64_t view = 0; view < views_.views; ++view) {
            const double* center = views_.camera(scene_ * views_.views + view).center;
            const float from[] = {float(center[0] - anchor[0]), float(center[1] - anchor[1]),
                                  float(center[2] - anchor[2])};
            for (int i = 0; found_[view].seen && i < kBlock; i += kLanes) {
                const Vec x = load(xyz[0] + i) - from[0], y = load(xyz[1] + i) - from[1],
                          z = load(xyz[2] + i) - from[2];
                const Vec shrink = 1.0f / sqrt(x * x + y * y + z * z + 1e-30f),
                          unit[] = {x * shrink, y * shrink, z * shrink};
                const IVec seen = lanes_of(found_[view].seen, i);
                for (int axis = 0; axis < 3; ++axis) sums[axis][i / kLanes] += (Vec)((IVec)unit[axis] & seen);
            }
        }
        for (int i = 0; i < block.count; ++i) {
            const int64_t row = first_row + i;
            const float each = 1.0f / std::max(out_.count[row], 1.0f);
            for (int axis = 0; axis < 3; ++axis) {
                const float earlier = prior_.count ? prior_.count[row] * prior_.direction[3 * row + axis] : 0.0f;
                out_.direction[3 * row + axis] = (earlier + reinterpret_cast<const float*>(sums[axis])[i]) * each;
            }
        }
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
          found_(views.views),
          taps_(kBlock * views.views) {}

    __attribute__((flatten)) void lift_block(int64_t first) const {
        const Block block = views_.block(scene_, first);
        const int64_t views = views_.views, first_row = scene_ * views_.count + first, per_pixel = image_.per_pixel;
        Tap* const taps = taps_.data();
        int counts[kBlock + kAhead] = {};
        for (int64_t view = 0; view < views; ++view) {
            Footprints& found = found_[view];
            found.find(views_, scene_ * views + view, block, mask_);
            const float* pixels = features_ + view * image_.per_image;
            for_each_bit(found.seen,
                         [&](int i) { taps[i * views + counts[i]++] = {pixels + found.pixel[i] * per_pixel, &found}; });
        }
        const Image image = image_.known();
        for (int i = -kAhead; i < block.count; ++i) {
            for (int tap = 0; tap < counts[i + kAhead]; ++tap) image.prefetch(taps[(i + kAhead) * views + tap].pixel);
            if (i >= 0 && !reduce(first_row + i, i, taps + i * views, counts[i]))
                reduce_finite(first_row + i, i, taps + i * views, counts[i]);
        }
        write_directions(first_row, block);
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
                const Lifter lifter(views, scene, image, images, mask,
                                    {prior_mean, prior_variance, prior_count, prior_direction},
                                    {mean, variance, out_count, direction});
                for (int64_t first = begin; first < end; first += kBlock) lifter.lift_block(first);
            });
        });
    }
}

}  // namespace pyvox::PYVOX_ISA
