// The dimensions of a shared draft (the draft head). docs/internals/speculative-decoding.md says how it
// works.
#pragma once

#include <string>
#include <vector>

namespace kinglet::speculative {

constexpr int kHeadSize = 64;
constexpr int kPointerSize = 64;
constexpr int kGates = 16;  // see pointer.h

// A draft's matrices, in order. kMemory projects a token's tapped hidden states to the draft's width, kSlot
// makes its KV slot from that, and kToken projects the shared layers' output. The last four repeat by block.
enum Part : int { kMemory, kSlot, kToken, kOutput, kQuery, kAttended, kGateUp, kDown };
constexpr int kBlockParts = 4;
constexpr int part_of(int block, Part part) { return part + block * kBlockParts; }

struct MatrixShape {
  std::string name;
  int rows = 0;
  int columns = 0;
};

struct Shape {
  int hidden = 0;           // the target model's hidden size
  int shared_layers = 0;    // the target's first layers, which each draft token runs through
  std::vector<int> depths;  // of the tapped hidden states, ascending: see graph::HiddenStateHook
  int frequent = 0;         // the shortlist is the token ids below this, plus the tokens of the text
  int width = 0;
  int mlp = 0;
  int heads = 0;
  int blocks = 0;

  int taps() const { return static_cast<int>(depths.size()); }
  int attention() const { return heads * kHeadSize; }
  // A slot is a token's keys, its values, and the key by which the pointer finds it.
  int slot() const { return 2 * attention() + kPointerSize; }
  // The output is the LM head's input, the pointer's query, and the gates.
  int outputs() const { return hidden + kPointerSize + kGates; }
  std::vector<MatrixShape> matrices() const;
};

}  // namespace kinglet::speculative
