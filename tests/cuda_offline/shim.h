// Enough of CUDA to run a kernel's own source on one CPU thread.
//
// Blocks run one after another, and each thread of a block is a fibre. A fibre gives way at a barrier, and
// sometimes before an atomic. Their order is shuffled each time, and shared memory starts as rubbish, so a
// missing barrier or a read of something never written changes the result.

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __constant__ static const
#define __launch_bounds__(threads)
#define __shared__ static __attribute__((section("block_memory")))
#define __syncthreads() shim::barrier(__LINE__, false)
#define __syncthreads_or(vote) shim::barrier(__LINE__, vote)

static struct { unsigned x, y; } threadIdx, blockIdx, blockDim;

__shared__ char never_empty __attribute__((used));
extern char __start_block_memory[], __stop_block_memory[];

namespace shim {

enum { FINISHED = -1, RUNNABLE = 0 };  // any other state is the line of the barrier where a fibre waits

static struct Fibre {
    jmp_buf place;
    int state;
    alignas(16) char stack[1 << 15];
} fibres[1024];

static jmp_buf scheduler;
static unsigned started, order[1024], random_state = 1;
static bool votes, verdict;
static void (*body)(void**);
static void** arguments;

static unsigned random_below(unsigned count) {
    random_state = random_state * 1664525 + 1013904223;
    return (random_state >> 8) % count;
}

static void give_way(int state) {
    fibres[threadIdx.x].state = state;
    if (!_setjmp(fibres[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static bool barrier(int line, bool vote) {
    votes |= vote;
    give_way(line);
    return verdict;
}

static void fibre_main() {
    while (true) give_way(FINISHED), body(arguments);
}

// A context starts a fibre on its own stack. After that, jumps switch without a system call.
static void start(unsigned thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fibres[thread].stack, 0, sizeof fibres[thread].stack};
    makecontext(&context, fibre_main, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static void resume(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibres[thread].place, 1);
}

// False unless all threads meet at the same barriers and finish together.
static bool run_block(unsigned threads) {
    memset(__start_block_memory, 0xc5, __stop_block_memory - __start_block_memory);
    while (true) {
        for (unsigned i = 0; i < threads; i++) order[i] = i;
        for (unsigned left = threads; left;) {
            unsigned pick = random_below(left);
            resume(order[pick]);
            if (fibres[order[pick]].state != RUNNABLE) order[pick] = order[--left];
        }
        for (unsigned i = 1; i < threads; i++)
            if (fibres[i].state != fibres[0].state) return false;
        verdict = std::exchange(votes, false);
        if (fibres[0].state == FINISHED) return true;
    }
}

static bool launch(void (*kernel)(void**), unsigned grid_x, unsigned grid_y, unsigned threads, void** values) {
    body = kernel, arguments = values, blockDim.x = threads;
    while (started < threads) start(started++);
    for (blockIdx.x = grid_x; blockIdx.x--;)
        for (blockIdx.y = grid_y; blockIdx.y--;)
            if (!run_block(threads)) return started = votes = false;
    return true;
}

// As the driver does, reads each parameter from where `values` points.
template <typename... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), void** values, std::index_sequence<I...>) {
    kernel(*(Parameters*)values[I]...);
}

template <typename... Parameters>
void call(void (*kernel)(Parameters...), void** values) {
    call(kernel, values, std::index_sequence_for<Parameters...>());
}

template <typename T, typename Change>
T atomic(T* address, Change change) {
    if (random_below(4) == 0) give_way(RUNNABLE);
    return std::exchange(*address, change(*address));
}

}  // namespace shim

#define EXPORT(kernel)                                                                         \
    extern "C" bool run_##kernel(unsigned x, unsigned y, unsigned threads, void** values) {    \
        return shim::launch([](void** all) { shim::call(kernel, all); }, x, y, threads, values); \
    }

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

template <typename T> T atomicAdd(T* at, T value) { return shim::atomic(at, [=](T old) { return old + value; }); }
template <typename T> T atomicOr(T* at, T value) { return shim::atomic(at, [=](T old) { return old | value; }); }
inline int atomicMin(int* at, int value) { return shim::atomic(at, [=](int old) { return min(old, value); }); }
inline int atomicMax(int* at, int value) { return shim::atomic(at, [=](int old) { return max(old, value); }); }
inline int atomicCAS(int* at, int expected, int value) {
    return shim::atomic(at, [=](int old) { return old == expected ? value : old; });
}
