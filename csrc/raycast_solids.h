// The convex solids that rooms are made of, and where rays meet them.
#pragma once

#include "simd.h"

namespace pyvox::PYVOX_ISA {

template <class T>
struct Triple {
    T x, y, z;
};
using Point = Triple<float>;
using Points = Triple<Vec>;

template <class A, class B>
PYVOX_INLINE auto operator+(const Triple<A>& a, const Triple<B>& b) {
    return Triple<decltype(a.x + b.x)>{a.x + b.x, a.y + b.y, a.z + b.z};
}
template <class A, class B>
PYVOX_INLINE auto operator-(const Triple<A>& a, const Triple<B>& b) {
    return Triple<decltype(a.x - b.x)>{a.x - b.x, a.y - b.y, a.z - b.z};
}
template <class A, class B>
PYVOX_INLINE auto operator*(const Triple<A>& a, const Triple<B>& b) {
    return Triple<decltype(a.x * b.x)>{a.x * b.x, a.y * b.y, a.z * b.z};
}
template <class A, class B>
PYVOX_INLINE auto scaled(const Triple<A>& a, B factor) {
    return a * Triple<B>{factor, factor, factor};
}
template <class A, class B>
PYVOX_INLINE auto dot(const Triple<A>& a, const Triple<B>& b) {
    return a.x * b.x + a.y * b.y + a.z * b.z;
}
PYVOX_INLINE Point abs(const Point& a) { return {__builtin_fabsf(a.x), __builtin_fabsf(a.y), __builtin_fabsf(a.z)}; }
PYVOX_INLINE Points abs(const Points& a) { return {abs(a.x), abs(a.y), abs(a.z)}; }
PYVOX_INLINE Points spread(const Point& a) { return {splat(a.x), splat(a.y), splat(a.z)}; }
PYVOX_INLINE Points unit(const Points& a) { return scaled(a, 1.0f / sqrt(dot(a, a) + 1e-30f)); }
PYVOX_INLINE Points where(IVec mask, const Points& a, const Points& b) {
    return {mask ? a.x : b.x, mask ? a.y : b.y, mask ? a.z : b.z};
}
template <class T>
PYVOX_INLINE Triple<T> positive_part(const Triple<T>& a) {
    return {max(a.x, T{}), max(a.y, T{}), max(a.z, T{})};
}

enum Shape { kBox, kRoundedBox, kCone, kEllipsoid };
constexpr float kNever = 1e30f;

// Each solid fills, or lies within, the box centre ± half along its axes.
struct Solid {
    Point centre, axes[3], half;
    float shape;
    float parameter;  // A rounded box's edge radius; a cone's top radius over its bottom one, at most 1.
    float material;

    template <class T>
    PYVOX_INLINE Triple<T> to_local(const Triple<T>& v) const {
        return {dot(axes[0], v), dot(axes[1], v), dot(axes[2], v)};
    }
    PYVOX_INLINE Points to_world(const Points& v) const {
        return scaled(axes[0], v.x) + scaled(axes[1], v.y) + scaled(axes[2], v.z);
    }
    PYVOX_INLINE Point inverse_half() const { return {1 / half.x, 1 / half.y, 1 / half.z}; }

    // From the nearest point of a rounded box's core to p.
    PYVOX_INLINE Points beyond_core(const Points& p) const {
        const Points core = spread(half - Point{parameter, parameter, parameter});
        return p - Points{clamp(p.x, -core.x, core.x), clamp(p.y, -core.y, core.y), clamp(p.z, -core.z, core.z)};
    }
    // A cone's radius is mid_radius() + slope() * z, in units of `half`.
    PYVOX_INLINE float mid_radius() const { return 0.5f * (parameter + 1); }
    PYVOX_INLINE float slope() const { return 0.5f * (parameter - 1); }
};
static_assert(sizeof(Solid) == 18 * sizeof(float));

// Narrows [enter, leave] to the stretch of each ray that lies within ±half.
template <class T>
PYVOX_INLINE void clip(const Triple<T>& origin, const Triple<T>& direction, const Point& half, T& enter, T& leave) {
    const auto slab = [&](T start, T step, float extent) {
        const T inverse = 1.0f / (step == 0.0f ? step + 1e-20f : step);
        const T first = (-extent - start) * inverse, second = (extent - start) * inverse;
        enter = max(min(first, second), enter);
        leave = min(max(first, second), leave);
    };
    slab(origin.x, direction.x, half.x);
    slab(origin.y, direction.y, half.y);
    slab(origin.z, direction.z, half.z);
}

// The first s >= 0 with a s² + 2 b s + c <= 0.
PYVOX_INLINE Vec first_root(Vec a, Vec b, Vec c) {
    const Vec discriminant = b * b - a * c;
    const Vec divisor = sqrt(max(discriminant, Vec{})) - b;
    return c <= 0.0f ? Vec{} : ((discriminant >= 0.0f) & (divisor > 0.0f)) ? c / divisor : splat(kNever);
}

// The distance to a convex solid is convex along a ray, so Newton's method never steps past the surface.
PYVOX_INLINE Vec reach_rounded_box(const Solid& solid, const Points& p, const Points& d, IVec live) {
    Vec s{};
    for (int step = 0; step < 24 && any(live); ++step) {
        const Points offset = solid.beyond_core(p + scaled(d, s));
        const Vec length = sqrt(dot(offset, offset)), gap = length - solid.parameter, approach = -dot(offset, d);
        live &= gap > 2e-6f;
        s = live ? (approach > 0.0f ? s + gap * length / approach : splat(kNever)) : s;
        live &= s < 1e3f;
    }
    return s;
}

// The distance to the solid along unit rays, given in its frame, where that lies in (0, limit); else `limit`.
PYVOX_INLINE Vec intersect(const Solid& solid, const Points& origin, const Points& direction, Vec limit) {
    Vec t{}, leave = limit;
    clip(origin, direction, solid.half, t, leave);
    if (!any(t < leave)) return limit;
    const int shape = int(solid.shape);
    if (shape != kBox) {
        // Starting at the box keeps thin, distant solids accurate in single precision.
        const Points entry = origin + scaled(direction, t);
        const Points p = entry * solid.inverse_half(), d = direction * solid.inverse_half();
        if (shape == kRoundedBox) {
            t += reach_rounded_box(solid, entry, direction, t < leave);
        } else if (shape == kEllipsoid) {
            t += first_root(dot(d, d), dot(p, d), dot(p, p) - 1.0f);
        } else {
            const Vec radius = solid.mid_radius() + solid.slope() * p.z, growth = solid.slope() * d.z;
            t += first_root(d.x * d.x + d.y * d.y - growth * growth, p.x * d.x + p.y * d.y - radius * growth,
                            p.x * p.x + p.y * p.y - radius * radius);
        }
    }
    return ((t > 0.0f) & (t < leave)) ? t : limit;
}

// The outward unit normal where rays of direction d meet the surface at p, all in the solid's frame.
PYVOX_INLINE Points normal_at(const Solid& solid, const Points& p, const Points& d) {
    const Point inverse = solid.inverse_half();
    const int shape = int(solid.shape);
    if (shape == kRoundedBox) return unit(solid.beyond_core(p));
    if (shape == kEllipsoid) return unit(p * inverse * inverse);
    const auto against = [](Vec step) { return step > 0.0f ? splat(-1.0f) : splat(1.0f); };
    const Points side{against(d.x), against(d.y), against(d.z)}, gap = p * side - solid.half;
    const Points cap{Vec{}, Vec{}, side.z};
    if (shape == kBox) {
        const Points wall = where(gap.x > gap.y, {side.x, Vec{}, Vec{}}, {Vec{}, side.y, Vec{}});
        return where(gap.z > max(gap.x, gap.y), cap, wall);
    }
    const Points q = p * inverse;
    const Vec radius = sqrt(q.x * q.x + q.y * q.y);
    const Vec wall_gap = (radius - solid.mid_radius() - solid.slope() * q.z) * solid.half.x;
    return where(gap.z > wall_gap, cap, unit(Points{q.x, q.y, -solid.slope() * radius} * inverse));
}

}  // namespace pyvox::PYVOX_ISA
