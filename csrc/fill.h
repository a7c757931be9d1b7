// Harmonic hole filling of `values` [images, channels, height, width], float or double, into `filled`.
//
// With `intrinsics` [images, 3, 3], the one channel is ray depth: what is not positive and finite is a hole,
// and inverse planar depth is interpolated. Otherwise `known` [images, height, width] marks the pixels to
// keep, and a pixel that is not finite in every channel is a hole too.
// Returns the most steps that any solve took, or -1 if one did not converge.
int64_t fill(const void* values, const uint8_t* known, const double* intrinsics, void* filled, int64_t is_double,
             int64_t images, int64_t channels, int64_t height, int64_t width, int64_t threads);
