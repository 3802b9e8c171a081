// The recurrent state update of the gated delta rule and of Mamba-2: see Recurrence in kernels.h.
#pragma once

#include "kernels/floats/vectors.h"

namespace kinglet::kernels::floats {

template <class Isa>
constexpr int kStateVectors = kStateColumns / kLanes<Isa>;

// totals = the sum over a block's rows of weights[row] * element(row, vector). Several rows are summed side
// by side, so that eight FMAs are in flight.
template <class Isa, class Element>
KINGLET_INLINE void sum_state_rows(int rows, const float* weights, const Element& element,
                                   Floats<Isa>* totals) {
  constexpr int kVectors = kStateVectors<Isa>;
  constexpr int kRows = 8 / kVectors;
  Floats<Isa> sums[kRows * kVectors];
  KINGLET_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sums[i] = Floats<Isa>(0.0F);
  int row = 0;
  for (; row + kRows <= rows; row += kRows) {
    KINGLET_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int own = row + i / kVectors;
      sums[i] = fma<Isa>(Floats<Isa>(weights[own]), element(own, i % kVectors), sums[i]);
    }
  }
  for (; row < rows; ++row) {
    KINGLET_UNROLL
    for (int i = 0; i < kVectors; ++i)
      sums[i] = fma<Isa>(Floats<Isa>(weights[row]), element(row, i), sums[i]);
  }
  KINGLET_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i)
    totals[i % kVectors] = i < kVectors ? sums[i] : totals[i % kVectors] + sums[i];
}

template <class Isa>
void recur(const Recurrence& step) {
  using V = Floats<Isa>;
  constexpr int kVectors = kStateVectors<Isa>;
  const float* const before = step.before;
  float* const after = step.after;
  const float* const key = step.key;
  const V decay(step.decay);
  const auto stored = [=](int row, int vector) {
    return load<Isa>(before + row * kStateColumns + vector * kLanes<Isa>);
  };

  V deltas[kVectors];
  KINGLET_UNROLL
  for (int i = 0; i < kVectors; ++i) deltas[i] = V(0.0F);
  if (step.is_delta) sum_state_rows<Isa>(step.key_size, key, stored, deltas);
  KINGLET_UNROLL
  for (int i = 0; i < kVectors; ++i)
    deltas[i] = V(step.gain) * (load<Isa>(step.value + i * kLanes<Isa>) - decay * deltas[i]);

  const auto update = [&](int row, int vector) {
    const V updated = fma<Isa>(V(key[row]), deltas[vector], decay * stored(row, vector));
    updated.store_unaligned(after + row * kStateColumns + vector * kLanes<Isa>);
    return updated;
  };
  V outputs[kVectors];
  sum_state_rows<Isa>(step.key_size, step.query, update, outputs);
  KINGLET_UNROLL
  for (int i = 0; i < kVectors; ++i) outputs[i].store_unaligned(step.out + i * kLanes<Isa>);
}

}  // namespace kinglet::kernels::floats
