// Every function that Python calls. Included inside the namespace of each instruction set, so neither
// this file nor the headers below have include guards or includes of their own.

#include "fill.h"
#include "raycast.h"

void render_forward(const float* density, const float* color, const float* bounds, const float* origins,
                    const float* directions, const float* limits, int64_t scenes, int64_t colors, int64_t z, int64_t y,
                    int64_t x, int64_t rays, int samples, int activation, float density_scale, bool zeros,
                    float* out_color, float* depth, float* opacity, float* band, int threads);

void render_backward(const float* density, const float* color, const float* bounds, const float* origins,
                     const float* directions, const float* limits, int64_t scenes, int64_t colors, int64_t z, int64_t y,
                     int64_t x, int64_t rays, int samples, int activation, float density_scale, bool zeros,
                     const float* d_color, const float* d_depth, const float* d_opacity, const float* d_band,
                     float* d_density, float* d_grid_color, float* d_clipped, int threads);

void lift_forward(const float* points, const float* intrinsics, const float* poses, int64_t scenes, int64_t view_count,
                  int64_t count, int64_t height, int64_t width, const float* features, int64_t channels,
                  bool channel_last, const bool* mask, const float* prior_mean, const float* prior_variance,
                  const float* prior_count, const float* prior_direction, float* mean, float* variance,
                  float* out_count, float* direction, int threads);

void lift_backward(const float* points, const float* intrinsics, const float* poses, int64_t scenes, int64_t view_count,
                   int64_t count, int64_t height, int64_t width, const float* features, int64_t channels,
                   bool channel_last, const bool* mask, const float* mean, const float* seen_by, const float* d_mean,
                   const float* d_variance, float* d_features, int threads);

void write_forward(const float* activations, const float* targets, const float* gate, const float* projection,
                   const char* mask, bool mask_is_bool, double rate, double max_norm, int64_t scenes, int64_t count,
                   int64_t inputs, int64_t outputs, float* delta, float* moment, int threads);

void write_backward(const float* activations, const float* targets, const float* gate, const float* projection,
                    const char* mask, bool mask_is_bool, double rate, double max_norm, int64_t scenes, int64_t count,
                    int64_t inputs, int64_t outputs, const float* moment, const float* d_delta, float* d_activations,
                    float* d_targets, float* d_gate, float* d_projection, int threads);

void depth_cue(const float* points, const float* intrinsics, const float* poses, int64_t scenes, int64_t view_count,
               int64_t count, int64_t height, int64_t width, const float* depth, const float* sigma, float* cue,
               float* slope, int threads);

void depth_cue_backward(const float* slope, const float* d_cue, int64_t scenes, int64_t size, float* d_sigma,
                        int threads);

void reproject(const float* points, const float* intrinsics, const float* poses, int64_t scenes, int64_t view_count,
               int64_t count, int64_t height, int64_t width, float* depth, int64_t* indices, int threads);

void layer_forward(const float* values, const float* weight, const float* gate, int64_t z, int64_t y, int64_t x,
                   int64_t inputs, int64_t outputs, int axes, int nonlinearity, const float* bias, const float* addend,
                   float* out, float* sums, int threads);

void layer_backward(const float* values, const float* weight, const float* gate, int64_t z, int64_t y, int64_t x,
                    int64_t inputs, int64_t outputs, int axes, int nonlinearity, const float* sums, const float* d_out,
                    float* d_sums, float* d_values, float* d_weight, float* d_bias, int threads);

#define PYVOX_KERNELS(X) \
    X(render_forward)    \
    X(render_backward)   \
    X(lift_forward)      \
    X(lift_backward)     \
    X(write_forward)     \
    X(write_backward)    \
    X(layer_forward) X(layer_backward) X(depth_cue) X(depth_cue_backward) X(reproject) X(fill) X(raycast)
