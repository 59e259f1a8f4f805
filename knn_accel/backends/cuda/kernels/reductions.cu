// Votes and means. One thread adds a query's terms in neighbour order, which atomics would not
// keep. backends/protocol.py says what each kernel gives.

// Each query's line has `k` neighbours. Without `weights`, each counts as 1.
struct Neighbours {
  const long long* values;  // their classes, or for a mean their indices
  const double* weights;
  long long queries;
  long long k;
  long long weighted;  // the length of a line of `weights`
};

__device__ inline long long thread_number() { return 1LL * blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline double weight_of(const Neighbours& neighbours, long long query, long long i) {
  return neighbours.weights ? neighbours.weights[query * neighbours.weighted + i] : 1.0;
}

__device__ inline bool beats(double votes, long long code, double rival_votes, long long rival) {
  return votes > rival_votes || (votes == rival_votes && code < rival);
}

// `tallies` starts at zero.
extern "C" __global__ void vote(Neighbours neighbours, double* tallies, long long classes) {
  const long long query = thread_number();
  if (query >= neighbours.queries) return;
  const long long* const codes = neighbours.values + query * neighbours.k;
  for (long long i = 0; i < neighbours.k; ++i) {
    tallies[query * classes + codes[i]] += weight_of(neighbours, query, i);
  }
}

// A class is added up at its first neighbour, so nothing grows with the number of classes.
extern "C" __global__ void elect(Neighbours neighbours, long long* winners) {
  const long long query = thread_number();
  if (query >= neighbours.queries) return;
  const long long* const codes = neighbours.values + query * neighbours.k;
  long long winner = 0;
  double most = 0;
  for (long long i = 0; i < neighbours.k; ++i) {
    long long first = 0;
    while (codes[first] != codes[i]) ++first;
    if (first < i) continue;
    double votes = 0;
    for (long long j = i; j < neighbours.k; ++j) {
      if (codes[j] == codes[i]) votes += weight_of(neighbours, query, j);
    }
    if (beats(votes, codes[i], most, winner)) most = votes, winner = codes[i];
  }
  winners[query] = winner;
}

// Values of k, which rise, and of top.
struct GridAxes {
  const long long* ks;
  const long long* tops;
  long long k_count;
  long long top_count;
};

// A query's `rivals` are the classes that have votes and beat the true one. A vote for another
// class can add just that one, and a vote for the true class can only take some away. `tallies`
// starts at zero, and `rivals` has a line as long as the neighbours'.
extern "C" __global__ void placings(Neighbours neighbours, const long long* truth, GridAxes axes,
                                    double* tallies, long long classes, long long* all_rivals,
                                    bool* marks) {
  const long long query = thread_number();
  if (query >= neighbours.queries) return;
  const long long *const codes = neighbours.values + query * neighbours.k, own = truth[query];
  long long* const rivals = all_rivals + query * neighbours.k;
  double* const tally = tallies + query * classes;
  const bool is_class = 0 <= own && own < classes;
  long long count = 0, later = 0, i = 0;  // `later` rivals have a greater code than the truth
  for (long long step = 0; step < axes.k_count; ++step) {
    for (; is_class && i < axes.ks[step]; ++i) {
      const long long code = codes[i];
      const double before = tally[code], after = before + weight_of(neighbours, query, i);
      tally[code] = after;
      if (code == own) {
        long long kept = 0;
        for (long long j = 0; j < count; ++j) {
          if (beats(tally[rivals[j]], rivals[j], after, own)) rivals[kept++] = rivals[j];
        }
        count = kept;
      } else if (after > 0 && beats(after, code, tally[own], own) &&
                 !(before > 0 && beats(before, code, tally[own], own))) {
        rivals[count++] = code;
        later += code > own;
      }
    }
    // Until the true class has a vote, all the classes before it beat it too.
    const long long ahead = is_class && tally[own] > 0 ? count : own + later;
    for (long long top = 0; top < axes.top_count; ++top) {
      const long long cell = (query * axes.k_count + step) * axes.top_count + top;
      marks[cell] = is_class && ahead < axes.tops[top];
    }
  }
}

// As in portable/means.py.
constexpr double SHRINK = 0x1p-64, LARGEST = 0x1.FFFFFFFFFFFFFp1023;

// A thread for each output of each query.
extern "C" __global__ void means(Neighbours neighbours, const double* targets, long long outputs,
                                 GridAxes axes, double* results) {
  const long long query = thread_number() / outputs, output = thread_number() % outputs;
  if (query >= neighbours.queries) return;
  double sum = 0, shrunken = 0, total = 0;
  for (long long step = 0, i = 0; step < axes.k_count; ++step) {
    for (; i < axes.ks[step]; ++i) {
      const double target = targets[neighbours.values[query * neighbours.k + i] * outputs + output];
      const double weight = weight_of(neighbours, query, i);
      sum = __dadd_rn(sum, __dmul_rn(target, weight));
      shrunken = __dadd_rn(shrunken, __dmul_rn(__dmul_rn(target, SHRINK), weight));
      total = __dadd_rn(total, weight);
    }
    double mean = __ddiv_rn(sum, total);
    if (fabs(mean) > LARGEST) {
      mean = fmin(fmax(__ddiv_rn(shrunken, total), -LARGEST * SHRINK), LARGEST * SHRINK) / SHRINK;
    }
    results[(query * axes.k_count + step) * outputs + output] = mean;
  }
}
