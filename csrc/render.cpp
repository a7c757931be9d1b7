// Volume rendering, forward.
#include "march.h"

namespace pyvox::PYVOX_ISA {
namespace {

struct Outputs {
    float *color, *depth, *opacity, *band;
};

// `sums` has room for a Vec per channel, padded to whole groups. The density's place holds the opacity.
template <class Grid>
void march_packet(const March& march, const Grid grid, const Packet& packet, Outputs out, Vec* __restrict sums) {
    const int64_t groups = march.shape.groups(), colors = march.shape.channels - 1;
    std::fill(sums, sums + 4 * groups, Vec{});
    const Locator locator(march, packet);
    const Vec per_density = packet.step * march.density_scale;
    Vec light = packet.keep(splat(1.0f)), depth{}, band{};

    Cells tiles[2][kTile];
    locator.locate(0, kTile, tiles[0]);
    // Short loops, one per stage, let the processor overlap the long chains of several steps.
    for (int first = 0; first < march.samples && still_lit(light); first += kTile) {
        const int count = std::min(kTile, march.samples - first);
        Cells *cells = tiles[first / kTile % 2], *next = tiles[1 - first / kTile % 2];
        Vec values[kTile][4], weights[kTile];
        for (int i = 0; i < count; ++i) grid.sample(0, cells[i], values[i]);
        const bool more = first + kTile < march.samples;
        if (more) locator.locate(first + kTile, kTile, next);
        with_activation(march.activation, [&](auto activation) {
            for (int i = 0; i < count; ++i) {
                if (more) grid.prefetch(0, next[i]);
                weights[i] = activate<activation>(values[i][0]).value * per_density;
            }
        });
        for (int i = 0; i < count; ++i) {
            const Vec weight = weights[i] = absorb(light, weights[i]);
            sums[0] += weight, depth += weight * packet.distance(first + i);
            for (int channel = 1; channel < 4; ++channel) sums[channel] += weight * values[i][channel];
        }
        if (out.band)
            for (int i = 0; i < count; ++i) band += packet.in_band(packet.distance(first + i)) ? weights[i] : Vec{};
        for (int64_t group = 1; group < groups; ++group) {
            for (int i = 0; i < count; ++i) {
                Vec sampled[4];
                grid.sample(group, cells[i], sampled);
                for (int channel = 0; channel < 4; ++channel)
                    sums[4 * group + channel] += weights[i] * sampled[channel];
            }
        }
    }

    packet.write(out.opacity, 1, min(splat(1.0f), sums[0]));
    packet.write(out.depth, 1, depth);
    if (out.band) packet.write(out.band, 1, band);
    for (int64_t channel = 0; channel < colors; ++channel) packet.write(out.color + channel, colors, sums[1 + channel]);
}

void march_scene(const March& scene, Outputs out, int threads) {
    // Long runs keep neighbouring rays, which share voxels, on one core.
    const int64_t least = ceil_div(4096, kLanes * scene.samples);
    const int64_t grain = std::max(least, scene.packets() / (16 * threads));
    with_grid(scene, threads, [&](const March& march, const auto& grid) {
        parallel_ranges(march.packets(), grain, threads, [&](int64_t begin, int64_t end) {
            [[maybe_unused]] const FlushDenormals flush;
            const Buffer<Vec> sums(4 * march.shape.groups());
            for (int64_t i = begin; i < end; ++i) march_packet(march, grid, Packet(march, i), out, sums.data());
        });
    });
}

}  // namespace

void render_forward(const float* density, const float* color, const float* bounds, const float* origins,
                    const float* directions, const float* limits, int64_t scenes, int64_t colors, int64_t z, int64_t y,
                    int64_t x, int64_t rays, int samples, int activation, float density_scale, bool zeros,
                    float* out_color, float* depth, float* opacity, float* band, int threads) {
    const Shape shape{x, y, z, 1 + colors};
    const March all{{density, color, shape.voxels()},
                    bounds,
                    origins,
                    directions,
                    limits,
                    shape,
                    rays,
                    samples,
                    activation,
                    density_scale,
                    zeros};
    for_each_scene(scenes, shape.is_small(), threads, [&](int64_t scene, int share) {
        const int64_t ray = scene * rays;
        const Outputs out{advance(out_color, ray * colors), depth + ray, opacity + ray, advance(band, ray)};
        march_scene(all.scene(scene), out, share);
    });
}

}  // namespace pyvox::PYVOX_ISA
