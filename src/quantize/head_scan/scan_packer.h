// Gives a packed model a two-stage head, if that is measured to pay.
#pragma once

#include "quantize/import/source_model.h"
#include "tensor/head_scan.h"

namespace kinglet::quantize {

// What a scan adds to the file, if the model's shape lets one save enough. Otherwise 0.
std::uint64_t planned_scan_bytes(const graph::Graph& graph);

// The mean probability of the tokens that the scan misses, under the widest sampling that may use it.
double lost_probability(const Job& job, const tensor::Matrix& head, const tensor::HeadScan& scan,
                        tensor::Rows inputs, int count, ProgressFn report);

// Adds a scan of the head that `out` has, unless it saves too little, or loses too much on the built-in text.
void add_head_scan(const SourceModel& source, format::ContainerWriter& out, ProgressFn report);

}  // namespace kinglet::quantize
