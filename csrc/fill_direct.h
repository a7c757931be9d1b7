// A direct solver for pinholes, cracks and thin strips, whose time follows the holes and not the image.
// Holes are numbered breadth first (Cuthill-McKee), so the factor of a thin hole is a narrow band.
#pragma once

#include <vector>

#include "fill_grid.h"

namespace pyvox::PYVOX_ISA::harmonic {

class DirectSolver {
  public:
    DirectSolver(int64_t height, int64_t width)
        : height_(height), width_(width), numbers_((height + 2) * (width + 2) + kLanes, kOutside) {}

    // Factorises for an image of ones (holes) and zeros, at least one of them. Gives up, returning false, if
    // that would cost more than `budget`. Costs are estimates, in nanoseconds on a laptop's core.
    bool prepare(const float* holes, int64_t count, double budget) {
        if (count * kLeastCost * 2 > budget || !number(holes, count, budget - count * kLeastCost)) return false;
        assemble();
        factorise();
        return true;
    }

    // Takes measured values from read(pixel), and hands each hole's value to write(pixel, value).
    template <class Read, class Write>
    void solve(const Read& read, const Write& write) {
        const int64_t count = holes_.size();
        solution_.assign(count, 0);
        double* solution = solution_.data();
        for (const auto [hole, pixel] : borders_) solution[hole] += read(pixel);
        for (int64_t j = 0; j < count; ++j) {
            const double* column = factor_.data() + holes_[j].column;
            const double scaled = solution[j] * column[0];
            for (int i = 1; i <= holes_[j].band; ++i) solution[j + i] -= column[i] * scaled;
        }
        for (int64_t j = count - 1; j >= 0; --j) {
            const double* column = factor_.data() + holes_[j].column;
            double rest = solution[j];
            for (int i = holes_[j].band; i > 0; --i) rest -= column[i] * solution[j + i];
            write(holes_[j].pixel, solution[j] = rest * column[0]);
        }
    }

  private:
    static constexpr int32_t kMeasured = -1, kOutside = -2, kWaiting = -3;
    static constexpr double kLeastCost = 20;
    static constexpr int kStep = 4;
    using Step = Vector<double, kStep>;

    struct Hole {
        int32_t place, pixel;  // In numbers_, and in the image.
        int32_t band;          // How many later holes its column reaches.
        int64_t column;        // Where that starts in factor_.
    };
    struct Border {
        int32_t hole, pixel;
    };

    bool number(const float* holes, int64_t count, double budget) {
        const int32_t width = width_, pitch = width + 2;
        int32_t* numbers = numbers_.data();
        for (int64_t y = 0; y < height_; ++y) {
            int32_t* row = numbers + (y + 1) * pitch + 1;
            for (int32_t x = 0; x < width; ++x) row[x] = holes[y * width + x] > 0 ? kWaiting : kMeasured;
        }
        // One spare entry each lets the loop below write first and decide afterwards, with no branch.
        holes_.resize(count + 1), borders_.resize(4 * count + 1);
        Hole* queue = holes_.data();
        Border* border = borders_.data();
        int32_t head = 0, tail = 0;
        int64_t entries = 0;
        for (int32_t seed = 0; head < count; ++seed) {
            uint32_t waiting;
            while (!(waiting = bits(load<IVec>(numbers + seed) == kWaiting))) seed += kLanes;
            seed += __builtin_ctz(waiting);
            numbers[seed] = tail;
            queue[tail].place = seed, queue[tail++].pixel = (seed / pitch - 1) * width + seed % pitch - 1;
            for (; head < tail; ++head) {
                const int32_t place = queue[head].place, pixel = queue[head].pixel;
                const auto visit = [&](int32_t dy, int32_t dx) PYVOX_FLAT {
                    const int32_t next = place + dy * pitch + dx, found = numbers[next], is_new = found == kWaiting;
                    *border = {head, pixel + dy * width + dx};
                    queue[tail].place = next, queue[tail].pixel = border->pixel;
                    numbers[next] = found + is_new * (tail - kWaiting);
                    border += found == kMeasured, tail += is_new;
                };
                visit(-1, 0), visit(0, -1), visit(0, 1), visit(1, 0);
                const int32_t band = tail - 1 - head;
                queue[head].band = band, queue[head].column = entries;
                entries += band + kStep;  // Zeros follow, for steps that overrun.
                if ((budget -= band * (2 + 0.06 * band)) < 0) return false;
            }
        }
        holes_.pop_back(), borders_.resize(border - borders_.data());
        factor_.assign(entries, 0);
        return true;
    }

    void assemble() {
        const int32_t pitch = width_ + 2, count = holes_.size();
        for (int32_t j = 0; j < count; ++j) {
            double* column = factor_.data() + holes_[j].column;
            int neighbours = 0;
            for (const int32_t offset : {-pitch, -1, 1, pitch}) {
                const int32_t other = numbers_[holes_[j].place + offset];
                neighbours += other != kOutside;
                column[std::max(other - j, 0)] = -1;
            }
            column[0] = neighbours;
        }
    }

    // LDL^T. A column ends up as 1/D, then L times D.
    void factorise() {
        double* factor = factor_.data();
        for (const Hole *hole = holes_.data(), *end = hole + holes_.size(); hole < end; ++hole) {
            double* column = factor + hole->column;
            const double inverse = column[0] = 1 / column[0];
            const int band = hole->band;
            for (int i = 1; i <= band; ++i) {
                double* later = factor + hole[i].column;
                const double share = column[i] * inverse;
                for (int k = 0; k <= band - i; k += kStep)
                    store(later + k, load<Step>(later + k) - share * load<Step>(column + i + k));
            }
        }
    }

    int64_t height_, width_;
    std::vector<int32_t> numbers_;  // The image with a frame of one pixel.
    std::vector<Hole> holes_;
    std::vector<Border> borders_;
    std::vector<double> factor_, solution_;
};

}  // namespace pyvox::PYVOX_ISA::harmonic
