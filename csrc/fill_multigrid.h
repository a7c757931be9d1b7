// The coarse grids of fill's preconditioner, in single precision. Interpolation follows the operator, as in
// Dendy's black-box multigrid, and coarse operators are Galerkin products, so that every grid feels even a
// single measured pixel.
#pragma once

#include <cmath>
#include <memory>

#include "fill_grid.h"

namespace pyvox::PYVOX_ISA::harmonic {

class Level;

// A symmetric 3x3 stencil at every pixel. A pixel whose own coefficient is zero is not an unknown.
struct Stencil {
    Stencil(const Grid& grid, bool corners) : grid(grid), fields(grid.planes<float>(corners ? 20 : 12)) {}

    // Per cell, the coefficient between pixel (y, x) and pixel (y + dy, x + dx).
    PYVOX_FLAT float* operator()(int y, int x, int dy, int dx) {
        if (dy < 0 || (dy == 0 && dx < 0)) y += dy, x += dx, dy = -dy, dx = -dx;
        const int field = dy == 0 ? dx : dx == 0 ? 2 : dx > 0 ? 3 : 4;
        return fields[4 * field] + grid.at(y, x);
    }

    Grid grid;
    Planes<float> fields;
};

// Zero for a zero, without a branch.
PYVOX_INLINE float reciprocal(float value) { return float(value > 0) / (std::abs(value) + 1e-30f); }

// What a grid keeps in order to hand its residual to the coarser grids.
class Coarsening {
  public:
    explicit Coarsening(const Grid& grid);

    template <bool Corners>
    void prepare(Stencil& stencil);

    // Per node, the share of its correction that the pixel at (y, x) from it receives.
    PYVOX_FLAT float* weight(int y, int x) { return weights_[3 * (y + 1) + x + 1]; }
    // Per node: the residual on entry to `correct`, and the correction on return.
    float* nodes() { return scratch_[0]; }
    void correct();

  private:
    template <bool Corners, int Y, int X>
    void weigh_edges(Stencil& stencil);
    template <bool Corners>
    void weigh_centres(Stencil& stencil);
    template <bool Corners>
    void multiply(Stencil& stencil);

    Grid grid_;
    Planes<float> weights_, scratch_, product_;
    std::unique_ptr<Level> coarser_;  // None once a single pixel is left.
};

// One grid of the V-cycle. Gauss-Seidel sweeps run over the four pixels of the cells, forwards on the way
// down and backwards on the way up, which keeps the preconditioner symmetric.
class Level {
  public:
    explicit Level(const Grid& grid)
        : stencil(grid, true),
          grid_(grid),
          inverse_(grid.planes<float>(4)),
          source_(grid.planes<float>(4)),
          solution_(grid.planes<float>(4)),
          coarsening_(grid) {}

    void prepare() {
        const float* diagonal = stencil(0, 0, 0, 0);
        float* inverse = inverse_[0];
        const int64_t count = grid_.at(1, 1) + grid_.cells;
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < count; ++i) inverse[i] = reciprocal(diagonal[i]);
        coarsening_.prepare<true>(stencil);
    }

    // Replaces a residual by an approximate solution.
    void cycle(float* image, int64_t pitch) {
        grid_.split(image, pitch, source_[0]);
        relax<0, 0, true>(), relax<0, 1, true>(), relax<1, 0, true>(), relax<1, 1, true>();
        leftover<0, 1>(), leftover<1, 0>();
        restrict_residual();
        coarsening_.correct();
        add_correction();
        relax<1, 1, false>(), relax<1, 0, false>(), relax<0, 1, false>(), relax<0, 0, false>();
        grid_.join(solution_[0], image, pitch);
    }

    Stencil stencil;

  private:
    // The pull on pixel (Y, X) of cell i from those neighbours whose turn in a sweep is in [First, Last].
    template <int Y, int X, int First, int Last>
    PYVOX_FLAT float pull(int64_t i) {
        float sum = -0.0f;
        for_offsets<1>([&](auto dy, auto dx) PYVOX_FLAT {
            constexpr int turn = 2 * ((Y + dy) & 1) + ((X + dx) & 1);
            if constexpr ((dy != 0 || dx != 0) && turn >= First && turn <= Last)
                sum -= stencil(Y, X, dy, dx)[i] * solution_[0][grid_.at(Y + dy, X + dx) + i];
        });
        return sum;
    }

    template <int Y, int X, bool FromZero>
    void relax() {
        constexpr int turn = 2 * Y + X;
        const float *inverse = inverse_[turn], *source = source_[turn];
        float* solution = solution_[turn];
        const int64_t cells = grid_.cells;
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < cells; ++i)
            solution[i] = inverse[i] * (source[i] + pull<Y, X, 0, FromZero ? turn - 1 : 3>(i));
    }

    // After a sweep, a pixel's residual is the pull of those that came after it.
    template <int Y, int X>
    void leftover() {
        float* residual = residual_[Y];
        const int64_t cells = grid_.cells;
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < cells; ++i) residual[i] = pull<Y, X, 2 * Y + X + 1, 3>(i);
    }

    void restrict_residual() {
        Coarsening& to = coarsening_;
        const float *across = residual_[0], *down = residual_[1];
        float* nodes = to.nodes();
        const int64_t cells = grid_.cells, stride = grid_.stride;
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < cells; ++i)
            nodes[i] = pull<0, 0, 1, 3>(i) + to.weight(0, 1)[i] * across[i] + to.weight(0, -1)[i] * across[i - 1] +
                       to.weight(1, 0)[i] * down[i] + to.weight(-1, 0)[i] * down[i - stride];
    }

    // Centres need none: they are relaxed next.
    void add_correction() {
        Coarsening& from = coarsening_;
        const float* nodes = from.nodes();
        float *node = solution_[0], *across = solution_[1], *down = solution_[2];
        const int64_t cells = grid_.cells, stride = grid_.stride;
        PYVOX_INDEPENDENT
        for (int64_t i = 0; i < cells; ++i) {
            node[i] += from.weight(0, 0)[i] * nodes[i];
            across[i] += from.weight(0, 1)[i] * nodes[i] + from.weight(0, -1)[i + 1] * nodes[i + 1];
            down[i] += from.weight(1, 0)[i] * nodes[i] + from.weight(-1, 0)[i + stride] * nodes[i + stride];
        }
    }

    Grid grid_;
    Planes<float> inverse_, source_, solution_, residual_ = grid_.planes<float>(2);
    Coarsening coarsening_;
};

inline Coarsening::Coarsening(const Grid& grid)
    : grid_(grid), weights_(grid.planes<float>(9)), scratch_(grid.planes<float>(1)), product_(grid.planes<float>(5)) {
    if (grid.height * grid.width > 1) coarser_ = std::make_unique<Level>(Grid(grid.rows, grid.columns));
}

inline void Coarsening::correct() {
    if (coarser_) coarser_->cycle(nodes(), grid_.stride);
}

template <bool Corners>
void Coarsening::prepare(Stencil& stencil) {
    if (!coarser_) return;
    const float* diagonal = stencil(0, 0, 0, 0);
    float* unknown = weight(0, 0);
    const int64_t cells = grid_.cells;
    PYVOX_INDEPENDENT
    for (int64_t i = 0; i < cells; ++i) unknown[i] = diagonal[i] > 0;
    weigh_edges<Corners, 0, 1>(stencil);
    weigh_edges<Corners, 1, 0>(stencil);
    weigh_centres<Corners>(stencil);
    multiply<Corners>(stencil);
    Stencil& coarse = coarser_->stencil;
    constexpr int offsets[5][2] = {{0, 0}, {0, 1}, {1, -1}, {1, 0}, {1, 1}};
    for (int k = 0; k < 5; ++k)
        coarse.grid.split(product_[k], grid_.stride, coarse(0, 0, offsets[k][0], offsets[k][1]));
    coarser_->prepare();
}

// A pixel between two nodes solves its own equation, summed across the line that joins them.
template <bool Corners, int Y, int X>
void Coarsening::weigh_edges(Stencil& stencil) {
    const int64_t cells = grid_.cells, next = Y * grid_.stride + X;
    const float* unknown = weight(0, 0);
    float *forward = weight(Y, X), *backward = weight(-Y, -X) + next;
    PYVOX_INDEPENDENT
    for (int64_t i = 0; i < cells; ++i) {
        float before = 0, own = 0, after = 0;
        for_offsets<1>([&](auto dy, auto dx) PYVOX_FLAT {
            constexpr int along = Y ? dy : dx;
            if constexpr (Corners || dy == 0 || dx == 0) {
                const float value = stencil(Y, X, dy, dx)[i];
                if constexpr (along < 0) before -= value;
                if constexpr (along == 0) own += value;
                if constexpr (along > 0) after -= value;
            }
        });
        const float bound = std::abs(before) + std::abs(after);
        const float divisor = (own > bound ? own : bound) + 1e-30f;
        forward[i] = unknown[i] * before / divisor;
        backward[i] = unknown[i + next] * after / divisor;
    }
}

// A centre solves its own equation, given the eight pixels around it.
template <bool Corners>
void Coarsening::weigh_centres(Stencil& stencil) {
    for_offsets<1>([&](auto y, auto x) PYVOX_FLAT {
        if constexpr (y != 0 && x != 0) {
            float* centre = weight(y, x);
            const int64_t cells = grid_.cells;
            PYVOX_INDEPENDENT
            for (int64_t i = 0; i < cells; ++i) {
                float sum = stencil(y, x, -y, 0)[i] * weight(0, x)[i] + stencil(y, x, 0, -x)[i] * weight(y, 0)[i];
                if constexpr (Corners) sum += stencil(y, x, -y, -x)[i] * weight(0, 0)[i];
                centre[i] = -sum / (std::abs(stencil(y, x, 0, 0)[i]) + 1e-30f);
            }
        }
    });
}

// The Galerkin product: each node's weights, through the stencil, against its own and its later neighbours'.
template <bool Corners>
void Coarsening::multiply(Stencil& stencil) {
    for_offsets<1>([&](auto node_y, auto node_x) PYVOX_FLAT {
        constexpr int field = 3 * node_y + node_x, Y = node_y, X = node_x;
        if constexpr (field >= 0) {
            const int64_t cells = grid_.cells, neighbour = Y * grid_.stride + X;
            float* product = product_[field];
            PYVOX_INDEPENDENT
            for (int64_t i = 0; i < cells; ++i) {
                float total = 0;
                for_offsets<1>([&](auto from_y, auto from_x) PYVOX_FLAT {
                    constexpr int y = 2 * Y + from_y, x = 2 * X + from_x;
                    // Centres drop out, since the weights solve their equations.
                    if constexpr (y <= 2 && x <= 2 && x >= -2 && (from_y == 0 || from_x == 0)) {
                        float applied = -0.0f;
                        for_offsets<1>([&](auto to_y, auto to_x) PYVOX_FLAT {
                            constexpr int dy = to_y - y, dx = to_x - x;
                            if constexpr (dy * dy + dx * dx <= (Corners ? 2 : 1))
                                applied += stencil(y, x, dy, dx)[i] * weight(to_y, to_x)[i];
                        });
                        total += applied * weight(from_y, from_x)[i + neighbour];
                    }
                });
                product[i] = total;
            }
        }
    });
}

}  // namespace pyvox::PYVOX_ISA::harmonic
