// Takes the place of ptx.cuh and of CUDA's built-ins, so that g++ can run the shipped kernels.
//
// Each thread of a block is a fiber. The scheduler is as unhelpful as CUDA allows: blocks, warps
// and lanes start in a random order, and a warp runs on until only a barrier can stop it. Shared
// memory starts as NaNs, and an asynchronous copy lands only when it is waited for.
//
// The kernels take mma's fragment layout from the formulas in the PTX manual. The layouts here are
// the shapes and strides of CUTLASS's MMA traits, so that one misreading cannot be in both.

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#define __device__
#define __global__
#define __noinline__
#define __launch_bounds__(...)

using std::fabs, std::fmax, std::min, std::pow, std::sqrt;

struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct Index3 { unsigned x, y; };
static Index3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

enum State { READY, AT_BARRIER, AT_SHUFFLE, AT_MMA, DONE };
constexpr int LANES = 32, STACK_BYTES = 1 << 15, GUARD_BYTES = 1 << 12, POISON = 0xFF;

struct Copy { uint4* target; const uint4* source; };

struct Fiber {
  jmp_buf context;
  std::vector<char> stack;
  State state;
  double shuffled;
  int partner, depth;
  unsigned left[4], right[2];
  float* sums;
  std::vector<Copy> uncommitted;
  std::deque<std::vector<Copy>> groups;
};

static Fiber fibers[1024];
static Fiber* self;
static jmp_buf scheduler;
static std::function<void()> kernel;
static std::vector<uint4> shared;
static size_t shared_bytes;
static std::minstd_rand generator;
static const char* fault;

static void pause(State state) {
  self->state = state;
  if (!_setjmp(self->context)) _longjmp(scheduler, 1);
}

static void fiber_main() {
  for (;;) {
    pause(DONE);
    kernel();
  }
}

// swapcontext makes a system call, so it only starts a fiber. Later switches are long jumps.
static __attribute__((noinline)) void resume(unsigned thread, bool fresh = false) {
  self = &fibers[threadIdx.x = thread];
  if (_setjmp(scheduler)) return;
  if (!fresh) _longjmp(self->context, 1);
  ucontext_t start;
  getcontext(&start);
  self->stack.resize(STACK_BYTES);
  start.uc_stack = {self->stack.data(), 0, STACK_BYTES};
  makecontext(&start, fiber_main, 0);
  setcontext(&start);
}

template <typename To, typename From>
static To bits_as(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

static float from_half(unsigned short bits) {
  const float size = bits_as<float>((bits & 0x7FFFu) << 13) * 0x1p112f;
  return bits >> 15 ? -size : size;
}

// A CuTe layout: an index is split into digits by the shape, and each is weighted by its stride.
static int place(int index, std::initializer_list<int> shape, std::initializer_list<int> strides) {
  int offset = 0;
  auto stride = strides.begin();
  for (int extent : shape) offset += index % extent * *stride++, index /= extent;
  return offset;
}

// Each takes lane + 32 · element to a column-major offset. m16n8k8 uses the first half of A and B.
static const struct Layouts {
  int a[256], b[128], c[128];
  Layouts() {
    for (int i = 0; i < 256; ++i) a[i] = place(i, {4, 8, 2, 2, 2}, {32, 1, 16, 8, 128});
    for (int i = 0; i < 128; ++i) b[i] = place(i, {4, 8, 2, 2}, {16, 1, 8, 64});
    for (int i = 0; i < 128; ++i) c[i] = place(i, {4, 8, 2, 2}, {32, 1, 16, 8});
  }
} layouts;

// Eight exact products and the sum so far are cut to 24 fraction bits of the largest and added,
// and the total is cut to a float. This is the coarsest arithmetic reported of sm_75 and later.
static void accumulate(const float* a, const float* b, float* c) {
  for (int n = 0; n < 8; ++n) {
    float largest[16];
    double unit[16], inverse[16];
    int total[16];
    float* const sums = c + 16 * n;
    for (int m = 0; m < 16; ++m) largest[m] = std::max(fabs(sums[m]), 0x1p-126f);
    for (int k = 0; k < 8; ++k) {
      for (int m = 0; m < 16; ++m) largest[m] = std::max(largest[m], fabs(a[m + 16 * k] * b[n + 8 * k]));
    }
    for (int m = 0; m < 16; ++m) {
      unit[m] = bits_as<float>(bits_as<unsigned>(largest[m]) & 0x7F800000u) * 0x1p-24;
      inverse[m] = 1 / unit[m];
      total[m] = static_cast<int>(sums[m] * inverse[m]);
    }
    for (int k = 0; k < 8; ++k) {
      for (int m = 0; m < 16; ++m) total[m] += static_cast<int>(a[m + 16 * k] * b[n + 8 * k] * inverse[m]);
    }
    for (int m = 0; m < 16; ++m) {
      const float cut = bits_as<double>(bits_as<uint64_t>(total[m] * unit[m]) >> 29 << 29);
      sums[m] = sums[m] != sums[m] ? sums[m] : cut;
    }
  }
}

static void run_mma(Fiber* lanes) {
  float a[256], b[128], c[128];
  const int depth = lanes[0].depth;
  for (int lane = 0; lane < LANES; ++lane) {
    const Fiber& fiber = lanes[lane];
    for (int i = 0; i < depth / 2; ++i) a[layouts.a[lane + 32 * i]] = from_half(fiber.left[i / 2] >> i % 2 * 16);
    for (int i = 0; i < depth / 4; ++i) b[layouts.b[lane + 32 * i]] = from_half(fiber.right[i / 2] >> i % 2 * 16);
    for (int i = 0; i < 4; ++i) c[layouts.c[lane + 32 * i]] = fiber.sums[i];
  }
  for (int k = 0; k < depth; k += 8) accumulate(a + 16 * k, b + 8 * k, c);
  for (int i = 0; i < 128; ++i) lanes[i % LANES].sums[i / LANES] = c[layouts.c[i]];
}

static std::vector<unsigned> shuffled_range(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), generator);
  return order;
}

// Runs until every lane is at a barrier or done.
static void run_warp(unsigned warp) {
  Fiber* const lanes = fibers + warp * LANES;
  const unsigned scramble = generator() % LANES;
  for (;;) {
    int at[DONE + 1] = {};
    for (unsigned i = 0; i < LANES; ++i) {
      const unsigned lane = i ^ scramble;
      if (lanes[lane].state == READY) resume(warp * LANES + lane);
      ++at[lanes[lane].state];
    }
    if (at[AT_BARRIER] + at[DONE] == LANES) return;
    if (at[AT_MMA] == LANES) {
      run_mma(lanes);
    } else if (at[AT_SHUFFLE] == LANES) {
      double values[LANES];
      for (int i = 0; i < LANES; ++i) values[i] = lanes[lanes[i].partner].shuffled;
      for (int i = 0; i < LANES; ++i) lanes[i].shuffled = values[i];
    } else {
      fault = "only part of a warp reached a shuffle or an mma";
      return;
    }
    for (int i = 0; i < LANES; ++i) lanes[i].state = READY;
  }
}

static void run_block() {
  std::memset(shared.data(), POISON, shared_bytes + GUARD_BYTES);
  for (unsigned i = 0; i < blockDim.x; ++i) fibers[i].groups.clear(), fibers[i].uncommitted.clear();
  for (unsigned done = 0; done < blockDim.x && !fault;) {
    for (unsigned i = 0; i < blockDim.x; ++i) fibers[i].state = READY;
    for (unsigned warp : shuffled_range(blockDim.x / LANES)) run_warp(warp);
    done = std::count_if(fibers, fibers + blockDim.x, [](Fiber& f) { return f.state == DONE; });
    if (done && done < blockDim.x && !fault) fault = "only part of a block reached a barrier";
  }
  const unsigned char* guard = reinterpret_cast<unsigned char*>(shared.data()) + shared_bytes;
  if (std::count(guard, guard + GUARD_BYTES, POISON) < GUARD_BYTES) fault = "shared memory overrun";
}

// `shape` is the grid's width and height, the threads of a block, and the bytes that they share.
static const char* launch(const long long* shape, std::function<void()> body) {
  static unsigned started = 0;
  if (fault) started = 0;  // some fibers were abandoned in mid-kernel
  gridDim = {unsigned(shape[0]), unsigned(shape[1])}, blockDim = {unsigned(shape[2]), 1};
  shared_bytes = shape[3], kernel = body, fault = nullptr;
  shared.resize((shared_bytes + GUARD_BYTES) / sizeof(uint4) + 1);
  while (started < blockDim.x) resume(started++, true);
  for (unsigned block : shuffled_range(gridDim.x * gridDim.y)) {
    blockIdx = {block % gridDim.x, block / gridDim.x};
    if (!fault) run_block();
  }
  return fault;
}

// Hides a value from the optimiser, which otherwise fuses multiplications into additions.
static double rounded(double value) {
  volatile double opaque = value;
  return opaque;
}

}  // namespace emulator

inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
inline unsigned __float_as_uint(float value) { return emulator::bits_as<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return emulator::bits_as<float>(bits); }
inline long long __double_as_longlong(double value) { return emulator::bits_as<long long>(value); }
inline double __longlong_as_double(long long bits) { return emulator::bits_as<double>(bits); }
inline int __clzll(long long bits) { return __builtin_clzll(bits); }
inline double __dadd_rn(double a, double b) { return emulator::rounded(a) + emulator::rounded(b); }
inline double __dsub_rn(double a, double b) { return emulator::rounded(a) - emulator::rounded(b); }
inline double __dmul_rn(double a, double b) { return emulator::rounded(a * b); }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline void __syncthreads() { emulator::pause(emulator::AT_BARRIER); }

inline unsigned atomicAdd(unsigned* counter, unsigned step) { return (*counter += step) - step; }

inline double __shfl_xor_sync(unsigned, double value, int mask) {
  emulator::self->shuffled = value;
  emulator::self->partner = threadIdx.x % emulator::LANES ^ mask;
  emulator::pause(emulator::AT_SHUFFLE);
  return emulator::self->shuffled;
}

inline char* shared_memory() { return reinterpret_cast<char*>(emulator::shared.data()); }
inline double widen(float value) { return value; }
inline float half_value(unsigned short bits) { return emulator::from_half(bits); }

// For the normal halves, which are all that the kernels make.
inline unsigned short half_bits(float value) {
  if (!(fabs(value) >= 0x1p-14f && fabs(value) <= 65504)) emulator::fault = "not a normal half";
  const unsigned bits = __float_as_uint(fabs(value)) - (112u << 23);
  return (bits + 0xFFF + (bits >> 13 & 1)) >> 13 | (value < 0) << 15;
}

inline void issue_mma(int depth, float* sums, uint4 left, unsigned low, unsigned high) {
  emulator::Fiber& fiber = *emulator::self;
  fiber.depth = depth, fiber.sums = sums, fiber.right[0] = low, fiber.right[1] = high;
  std::memcpy(fiber.left, &left, sizeof left);
  emulator::pause(emulator::AT_MMA);
}

#if __CUDA_ARCH__ >= 800

inline void mma_16x8x16(float (&sums)[4], uint4 left, unsigned low, unsigned high) {
  issue_mma(16, sums, left, low, high);
}

inline void copy_async(uint4* target, const uint4* source) {
  if ((uintptr_t(target) | uintptr_t(source)) % 16) emulator::fault = "misaligned copy";
  std::memset(target, emulator::POISON, sizeof *target);
  emulator::self->uncommitted.push_back({target, source});
}

inline void commit_copies() {
  emulator::self->groups.push_back(std::move(emulator::self->uncommitted));
  emulator::self->uncommitted.clear();
}

template <int PENDING>
inline void await_copies() {
  for (auto& groups = emulator::self->groups; groups.size() > PENDING; groups.pop_front()) {
    for (const emulator::Copy& copy : groups.front()) *copy.target = *copy.source;
  }
}

#else

inline void mma_16x8x8(float (&sums)[4], unsigned top, unsigned bottom, unsigned right) {
  issue_mma(8, sums, {top, bottom, 0, 0}, right, 0);
}

#endif
