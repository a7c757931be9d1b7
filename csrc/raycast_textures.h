// Procedural textures of rooms.
#pragma once

#include "raycast_solids.h"

namespace pyvox::PYVOX_ISA {

enum Pattern { kClouds, kBlotches, kStripes, kChecks, kTiles };

struct Material {
    Point base, accent;  // Linear colours, between which the pattern blends.
    float pattern;
    float u_scale, v_scale;  // Periods per metre.
    float detail;            // A stripe's width, or the shift between rows of tiles, in periods.
    float grain, gloss, glow;
};
static_assert(sizeof(Material) == 13 * sizeof(float));

struct Light {
    Point position, color;
    float shadow;  // The share of its light that an obstacle takes away.
};
static_assert(sizeof(Light) == 7 * sizeof(float));

namespace texture {

PYVOX_INLINE Vec saturate(Vec x) { return clamp(x, Vec{}, splat(1.0f)); }
PYVOX_INLINE Vec mix(Vec a, Vec b, Vec share) { return a + (b - a) * share; }

PYVOX_INLINE Vec cell_of(Vec x) {
    const Vec cut = to_float(to_int(x));
    return cut > x ? cut - 1.0f : cut;
}

// In [0, 1), fixed for each cell.
PYVOX_INLINE Vec cell_value(Vec u, Vec v) {
    using Bits = Vector<uint32_t, kLanes>;
    Bits hash = (Bits)to_int(u) * 0x9E3779B1u + (Bits)to_int(v) * 0x85EBCA77u;
    hash = (hash ^ (hash >> 15)) * 0x2C1B3C6Du;
    return to_float((IVec)(hash >> 8)) * 0x1p-24f;
}

PYVOX_INLINE Vec noise(Vec u, Vec v) {
    const Vec i = cell_of(u), j = cell_of(v);
    const auto ease = [](Vec x) { return x * x * (3.0f - 2.0f * x); };
    const Vec across = ease(u - i);
    const auto row = [&](Vec at) { return mix(cell_value(i, at), cell_value(i + 1.0f, at), across); };
    return mix(row(j), row(j + 1.0f), ease(v - j));
}

// 1 within width / 2 of an integer, with edges spread over `blur`.
PYVOX_INLINE Vec band(Vec x, float width, Vec blur) {
    const Vec distance = abs(x - cell_of(x + 0.5f));
    return saturate((0.5f * width - distance) / blur + 0.5f) - saturate(0.5f - (0.5f * width + distance) / blur);
}

// How much of the accent colour shows. Detail smaller than `footprint` metres fades rather than aliases.
PYVOX_INLINE Vec accent_share(const Material& material, Vec u, Vec v, Vec footprint) {
    u *= material.u_scale;
    v *= material.v_scale;
    const Vec u_blur = footprint * material.u_scale, v_blur = footprint * material.v_scale;
    Vec share, mean = splat(0.5f);
    switch (int(material.pattern)) {
        case kClouds:
        case kBlotches:
            share = 0.7f * noise(u, v) + 0.3f * noise(2.1f * u + v, 2.1f * v - u);
            if (int(material.pattern) == kBlotches) share = saturate((share - 0.5f) / (0.03f + u_blur) + 0.5f);
            break;
        case kStripes:
            share = band(u, material.detail, u_blur);
            mean = splat(material.detail);
            break;
        case kChecks:
            share = abs(band(u, material.detail, u_blur) - band(v, material.detail, v_blur));
            break;
        default: {
            const Vec row = cell_of(v);
            u += row * material.detail;
            const Vec joint =
                max(band(u, 0.008f * material.u_scale, u_blur), band(v, 0.008f * material.v_scale, v_blur));
            share = max(joint, 0.5f * cell_value(cell_of(u), row));
            mean = splat(0.3f);
        }
    }
    return mix(share, mean, saturate(2.0f * max(u_blur, v_blur) - 0.6f));
}

}  // namespace texture

// The colour at p, with normal n, both in the solid's frame; `shift` keeps solids from looking alike.
PYVOX_INLINE Points albedo_at(const Material& material, const Points& p, const Points& n, float shift, Vec footprint) {
    const Points facing = abs(n);
    const IVec level = facing.z > max(facing.x, facing.y);
    const Vec u = ((~level & (facing.x > facing.y)) ? p.y : p.x) + shift, v = (level ? p.y : p.z) - shift;
    const Vec share = texture::accent_share(material, u, v, footprint);
    const Vec fine = (texture::noise(u * 23.0f, v * 23.0f) - 0.5f) * texture::saturate(1.3f - 23.0f * footprint);
    return scaled(material.base + scaled(material.accent - material.base, share), 1.0f + material.grain * fine);
}

}  // namespace pyvox::PYVOX_ISA
