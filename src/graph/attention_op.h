// The attention op. A tile is up to 12 queries of one session that share a KV head, so its KV cache is read
// once for all of them. With few tiles, their segments are split across threads too, as in flash-decoding.
// Segments are always merged in order, so a query's result does not depend on the batch or the threads.
#pragma once

#include <atomic>
#include <vector>

#include "base/pages.h"
#include "graph/pass.h"

namespace kinglet::graph {

class AttentionOp {
 public:
  AttentionOp(const Graph& graph, int capacity);
  static std::size_t bytes(const Graph& graph, int capacity);

  void free_scratch() const { partials_.release(); }
  void run(const Pass& pass, const AttentionStep& step);

 private:
  static constexpr int kMaxSplitTiles = 64;

  struct Tile {
    int first_query;  // row * group + the query head's index in its group
    int count;
    int head;
    int segments;
    int first_task;
    std::size_t partials;  // offset of its segments' results in partials_, when it is split
  };

  static std::size_t max_tiles(const Graph& graph, int capacity);
  void list_tiles(const Pass& pass, const AttentionStep& step);
  int list_tasks(const Pass& pass, const AttentionShape& shape);
  void run_task(const Pass& pass, const AttentionStep& step, int task);

  std::vector<Tile> tiles_;
  int segments_per_task_ = 0;  // 0: tiles are not split
  bool tasks_append_ = false;
  Pages partials_;
  std::vector<std::atomic<int>> unfinished_segments_;  // by tile
};

}  // namespace kinglet::graph
