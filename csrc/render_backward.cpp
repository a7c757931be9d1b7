// Volume rendering, backward: how threads add to one gradient without races, and in a fixed order.
#include <deque>
#include <numeric>

#include "replay.h"

namespace pyvox::PYVOX_ISA {
namespace {

constexpr int64_t kPrivateBytes = 96 << 20;  // The most that all threads' own grids take together.
constexpr int64_t kBatchBytes = 1 << 20;     // What a thread collects before the tiles are updated.

struct Job {
    March march;
    Upstream upstream;
    Planes<float> gradient;
    float* d_clipped;
    Shape reached;  // The grid's channels that get a gradient.
    int threads;

    // Replays packets [begin, end), and calls consume(locator, packet, steps taken) after each.
    template <class Grid, class Consume>
    void replay(const Grid& grid, Replay& state, int64_t begin, int64_t end, const Consume& consume) const {
        [[maybe_unused]] const FlushDenormals flush;
        for (int64_t i = begin; i < std::min(end, march.packets()); ++i) {
            const Packet packet(march, i);
            const Locator locator(march, packet);
            const int count = state.run(grid, packet, locator);
            if (d_clipped) state.differentiate_rays(grid, packet, locator, count, d_clipped);
            consume(locator, packet, count);
        }
    }
};

// Neighbouring rays add to the same voxels, and each addition would wait for the one before. So additions
// alternate between far-apart stretches of the rays. `staged` has room for an Octet per step and lane.
inline void add_packet(const Replay& state, int64_t group, int count, Octet* staged, const PackedGrid target) {
    for (int sample = 0; sample < count; ++sample) {
        target.prefetch(group, state.cells(sample));
        state.spread(group, sample, [&](int lane, Octet values) { staged[sample * kLanes + lane] = values; });
    }
    const Cells* cells = &state.cells(0);
    const auto add = [&](int64_t sample, int lane) {
        target.add(group, cells[sample].voxels()[lane], staged[sample * kLanes + lane],
                   cells[sample].row_weights() + lane, kLanes);
    };
    constexpr int kPhases = 8;
    const int64_t phase = count / kPhases;
    for (int64_t sample = 0; sample < phase; ++sample) {
        for (int lane = 0; lane < kLanes; ++lane) {
            PYVOX_UNROLL
            for (int i = 0; i < kPhases; ++i) add(sample + i * phase, lane);
        }
    }
    for (int64_t sample = phase * kPhases; sample < count; ++sample)
        for (int lane = 0; lane < kLanes; ++lane) add(sample, lane);
}

// For small grids: each thread adds to a copy of its own.
template <class Grid>
void add_to_copies(const Job& job, const Grid& grid, int copies) {
    const int64_t size = job.reached.packed_size(), groups = job.reached.groups(), packets = job.march.packets();
    const int64_t run = std::max<int64_t>(1, packets / (8 * copies));
    const Buffer<float> memory(copies * size);
    parallel_for(copies, job.threads, [&](int64_t copy, int) {
        std::fill_n(&memory[copy * size], size, 0.0f);
        Replay state(job.march, job.upstream);
        const Buffer<Octet> staged(job.march.samples * kLanes);
        for (int64_t begin = copy * run; begin < packets; begin += copies * run) {
            job.replay(grid, state, begin, begin + run, [&](const Locator&, const Packet&, int count) {
                for (int64_t group = 0; group < groups; ++group)
                    add_packet(state, group, count, staged.data(), PackedGrid(&memory[copy * size], job.reached));
            });
        }
    });
    unpack_sum(memory.data(), copies, job.gradient, job.reached, job.threads);
}

// Columns of cells along x, kSide x kSide of them over z and y. Tiles of one colour share no voxel.
struct Tiling {
    static constexpr int kSide = 16, kTiles = kSide * kSide, kColors = 4;
    int y_shift = 0, z_shift = 0;

    explicit Tiling(Shape shape) {
        while ((shape.y - 1) >> y_shift >= kSide) ++y_shift;
        while ((shape.z - 1) >> z_shift >= kSide) ++z_shift;
    }
    PYVOX_INLINE IVec tile(IVec y, IVec z) const { return (z >> z_shift) * kSide + (y >> y_shift); }
    static int of_color(int color, int index) {
        return (index / (kSide / 2) * 2 + color / 2) * kSide + index % (kSide / 2) * 2 + color % 2;
    }
};

// The samples that one thread has replayed in this round, to be sorted by tile.
class Batch {
    struct Entry {
        uint32_t voxel, sample;
    };
    const int64_t groups_;
    const Buffer<Octet> values_;
    const Buffer<Quad> weights_;
    const Buffer<int32_t> voxels_, tiles_;  // The tile after the last holds rays that miss.
    const Buffer<Entry> sorted_;
    int64_t size_ = 0;
    uint32_t starts_[Tiling::kTiles + 3] = {};

  public:
    Replay state;

    static int64_t bytes_per_sample(int64_t groups) { return 32 * groups + 32; }

    Batch(const Job& job, int64_t room)
        : groups_(job.reached.groups()),
          values_(room * groups_),
          weights_(room),
          voxels_(room),
          tiles_(room),
          sorted_(room),
          state(job.march, job.upstream) {}

    void collect(const Tiling& tiling, const Locator& locator, const Packet& packet, int count) {
        for (int sample = 0; sample < count; ++sample, size_ += kLanes) {
            const Cells& cells = state.cells(sample);
            const IVec tile = tiling.tile(locator.index(1, sample), locator.index(2, sample));
            store(&tiles_[size_], packet.hit ? tile : splat<IVec>(Tiling::kTiles));
            store(&voxels_[size_], cells.voxel);
            Vec rows[4] = {cells.rows[0], cells.rows[1], cells.rows[2], cells.rows[3]};
            transpose_quads(rows);
            for (int lane = 0; lane < kLanes; ++lane)
                weights_[size_ + lane] = load<Quad>(reinterpret_cast<const Quad*>(&rows[lane % 4]) + lane / 4);
            for (int64_t group = 0; group < groups_; ++group) {
                Octet* values = &values_[size_ * groups_ + group];
                state.spread(group, sample,
                             [&, groups = groups_](int lane, Octet octet) { values[lane * groups] = octet; });
            }
        }
    }

    // Sorts what was collected, and makes room for the next round.
    void sort() {
        std::fill(std::begin(starts_), std::end(starts_), 0);
        for (int64_t i = 0; i < size_; ++i) ++starts_[tiles_[i] + 2];
        std::partial_sum(std::begin(starts_), std::end(starts_), starts_);
        for (int64_t i = 0; i < size_; ++i) sorted_[starts_[tiles_[i] + 1]++] = {uint32_t(voxels_[i]), uint32_t(i)};
        size_ = 0;
    }

    template <class Target>
    void add_tile(int tile, const Target target) const {
        const Entry *begin = &sorted_[starts_[tile]], *end = &sorted_[starts_[tile + 1]];
        const Octet* values = values_.data();
        const float* weights = reinterpret_cast<const float*>(weights_.data());
        for (int64_t groups = groups_, group = 0; group < groups; ++group)
            for (const Entry* entry = begin; entry != end; ++entry)
                target.add(group, entry->voxel, values[entry->sample * groups + group], weights + 4 * entry->sample, 1);
    }
};

// For large grids: threads take turns at replaying rays and at adding to tiles of one shared gradient.
template <class Grid, class Target>
void add_by_tiles(const Job& job, const Grid& grid, const Target& target) {
    const int64_t packets = job.march.packets(), per_packet = int64_t{kLanes} * job.march.samples;
    const int64_t share = ceil_div(packets, job.threads);
    const int64_t fitting = kBatchBytes / (Batch::bytes_per_sample(job.reached.groups()) * per_packet);
    const int64_t run = std::max<int64_t>(std::min(fitting, share), 1);
    const Tiling tiling(job.reached);
    std::deque<Batch> batches;
    for (int i = 0; i < job.threads; ++i) batches.emplace_back(job, run * per_packet);

    for (int64_t done = 0; done < share; done += run) {
        parallel_for(job.threads, job.threads, [&](int64_t index, int) {
            Batch& batch = batches[index];
            const int64_t begin = index * share + done, end = index * share + std::min(done + run, share);
            job.replay(grid, batch.state, begin, end, [&](const Locator& locator, const Packet& packet, int count) {
                batch.collect(tiling, locator, packet, count);
            });
            batch.sort();
        });
        for (int color = 0; color < Tiling::kColors; ++color) {
            parallel_for(Tiling::kTiles / Tiling::kColors, job.threads, [&](int64_t index, int) {
                [[maybe_unused]] const FlushDenormals flush;
                for (const Batch& batch : batches) batch.add_tile(Tiling::of_color(color, index), target);
            });
        }
    }
}

template <class Grid>
void differentiate(const Job& job, const Grid& grid) {
    const March& march = job.march;
    const Shape shape = job.reached;
    if (!job.gradient.density && !job.gradient.color) {
        return parallel_ranges(march.packets(), 16, job.threads, [&](int64_t begin, int64_t end) {
            Replay state(march, job.upstream);
            job.replay(grid, state, begin, end, [](auto&&...) {});
        });
    }
    const int copies = std::clamp<int64_t>(march.steps() / 8192, 1, job.threads);
    const bool fit = copies == 1 || copies * shape.packed_size() * int64_t{sizeof(float)} <= kPrivateBytes;
    if (fit && 4 * march.steps() >= copies * shape.voxels()) return add_to_copies(job, grid, copies);
    if constexpr (std::is_same_v<Grid, PackedGrid>) {
        const Buffer<float> packed(shape.packed_size());
        clear(packed.data(), shape.packed_size(), job.threads);
        add_by_tiles(job, grid, PackedGrid(packed.data(), shape));
        unpack_sum(packed.data(), 1, job.gradient, shape, job.threads);
    } else {
        clear(job.gradient.density, shape.voxels(), job.threads);
        clear(job.gradient.color, (shape.channels - 1) * shape.voxels(), job.threads);
        add_by_tiles(job, grid, PlanarGradient(job.gradient, shape));
    }
}

}  // namespace

void render_backward(const float* density, const float* color, const float* bounds, const float* origins,
                     const float* directions, const float* limits, int64_t scenes, int64_t colors, int64_t z, int64_t y,
                     int64_t x, int64_t rays, int samples, int activation, float density_scale, bool zeros,
                     const float* d_color, const float* d_depth, const float* d_opacity, const float* d_band,
                     float* d_density, float* d_grid_color, float* d_clipped, int threads) {
    const int64_t voxels = x * y * z;
    if (!d_color) {  // The loss ignores colour, so the march can too.
        clear(d_grid_color, scenes * colors * voxels, threads);
        d_grid_color = nullptr, colors = 0;
    }
    const Shape shape{x, y, z, 1 + colors};
    const March all{{density, color, voxels},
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
        const Upstream upstream{advance(d_color, ray * colors), advance(d_depth, ray), advance(d_opacity, ray),
                                advance(d_band, ray)};
        const Planes<float> gradient{advance(d_density, scene * voxels), advance(d_grid_color, scene * colors * voxels),
                                     voxels};
        with_grid(all.scene(scene), share, [&](const March& march, const auto& grid) {
            Shape reached = march.shape;
            if (!d_grid_color) reached.channels = 1;
            differentiate({march, upstream, gradient, advance(d_clipped, 8 * ray), reached, share}, grid);
        });
    });
}

}  // namespace pyvox::PYVOX_ISA
