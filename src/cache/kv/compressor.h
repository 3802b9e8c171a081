// Compresses one head as a CompressionPlan says: scores its slots, evicts or merges some, and requantizes the
// rest. The private methods are the stages, in the order that they run.
#pragma once

#include "cache/kv/compression_scratch.h"
#include "cache/kv/head_attention.h"

namespace kinglet::cache {

struct Compressor {
  const CacheConfig& design;
  const CacheLayout& layout;
  const RopeTable& rope_table;  // prepared for `before`
  int layer;
  int head;
  const PositionMap& before;
  const PositionMap& after;
  Head source;
  Head target;  // it may overlap the source
  int kept;     // the number of old slots to keep
  CompressionScratch work;

  // Returns the position after the latest token that lost its slot, or 0.
  int run();

 private:
  Codec codec() const {
    return {*design.path, design.graph->layers[layer].attention, design.profiles[layer], head};
  }

  void read_notes();
  void note_attention();
  void lay_out();
  int choose();
  void turn_far(int position, QuantizedVector& key) const;
  void round_survivors();
  void write();
  void write_notes();

  int aging() const { return std::max(after.aged - before.aged, 0); }
};

}  // namespace kinglet::cache
