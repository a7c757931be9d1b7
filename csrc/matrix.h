// Matrix products whose left factor is read element by element, so that rows can be skipped for free.
#pragma once

#include <algorithm>

#include "runtime.h"
#include "simd.h"

namespace pyvox::PYVOX_ISA {

// Zeroed at first. Rows are padded to whole vectors.
class Matrix {
    Buffer<float> data_;

  public:
    int64_t rows, columns, stride;

    Matrix(int64_t rows, int64_t columns)
        : data_(rows * round_up(columns, kLanes)), rows(rows), columns(columns), stride(round_up(columns, kLanes)) {
        std::fill_n(data_.data(), rows * stride, 0.0f);
    }

    float* operator[](int64_t row) const { return data_.data() + row * stride; }

    template <class Visit>
    void for_each(const Visit& visit) const {
        for (int64_t i = 0; i < rows; ++i)
            for (int64_t j = 0; j < columns; ++j) visit(i, j);
    }

    template <class Element>
    static Matrix of(int64_t rows, int64_t columns, const Element& element) {
        Matrix result(rows, columns);
        result.for_each([&](int64_t i, int64_t j) { result[i][j] = element(i, j); });
        return result;
    }

    // Some rows at a time, since a whole column of wide rows would share a few sets of the cache.
    Matrix transposed() const {
        Matrix result(columns, rows);
        for (int64_t first = 0; first < rows; first += 8)
            for (int64_t j = 0; j < columns; ++j)
                for (int64_t i = first; i < std::min(first + 8, rows); ++i) result[j][i] = (*this)[i][j];
        return result;
    }
};

// In double precision, whose range holds any product.
inline double dot(const float* a, const float* b, int64_t count) {
    using Floats = Vector<float, kLanes / 2>;
    using Doubles = Vector<double, kLanes / 2>;
    Doubles sums{};
    int64_t i = 0;
    for (; i + kLanes / 2 <= count; i += kLanes / 2)
        sums += __builtin_convertvector(load<Floats>(a + i), Doubles) *
                __builtin_convertvector(load<Floats>(b + i), Doubles);
    for (; i < count; ++i) sums[0] += double(a[i]) * b[i];
    return sum(sums);
}

constexpr int kTileRows = 6, kTileVectors = 2;  // Twelve sums fill the registers of AVX2.

template <int kRows, int kVectors, class Left, class Sink>
__attribute__((noinline)) void multiply_tile(int64_t row, int64_t column, int64_t depth, const Left left,
                                             const Matrix& right, const Sink& sink) {
    Vec sums[kRows][kVectors] = {};
    const float* factors = right[0] + column;
    for (int64_t k = 0, stride = right.stride; k < depth; ++k, factors += stride) {
        PYVOX_UNROLL
        for (int i = 0; i < kRows; ++i) {
            const float element = left(row + i, k);
            PYVOX_UNROLL
            for (int j = 0; j < kVectors; ++j) sums[i][j] += element * load(factors + j * kLanes);
        }
    }
    PYVOX_UNROLL
    for (int i = 0; i < kRows; ++i) {
        PYVOX_UNROLL
        for (int j = 0; j < kVectors; ++j) sink(row + i, column + j * kLanes, sums[i][j]);
    }
}

// Calls sink(i, j, vector) with the elements from (i, j) on of left * right, and between() after each tile.
// `left(i, k)` is [rows, depth], and only the first `depth` rows of `right` are used.
template <int kRows = kTileRows, class Left, class Sink, class Between>
void multiply(int64_t rows, int64_t depth, const Left& left, const Matrix& right, const Sink& sink,
              const Between& between, int64_t row = 0) {
    for (; row + kRows <= rows; row += kRows) {
        int64_t column = 0;
        for (; column + kTileVectors * kLanes <= right.stride; column += kTileVectors * kLanes, between())
            multiply_tile<kRows, kTileVectors>(row, column, depth, left, right, sink);
        if (column < right.stride) multiply_tile<kRows, 1>(row, column, depth, left, right, sink), between();
    }
    if constexpr (kRows > 1) multiply<(kRows > 4 ? 4 : kRows / 2)>(rows, depth, left, right, sink, between, row);
}

template <class Left>
Matrix product(int64_t rows, const Left& left, const Matrix& right, int threads) {
    Matrix result(rows, right.columns);
    const auto sink = [&](int64_t i, int64_t j, Vec sum) { store(result[i] + j, sum); };
    const int64_t grain = round_up(ceil_div(1 << 20, right.rows * right.stride + 1), kTileRows);
    parallel_ranges(rows, grain, threads,
                    [&](int64_t begin, int64_t end) { multiply(end, right.rows, left, right, sink, [] {}, begin); });
    return result;
}

}  // namespace pyvox::PYVOX_ISA
