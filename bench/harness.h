// What the benchmark programs share: their flags, and rates as shares of the machine's limits.
#pragma once

#include <benchmark/benchmark.h>

#include <functional>
#include <span>
#include <string_view>

#include "kernels/kernels.h"

namespace kinglet::bench {

struct Setting {
  const kernels::Kernels* path;
  int threads;
};

// A whole main(). `body` gets the arguments after the program's name, and a Failure becomes one line.
int run_program(int argc, char** argv, const std::function<void(std::span<char*> arguments)>& body);

// Takes --kernels=NAME and --threads=N beside Google Benchmark's own flags.
int run(int argc, char** argv, void (*register_all)(const Setting& setting));

// What follows "--name=" in `flag`, as a number.
int whole_in(std::string_view flag, int least, int most);

// Adds GMAC/s and GB/s, each with its percentage of the limit as it is just now.
void report(benchmark::State& state, const Setting& setting, double macs_per_s, double bytes_per_s);

}  // namespace kinglet::bench
