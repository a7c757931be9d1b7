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

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kMostKept = 0;  // Reuse would hide overruns.
#else
constexpr size_t kMostKept = 128 << 20;
#endif
constexpr size_t kLargestSmall = 64 << 10;

constexpr int size_class(size_t bytes) { return 64 - __builtin_clzll((bytes - 1) | 63); }

// Each thread keeps one small block of each power of two, since aligned allocation costs as much as a tiny kernel.
struct Free {
    void operator()(void* memory) const { std::free(memory); }
};
thread_local std::unique_ptr<void, Free> small_spares[size_class(kLargestSmall) + 1];

// Large freed blocks, oldest first. Threads start together and so often meet here, too briefly to repay a sleep.
struct Spares {
    struct Block {
        void* memory;
        size_t bytes;
        std::thread::id user;
    };
    std::atomic_flag busy = ATOMIC_FLAG_INIT;
    std::deque<Block> blocks;
    size_t bytes = 0;

    void lock() {
        while (busy.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
    }
    void unlock() { busy.clear(std::memory_order_release); }

    void trim(size_t most) {
        for (; bytes > most; blocks.pop_front()) bytes -= blocks.front().bytes, std::free(blocks.front().memory);
    }

    // Prefers what this thread used last, which may still be in its own cache.
    Memory take(size_t least) {
        const auto fits = [&](const Block& block) { return block.bytes >= least && block.bytes <= least + least / 4; };
        auto found = std::find_if(blocks.begin(), blocks.end(), [&](const Block& block) {
            return fits(block) && block.user == std::this_thread::get_id();
        });
        if (found == blocks.end()) found = std::find_if(blocks.begin(), blocks.end(), fits);
        if (found == blocks.end()) return {nullptr, {0}};
        Memory memory(found->memory, {found->bytes});
        bytes -= found->bytes, blocks.erase(found);
        return memory;
    }
} spares;

// A forked child inherits OpenMP's bookkeeping but not its threads, and would wait for them forever.
bool forked = false;
[[maybe_unused]] const int fork_hook =
    pthread_atfork([] { spares.lock(); }, [] { spares.unlock(); }, [] { spares.unlock(), forked = true; });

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

    const int64_t grain = std::clamp<int64_t>(count / threads, 1 << 16, 1 << 21);
    parallel_ranges(count, grain, threads,
                    [&](int64_t begin, int64_t end) { std::fill(array + begin, array + end, 0.0f); });
}

Memory allocate(size_t bytes) {
    if (bytes == 0) return {nullptr, {0}};
    if (bytes > kLargestSmall && bytes <= kMostKept) {
        const std::lock_guard lock(spares);
        if (Memory memory = spares.take(bytes)) return memory;
    } else if (bytes <= kMostKept) {
        bytes = size_t{1} << size_class(bytes);
        if (void* memory = small_spares[size_class(bytes)].release()) return {memory, {bytes}};
    }
    void* memory = nullptr;
    if (posix_memalign(&memory, 64, bytes)) throw std::bad_alloc();
    prefer_huge_pages(memory, bytes);
    return {memory, {bytes}};
}

void Recycle::operator()(void* memory) const {
    if (bytes > kMostKept) return std::free(memory);
    if (bytes <= kLargestSmall) return small_spares[size_class(bytes)].reset(memory);
    const std::lock_guard lock(spares);
    spares.trim(kMostKept - bytes);
    spares.blocks.push_back({memory, bytes, std::this_thread::get_id()}), spares.bytes += bytes;
}

void release_scratch() {
    const std::lock_guard lock(spares);
    spares.trim(0);
}

}  // namespace pyvox
