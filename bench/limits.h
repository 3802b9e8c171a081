// What this machine could do at best. Each call measures afresh, since clocks and neighbours change.
#pragma once

#include "base/workers.h"
#include "kernels/kernels.h"

namespace kinglet::bench {

// Of the path's widest byte multiply, on registers alone. 0 for the reference path.
double peak_macs_per_s(const kernels::Kernels& path, int threads);

// From main memory, by the best of several ways to read it.
double peak_bytes_per_s(int threads);

}  // namespace kinglet::bench
