// Multi-view feature statistics, forward. Projection is vectorised over points. Sums are vectorised over channels
// where a pixel's channels lie side by side, and over points where they do not.
#include "tally.h"

namespace pyvox::PYVOX_ISA {
namespace {

constexpr int64_t kCachedImage = 192 << 10;  // Floats.
constexpr int64_t kLongestSpan = 24 << 10;   // Points.
constexpr int64_t kSweptValues = 512 << 10;  // Points times channels.

// Points for one task, about `longest` at most, so that every thread gets as many tasks.
int64_t even_share(int64_t count, int threads, int64_t longest) {
    return round_up(ceil_div(count, threads * ceil_div(count + 1, threads * longest)), kBlock);
}

template <class Image>
class Lifter {
    const Views& views_;
    const int64_t scene_;
    const Image image_;
    const bool* mask_;
    const Statistics<const float> prior_;
    const Statistics<float> out_;
    bool wary_ = false;  // Whether samples are checked, which starts once a mean is not finite.

    // Calls meanwhile(i) for each point that the view counts for, and returns those: they are seen and finite.
    template <class Meanwhile>
    PYVOX_INLINE uint64_t add_view(const Image image, int64_t view, const float* pixels, const Landings& landed,
                                   Tally& tally, const Meanwhile& meanwhile) const {
        const int64_t per_sum = image.per_sum();
        float* const all_sums = tally.sums;
        alignas(64) float weights[4][kBlock];
        for (int i = 0; landed.seen && i < kBlock; i += kLanes) {
            const auto corners = landed.weights(i);
            for (int corner = 0; corner < 4; ++corner) store(weights[corner] + i, corners[corner]);
        }
        // Calls visit(the point's sums from a channel on, a function from a pivot to the sample less that, zero).
        const auto for_each_vector = [&](int i, const auto& visit) {
            const std::array own{weights[0][i], weights[1][i], weights[2][i], weights[3][i]};
            image.for_each_vector([&](int64_t channel, auto zero) {
                decltype(zero) corners[4];
                image.read(pixels + landed.pixel[i] * image.per_pixel, channel, corners);
                const auto less = [&](auto pivot) { return sample_less(corners, own, pivot); };
                visit(all_sums + image.sums_at(i, channel), less, zero);
            });
        };
        uint64_t counted = landed.seen;
        for_each_bit(wary_ ? counted : 0, [&](int i) {
            uint32_t nonfinite = 0;
            for_each_vector(i, [&](float*, const auto& less, auto zero) { nonfinite |= nonfinite_lanes(less(zero)); });
            counted ^= uint64_t{nonfinite != 0} << i;
        });
        for_each_bit(counted & ~tally.pivoted, [&](int i) {
            meanwhile(i);
            for_each_vector(i, [&](float* sums, const auto& less, auto zero) {
                const auto pivot = less(zero), difference = less(pivot);
                store(sums, pivot), store(sums + per_sum, difference);
                store(sums + 2 * per_sum, difference * difference);
            });
        });
        for_each_bit(counted & tally.pivoted, [&](int i) {
            meanwhile(i);
            for_each_vector(i, [&](float* sums, const auto& less, auto zero) {
                add_difference(sums, per_sum, less(load<decltype(zero)>(sums)));
            });
        });
        tally.count_view(views_.camera(scene_ * views_.views + view), counted);
        return counted;
    }

    // Takes one block through all the views, while the next view's pixels are fetched.
    __attribute__((flatten, noinline)) bool try_block(const float* images, int64_t first, float* sums) const {
        const Image image = image_;
        const int64_t views = views_.views;
        Tally tally(image, views_, scene_, first, sums, prior_);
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
        return tally.finish(image, out_);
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
                Tally& tally = tallies[block];
                if (view == 0)
                    new (&tally) Tally(image, views_, scene_, begin + block * kBlock, &sums[block * per_block], prior_);
                Landings landed;
                landed.find(views_, scene_ * views_.views + view, tally.block, mask_);
                add_view(image, view, packed.data(), landed, tally, [](int) {});
                if (view == views_.views - 1 && !tally.finish(image, out_) && !wary_) return false;
            }
        }
        return true;
    }

    PYVOX_INLINE static void add_plane(const Image image, const float* pixels, int64_t channel, const Landings& landed,
                                       const Tally& tally) {
        const uint64_t seen = landed.seen, fresh = seen & ~tally.pivoted;
        float* const all_sums = tally.sums;
        image.for_each_sample(pixels, channel, landed, [&](int i, const auto& corners, const auto& weights) {
            float* sums = all_sums + image.sums_at(i, channel);
            if (fresh) store(sums, lanes_of(fresh, i) ? bilinear(corners, weights) : load(sums));
            add_difference(sums, image.per_sum(),
                           (Vec)((IVec)sample_less(corners, weights, load(sums)) & lanes_of(seen, i)));
        });
    }

    // Takes the points through one channel of one view at a time, so that their reads share pages.
    __attribute__((flatten, noinline)) bool try_planes(const float* images, int64_t begin, int64_t end, Tally* tallies,
                                                       Landings* landed, float* sums) const {
        const Image image = image_;
        const int64_t blocks = ceil_div(end - begin, kBlock), per_block = kBlock * 3 * image.padded;
        for (int64_t block = 0; block < blocks; ++block)
            new (tallies + block)
                Tally(image, views_, scene_, begin + block * kBlock, sums + block * per_block, prior_);
        for (int64_t view = 0; view < views_.views; ++view) {
            const int64_t index = scene_ * views_.views + view;
            const float* pixels = images + view * image.per_image;
            for (int64_t block = 0; block < blocks; ++block)
                landed[block].find(views_, index, tallies[block].block, mask_);
            for (int64_t channel = 0; wary_ && channel < image.channels; ++channel)
                for (int64_t block = 0; block < blocks; ++block) image.drop_nonfinite(pixels, channel, landed[block]);
            for (int64_t channel = 0; channel < image.channels; ++channel)
                for (int64_t block = 0; block < blocks; ++block)
                    add_plane(image, pixels, channel, landed[block], tallies[block]);
            for (int64_t block = 0; block < blocks; ++block)
                tallies[block].count_view(views_.camera(index), landed[block].seen);
        }
        bool finite = true;
        for (int64_t block = 0; block < blocks; ++block) finite &= tallies[block].finish(image, out_);
        return finite;
    }

    template <class Attempt>
    void until_finite(const Attempt& attempt) {
        if (!attempt() && !std::exchange(wary_, true)) attempt();
    }

  public:
    Lifter(const Views& views, int64_t scene, Image image, const bool* mask, Statistics<const float> prior,
           Statistics<float> out)
        : views_(views), scene_(scene), image_(image), mask_(mask), prior_(prior), out_(out) {}

    void lift_blocks(const float* images, int64_t begin, int64_t end) {
        const Buffer<float> sums(kBlock * 3 * image_.padded);
        for (int64_t first = begin; first < end; first += kBlock)
            until_finite([&] { return try_block(images, first, sums.data()); });
    }

    void lift_span(const float* images, const Layout& given, int64_t begin, int64_t end) {
        until_finite([&] { return try_span(images, given, begin, end); });
    }

    void lift_planes(const float* images, int64_t begin, int64_t end, int64_t blocks) {
        const Buffer<Tally> tallies(blocks);
        const Buffer<Landings> landed(blocks);
        const Buffer<float> sums(blocks * kBlock * 3 * image_.padded);
        for (int64_t first = begin; first < end; first += blocks * kBlock) {
            const int64_t last = std::min(first + blocks * kBlock, end);
            until_finite([&] { return try_planes(images, first, last, tallies.data(), landed.data(), sums.data()); });
        }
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
    // Images that stay in cache are cheap to read in place, and another core would have to fetch their packed form.
    const bool cached = view_count * given.per_image <= 4 * kCachedImage;
    const bool packing = repays_packing(views, given) && (!cached || 4 * count >= views.pixels());
    const Layout layout = packing ? Layout::packed(views, channels) : given;
    // Where a thread has a point for every two pixels of an image, and an image about fits its cache, each thread packs
    // for itself. That needs less memory, and reads nothing that a distant core wrote.
    const int64_t span = even_share(count, threads, kLongestSpan);
    const bool spans = packing && threads > 1 && view_count > 2 && layout.per_image <= kCachedImage &&
                       2 * span >= views.pixels() && span * layout.padded <= 8 * kLongestSpan;
    // Planes that outgrow the cache are visited by as many points at once as have room.
    const bool sweeps = layout.per_pixel == 1 && !cached && view_count * channels * count >= 4096;
    const int64_t sweep = even_share(count, threads, std::min<int64_t>(ceil_div(kSweptValues, channels), 64 << 10));
    const int64_t grain = spans ? span : sweeps ? sweep : views.grain(threads);
    const Buffer<float> packed(packing && !spans ? view_count * layout.per_image : 0);

    for (int64_t scene = 0; scene < scenes; ++scene) {
        const float* images = features + scene * view_count * given.per_image;
        if (packing && !spans) {
            const int64_t parts = ceil_div(2 * threads, std::max<int64_t>(view_count, 1));
            const int64_t pixels = views.pixels(), run = round_up(ceil_div(pixels, parts), 16);
            parallel_for(view_count * parts, threads, [&](int64_t task, int) {
                const int64_t view = task / parts, begin = std::min(task % parts * run, pixels);
                repack<true>(images + view * given.per_image + begin * given.per_pixel, given,
                             &packed[view * layout.per_image + begin * layout.per_pixel], layout.per_pixel,
                             std::min(run, pixels - begin));
            });
            images = packed.data();
        }
        with_image(layout, [&](auto image) {
            parallel_ranges(count, grain, threads, [&](int64_t begin, int64_t end) {
                [[maybe_unused]] const FlushDenormals flush;
                Lifter lifter(views, scene, image, mask, {prior_mean, prior_variance, prior_count, prior_direction},
                              {mean, variance, out_count, direction});
                if constexpr (kIsPlanar<decltype(image)>)
                    lifter.lift_planes(images, begin, end, sweeps ? sweep / kBlock : 1);
                else
                    spans ? lifter.lift_span(images, given, begin, end) : lifter.lift_blocks(images, begin, end);
            });
        });
    }
}

}  // namespace pyvox::PYVOX_ISA
