// Runs the threads of a kernel that was compiled with emulator.h. All kernels share this library.
//
// Each thread of a block is a fiber. The scheduler is as unhelpful as CUDA allows: blocks, warps
// and lanes start in a random order, and a warp runs on until only a barrier can stop it. Shared
// memory starts as NaNs, and an asynchronous copy lands only when it is waited for.
//
// The kernels take mma's fragment layout from the formulas in the PTX manual. The layouts here are
// the shapes and strides of CUTLASS's MMA traits, so that one misreading cannot be in both.

#include "emulator.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

Index3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int STACK_BYTES = 1 << 15, GUARD_BYTES = 1 << 12, POISON = 0xFF;

struct Copy { uint4* target; const uint4* source; };

struct Fiber : Lane {
  jmp_buf context;
  std::vector<char> stack;
  State state;
  std::vector<Copy> uncommitted;
  std::deque<std::vector<Copy>> groups;
};

Lane* self;
const char* fault;
char* shared_start;
static Fiber fibers[1024];
static Fiber* running;
static jmp_buf scheduler;
static void (*kernel)(void**);
static void** arguments;
static std::vector<uint4> shared;
static size_t shared_bytes;
static std::minstd_rand generator;

void pause(State state) {
  running->state = state;
  if (!_setjmp(running->context)) _longjmp(scheduler, 1);
}

static void fiber_main() {
  for (;;) {
    pause(DONE);
    kernel(arguments);
  }
}

// swapcontext makes a system call, so it only starts a fiber. Later switches are long jumps.
static __attribute__((noinline)) void resume(unsigned thread, bool fresh = false) {
  self = running = &fibers[threadIdx.x = thread];
  if (_setjmp(scheduler)) return;
  if (!fresh) _longjmp(running->context, 1);
  ucontext_t start;
  getcontext(&start);
  running->stack.resize(STACK_BYTES);
  start.uc_stack = {running->stack.data(), 0, STACK_BYTES};
  makecontext(&start, fiber_main, 0);
  setcontext(&start);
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
    for (int m = 0; m < 16; ++m) largest[m] = std::max(fabsf(sums[m]), 0x1p-126f);
    for (int k = 0; k < 8; ++k) {
      for (int m = 0; m < 16; ++m) largest[m] = std::max(largest[m], fabsf(a[m + 16 * k] * b[n + 8 * k]));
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
    } else if (at[AT_VOTE] == LANES) {
      unsigned ballot = 0;
      for (int i = 0; i < LANES; ++i) ballot |= lanes[i].vote << i;
      for (int i = 0; i < LANES; ++i) lanes[i].vote = ballot;
    } else {
      fault = "only part of a warp reached a shuffle, a vote or an mma";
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

const char* launch(const long long* shape, void (*body)(void**), void** values) {
  static unsigned started = 0;
  if (fault) started = 0;  // some fibers were abandoned in mid-kernel
  gridDim = {unsigned(shape[0]), unsigned(shape[1])}, blockDim = {unsigned(shape[2]), 1};
  shared_bytes = shape[3], kernel = body, arguments = values, fault = nullptr;
  shared.resize((shared_bytes + GUARD_BYTES) / sizeof(uint4) + 1);
  shared_start = reinterpret_cast<char*>(shared.data());
  while (started < blockDim.x) resume(started++, true);
  for (unsigned block : shuffled_range(gridDim.x * gridDim.y)) {
    blockIdx = {block % gridDim.x, block / gridDim.x};
    if (!fault) run_block();
  }
  return fault;
}

void start_copy(uint4* target, const uint4* source) {
  if ((uintptr_t(target) | uintptr_t(source)) % 16) fault = "misaligned copy";
  std::memset(target, POISON, sizeof *target);
  running->uncommitted.push_back({target, source});
}

void commit_copies() {
  running->groups.push_back(std::move(running->uncommitted));
  running->uncommitted.clear();
}

void land_copies(unsigned pending) {
  for (auto& groups = running->groups; groups.size() > pending; groups.pop_front()) {
    for (const Copy& copy : groups.front()) *copy.target = *copy.source;
  }
}

}  // namespace emulator
