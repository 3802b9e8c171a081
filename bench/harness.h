// Shared code of the benchmark programs: flag parsing, and rates as percentages of the machine's peaks.
#pragma once

#include <benchmark/benchmark.h>

#include <functional>
#include <span>
#include <string_view>

#include "kernels/kernels.h"

namespace kinglet::bench {

struct BenchConfig {
  const kernels::Kernels* path;
  int threads;
};

// Implements main(). `body` gets the arguments after the program's name. A Failure is printed as one line.
int run_program(int argc, char** argv, const std::function<void(std::span<char*> arguments)>& body);

// Implements main() for Google Benchmark, and adds the flags --kernels=NAME and --threads=N.
int run(int argc, char** argv, void (*register_all)(const BenchConfig& config));

// Parses the integer after "--name=" in `flag`, and checks its range.
int parse_int_flag(std::string_view flag, int min, int max);

// Adds the counters GMAC/s and GB/s, each with its percentage of a freshly measured peak.
void report_rates(benchmark::State& state, const BenchConfig& config, double macs_per_s, double bytes_per_s);

}  // namespace kinglet::bench
