// One layer of a network, backward. Each task sums the weights' gradient over its own runs, and the tasks'
// sums are added in order.
#include <vector>

#include "layer.h"

namespace pyvox::PYVOX_ISA {
namespace {

template <class V, int kTaps>
class WeightGradient {
    static constexpr int kSize = kWidth<V>, kInputs = kTaps == 1 ? 8 : 4, kMargin = kTaps - 1;
    const Stencil& stencil_;
    const int64_t padded_, per_row_;
    Buffer<float> totals_;    // [row][input][tap][padded output], then the bias's.
    Buffer<float> upstream_;  // A run's gated gradient, padded, between margins of zeros.

    // Adds the products of kInputs channels of `count` voxels with the gradients that each tap pairs them with.
    PYVOX_INLINE void add_tile(const float* voxel, int64_t count, int64_t channels, const float* upstream,
                               float* totals) const {
        const int64_t inputs = stencil_.inputs, padded = padded_;
        int64_t offsets[kInputs];
        PYVOX_UNROLL
        for (int i = 0; i < kInputs; ++i) offsets[i] = std::min<int64_t>(i, channels - 1);
        V sums[kInputs][kTaps] = {};
        for (; count; --count, voxel += inputs, upstream += padded) {
            V taps[kTaps];
            PYVOX_UNROLL
            for (int tap = 0; tap < kTaps; ++tap) taps[tap] = load<V>(upstream + (kTaps / 2 - tap) * padded);
            PYVOX_UNROLL
            for (int i = 0; i < kInputs; ++i) {
                PYVOX_UNROLL
                for (int tap = 0; tap < kTaps; ++tap) sums[i][tap] += voxel[offsets[i]] * taps[tap];
            }
        }
        PYVOX_UNROLL
        for (int i = 0; i < kInputs; ++i) {
            PYVOX_UNROLL
            for (int tap = 0; tap < kTaps; ++tap) {
                float* total = totals + (i * kTaps + tap) * padded;
                if (i < channels) store(total, load<V>(total) + sums[i][tap]);
            }
        }
    }

  public:
    explicit WeightGradient(const Stencil& stencil)
        : stencil_(stencil),
          padded_(round_up(stencil.outputs, kSize)),
          per_row_(stencil.inputs * kTaps * padded_),
          totals_(stencil.rows() * per_row_ + padded_),
          upstream_((kRun + 2 * kMargin) * padded_) {
        std::fill_n(totals_.data(), stencil.rows() * per_row_ + padded_, 0.0f);
        std::fill_n(upstream_.data(), kMargin * padded_, 0.0f);
    }

    __attribute__((flatten)) void add(const Run& run, const float* values, const float* gate, const float* d_sums) {
        const int64_t inputs = stencil_.inputs, outputs = stencil_.outputs;
        float *upstream = &upstream_[kMargin * padded_], *bias = &totals_[stencil_.rows() * per_row_];
        for (int64_t output = 0; output < outputs; output += kSize) {
            V sum{};
            for (int64_t i = 0; i < run.count; ++i) {
                V gradient = load_part<V>(d_sums + (run.first + i) * outputs, output, outputs);
                if (gate) gradient *= gate[run.first + i];
                store(upstream + i * padded_ + output, gradient), sum += gradient;
            }
            store(bias + output, load<V>(bias + output) + sum);
        }
        std::fill_n(upstream + run.count * padded_, kMargin * padded_, 0.0f);
        const int64_t begin = std::max<int64_t>(run.x - kTaps / 2, 0);
        const int64_t end = std::min(run.x + run.count + kTaps / 2, stencil_.x);
        for (int row = 0; row < stencil_.rows(); ++row) {
            const float* source = stencil_.source(values, run, row);
            for (int64_t output = 0; source && output < outputs; output += kSize)
                for (int64_t input = 0; input < inputs; input += kInputs)
                    add_tile(source + begin * inputs + input, end - begin, inputs - input,
                             upstream + (begin - run.x) * padded_ + output,
                             &totals_[row * per_row_ + input * kTaps * padded_ + output]);
        }
    }

    void add_to(float* d_weight, float* d_bias) const {
        const int size = stencil_.rows() * kTaps;
        for (int64_t output = 0; output < stencil_.outputs; ++output) {
            d_bias[output] += totals_[stencil_.rows() * per_row_ + output];
            for (int64_t input = 0; input < stencil_.inputs; ++input)
                for (int i = 0; i < size; ++i)
                    *d_weight++ += totals_[i / kTaps * per_row_ + (input * kTaps + i % kTaps) * padded_ + output];
        }
    }
};

void through_activation(int nonlinearity, const float* sums, const float* d_out, float* d_sums, int64_t count) {
    with_nonlinearity(nonlinearity, [=](auto activation) {
        for (int64_t i = 0; i < count; i += kLanes)
            store_part(d_sums, i, count,
                       load_part<Vec>(d_out, i, count) * activation(load_part<Vec>(sums, i, count)).slope);
    });
}

}  // namespace

void layer_backward(const float* values, const float* weight, const float* gate, int64_t z, int64_t y, int64_t x,
                    int64_t inputs, int64_t outputs, int axes, int nonlinearity, const float* sums, const float* d_out,
                    float* d_sums, float* d_values, float* d_weight, float* d_bias, int threads) {
    const Stencil stencil{z, y, x, inputs, outputs, axes};
    const float* upstream = nonlinearity ? d_sums : d_out;
    const int64_t parts = stencil.parts(threads);
    with_tiles(stencil, [&](auto zero, auto taps) {
        std::vector<WeightGradient<decltype(zero), taps>> totals;
        for (int64_t part = 0; d_weight && part < parts; ++part) totals.emplace_back(stencil);
        parallel_for(parts, threads, [&](int64_t part, int) {
            [[maybe_unused]] const FlushDenormals flush;
            for (int64_t i = stencil.runs() * part / parts; i < stencil.runs() * (part + 1) / parts; ++i) {
                const Run run = stencil.run(i);
                const int64_t at = run.first * outputs;
                if (nonlinearity)
                    through_activation(nonlinearity, sums + at, d_out + at, d_sums + at, run.count * outputs);
                if (d_weight) totals[part].add(run, values, gate, upstream);
            }
        });
        if (!d_weight) return;
        std::fill_n(d_weight, outputs * inputs * stencil.rows() * taps, 0.0f), std::fill_n(d_bias, outputs, 0.0f);
        for (const auto& total : totals) total.add_to(d_weight, d_bias);
    });
    if (d_values)
        convolve(stencil.transposed(), {upstream, weight, nullptr, gate, nullptr, true, 0, d_values, nullptr}, threads);
}

}  // namespace pyvox::PYVOX_ISA
