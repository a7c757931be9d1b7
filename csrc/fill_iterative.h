// Laplace's equation on the holes of an image, by preconditioned conjugate gradients in double precision.
// Across and down pixels touch only nodes and centres, so they are eliminated exactly and the iteration
// runs on half of the image.
#pragma once

#include <limits>

#include "fill_multigrid.h"

namespace pyvox::PYVOX_ISA::harmonic {

// Sums are written with explicit vectors, because the compiler may not reorder them.
constexpr int kDoubleLanes = kLanes / 2;
using Doubles = Vector<double, kDoubleLanes>;
using Floats = Vector<float, kDoubleLanes>;

PYVOX_INLINE Doubles widen(Floats value) {
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(PYVOX_LANES)
    return _mm256_cvtps_pd(value);  // GCC would convert the halves apart.
#else
    return __builtin_convertvector(value, Doubles);
#endif
}

class IterativeSolver {
  public:
    static constexpr int kMostSteps = 200;  // Hole patterns need about 15.

    IterativeSolver(int64_t height, int64_t width) : grid_(height, width) {
        std::vector<float> row(width, 1);
        Planes<float> inside = grid_.planes<float>(4);
        grid_.split(row.data(), 0, inside[0]);
        for (int plane = 0; plane < 4; ++plane)
            for (int64_t i = 0; i < grid_.cells; ++i)
                neighbours_[plane][i] = grid_.around(inside[0], plane / 2, plane % 2, i);
    }

    // `holes` is an image of ones (to fill) and zeros (measured), with at least one zero.
    void prepare(const float* holes) {
        const Grid grid = grid_;
        grid.split(holes, grid.width, hole_[0]);
        const float* hole = hole_[0];
        for (int y = 0; y < 2; ++y)
            for (int x = 0; x < 2; ++x) {
                const int plane = 2 * y + x;
                const float *own = hole + grid.at(y, x), *right = hole + grid.at(y, x + 1),
                            *below = hole + grid.at(y + 1, x), *neighbours = neighbours_[plane];
                float *diagonal = stencil_(y, x, 0, 0), *east = stencil_(y, x, 0, 1), *south = stencil_(y, x, 1, 0),
                      *inverse = inverse_[plane];
                PYVOX_INDEPENDENT
                for (int64_t i = 0; i < grid.cells; ++i) {
                    diagonal[i] = own[i] * neighbours[i];
                    inverse[i] = reciprocal(diagonal[i]);
                    east[i] = -own[i] * right[i];
                    south[i] = -own[i] * below[i];
                }
            }
        for (int y = 0; y < 2; ++y) {
            const float* diagonal = stencil_(y, 1 - y, 0, 0);
            double* inverse = edge_inverse_[y];
            PYVOX_INDEPENDENT
            for (int64_t i = 0; i < grid.cells; ++i)
                inverse[i] = double(float(diagonal[i] > 0)) / (double(diagonal[i]) + 1e-30);
        }
        coarsening_.prepare<false>(stencil_);
    }

    // Solves in place, for values in [-1, 1] that are zero in the holes. It stops when a step moves no pixel
    // by more than `tolerance`, and returns the number of steps.
    int solve(double* image, double tolerance) {
        grid_.split(image, grid_.width, value_[0]);
        settle_edges();
        start<0>(), start<1>();
        int steps = 0;
        double previous = std::numeric_limits<double>::infinity();
        while (steps < kMostSteps) {
            const double agreement = precondition();
            if (!(agreement > 0)) break;
            const double reach = turn<0>(agreement / previous) + turn<1>(agreement / previous);
            previous = agreement;
            eliminate<0>(), eliminate<1>();
            const double curvature = apply<0>() + apply<1>();
            if (!(curvature > 0)) break;
            const double length = agreement / curvature;
            advance<0>(length), advance<1>(length);
            ++steps;
            if (length * reach <= tolerance) break;
        }
        settle_edges();
        grid_.join(value_[0], image, grid_.width);
        return steps;
    }

  private:
    // In the functions below, K picks the kept pixel (K, K) or the eliminated pixel (K, 1 - K).

    void settle_edges() {
        const Grid grid = grid_;
        double* value = value_[0];
        for (int k = 0; k < 2; ++k) {
            const double* inverse = edge_inverse_[k];
            const float* hole = hole_[1 + k];
            double* edge = value_[1 + k];
            PYVOX_INDEPENDENT
            for (int64_t i = 0; i < grid.cells; ++i)
                edge[i] = (1 - hole[i]) * edge[i] + inverse[i] * grid.around(value, k, 1 - k, i);
        }
    }

    template <int K>
    void start() {
        const Grid grid = grid_;
        const double* value = value_[0];
        const float* hole = hole_[3 * K];
        double *residual = residual_[K], *direction = direction_[3 * K];
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < grid.cells; ++i) {
            residual[i] = hole[i] * grid.around(value, K, K, i);
            direction[i] = 0;
        }
        std::fill_n(applied_[K], grid.cells, 0.0);
        advance<K>(0);
    }

    // Returns a close upper bound on the entries of the new direction.
    template <int K>
    double turn(double memory) {
        const int64_t cells = grid_.cells;
        const float* guess = guess_[3 * K];
        double* direction = direction_[3 * K];
        Doubles reach{};
        for (int64_t i = 0; i < cells; i += kDoubleLanes) {
            const Doubles turned = widen(load<Floats>(guess + i)) + memory * load<Doubles>(direction + i);
            store(direction + i, turned);
            reach = max(turned * turned, reach);
        }
        return std::sqrt(sum(reach));
    }

    template <int K>
    void eliminate() {
        const Grid grid = grid_;
        const double* inverse = edge_inverse_[K];
        double *direction = direction_[0], *edge = direction_[1 + K];
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < grid.cells; ++i) edge[i] = inverse[i] * grid.around(direction, K, 1 - K, i);
    }

    template <int K>
    double apply() {
        const Grid grid = grid_;
        const double *direction = direction_[0], *own = direction_[3 * K];
        const float *hole = hole_[3 * K], *neighbours = neighbours_[3 * K];
        double* applied = applied_[K];
        Doubles curvature{};
        for (int64_t i = 0; i < grid.cells; i += kDoubleLanes) {
            const Doubles here = load<Doubles>(own + i), beside = grid.around<Doubles>(direction, K, K, i);
            const Doubles result =
                widen(load<Floats>(hole + i)) * (widen(load<Floats>(neighbours + i)) * here - beside);
            store(applied + i, result);
            curvature += result * here;
        }
        return sum(curvature);
    }

    // Takes a step, and begins the preconditioner's first sweep while the residual is in the cache.
    template <int K>
    void advance(double length) {
        const int64_t cells = grid_.cells;
        const double *direction = direction_[3 * K], *applied = applied_[K];
        const float* inverse = inverse_[3 * K];
        double *value = value_[3 * K], *residual = residual_[K];
        float* guess = guess_[3 * K];
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < cells; ++i) {
            value[i] += length * direction[i];
            residual[i] -= length * applied[i];
            guess[i] = inverse[i] * float(residual[i]);
        }
    }

    // One V-cycle. Leaves its answer in guess_, and returns the product of that with the residual.
    double precondition() {
        const Grid grid = grid_;
        const int64_t stride = grid.stride;
        Coarsening& coarse = coarsening_;
        float *guess = guess_[0], *centre = guess_[3], *leftover = leftover_[0], *nodes = coarse.nodes();
        const float *own = coarse.weight(0, 0), *south_east = coarse.weight(1, 1), *south_west = coarse.weight(1, -1),
                    *north_east = coarse.weight(-1, 1), *north_west = coarse.weight(-1, -1);
        relax_edges();
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < grid.cells; ++i) leftover[i] = grid.around(guess, 1, 1, i);
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < grid.cells; ++i)
            nodes[i] = grid.around(guess, 0, 0, i) + south_east[i] * leftover[i] + south_west[i] * leftover[i - 1] +
                       north_east[i] * leftover[i - stride] + north_west[i] * leftover[i - stride - 1];
        coarse.correct();
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < grid.cells; ++i) {
            const int64_t below = i + stride;
            guess[i] += own[i] * nodes[i];
            centre[i] += south_east[i] * nodes[i] + south_west[i + 1] * nodes[i + 1] +
                         north_east[below] * nodes[below] + north_west[below + 1] * nodes[below + 1];
        }
        relax_edges();
        return relax_kept<0>() + relax_kept<1>();
    }

    void relax_edges() {
        const Grid grid = grid_;
        const float *across_inverse = inverse_[1], *down_inverse = inverse_[2];
        float *guess = guess_[0], *across = guess_[1], *down = guess_[2];
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < grid.cells; ++i) {
            const float beside_across = grid.around(guess, 0, 1, i), beside_down = grid.around(guess, 1, 0, i);
            across[i] = across_inverse[i] * beside_across;
            down[i] = down_inverse[i] * beside_down;
        }
    }

    template <int K>
    double relax_kept() {
        const Grid grid = grid_;
        const double* residual = residual_[K];
        const float* inverse = inverse_[3 * K];
        float *guess = guess_[0], *own = guess_[3 * K];
        Doubles agreement{};
        for (int64_t i = 0; i < grid.cells; i += kDoubleLanes) {
            const Doubles source = load<Doubles>(residual + i);
            const Floats pulled = __builtin_convertvector(source, Floats) + grid.around<Floats>(guess, K, K, i);
            const Floats relaxed = load<Floats>(inverse + i) * pulled;
            store(own + i, relaxed);
            agreement += widen(relaxed) * source;
        }
        return sum(agreement);
    }

    Grid grid_;
    Stencil stencil_{grid_, false};
    Coarsening coarsening_{grid_};
    Planes<float> hole_ = grid_.planes<float>(4), neighbours_ = grid_.planes<float>(4),
                  inverse_ = grid_.planes<float>(4), guess_ = grid_.planes<float>(4),
                  leftover_ = grid_.planes<float>(1);
    Planes<double> value_ = grid_.planes<double>(4), direction_ = grid_.planes<double>(4),
                   residual_ = grid_.planes<double>(2), applied_ = grid_.planes<double>(2),
                   edge_inverse_ = grid_.planes<double>(2);
};

}  // namespace pyvox::PYVOX_ISA::harmonic
