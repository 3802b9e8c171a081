// Streams a source matrix into packed panels (blocks of kPanelRows rows), a few megabytes at a time.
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

// Receives the fraction of a stage that is done. It may throw to cancel.
using ProgressFn = FunctionRef<void(double done)>;

// The float rows of one panel. A matrix's last panel may have fewer rows.
std::vector<float> read_panel(const Job& job, graph::WeightId weight, int panel);

// Packs a matrix, round-to-nearest at integer bit widths, and passes the panels to `sink` in order.
void pack_matrix(const Job& job, graph::WeightId weight, tensor::BitWidth bits,
                 const tensor::InputProfile& input, FunctionRef<void(Bytes panels)> sink);

// Each column's mean square, over all the matrices that share this leader's input. Given that input's mean
// squares, a row with an outlier output is first scaled down: a later layer often undoes it, so it must not
// outvote the others. Ordinary rows keep their sizes, which show how much they matter.
std::vector<double> column_mean_squares(const Job& job, graph::WeightId leader,
                                        std::span<const double> input_squares = {});

}  // namespace kinglet::quantize
