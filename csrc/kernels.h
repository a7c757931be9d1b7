// Every function that Python calls. Included inside the namespace of each instruction set, so neither
// this file nor the headers below have include guards or includes of their own.

#if __has_include("fill.h") && __has_include("fill.cpp")
#include "fill.h"
#define PYVOX_FILL(X) X(fill)
#else
#define PYVOX_FILL(X)
#endif
#if __has_include("raycast.h") && __has_include("raycast.cpp")
#include "raycast.h"
#define PYVOX_RAYCAST(X) X(raycast)
#else
#define PYVOX_RAYCAST(X)
#endif

#define PYVOX_KERNELS(X) PYVOX_FILL(X) PYVOX_RAYCAST(X)
