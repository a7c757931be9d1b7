// Threads and scratch memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

namespace pyvox {

using TaskFunction = void (*)(const void* body, int64_t task, int worker);
void run_tasks(int64_t tasks, int threads, TaskFunction function, const void* body);

// Calls body(task, worker) for each task in [0, tasks), with worker in [0, threads). Any worker may get
// any task, so a result is reproducible if `worker` only selects scratch memory.
template <class Body>
void parallel_for(int64_t tasks, int threads, const Body& body) {
    const TaskFunction call = [](const void* erased, int64_t task, int worker) {
        (*static_cast<const Body*>(erased))(task, worker);
    };
    run_tasks(tasks, threads, call, &body);
}

constexpr int64_t ceil_div(int64_t count, int64_t size) { return (count + size - 1) / size; }
constexpr int64_t round_up(int64_t count, int64_t size) { return ceil_div(count, size) * size; }

// Calls body(begin, end) on consecutive ranges of at most `grain` items that cover [0, count).
template <class Body>
void parallel_ranges(int64_t count, int64_t grain, int threads, const Body& body) {
    parallel_for(ceil_div(count, grain), threads, [&](int64_t task, int) {
        const int64_t begin = task * grain;
        body(begin, begin + grain < count ? begin + grain : count);
    });
}

// Calls body(scene, threads). Scenes that are `small` in scratch memory get a thread each, if they share out evenly.
template <class Body>
void for_each_scene(int64_t scenes, bool small, int threads, const Body& body) {
    if (small && (scenes % threads == 0 || scenes >= 4 * threads))
        return parallel_for(scenes, threads, [&](int64_t scene, int) { body(scene, 1); });
    for (int64_t scene = 0; scene < scenes; ++scene) body(scene, threads);
}

// Pointer arithmetic that leaves an absent array absent.
template <class T>
T* advance(T* array, int64_t count) {
    return array ? array + count : nullptr;
}

// First touching a large array costs more than filling it, unless it gets huge pages.
void prefer_huge_pages(void* memory, size_t bytes);
// Blocks are kept for the next call, up to a limit, because faulting in fresh pages costs more than most kernels.
struct Recycle {
    size_t bytes;
    void operator()(void* memory) const;
};
using Memory = std::unique_ptr<void, Recycle>;
Memory allocate(size_t bytes);
void release_scratch();

// Zeroes an array, if there is one.
void clear(float* array, int64_t count, int threads);

// Uninitialised memory, aligned for any vector.
template <class T>
class Buffer {
    Memory memory_{nullptr, {0}};

  public:
    Buffer() = default;
    explicit Buffer(int64_t count) : memory_(allocate(count * sizeof(T))) {}
    T* data() const { return static_cast<T*>(memory_.get()); }
    T& operator[](int64_t index) const { return data()[index]; }
};

}  // namespace pyvox
