// Reads a matrix from the source and packs it, a few megabytes at a time.
#pragma once

#include "base/file.h"
#include "base/workers.h"
#include "quantize/import/source_weights.h"
#include "tensor/quantize.h"

namespace kinglet::quantize {

// What every stage of packing works with.
struct Job {
  const kernels::Kernels& path;
  const graph::Graph& graph;
  const SourceWeights& source;
  Workers& workers;
};

// Is told the share of a stage that is done. It may throw, to give up.
using Report = FunctionRef<void(double done)>;

// The rows of one panel. The last may have fewer.
std::vector<float> read_panel(const Job& job, graph::WeightId weight, int panel);

// Gives `sink` the panels in order.
void pack_matrix(const Job& job, graph::WeightId weight, tensor::BitWidth width,
                 const tensor::InputProfile& input, FunctionRef<void(Bytes panels)> sink);

// Each column's mean square, over all the matrices that share this leader's input.
std::vector<double> column_squares(const Job& job, graph::WeightId leader);

}  // namespace kinglet::quantize
