// Just enough of CUDA to run a kernel's own text on the host. A block's threads are coroutines that take turns, each
// running as far as its next barrier, so a missing barrier gives a wrong answer every time.
#include <math.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static
#define __syncthreads() host::wait_at(__LINE__)
#define __logf logf
#define __sinf sinf
#define __cosf cosf

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline void sincospi(double x, double* sine, double* cosine) { *sine = sin(M_PI * x), *cosine = cos(M_PI * x); }

namespace host {

constexpr int MOST_THREADS = 1024, STACK = 1 << 17, FINISHED = 0;
static ucontext_t scheduler, threads[MOST_THREADS];
static char stacks[MOST_THREADS][STACK];
static int waiting_at[MOST_THREADS];
static void** arguments;

inline void wait_at(int line) {
    waiting_at[threadIdx.x] = line;
    swapcontext(&threads[threadIdx.x], &scheduler);
}

template <class... Types>
void call(void (*kernel)(Types...)) {
    static_assert(((sizeof(Types) == 8) && ...), "the launch gives every argument 64 bits");
    struct InOrder {
        InOrder(void (*kernel)(Types...), Types... values) { kernel(values...); }
    };
    int n = 0;
    InOrder{kernel, *static_cast<Types*>(arguments[n++])...};
    waiting_at[threadIdx.x] = FINISHED;
}

// Returns whether all threads of each block met at the same barriers.
inline bool launch(void (*thread)(), unsigned blocks, unsigned count, void** given) {
    arguments = given, gridDim.x = blocks;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        for (unsigned n = 0; n < count; ++n) {
            getcontext(&threads[n]);
            threads[n].uc_stack.ss_sp = stacks[n], threads[n].uc_stack.ss_size = STACK;
            threads[n].uc_link = &scheduler;
            makecontext(&threads[n], thread, 0);
        }
        do {
            for (unsigned n = 0; n < count; ++n) {
                threadIdx.x = blockIdx.x % 2 ? count - 1 - n : n;  // a race shows in one order or the other
                swapcontext(&scheduler, &threads[threadIdx.x]);
            }
            for (unsigned n = 1; n < count; ++n)
                if (waiting_at[n] != waiting_at[0]) return false;
        } while (waiting_at[0] != FINISHED);
    }
    return true;
}

}  // namespace host

#include SOURCE

extern "C" bool launch(unsigned blocks, unsigned threads, void** arguments) {
    return threads == THREADS && host::launch([] { host::call(KERNEL); }, blocks, threads, arguments);
}
