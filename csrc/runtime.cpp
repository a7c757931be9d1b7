#include "runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <exception>
#include <mutex>
#include <new>
#include <thread>
#include <vector>

namespace pyvox {
namespace {

constexpr size_t kHugePage = 2 << 20;

// A forked child inherits OpenMP's bookkeeping but not its threads, and would wait for them forever.
bool forked = false;
[[maybe_unused]] const int fork_hook = pthread_atfork(nullptr, nullptr, [] { forked = true; });

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kMostKept = 0;  // Reuse would hide overruns.
#else
constexpr size_t kMostKept = 128 << 20;
#endif
constexpr size_t kLeastKept = 128 << 10;

// Freed blocks, oldest first. Nobody waits for the lock, which a fork may have left held.
struct Spares {
    struct Block {
        void* memory;
        size_t bytes;
    };
    std::mutex mutex;
    std::deque<Block> blocks;
    size_t bytes = 0;

    void trim(size_t most) {
        for (; bytes > most; blocks.pop_front()) bytes -= blocks.front().bytes, std::free(blocks.front().memory);
    }
} spares;

struct Job {
    int64_t tasks;
    TaskFunction function;
    const void* body;
    std::atomic<int64_t> next_task{0};
    std::atomic<int> next_worker{0};
    std::atomic<bool> failed{false};
    std::exception_ptr error{};
};

void work(void* erased) {
    Job& job = *static_cast<Job*>(erased);
    const int worker = job.next_worker++;
    try {
        for (int64_t task; (task = job.next_task++) < job.tasks;) job.function(job.body, task, worker);
    } catch (...) {
        if (!job.failed.exchange(true)) job.error = std::current_exception();
    }
}

}  // namespace

void run_tasks(int64_t tasks, int threads, TaskFunction function, const void* body) {
    // Torch's own OpenMP team: a second pool would fight its spinning threads for the cores.
    using Team = void (*)(void (*)(void*), void*, unsigned, unsigned);
    static const auto openmp = reinterpret_cast<Team>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
    Job job{tasks, function, body};
    if (tasks <= 1 || threads <= 1 || forked) {
        work(&job);
    } else if (openmp) {
        openmp(work, &job, threads, 0);  // A smaller team would make OpenMP end and restart threads.
    } else {
        std::vector<std::thread> others;
        for (int64_t i = 1; i < std::min<int64_t>(threads, tasks); ++i) others.emplace_back(work, &job);
        work(&job);
        for (std::thread& other : others) other.join();
    }
    if (job.error) std::rethrow_exception(job.error);
}

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    const auto begin = reinterpret_cast<uintptr_t>(memory);
    const uintptr_t first = round_up(begin, kHugePage), last = (begin + bytes) / kHugePage * kHugePage;
    if (memory && first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

void clear(float* array, int64_t count, int threads) {
    if (!array) return;
    prefer_huge_pages(array, count * sizeof(float));
    const int64_t grain = std::clamp<int64_t>(count / threads, 1 << 16, 1 << 21);
    parallel_ranges(count, grain, threads,
                    [&](int64_t begin, int64_t end) { std::fill(array + begin, array + end, 0.0f); });
}

Memory allocate(size_t bytes) {
    if (bytes >= kLeastKept) {
        if (const std::unique_lock lock(spares.mutex, std::try_to_lock); lock) {
            for (auto block = spares.blocks.begin(); block != spares.blocks.end(); ++block) {
                if (block->bytes < bytes || block->bytes > bytes + bytes / 4) continue;
                Memory memory(block->memory, {block->bytes});
                spares.bytes -= block->bytes, spares.blocks.erase(block);
                return memory;
            }
        }
    }
    void* memory = nullptr;
    if (posix_memalign(&memory, 64, std::max<size_t>(bytes, 64))) throw std::bad_alloc();
    prefer_huge_pages(memory, bytes);
    return {memory, {bytes}};
}

void Recycle::operator()(void* memory) const {
    if (bytes < kLeastKept || bytes > kMostKept) return std::free(memory);
    const std::unique_lock lock(spares.mutex, std::try_to_lock);
    if (!lock) return std::free(memory);
    spares.trim(kMostKept - bytes);
    spares.blocks.push_back({memory, bytes}), spares.bytes += bytes;
}

void release_scratch() {
    const std::lock_guard lock(spares.mutex);
    spares.trim(0);
}

}  // namespace pyvox
