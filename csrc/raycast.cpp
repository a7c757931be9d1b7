// Ray casting of generated rooms. Solids are culled per band, per strip and per tile of the image, and
// visited nearest first; a vector is a run of pixels in one row.
#include <algorithm>

#include "runtime.h"
#include "raycast_textures.h"

namespace pyvox::PYVOX_ISA {
#include "raycast.h"

namespace {

constexpr int kBandRows = 64, kTileRows = 8, kTileColumns = 16;
constexpr int kRunsPerRow = kTileColumns / kLanes, kRuns = kTileRows * kRunsPerRow;
constexpr float kShadowLift = 0.004f;  // Keeps a surface from shading itself.

struct Camera {
    Point centre, rows[3];

    template <class T>
    PYVOX_INLINE Triple<T> direction(T x, T y) const {
        const auto apply = [&](const Point& row) { return row.x * x + row.y * y + row.z; };
        return {apply(rows[0]), apply(rows[1]), apply(rows[2])};
    }
};

struct Candidate {
    float nearest;  // No point of the solid is closer to the camera.
    int32_t index;
};

struct Room {
    const Solid* solids;
    int64_t count;
    const Material* materials;
    const Light* lights;
    int64_t light_count;
    float ambient;
    const float* spheres;  // [4, count rounded up to kLanes]: x, y, z, radius; far away if it casts no shadow.
};

struct Run {
    Points direction, position, normal, albedo, light, shine;
    Vec depth, gloss;
    IVec solid;
};

float length(const Point& a) { return __builtin_sqrtf(dot(a, a)); }
Point cross(const Point& a, const Point& b) {
    return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

// Copies the candidates that may show in the pixels [left, right) × [top, bottom).
int64_t cull(const Room& room, const Camera& camera, float left, float top, float right, float bottom,
             const Candidate* from, int64_t count, Candidate* to) {
    using Four = Vector<float, 4>;
    const Point corners[4] = {camera.direction(left - 0.5f, top - 0.5f), camera.direction(right - 0.5f, top - 0.5f),
                              camera.direction(right - 0.5f, bottom - 0.5f),
                              camera.direction(left - 0.5f, bottom - 0.5f)};
    Triple<Four> inward{};
    for (int side = 0; side < 4; ++side) {
        Point normal = cross(corners[side], corners[(side + 1) % 4] - corners[side]);
        if (dot(normal, corners[(side + 2) % 4] - corners[side]) < 0) normal = scaled(normal, -1.0f);
        inward.x[side] = normal.x, inward.y[side] = normal.y, inward.z[side] = normal.z;
    }
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
        const Solid& solid = room.solids[from[i].index];
        const Triple<Four> along = solid.to_local(inward) * solid.half;
        const Four reach = max(along.x, -along.x) + max(along.y, -along.y) + max(along.z, -along.z);
        to[kept] = from[i];
        kept += !any(dot(inward, solid.centre - camera.centre) + reach < 0.0f);
    }
    return kept;
}

void trace(const Room& room, const Camera& camera, const Candidate* candidates, int64_t count, Run& run) {
    run.depth = splat(kNever);
    run.solid = splat<IVec>(-1);
    for (int64_t i = 0; i < count && any(run.depth > candidates[i].nearest); ++i) {
        const Solid& solid = room.solids[candidates[i].index];
        const Points origin = spread(solid.to_local(camera.centre - solid.centre));
        const Vec depth = intersect(solid, origin, solid.to_local(run.direction), run.depth);
        run.solid = depth < run.depth ? splat<IVec>(candidates[i].index) : run.solid;
        run.depth = depth;
    }
    run.depth = run.solid < 0 ? Vec{} : run.depth;
    run.position = camera.centre + scaled(run.direction, run.depth);
}

// Normal, albedo and ambient light. A run meets few solids, so each is handled with scalar parameters.
void describe_surface(const Room& room, float pixel_angle, Run& run) {
    run.normal = run.albedo = run.shine = Points{};
    Vec glow{}, gloss{};
    for (uint32_t left = bits(run.solid >= 0); left;) {
        const int32_t index = run.solid[__builtin_ctz(left)];
        const IVec here = run.solid == index;
        left &= ~bits(here);
        const Solid& solid = room.solids[index];
        const Material& material = room.materials[int(solid.material)];
        const Points p = where(here, solid.to_local(run.position - solid.centre), Points{});
        const Points d = solid.to_local(run.direction), n = normal_at(solid, p, d);
        const Vec footprint = run.depth * pixel_angle / sqrt(abs(dot(n, d)) + 0.02f) + 1e-6f;
        run.albedo = where(here, albedo_at(material, p, n, 0.37f * (index % 61), footprint), run.albedo);
        run.normal = where(here, solid.to_world(n), run.normal);
        glow = here ? splat(material.glow) : glow;
        gloss = here ? splat(material.gloss) : gloss;
    }
    // Stands in for bounced light: dimmer on undersides and near the floor.
    const Vec openness = 0.75f + 0.25f * texture::saturate(run.position.z + run.normal.z);
    const Vec level = room.ambient * openness * (1.0f + dot(run.normal, Point{0.12f, -0.07f, 0.1f})) + glow;
    run.light = {level, level, level};
    run.gloss = gloss;
}

// The solids that may lie between a light and the ball (centre, radius).
int64_t find_obstacles(const Room& room, const Point& light, const Point& centre, float radius, Candidate* to) {
    const Point path = light - centre;
    const int64_t stride = round_up(room.count, kLanes);
    int64_t kept = 0;
    for (int64_t first = 0; first < stride; first += kLanes) {
        const float* row = room.spheres + first;
        const Points offset = Points{load(row), load(row + stride), load(row + 2 * stride)} - centre;
        const Points aside = offset - scaled(path, texture::saturate(dot(offset, path) / dot(path, path)));
        const Vec reach = load(row + 3 * stride) + radius;
        for (uint32_t near = bits(dot(aside, aside) < reach * reach); near; near &= near - 1) {
            const int32_t index = first + __builtin_ctz(near);
            const Solid& solid = room.solids[index];
            float enter = 0, leave = 1;
            const Point grown = solid.half + Point{radius, radius, radius};
            clip(solid.to_local(centre - solid.centre), solid.to_local(path), grown, enter, leave);
            if (enter <= leave) to[kept++].index = index;
        }
    }
    return kept;
}

void add_light(const Room& room, const Light& light, const Candidate* obstacles, int64_t count, Run& run) {
    const Points start = run.position + scaled(run.normal, kShadowLift), offset = light.position - start;
    const Vec square = dot(offset, offset) + 1e-12f, distance = sqrt(square);
    const Points toward = scaled(offset, 1.0f / distance);
    const Vec cosine = max(dot(run.normal, toward), Vec{});
    Vec clear = cosine > 0.0f ? distance : Vec{};
    for (int64_t i = 0; i < count && any(clear > 0.0f); ++i) {
        const Solid& solid = room.solids[obstacles[i].index];
        const Vec hit = intersect(solid, solid.to_local(start - solid.centre), solid.to_local(toward), clear);
        clear = hit < clear ? Vec{} : clear;
    }
    const Vec strength = cosine * (clear > 0.0f ? splat(1.0f) : splat(1 - light.shadow)) / (1.0f + 0.15f * square);
    Vec highlight = max(dot(run.normal, unit(toward - run.direction)), splat(0.5f));
    for (int squaring = 0; squaring < 6; ++squaring) highlight *= highlight;
    run.light = run.light + scaled(light.color, strength);
    run.shine = run.shine + scaled(light.color, strength * highlight * run.gloss);
}

void light_tile(const Room& room, Run* runs, Candidate* scratch) {
    Points total{};
    for (int i = 0; i < kRuns; ++i) total = total + runs[i].position;
    const Point centre = scaled(Point{sum(total.x), sum(total.y), sum(total.z)}, 1.0f / (kRuns * kLanes));
    Vec squares{};
    for (int i = 0; i < kRuns; ++i) squares = max(squares, dot(runs[i].position - centre, runs[i].position - centre));
    float square = 0;
    for (int lane = 0; lane < kLanes; ++lane) square = max(square, squares[lane]);
    const float radius = __builtin_sqrtf(square) + 2 * kShadowLift;
    for (const Light* light = room.lights; light < room.lights + room.light_count; ++light) {
        const int64_t count = light->shadow > 0 ? find_obstacles(room, light->position, centre, radius, scratch) : 0;
        for (int i = 0; i < kRuns; ++i) add_light(room, *light, scratch, count, runs[i]);
    }
}

template <class T, class V>
PYVOX_INLINE void store_first(T* target, V value, int64_t count) {
    if (count == kLanes)
        store(target, value);
    else
        std::memcpy(target, &value, count * sizeof(T));
}

// A soft shoulder, then gamma 2.
PYVOX_INLINE Vec develop(Vec radiance) { return sqrt(texture::saturate(1.35f * radiance / (1.0f + 0.6f * radiance))); }

struct Images {
    int64_t height, width;
    float *color, *depth, *normals;
    int32_t* solid;

    void write(int64_t view, int64_t y, int64_t x, const Run& run) const {
        const int64_t count = min<int64_t>(kLanes, width - x), area = height * width;
        if (y >= height || count <= 0) return;
        const int64_t pixel = view * area + y * width + x;
        const Points radiance = run.albedo * run.light + run.shine;
        float* red = color + pixel + 2 * view * area;
        store_first(red, develop(radiance.x), count);
        store_first(red + area, develop(radiance.y), count);
        store_first(red + 2 * area, develop(radiance.z), count);
        store_first(depth + pixel, run.depth, count);
        if (solid) store_first(solid + pixel, run.solid, count);
        for (int lane = 0; normals && lane < count; ++lane)
            store(normals + 3 * (pixel + lane), Point{run.normal.x[lane], run.normal.y[lane], run.normal.z[lane]});
    }
};

void render_band(const Room& room, const Camera& camera, const Images& images, int64_t view, int64_t top,
                 Candidate* scratch) {
    Candidate *band = scratch, *strip = band + room.count, *tile = strip + room.count;
    const int64_t bottom = min(top + kBandRows, images.height);
    for (int32_t i = 0; i < room.count; ++i) strip[i] = {0, i};
    const int64_t in_band = cull(room, camera, 0, top, images.width, bottom, strip, room.count, band);
    for (int64_t i = 0; i < in_band; ++i) {
        const Solid& solid = room.solids[band[i].index];
        band[i].nearest = length(positive_part(abs(solid.to_local(camera.centre - solid.centre)) - solid.half));
    }
    std::sort(band, band + in_band, [](Candidate a, Candidate b) {
        return a.nearest < b.nearest || (a.nearest == b.nearest && a.index < b.index);
    });
    const Point middle = camera.direction(0.5f * images.width, 0.5f * images.height);
    const float pixel_angle = length({camera.rows[0].x, camera.rows[1].x, camera.rows[2].x}) / length(middle);

    Run runs[kRuns];
    for (int64_t y = top; y < bottom; y += kTileRows) {
        const int64_t last_y = min(y + kTileRows, bottom) - 1;
        const int64_t in_strip = cull(room, camera, 0, y, images.width, last_y + 1, band, in_band, strip);
        for (int64_t x = 0; x < images.width; x += kTileColumns) {
            const int64_t last_x = min(x + kTileColumns, images.width) - 1;
            const int64_t in_tile = cull(room, camera, x, y, last_x + 1, last_y + 1, strip, in_strip, tile);
            for (int i = 0; i < kRuns; ++i) {
                const Vec columns = min(iota() + float(x + i % kRunsPerRow * kLanes), splat(float(last_x)));
                runs[i].direction = unit(camera.direction(columns, splat(float(min(y + i / kRunsPerRow, last_y)))));
                trace(room, camera, tile, in_tile, runs[i]);
                describe_surface(room, pixel_angle, runs[i]);
            }
            light_tile(room, runs, tile);
            for (int i = 0; i < kRuns; ++i)
                images.write(view, y + i / kRunsPerRow, x + i % kRunsPerRow * kLanes, runs[i]);
        }
    }
}

}  // namespace

void raycast(const float* solids, int64_t solid_count, const float* materials, const float* lights, int64_t light_count,
             float ambient, const float* cameras, int64_t views, int64_t height, int64_t width, float* color,
             float* depth, float* normals, int32_t* solid, int64_t threads) {
    const int64_t stride = round_up(solid_count, kLanes), bands = ceil_div(height, kBandRows);
    const Buffer<float> spheres(4 * stride + 1);
    const Room room{reinterpret_cast<const Solid*>(solids),
                    solid_count,
                    reinterpret_cast<const Material*>(materials),
                    reinterpret_cast<const Light*>(lights),
                    light_count,
                    ambient,
                    spheres.data()};
    for (int64_t i = 0; i < stride; ++i) {
        const bool casts = i < solid_count && room.materials[int(room.solids[i].material)].glow == 0;
        const Point centre = casts ? room.solids[i].centre : Point{1e15f, 0, 0};
        spheres[i] = centre.x, spheres[stride + i] = centre.y, spheres[2 * stride + i] = centre.z;
        spheres[3 * stride + i] = casts ? length(room.solids[i].half) : 0;
    }
    const Images images{height, width, color, depth, normals, solid};
    const Buffer<Candidate> scratch(threads * 3 * solid_count + 1);
    parallel_for(views * bands, threads, [&](int64_t task, int worker) {
        [[maybe_unused]] const FlushDenormals flush;
        const Camera& camera = reinterpret_cast<const Camera*>(cameras)[task / bands];
        render_band(room, camera, images, task / bands, task % bands * kBandRows, &scratch[worker * 3 * solid_count]);
    });
}

}  // namespace pyvox::PYVOX_ISA
