// The attention op, over the layer's KV cache. A tile is up to 12 queries of one session that share a KV
// head, so its cache is read once for all of them. With few tiles, their segments are split across threads
// too, as in flash-decoding. Segments are always merged in order, so a result does not depend on the batch or
// the threads.
#include <algorithm>
#include <atomic>

#include "graph/ops/sequence_attention.h"

namespace kinglet::graph::ops {
namespace {

using kernels::kMaxChannels;
using kernels::kQueryTile;

constexpr std::size_t kPartialFloats = 131072;
constexpr int kTasksPerThread = 8;  // enough to balance the load
constexpr int kMaxSplitTiles = 64;

struct Tile {
  int first_query;  // row * group + the query head's index in its group
  int count;
  int head;
  int segments;
  int first_task;
  std::size_t partials;  // offset of its segments' results, when it is split
};

std::size_t segment_bytes(const AttentionShape& shape) {
  return std::size_t{2} * kernels::kSegmentBlocks * kernels::integer_block_bytes(channels_of(shape), 8);
}

// Pass::scratch holds the partial results, each worker's Queries::scratch, and then the tiles.
class CachedAttention {
 public:
  CachedAttention(const Pass& pass, const Step& step)
      : pass_(pass),
        step_(step),
        op_(pass.graph.ops[step.ops[0]]),
        shape_(pass.graph.attention_of(op_)),
        is_cross_(op_.is(kCrossAttention)),
        is_shared_(is_cross_ || !pass.graph.layers[op_.layer].has_own_state()),
        partials_(static_cast<float*>(pass.scratch)),
        tiles_(reinterpret_cast<Tile*>(scratch_of(pass.workers.count()))) {}

  static std::size_t scratch_bytes(const AttentionShape& shape, const PassLimits& limits) {
    const std::size_t tiles_per_row = shape.kv_heads * ((shape.group() + kQueryTile - 1) / kQueryTile);
    return kPartialFloats * sizeof(float) + limits.workers * segment_bytes(shape) +
           tiles_per_row * limits.rows * sizeof(Tile);
  }

  void run(RowFunction prologue) {
    list_tiles();
    // When decoding, only one task reads each new slot, so that task also writes it, which saves a barrier.
    if (tasks_append_ || !appends()) {
      pass_.for_each_row(prologue);
    } else {
      pass_.for_each_row([&](int row, int worker) {
        if (prologue) prologue(row, worker);
        for (int head = 0; head < shape_.kv_heads; ++head) append(row, head);
      });
    }
    pass_.workers.parallel_for(list_tasks(), pass_.threads,
                               [this](int task, int worker) { run_task(task, worker); });
  }

 private:
  bool appends() const { return !is_shared_ || pass_.writes_shared_kv; }
  std::uint8_t* scratch_of(int worker) const {
    return reinterpret_cast<std::uint8_t*>(partials_ + kPartialFloats) + worker * segment_bytes(shape_);
  }
  AttentionState& state_of(int row) const {
    const int layer = is_cross_ ? op_.sizes[0] : pass_.graph.state_layer(op_.layer);
    return static_cast<AttentionState&>(*(*pass_.rows[row]->states)[layer]);
  }
  int last_visible(int row) const { return pass_.rows[row]->position - (is_cross_ ? 1 : 0); }

  // One head of an input, with the step's RoPE applied if it has one.
  const float* with_rope(int input, int row, int head, float* scratch) const {
    const float* plain = pass_.value(step_.inputs[input])[row] + head * shape_.head_size;
    if (step_.rope == kNone) return plain;
    pass_.apply_rope(step_.rope, row, plain, scratch);
    return scratch;
  }

  void append(int row, int head) const {
    float key[kMaxChannels];
    state_of(row).append(pass_.rows[row]->position, head, with_rope(1, row, head, key),
                         pass_.value(step_.inputs[2])[row] + head * shape_.head_size);
  }

  // Counts the traffic of one session's rows. They share one read of the head's slots.
  void count_work(int head, int first, int end) const {
    AttentionState::VisibleSlots visible;
    for (int row = first; row < end; ++row) {
      visible = state_of(row).visible_slots(head, last_visible(row));
      pass_.traffic.cache.operations += std::uint64_t{2} * visible.slots * shape_.group() * shape_.head_size;
    }
    pass_.traffic.cache.bytes += visible.bytes;
  }

  void list_tiles();
  int list_tasks();
  void run_task(int task, int worker);

  const Pass& pass_;
  const Step& step_;
  const Op& op_;
  const AttentionShape& shape_;
  bool is_cross_;
  bool is_shared_;
  float* partials_;
  Tile* tiles_;
  int tile_count_ = 0;
  int segments_per_task_ = 0;  // 0: tiles are not split
  bool tasks_append_ = true;
  alignas(64) std::array<std::atomic<int>, kMaxSplitTiles> unfinished_segments_;  // by tile
};

void CachedAttention::list_tiles() {
  const int group = shape_.group();
  for (int first = 0, end = 0; first < pass_.row_count(); first = end) {
    while (end < pass_.row_count() && pass_.rows[end]->states == pass_.rows[first]->states) ++end;
    tasks_append_ = tasks_append_ && end - first == 1 && group <= kQueryTile;
    for (int head = 0; head < shape_.kv_heads; ++head) {
      if (!pass_.state_only) count_work(head, first, end);
      for (int query = first * group; query < end * group; query += kQueryTile) {
        const int count = std::min(kQueryTile, end * group - query);
        const int segments = state_of(first).segments(head, last_visible((query + count - 1) / group));
        tiles_[tile_count_++] = {query, count, head, segments, 0, 0};
      }
    }
  }
}

int CachedAttention::list_tasks() {
  const int tiles = tile_count_;
  int segments = 0;
  std::size_t floats = 0;
  for (Tile& tile : std::span(tiles_, tiles)) {
    segments += tile.segments;
    tile.partials = floats;
    floats +=
        static_cast<std::size_t>(tile.segments) * tile.count * kernels::partial_floats(channels_of(shape_));
  }
  const int target_tasks = kTasksPerThread * pass_.threads;
  const bool split = pass_.threads > 1 && segments > tiles &&
                     tiles < std::min(target_tasks, kMaxSplitTiles) && floats <= kPartialFloats;
  segments_per_task_ = split ? std::max(1, segments / target_tasks / 2) : 0;
  if (!split) return tiles;
  int tasks = 0;
  for (int index = 0; index < tiles; ++index) {
    tiles_[index].first_task = tasks;
    tasks += (tiles_[index].segments + segments_per_task_ - 1) / segments_per_task_;
    unfinished_segments_[index].store(tiles_[index].segments, std::memory_order_relaxed);
  }
  return tasks;
}

void CachedAttention::run_task(int task, int worker) {
  const bool split = segments_per_task_ > 0;
  const auto index =
      split ? std::ranges::upper_bound(tiles_, tiles_ + tile_count_, task, {}, &Tile::first_task) - tiles_ - 1
            : task;
  const Tile tile = tiles_[index];
  const int first = split ? (task - tile.first_task) * segments_per_task_ : 0;
  const int end = split ? std::min(first + segments_per_task_, tile.segments) : tile.segments;
  const int group = shape_.group();
  const auto row_of = [&](int query) { return (tile.first_query + query) / group; };
  const auto head_of = [&](int query) { return tile.head * group + (tile.first_query + query) % group; };
  AttentionState& state = state_of(row_of(0));
  if (tasks_append_ && appends() && end == tile.segments) append(row_of(0), tile.head);

  // A prompt's activations exceed the L2 cache, and a tile's lie far apart, so each would miss in turn.
  for (int query = 0; query < tile.count; ++query) {
    for (const tensor::Rows& rows : {pass_.value(step_.inputs[0]), pass_.output(op_)})
      kernels::prefetch_floats(rows[row_of(query)] + head_of(query) * shape_.head_size, shape_.head_size);
  }
  Queries queries;
  int visible_segments[kQueryTile];
  queries.count = tile.count;
  queries.head = tile.head;
  queries.scratch = scratch_of(worker);
  for (int query = 0; query < tile.count; ++query) {
    float scratch[kMaxChannels];
    queries.positions[query] = last_visible(row_of(query));
    state.set_query(queries, query, with_rope(0, row_of(query), head_of(query), scratch),
                    pass_.angles_of(row_of(query)));
    // Most prompt rows never reach a layer that shares a KV cache, so its queries would be an uneven sample.
    if (end == tile.segments && !is_shared_) state.record_query(queries, query, head_of(query) % group);
    visible_segments[query] = state.segments(tile.head, queries.positions[query]);
  }
  if (pass_.state_only) return;

  const int channels = channels_of(shape_);
  const auto stride = static_cast<std::size_t>(kernels::partial_floats(channels));
  alignas(64) float local_partials[2][kQueryTile * kernels::partial_floats(kMaxChannels)];
  const auto results_of = [&](int segment) {
    return split ? partials_ + tile.partials + segment * tile.count * stride
                 : local_partials[segment == 0 ? 0 : 1];
  };
  const auto merge = [&](int segment) {
    for (int query = 0; query < tile.count; ++query) {
      if (segment == 0 || segment >= visible_segments[query]) continue;
      pass_.path.floats->merge_partials(results_of(segment) + query * stride, channels,
                                        results_of(0) + query * stride);
    }
  };
  for (int segment = first; segment < end; ++segment) {
    state.attend(queries, segment, {results_of(segment), stride});
    if (!split) merge(segment);
  }
  if (split) {
    if (unfinished_segments_[index].fetch_sub(end - first, std::memory_order_acq_rel) > end - first) return;
    for (int segment = 0; segment < tile.segments; ++segment) merge(segment);
  }
  for (int query = 0; query < tile.count; ++query) {
    state.finish(tile.head, results_of(0) + query * stride,
                 pass_.output(op_)[row_of(query)] + head_of(query) * shape_.head_size);
  }
}

void attention_forward(const Pass& pass, const Step& step, RowFunction prologue) {
  if (pass.rows[0]->states != nullptr) return CachedAttention(pass, step).run(prologue);
  pass.for_each_row(prologue);
  sequence_attention(pass, pass.graph.ops[step.ops[0]]);
}

std::size_t attention_scratch_bytes(const Graph& graph, const Op& op, const PassLimits& limits) {
  const AttentionShape& shape = graph.attention_of(op);
  return limits.training || graph.encoder ? sequence_attention_bytes(shape, limits)
                                          : CachedAttention::scratch_bytes(shape, limits);
}

}  // namespace

const OpType kAttention = {
    .name = "attention",
    .inputs = 3,  // queries, keys and values
    .shape =
        [](const Graph& graph, const Op& op) {
          if (op.layer == kNone || graph.layers[op.layer].kv_layer >= op.layer) return 0;
          const AttentionShape& shape = graph.attention_of(op);
          const auto holds = [&](int input, int heads) {
            return graph.ops[op.inputs[input]].width == heads * shape.head_size;
          };
          const bool fits = shape.head_size <= kMaxChannels &&
                            shape.group() * shape.kv_heads == shape.heads && holds(0, shape.heads) &&
                            holds(1, shape.kv_heads) && holds(2, shape.kv_heads);
          return fits ? shape.heads * shape.head_size : 0;
        },
    .forward = attention_forward,
    .backward = sequence_attention_backward,
    .scratch_bytes = attention_scratch_bytes,
    .has_state = true,
};

const OpType kCrossAttention = {
    .name = "cross_attention",
    .inputs = 1,
    .shape =
        [](const Graph& graph, const Op& op) {
          if (op.layer == kNone) return 0;
          const AttentionShape& shape = graph.attention_of(op);
          const int width = elementwise_shape(graph, op);
          return width == shape.group() * shape.kv_heads * shape.head_size ? width : 0;
        },
    .forward = attention_forward,
    .scratch_bytes = attention_scratch_bytes,
};

}  // namespace kinglet::graph::ops
