// The sizes of a shared draft. docs/drafts.md says how it works.
#pragma once

#include <string>
#include <vector>

namespace kinglet::speculative {

constexpr int kHeadSize = 64;
constexpr int kPointerSize = 64;
constexpr int kGates = 16;  // see pointer.h

// A draft's matrices, in order. The last four repeat for each block.
enum Part : int { kMemory, kSlot, kToken, kOutput, kQuery, kAttended, kGateUp, kDown };
constexpr int kBlockParts = 4;
constexpr int part_of(int block, Part part) { return part + block * kBlockParts; }

struct MatrixShape {
  std::string name;
  int rows = 0;
  int columns = 0;
};

struct Shape {
  int hidden = 0;           // the target's
  int shared_layers = 0;    // of the target's, which each guess goes through first
  std::vector<int> depths;  // of the states that it remembers a token by, rising: see graph::HiddenStateHook
  int frequent = 0;         // it scores the ids below this, and the tokens of the text
  int width = 0;
  int mlp = 0;
  int heads = 0;
  int blocks = 0;

  int taps() const { return static_cast<int>(depths.size()); }
  int attention() const { return heads * kHeadSize; }
  // A slot is a token's keys, its values, and the key by which the pointer finds it.
  int slot() const { return 2 * attention() + kPointerSize; }
  // The output is the head's input, the pointer's query, and the gates.
  int outputs() const { return hidden + kPointerSize + kGates; }
  std::vector<MatrixShape> matrices() const;
};

}  // namespace kinglet::speculative
