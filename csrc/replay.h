// The gradient of one packet's march. It marches again, and then walks back along the rays.
#pragma once

#include "march.h"

namespace pyvox::PYVOX_ISA {

struct Upstream {
    const float *color, *depth, *opacity, *band;  // Null where the loss did not use an output.
};

// One thread's scratch memory. After `run`, it holds the gradient of each of the packet's samples.
class Replay {
    struct Step {
        Vec weight, light;  // The step's weight, and the light that passes it.
        Vec worth;          // Gradient by the weight.
        Vec thickness;
        Vec d_logit;  // On the way out, the thickness's derivative by the logit.
    };

    const March& march_;
    const Upstream upstream_;
    const int64_t groups_;  // Those that have a gradient.
    const Buffer<Cells> cells_;
    const Buffer<Step> steps_;
    const Buffer<Vec> d_channels_;  // Upstream gradient per grid channel; 0 for density and padding.
    Vec d_depth_{}, d_step_{};

    Vec upstream(const Packet& packet, const float* values, int64_t stride) const {
        return values ? packet.keep(packet.read(values, stride)) : Vec{};
    }

    template <class Grid>
    int march_out(const Grid grid, const Packet& packet, const Locator& locator) const {
        const Vec d_opacity = upstream(packet, upstream_.opacity, 1), d_band = upstream(packet, upstream_.band, 1);
        const Vec per_density = packet.step * march_.density_scale, d_depth = d_depth_;
        const Vec* d = d_channels_.data();
        Vec light = packet.keep(splat(1.0f));
        int first = 0;
        locator.locate(0, kTile, cells_.data());
        for (; first < march_.samples && still_lit(light); first += kTile) {
            const int count = std::min(kTile, march_.samples - first);
            Cells* cells = &cells_[first];
            Step* __restrict steps = &steps_[first];
            for (int i = 0; i < count; ++i) {
                Vec values[4];
                grid.sample(0, cells[i], values);
                steps[i].thickness = packet.keep(values[0]);
                steps[i].worth = d_opacity + d_depth * packet.distance(first + i);
                if (upstream_.color) steps[i].worth += d[1] * values[1] + d[2] * values[2] + d[3] * values[3];
            }
            for (int64_t group = 1; group < groups_; ++group) {
                for (int i = 0; i < count; ++i) {
                    Vec values[4];
                    grid.sample(group, cells[i], values);
                    for (int channel = 0; channel < 4; ++channel)
                        steps[i].worth += d[4 * group + channel] * values[channel];
                }
            }
            if (upstream_.band)
                for (int i = 0; i < count; ++i)
                    steps[i].worth += packet.in_band(packet.distance(first + i)) ? d_band : Vec{};
            const bool more = first + kTile < march_.samples;
            if (more) locator.locate(first + kTile, kTile, cells + kTile);
            with_activation(march_.activation, [&](auto activation) {
                for (int i = 0; i < count; ++i) {
                    if (more) grid.prefetch(0, cells[kTile + i]);
                    const Density density = activate<activation>(steps[i].thickness);
                    steps[i].thickness = density.value * per_density, steps[i].d_logit = density.slope * per_density;
                }
            });
            for (int i = 0; i < count; ++i) steps[i].weight = absorb(light, steps[i].thickness), steps[i].light = light;
        }
        return std::min(first, march_.samples);
    }

    // The gradient by a step's thickness is its light times its worth, less the weighted worth of all behind
    // it. Summed by parts, as here, no large terms cancel, and it is exactly 0 once the light is gone.
    void walk_back(const Packet& packet, int count) {
        Vec d_thickness{}, behind{}, stretch{};
        for (Step* step = &steps_[count]; step-- != steps_.data();) {
            const Vec worth = packet.keep(step->worth);
            d_thickness += step->light * (worth - behind), behind = worth;
            step->d_logit *= d_thickness;
            stretch += d_thickness * min(step->thickness, splat(100.0f));
        }
        d_step_ = stretch / packet.step;
    }

    PYVOX_INLINE void gradients(int64_t group, int sample, Vec (&out)[4]) const {
        const Step& step = steps_[sample];
        for (int channel = 0; channel < 4; ++channel) out[channel] = step.weight * d_channels_[4 * group + channel];
        if (group == 0) out[0] = step.d_logit;
    }

  public:
    Replay(const March& march, Upstream upstream)
        : march_(march),
          upstream_(upstream),
          groups_(upstream.color ? march.shape.groups() : 1),
          cells_(round_up(march.samples, kTile)),
          steps_(march.samples),
          d_channels_(4 * groups_) {}

    // Returns how many steps were taken before every ray had ended.
    template <class Grid>
    int run(const Grid& grid, const Packet& packet, const Locator& locator) {
        const int64_t colors = march_.shape.channels - 1;
        for (int64_t i = 0; i < 4 * groups_; ++i)
            d_channels_[i] = i >= 1 && i <= colors ? upstream(packet, advance(upstream_.color, i - 1), colors) : Vec{};
        d_depth_ = upstream(packet, upstream_.depth, 1);
        const int count = march_out(grid, packet, locator);
        walk_back(packet, count);
        return count;
    }

    const Cells& cells(int sample) const { return cells_[sample]; }

    // Calls visit(lane, octet) with a group's gradient, split between the left and right of each lane's cell.
    template <class Visit>
    PYVOX_INLINE void spread(int64_t group, int sample, const Visit& visit) const {
        Vec left[4], right[4];
        gradients(group, sample, left);
        PYVOX_UNROLL
        for (int i = 0; i < 4; ++i) right[i] = left[i] * cells_[sample].right, left[i] *= cells_[sample].left;
        transpose_quads(left), transpose_quads(right);
        PYVOX_UNROLL
        for (int i = 0; i < 4; ++i) {
            Octet octets[kOctets];
            zip(left[i], right[i], octets);
            PYVOX_UNROLL
            for (int j = 0; j < kOctets; ++j) visit(i + 4 * j, octets[j]);
        }
    }

    // Writes each ray's gradient by its origin, unit direction, start and step.
    template <class Grid>
    void differentiate_rays(const Grid& grid, const Packet& packet, const Locator& locator, int count,
                            float* d_clipped) const {
        Vec d[8] = {};
        for (int sample = 0; sample < count; ++sample) {
            Vec d_distance = d_depth_ * steps_[sample].weight;
            for (int axis = 0; axis < 3; ++axis) {
                const Cells slope = locator.slope(axis, sample);
                through_memory(&slope);
                Vec d_point{};
                for (int64_t group = 0; group < groups_; ++group) {
                    Vec values[4], by_value[4];
                    grid.sample(group, slope, values), gradients(group, sample, by_value);
                    for (int channel = 0; channel < 4; ++channel) d_point += by_value[channel] * values[channel];
                }
                d_point *= packet.voxels_per_metre[axis];
                d[axis] += d_point, d[3 + axis] += d_point * packet.distance(sample);
                d_distance += d_point * packet.direction[axis];
            }
            d[6] += d_distance, d[7] += d_distance * float(sample);
        }
        d[7] += packet.step > 0.0f ? d_step_ : Vec{};
        for (int i = 0; i < 8; ++i) packet.write(d_clipped + i, 8, d[i]);
    }
};

}  // namespace pyvox::PYVOX_ISA
