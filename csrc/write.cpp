// The fast-weight write. Tokens pass through one product, the moment targets^T diag(mask) activations; the
// gate, projection and clip apply to its small result.
#include <cmath>
#include <vector>

#include "matrix.h"
#include "shuffle.h"

namespace pyvox::PYVOX_ISA {
namespace {

constexpr int kChunk = 96;  // Tokens that stay in the nearest cache together.

// One scene's inputs.
struct Tokens {
    const float *activations, *targets, *gate, *projection;
    const char* mask;
    bool mask_is_bool;
    double rate, max_norm;
    int64_t count, inputs, outputs;

    Tokens scene(int64_t index) const {
        Tokens other = *this;
        other.activations += index * count * inputs, other.targets += index * count * outputs;
        other.gate += index * outputs, other.projection += index * outputs * outputs;
        other.mask += index * count * (mask_is_bool ? 1 : sizeof(float));
        return other;
    }

    float weight(int64_t token) const {
        return mask_is_bool ? mask[token] != 0 : load<float>(mask + sizeof(float) * token);
    }

    // How many threads have enough to do.
    int64_t parts(int threads) const {
        return std::clamp<int64_t>(count * (inputs + 8) * (outputs + 8) >> 18, 1, threads);
    }
};

// The tokens of a chunk whose weight is not 0. The others are never read, so they may hold NaN.
struct Kept {
    int64_t token[kChunk];
    float weight[kChunk];
    int count = 0;

    Kept(const Tokens& tokens, int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
            token[count] = i, weight[count] = tokens.weight(i);
            count += weight[count] != 0;
        }
    }
};

// Fetches the next chunk of an array in instalments, while this one is multiplied.
class Prefetcher {
    const float *next_, *end_;
    int64_t lines_;

  public:
    Prefetcher(const float* rows, int64_t width, int64_t first, int64_t limit, int64_t tiles)
        : next_(rows + first * width),
          end_(rows + std::min(first + kChunk, limit) * width),
          lines_(ceil_div(end_ - next_, 16 * std::max<int64_t>(tiles, 1))) {}

    PYVOX_INLINE void step() {
        for (int64_t i = 0; i < lines_ && next_ < end_; ++i, next_ += 16) __builtin_prefetch(next_, 0, 2);
    }
};

int64_t tile_count(int64_t rows, const Matrix& right) {
    return ceil_div(rows, kTileRows) * ceil_div(right.columns, kTileVectors * kLanes);
}

void add_moment(const Tokens& tokens, int64_t begin, int64_t end, const Matrix& moment) {
    const int64_t inputs = tokens.inputs, outputs = tokens.outputs, tiles = tile_count(outputs, moment);
    const Matrix weighted(kChunk, inputs);
    for (; begin < end; begin += kChunk) {
        const int64_t next = std::min(begin + kChunk, end);
        const Kept kept(tokens, begin, next);
        const float* targets[kChunk];
        for (int k = 0; k < kept.count; ++k) {
            const float *source = tokens.activations + kept.token[k] * inputs, weight = kept.weight[k];
            float* row = weighted[k];
            int64_t j = 0;
            for (; j + kLanes <= inputs; j += kLanes) store(row + j, weight * load(source + j));
            for (; j < inputs; ++j) row[j] = weight * source[j];
            targets[k] = tokens.targets + kept.token[k] * outputs;
        }
        Prefetcher first(tokens.activations, inputs, next, end, tiles),
            second(tokens.targets, outputs, next, end, tiles);
        multiply(
            outputs, kept.count, [rows = +targets](int64_t i, int64_t k) { return rows[k][i]; }, weighted,
            [sums = moment[0], stride = moment.stride](int64_t i, int64_t j, Vec sum) {
                store(sums + i * stride + j, load(sums + i * stride + j) + sum);
            },
            [&] { first.step(), second.step(); });
    }
}

// Rows [begin, end) of out = diag(mask) * source * right.
void transform_tokens(const Tokens& tokens, int64_t begin, int64_t end, const float* source, const Matrix& right,
                      float* out) {
    const int64_t depth = right.rows, width = right.columns;
    for (; begin < end; begin += kChunk) {
        const int64_t next = std::min(begin + kChunk, end);
        const Kept kept(tokens, begin, next);
        if (kept.count < next - begin) std::fill(out + begin * width, out + next * width, 0.0f);
        const float* rows[kChunk];
        for (int i = 0; i < kept.count; ++i) rows[i] = source + kept.token[i] * depth;
        Prefetcher prefetcher(source, depth, next, end, tile_count(kept.count, right));
        multiply(
            kept.count, depth, [rows = +rows](int64_t i, int64_t k) { return rows[i][k]; }, right,
            [&kept, out, width](int64_t i, int64_t j, Vec sum) {
                store_part(out + kept.token[i] * width, j, width, sum * kept.weight[i]);
            },
            [&] { prefetcher.step(); });
    }
}

// The small matrices between the moment and the result, which is `scale` times `projected`.
struct Epilogue {
    Matrix gated, projected;
    double squared_norm = 0, scale;
    bool clipped;

    Epilogue(const Tokens& tokens, const float* moment, int threads)
        : gated(Matrix::of(tokens.outputs, tokens.inputs,
                           [&](int64_t i, int64_t j) { return tokens.gate[i] * moment[i * tokens.inputs + j]; })),
          projected(product(
              tokens.outputs,
              [p = tokens.projection, d = tokens.outputs](int64_t i, int64_t k) { return p[k * d + i]; }, gated,
              threads)) {
        for (int64_t i = 0; i < projected.rows; ++i) squared_norm += dot(projected[i], projected[i], projected.columns);
        const double norm = std::abs(tokens.rate) * std::sqrt(squared_norm);
        clipped = norm > tokens.max_norm;
        scale = clipped ? tokens.rate * tokens.max_norm / norm : tokens.rate;
    }
};

void forward_scene(const Tokens& tokens, float* delta, float* moment, int threads) {
    const int64_t parts = tokens.parts(threads), inputs = tokens.inputs;
    std::vector<Matrix> sums;
    for (int64_t part = 0; part < parts; ++part) sums.emplace_back(tokens.outputs, inputs);
    parallel_for(parts, threads, [&](int64_t part, int) {
        add_moment(tokens, tokens.count * part / parts, tokens.count * (part + 1) / parts, sums[part]);
    });
    std::fill_n(moment, tokens.outputs * inputs, 0.0f);
    for (const Matrix& part : sums) part.for_each([&](int64_t i, int64_t j) { moment[i * inputs + j] += part[i][j]; });
    const Epilogue small(tokens, moment, threads);
    small.projected.for_each(
        [&](int64_t i, int64_t j) { delta[i * inputs + j] = small.scale * small.projected[i][j]; });
}

struct Gradients {
    float *activations, *targets, *gate, *projection;
};

void backward_scene(const Tokens& tokens, const float* moment, const float* d_delta, Gradients d, int threads) {
    const int64_t inputs = tokens.inputs, outputs = tokens.outputs;
    const Epilogue small(tokens, moment, threads);
    double radial = 0;  // Once clipped, the result ignores changes along itself.
    for (int64_t i = 0; small.clipped && i < outputs; ++i)
        radial += dot(d_delta + i * inputs, small.projected[i], inputs) / small.squared_norm;
    const Matrix d_projected = Matrix::of(outputs, inputs, [&](int64_t i, int64_t j) {
        return small.scale * (d_delta[i * inputs + j] - radial * small.projected[i][j]);
    });

    const Matrix d_projection =
        product(outputs, [&](int64_t i, int64_t k) { return small.gated[i][k]; }, d_projected.transposed(), threads);
    for (int64_t i = 0; i < outputs; ++i) std::copy_n(d_projection[i], outputs, d.projection + i * outputs);

    const Matrix d_moment = product(
        outputs, [p = tokens.projection, outputs](int64_t i, int64_t k) { return p[i * outputs + k]; }, d_projected,
        threads);
    for (int64_t i = 0; i < outputs; ++i) d.gate[i] = dot(d_moment[i], moment + i * inputs, inputs);
    d_moment.for_each([&](int64_t i, int64_t j) { d_moment[i][j] *= tokens.gate[i]; });

    const Matrix d_moment_transposed = d_moment.transposed();
    const int64_t grain = ceil_div(tokens.count + 1, tokens.parts(threads));
    parallel_ranges(tokens.count, grain, threads, [&](int64_t begin, int64_t end) {
        if (d.activations) transform_tokens(tokens, begin, end, tokens.targets, d_moment, d.activations);
        if (d.targets) transform_tokens(tokens, begin, end, tokens.activations, d_moment_transposed, d.targets);
    });
}

}  // namespace

void write_forward(const float* activations, const float* targets, const float* gate, const float* projection,
                   const char* mask, bool mask_is_bool, double rate, double max_norm, int64_t scenes, int64_t count,
                   int64_t inputs, int64_t outputs, float* delta, float* moment, int threads) {
    const Tokens all{activations, targets,  gate,  projection, mask,   mask_is_bool,
                     rate,        max_norm, count, inputs,     outputs};
    for_each_scene(scenes, true, threads, [&](int64_t scene, int share) {
        const int64_t at = scene * inputs * outputs;
        forward_scene(all.scene(scene), delta + at, moment + at, share);
    });
}

void write_backward(const float* activations, const float* targets, const float* gate, const float* projection,
                    const char* mask, bool mask_is_bool, double rate, double max_norm, int64_t scenes, int64_t count,
                    int64_t inputs, int64_t outputs, const float* moment, const float* d_delta, float* d_activations,
                    float* d_targets, float* d_gate, float* d_projection, int threads) {
    const Tokens all{activations, targets,  gate,  projection, mask,   mask_is_bool,
                     rate,        max_norm, count, inputs,     outputs};
    for_each_scene(scenes, true, threads, [&](int64_t scene, int share) {
        const int64_t at = scene * inputs * outputs;
        const Gradients d{advance(d_activations, scene * count * inputs), advance(d_targets, scene * count * outputs),
                          d_gate + scene * outputs, d_projection + scene * outputs * outputs};
        backward_scene(all.scene(scene), moment + at, d_delta + at, d, share);
    });
}

}  // namespace pyvox::PYVOX_ISA
