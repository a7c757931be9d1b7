#include <optional>

#include "fill_direct.h"
#include "fill_iterative.h"
#include "runtime.h"

namespace pyvox::PYVOX_ISA {

#include "fill.h"

namespace {

using harmonic::Doubles;
using harmonic::IterativeSolver;
using harmonic::kDoubleLanes;

constexpr double kLargest = std::numeric_limits<double>::max();
// The last step, relative to the values; the error left is about a tenth of it.
template <class T>
constexpr double kTolerance = sizeof(T) == 8 ? 1e-11 : 4e-6;

// What the iteration costs for each pixel, in DirectSolver's units.
template <class T>
constexpr double kIterationCost = sizeof(T) == 8 ? 30 : 18;

// Fills one image at a time, of one size.
class Filler {
  public:
    Filler(int64_t height, int64_t width)
        : height_(height),
          width_(width),
          pixels_(height * width),
          direct_(height, width),
          holes_(round_up(pixels_, kDoubleLanes), 1),
          field_(holes_.size()),
          secants_(pixels_) {}

    bool fits(int64_t height, int64_t width) const { return height == height_ && width == width_; }

    template <class T>
    int fill_depth(const T* depth, const double* intrinsics, T* filled) {
        if (!std::equal(intrinsics, intrinsics + 9, intrinsics_)) find_secants(intrinsics);
        const int64_t pixels = pixels_;
        const double* secants = secants_.data();
        double* field = field_.data();
        float* holes = holes_.data();
        for (int64_t i = 0; i < pixels; ++i) holes[i] = !(is_finite(depth[i]) & (depth[i] > T(1e-300)));
        for (const int64_t pixel : sideways_) holes[pixel] = 1;
        const Method method = prepare(kIterationCost<T>);
        if (method == Method::kNothing) return std::fill_n(filled, pixels, T(0)), 0;
        if (method == Method::kDirect) {
            std::copy_n(depth, pixels, filled);
            direct_.solve([&](int32_t i) { return secants[i] / depth[i]; },
                          [&](int32_t i, double inverse) { filled[i] = T(secants[i] / inverse); });
            return 0;
        }
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < pixels; ++i) {
            const T measured = depth[i];
            field[i] = (1 - holes[i]) * secants[i] / (holes[i] > 0 ? T(1) : measured);
        }
        const int steps = iterate(kTolerance<T>, true);
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < pixels; ++i) {
            const T guess = T(secants[i] / field[i]), measured = depth[i];
            filled[i] = holes[i] > 0 ? guess : measured;
        }
        return steps;
    }

    template <class T>
    int fill_channels(const T* values, const uint8_t* known, int64_t channels, T* filled) {
        const int64_t pixels = pixels_;
        double* field = field_.data();
        float* holes = holes_.data();
        for (int64_t i = 0; i < pixels; ++i) holes[i] = known[i] == 0;
        for (const T* channel = values; channel < values + channels * pixels; channel += pixels)
            for (int64_t i = 0; i < pixels; ++i) holes[i] = is_finite(channel[i]) ? holes[i] : 1;
        const Method method = prepare(kIterationCost<T> * (channels + 1) / 2);
        if (method == Method::kNothing) return std::fill_n(filled, channels * pixels, T(0)), 0;
        int steps = 0;
        for (int64_t channel = 0; channel < channels; ++channel, values += pixels, filled += pixels) {
            if (method == Method::kDirect) {
                std::copy_n(values, pixels, filled);
                direct_.solve([&](int32_t i) { return values[i]; },
                              [&](int32_t i, double value) { filled[i] = T(value); });
                continue;
            }
            for (int64_t i = 0; i < pixels; ++i) {
                const T value = values[i];
                field[i] = holes[i] > 0 ? T(0) : value;
            }
            steps = std::max(steps, iterate(kTolerance<T>, false));
            for (int64_t i = 0; i < pixels; ++i) {
                const T guess = T(field[i]), value = values[i];
                filled[i] = holes[i] > 0 ? guess : value;
            }
        }
        return steps;
    }

  private:
    enum class Method { kNothing, kDirect, kIteration };

    template <class T>
    static bool is_finite(T value) {
        return std::abs(value) <= std::numeric_limits<T>::max();
    }

    // Ray depth over planar depth. The adjugate stands in for the inverse, whose scale does not matter.
    void find_secants(const double* k) {
        double m[3][3];
        for (int row = 0; row < 3; ++row)
            for (int column = 0; column < 3; ++column) {
                const int a = (column + 1) % 3 * 3, b = (column + 2) % 3 * 3, c = (row + 1) % 3, d = (row + 2) % 3;
                m[row][column] = k[a + c] * k[b + d] - k[a + d] * k[b + c];
            }
        const int32_t width = width_;
        for (int64_t y = 0; y < height_; ++y) {
            double* row = secants_.data() + y * width;
            const double x0 = m[0][1] * y + m[0][2], y0 = m[1][1] * y + m[1][2], z0 = m[2][1] * y + m[2][2];
            for (int32_t x = 0; x < width; ++x) {
                const double dx = m[0][0] * x + x0, dy = m[1][0] * x + y0, dz = m[2][0] * x + z0;
                const double secant = std::sqrt(1 + (dx * dx + dy * dy) / (dz * dz));
                row[x] = secant <= kLargest ? secant : 0;
            }
        }
        sideways_.clear();
        for (int64_t i = 0; i < pixels_; ++i)
            if (secants_[i] == 0) sideways_.push_back(i);
        std::copy_n(k, 9, intrinsics_);
    }

    // The choice depends on the holes alone, so an image always gives the same bits.
    Method prepare(double iteration_cost) {
        const float* holes = holes_.data();
        int32_t count = 0;
        for (int64_t i = 0; i < pixels_; ++i) count += holes[i] > 0;
        if (count == pixels_) return Method::kNothing;
        if (direct_.prepare(holes, count, iteration_cost * pixels_)) return Method::kDirect;
        if (!iterative_) iterative_.emplace(height_, width_);
        iterative_->prepare(holes);
        return Method::kIteration;
    }

    // Fills field_, which is zero in the holes. The tolerance is relative to each pixel, or to the range.
    int iterate(double tolerance, bool per_pixel) {
        const int64_t pixels = pixels_;
        double* field = field_.data();
        const float* holes = holes_.data();
        Doubles lows = splat<Doubles>(kLargest), highs = -lows;
        for (int64_t i = 0; i < pixels; i += kDoubleLanes) {
            const auto hole = harmonic::widen(load<harmonic::Floats>(holes + i)) > 0;
            const Doubles value = load<Doubles>(field + i);
            lows = min(hole ? splat<Doubles>(kLargest) : value, lows);
            highs = max(hole ? splat<Doubles>(-kLargest) : value, highs);
        }
        double low = kLargest, high = -kLargest;
        for (int lane = 0; lane < kDoubleLanes; ++lane)
            low = min<double>(lows[lane], low), high = max<double>(highs[lane], high);
        // Measuring from the least value keeps the rounding of small values small.
        const double half_range = high / 2 - low / 2, scale = 1 / half_range;
        if (!(scale > 0 && scale <= kLargest)) return std::fill_n(field, pixels, low), 0;
        for (int64_t i = 0; i < pixels; ++i) field[i] = (1 - holes[i]) * (field[i] / 2 - low / 2) * scale;
        if (per_pixel) tolerance *= std::clamp(low / 2 * scale, 1e-6, 1.0);
        const int steps = iterative_->solve(field, tolerance);
        // The solution lies between the extremes, so a depth stays positive whatever the rounding.
        for (int64_t i = 0; i < pixels; ++i) field[i] = 2 * (low / 2 + half_range * clamp(field[i], 0.0, 1.0));
        return steps;
    }

    int64_t height_, width_, pixels_;
    harmonic::DirectSolver direct_;
    std::optional<IterativeSolver> iterative_;
    std::vector<float> holes_;
    std::vector<double> field_, secants_;
    std::vector<int64_t> sideways_;  // Rays at right angles to the axis, which have no planar depth.
    double intrinsics_[9] = {std::numeric_limits<double>::quiet_NaN()};  // Those of secants_.
};

// Up to this size, fresh memory would cost as much as the solve, so each thread keeps its own (a few MB).
constexpr int64_t kKeptPixels = 1 << 16;

}  // namespace

int64_t fill(const void* values, const uint8_t* known, const double* intrinsics, void* filled, int64_t is_double,
             int64_t images, int64_t channels, int64_t height, int64_t width, int64_t threads) {
    const int64_t pixels = height * width;
    std::vector<std::unique_ptr<Filler>> fillers(threads);
    std::vector<int> steps(images + 1);
    const auto run = [&](auto* output) {
        const auto* input = static_cast<const std::remove_pointer_t<decltype(output)>*>(values);
        parallel_for(images, threads, [&](int64_t image, int worker) {
            [[maybe_unused]] const FlushDenormals flush;
            thread_local std::unique_ptr<Filler> kept;
            std::unique_ptr<Filler>& filler = pixels <= kKeptPixels ? kept : fillers[worker];
            if (!filler || !filler->fits(height, width)) filler = std::make_unique<Filler>(height, width);
            const int64_t first = image * channels * pixels;
            steps[image] = intrinsics
                               ? filler->fill_depth(input + first, intrinsics + 9 * image, output + first)
                               : filler->fill_channels(input + first, known + image * pixels, channels, output + first);
        });
    };
    is_double ? run(static_cast<double*>(filled)) : run(static_cast<float*>(filled));
    const int most = *std::max_element(steps.begin(), steps.end());
    return most < IterativeSolver::kMostSteps ? most : -1;
}

}  // namespace pyvox::PYVOX_ISA
