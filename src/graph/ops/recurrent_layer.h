// What the recurrence op's forward and backward passes share.
#pragma once

#include "graph/ops/recurrence.h"
#include "graph/pass.h"

namespace kinglet::graph::ops {

struct RecurrentLayer {
  RecurrentLayer(const Pass& given, const Op& own);

  // The input at `lag` positions before the one that is convolved, or null before the start of the text.
  using Past = FunctionRef<const float*(int lag)>;
  // Convolves `count` channels from `first` on, without SiLU. `out` is a whole row.
  void convolve(Past past, int worker, int first, int count, float* out) const;
  // Applies SiLU and, for the delta rule, L2-normalizes the keys and the queries.
  void activate(const float* convolved, float* out) const;
  // Both of those, for only the channels that one head reads.
  void activate_head(Past past, int worker, int head, float* out) const;
  void prefetch_head(const float* input, int head) const;
  // Calls body(first channel, the RMSNorm weights that make it an L2 norm) for each such key and query.
  template <class Body>
  void for_each_normalized(const Body& body) const {
    for (int first = 0; shape.is_delta && first < shape.keys(); first += shape.key_size) {
      body(shape.first_query() + first, query_weights);
      body(shape.first_key() + first, key_weights);
    }
  }

  // One block of one head's state.
  struct Block {
    int head;
    int first_value;  // among all heads' values
    int columns;
    int key_offset;  // among all heads' keys, or queries
  };
  Block block(int index) const;
  // `value` and `out` have kStateColumns floats. The first is filled from `activated`.
  kernels::Recurrence step(const Block& block, const float* activated, float decay, float gain, float* value,
                           float* out) const;

  // The end of the rows from `first` on that are consecutive positions of one sequence.
  int sequence_end(int first) const;
  // The filter's weights for the input `lag` tokens before the output.
  const float* tap(int lag) const {
    return pass.weights[op.weight].vector + (taps - 1 - lag) * shape.channels();
  }

  const Pass& pass;
  const Op& op;
  const RecurrentShape& shape;
  int taps;
  float epsilon;
  float query_weights[kMaxRecurrentKeySize];
  float key_weights[kMaxRecurrentKeySize];
};

void recurrence_backward(const Pass& pass, const Op& op, RowFunction prologue);
std::size_t recurrence_backward_bytes(const RecurrentShape& shape, const PassLimits& limits);

}  // namespace kinglet::graph::ops
