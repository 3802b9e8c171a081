// Compresses one head as a CompressionPlan says: scores its slots, evicts or merges some, and requantizes the
// rest. The private methods are the stages, in the order that they run.
#pragma once

#include "cache/kv/compression_scratch.h"
#include "cache/kv/head_attention.h"

namespace kinglet::cache {

struct Compressor {
  const CacheConfig& config;
  const CacheLayout& layout;
  const RopeTable& rope_table;  // prepared for `before`
  int layer;
  int head;
  const PositionMap& before;
  const PositionMap& after;
  Head source;
  Head target;  // it may overlap the source
  int kept;     // the number of old slots to keep
  CompressionScratch scratch;

  // Returns the position after the latest token that lost its slot, or 0.
  int run();

 private:
  Codec codec() const {
    return {*config.path, config.graph->layers[layer].attention, config.profiles[layer], head};
  }

  void read_slot_fields();
  void update_attention();
  void unpack();
  int evict();
  void make_key_far(int position, QuantizedVector& key) const;
  void requantize_survivors();
  void write();
  void write_slot_fields();

  int aging() const { return std::max(after.aged - before.aged, 0); }
};

}  // namespace kinglet::cache
