// What the benchmark programs share: their flags, and rates as shares of the machine's limits.
#pragma once

#include <benchmark/benchmark.h>

#include "kernels/kernels.h"

namespace kinglet::bench {

struct Setting {
  const kernels::Kernels* path;
  int threads;
};

// Takes --kernels=NAME and --threads=N beside Google Benchmark's own flags.
int run(int argc, char** argv, void (*register_all)(const Setting& setting));

// Adds GMAC/s and GB/s, each with its percentage of the limit as it is just now.
void report(benchmark::State& state, const Setting& setting, double macs_per_s, double bytes_per_s);

}  // namespace kinglet::bench
