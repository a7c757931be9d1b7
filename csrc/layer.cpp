// One layer of a network, forward: convolution, bias, gate, skip connection and activation in one pass.
#include "layer.h"

namespace pyvox::PYVOX_ISA {
namespace {

template <class V, int kTaps>
class Convolver {
    static constexpr int kSize = kWidth<V>, kTile = 8;
    const Stencil stencil_;
    const Convolution job_;
    const int64_t vectors_, per_row_;
    const Buffer<float> weights_;  // [vector][row][input][tap][lane]
    const Buffer<float> bias_, zeros_;

    // Sums voxels [x, x + kVoxels) of a row. Each value is loaded once for the kTaps voxels that it reaches.
    template <int kVoxels>
    PYVOX_INLINE void tile(const float* const* rows, int64_t x, int64_t vector, V (&sums)[kVoxels]) const {
        const int64_t inputs = stencil_.inputs, left = x - kTaps / 2;
        const bool inside = left >= 0 && left + kVoxels + kTaps - 1 <= stencil_.x;
        PYVOX_UNROLL
        for (V& sum : sums) sum = load<V>(&bias_[vector * kSize]);
        for (int row = 0; row < (kTaps > 1 ? stencil_.rows() : 1); ++row) {
            if (!rows[row]) continue;
            const float* voxels[kVoxels + kTaps - 1];
            PYVOX_UNROLL
            for (int i = 0; i < kVoxels + kTaps - 1; ++i)
                voxels[i] = inside || uint64_t(left + i) < uint64_t(stencil_.x) ? rows[row] + (left + i) * inputs
                                                                                : zeros_.data();
            const float* weights = &weights_[(vector * stencil_.rows() + row) * per_row_];
            for (int64_t input = 0; input < inputs; ++input, weights += kTaps * kSize) {
                V taps[kTaps];
                PYVOX_UNROLL
                for (int tap = 0; tap < kTaps; ++tap) taps[tap] = load<V>(weights + tap * kSize);
                PYVOX_UNROLL
                for (int i = 0; i < kVoxels + kTaps - 1; ++i) {
                    const float value = voxels[i][input];
                    PYVOX_UNROLL
                    for (int tap = 0; tap < kTaps; ++tap)
                        if (i >= tap && i - tap < kVoxels) sums[i - tap] += value * taps[tap];
                }
            }
        }
    }

    // Spare lanes spill over the voxels that follow, so vectors go downwards and voxels upwards.
    template <int kVoxels>
    PYVOX_INLINE void store_tile(const float* const* rows, const Run& run, int64_t at, float* buffer) const {
        for (int64_t vector = vectors_ - 1; vector >= 0; --vector) {
            V sums[kVoxels];
            tile(rows, run.x + at, vector, sums);
            PYVOX_UNROLL
            for (int i = 0; i < kVoxels; ++i) {
                if (kTaps == 1 && job_.gate) sums[i] *= job_.gate[run.first + std::min(at + i, run.count - 1)];
                store(buffer + (at + i) * stencil_.outputs + vector * kSize, sums[i]);
            }
        }
    }

    void finish(const Run& run, const float* buffer) const {
        const int64_t at = run.first * stencil_.outputs, count = run.count * stencil_.outputs;
        const float* addend = advance(job_.addend, at);
        float *out = job_.out + at, *sums = advance(job_.sums, at);
        with_nonlinearity(job_.nonlinearity, [=](auto activation) {
            for (int64_t i = 0; i < count; i += kLanes) {
                Vec sum = load(buffer + i);
                if (addend) sum += load_part<Vec>(addend, i, count);
                if (sums) store_part(sums, i, count, sum);
                store_part(out, i, count, activation(sum).value);
            }
        });
    }

  public:
    Convolver(const Stencil& stencil, const Convolution& job)
        : stencil_(stencil),
          job_(job),
          vectors_(ceil_div(stencil.outputs, kSize)),
          per_row_(stencil.inputs * kTaps * kSize),
          weights_(vectors_ * stencil.rows() * per_row_),
          bias_(vectors_ * kSize),
          zeros_(stencil.inputs) {
        const int64_t inputs = stencil.inputs, outputs = stencil.outputs, rows = stencil.rows(), size = rows * kTaps;
        std::fill_n(zeros_.data(), inputs, 0.0f);
        std::fill_n(bias_.data(), vectors_ * kSize, 0.0f);
        std::fill_n(weights_.data(), vectors_ * rows * per_row_, 0.0f);
        if (job.bias) std::copy_n(job.bias, outputs, bias_.data());
        for (int64_t output = 0; output < outputs; ++output) {
            for (int64_t input = 0; input < inputs; ++input) {
                const float* given =
                    job.weight + size * (job.mirrored ? input * outputs + output : output * inputs + input);
                float* packed = &weights_[output / kSize * rows * per_row_ + input * kTaps * kSize + output % kSize];
                for (int i = 0; i < size; ++i)
                    packed[i / kTaps * per_row_ + i % kTaps * kSize] = given[job.mirrored ? size - 1 - i : i];
            }
        }
    }

    __attribute__((flatten)) void operator()(int64_t begin, int64_t end) const {
        [[maybe_unused]] const FlushDenormals flush;
        const Buffer<float> buffer(kRun * stencil_.outputs + kLanes);
        for (int64_t index = begin; index < end; ++index) {
            const Run run = stencil_.run(index);
            const float* rows[9];
            for (int row = 0; row < stencil_.rows(); ++row) rows[row] = stencil_.source(job_.values, run, row);
            int64_t at = 0;
            for (; at + kTile / 2 < run.count; at += kTile) store_tile<kTile>(rows, run, at, buffer.data());
            if (at < run.count) store_tile<kTile / 2>(rows, run, at, buffer.data());
            finish(run, buffer.data());
        }
    }
};

}  // namespace

void convolve(const Stencil& stencil, const Convolution& job, int threads) {
    if (stencil.runs() == 0) return;

    with_tiles(stencil, [&](auto zero, auto taps) {
        const Convolver<decltype(zero), taps> convolver(stencil, job);
        parallel_ranges(stencil.runs(), ceil_div(stencil.runs(), stencil.parts(4 * threads)), threads, convolver);
    });
}

void layer_forward(const float* values, const float* weight, const float* gate, int64_t z, int64_t y, int64_t x,
                   int64_t inputs, int64_t outputs, int axes, int nonlinearity, const float* bias, const float* addend,
                   float* out, float* sums, int threads) {
    convolve({z, y, x, inputs, outputs, axes}, {values, weight, bias, gate, addend, false, nonlinearity, out, sums},
             threads);
}

}  // namespace pyvox::PYVOX_ISA
