// Takes the place of ptx.cuh and of CUDA's built-ins, so that g++ can run the shipped kernels on
// scheduler.cpp. It includes no header, as reading one takes longer than compiling a kernel.

#define __device__
#define __global__
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)

extern "C" {
double fabs(double) noexcept, rint(double) noexcept, sqrt(double) noexcept;
double fmax(double, double) noexcept, fmin(double, double) noexcept, pow(double, double) noexcept;
float fabsf(float) noexcept, fmaf(float, float, float) noexcept;
float fmaxf(float, float) noexcept, fminf(float, float) noexcept;
}

template <typename Number>
inline Number min(Number a, Number b) { return a < b ? a : b; }

struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct Index3 { unsigned x, y; };
extern Index3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

enum State { READY, AT_BARRIER, AT_SHUFFLE, AT_VOTE, AT_MMA, DONE };
constexpr int LANES = 32;

// What a thread brings to an instruction that its whole warp runs, and takes from it.
struct Lane {
  double shuffled;
  int partner, depth;
  unsigned vote, left[4], right[2];
  float* sums;
};

extern Lane* self;
extern const char* fault;
extern char* shared_start;

void pause(State state);
void start_copy(uint4* target, const uint4* source);
void commit_copies();
void land_copies(unsigned pending);
// `shape` is the grid's width and height, the threads of a block, and the bytes that they share.
const char* launch(const long long* shape, void (*body)(void**), void** values);

template <typename To, typename From>
inline To bits_as(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

inline float from_half(unsigned short bits) {
  float size = bits_as<float>((bits & 0x7FFFu) << 13) * 0x1p112f;
  if (size > 65504) size = bits_as<float>(0x7F800000u | (bits & 0x3FFu) << 13);  // infinity or NaN
  return bits >> 15 ? -size : size;
}

// Hides a value from the optimiser, which otherwise fuses multiplications into additions.
inline double rounded(double value) {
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
inline int __clz(unsigned bits) { return __builtin_clz(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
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

inline unsigned __ballot_sync(unsigned, bool vote) {
  emulator::self->vote = vote;
  emulator::pause(emulator::AT_VOTE);
  return emulator::self->vote;
}

inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote); }
inline void __syncwarp() { __ballot_sync(~0u, false); }

// Each errs upward, by about as much as PTX allows.
inline float rough_exp2(float value) { return __builtin_exp2f(value) * (1 + 0x1p-23f); }
inline float rough_log2(float value) {
  const float exact = __builtin_log2f(value);
  return value < 0x1p-126f ? -__builtin_inff() : exact + 0x1p-23f * fmaxf(1, fabsf(exact));
}

inline char* shared_memory() { return emulator::shared_start; }
inline double widen(float value) { return value; }
inline float half_value(unsigned short bits) { return emulator::from_half(bits); }

// For the normal halves, which are all that the kernels make.
inline unsigned short half_bits(float value) {
  if (!(fabs(value) >= 0x1p-14f && fabs(value) <= 65504)) emulator::fault = "not a normal half";
  const unsigned bits = __float_as_uint(fabs(value)) - (112u << 23);
  return (bits + 0xFFF + (bits >> 13 & 1)) >> 13 | (value < 0) << 15;
}

inline void issue_mma(int depth, float* sums, uint4 left, unsigned low, unsigned high) {
  emulator::Lane& fiber = *emulator::self;
  fiber.depth = depth, fiber.sums = sums, fiber.right[0] = low, fiber.right[1] = high;
  __builtin_memcpy(fiber.left, &left, sizeof left);
  emulator::pause(emulator::AT_MMA);
}

#if __CUDA_ARCH__ >= 800

inline void mma_16x8x16(float (&sums)[4], uint4 left, unsigned low, unsigned high) {
  issue_mma(16, sums, left, low, high);
}

inline void copy_async(uint4* target, const uint4* source) { emulator::start_copy(target, source); }
using emulator::commit_copies;

template <int PENDING>
inline void await_copies() { emulator::land_copies(PENDING); }

#else

inline void mma_16x8x8(float (&sums)[4], unsigned top, unsigned bottom, unsigned right) {
  issue_mma(8, sums, {top, bottom, 0, 0}, right, 0);
}

#endif
