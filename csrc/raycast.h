// Renders solids [S,18], materials [M,13] and lights [L,7], laid out as in raycast_solids.h and raycast_textures.h.
// cameras [V,12]: the centre, then the row-major matrix from a pixel (x, y, 1) to its forward direction.
// Writes color [V,3,H,W] and depth [V,H,W]; and, unless null, normals [V,H,W,3] and solid [V,H,W].
// A ray that misses gives zeros, and solid -1.
void raycast(const float* solids, int64_t solid_count, const float* materials, const float* lights, int64_t light_count,
             float ambient, const float* cameras, int64_t views, int64_t height, int64_t width, float* color,
             float* depth, float* normals, int32_t* solid, int64_t threads);
