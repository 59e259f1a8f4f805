// A thread for each query adds its votes in neighbour order, which atomics would not keep.
// `tallies` starts at zero. Without `weights`, each vote is 1.
extern "C" __global__ void vote(const long long* codes, const double* weights, double* tallies,
                                long long queries, long long k, long long classes) {
  const long long query = 1LL * blockIdx.x * blockDim.x + threadIdx.x;
  if (query >= queries) return;
  for (long long neighbour = query * k; neighbour < (query + 1) * k; ++neighbour) {
    tallies[query * classes + codes[neighbour]] += weights ? weights[neighbour] : 1.0;
  }
}
