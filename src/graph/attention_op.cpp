#include "graph/attention_op.h"

#include <algorithm>

namespace kinglet::graph {
namespace {

using kernels::kMaxChannels;
using kernels::kQueryTile;

constexpr std::size_t kPartialFloats = 131072;
constexpr int kTasksPerThread = 8;  // enough to balance the load

AttentionState& state_of(const Pass& pass, const AttentionStep& step, int row) {
  return static_cast<AttentionState&>(*(*pass.rows[row]->states)[step.layer]);
}

// One head of `value`, with the step's RoPE applied if it has one.
const float* with_rope(const Pass& pass, const AttentionStep& step, ValueId value, int row, int head,
                       float* scratch) {
  const float* plain = pass.value(value, row) + head * pass.graph.layers[step.layer].attention.head_size;
  if (step.rope == kNone) return plain;
  pass.apply_rope(step.rope, row, plain, scratch);
  return scratch;
}

void append(const Pass& pass, const AttentionStep& step, int row, int head) {
  float key[kMaxChannels];
  state_of(pass, step, row)
      .append(pass.rows[row]->position, head, with_rope(pass, step, step.keys, row, head, key),
              pass.value(step.values, row) + head * pass.graph.layers[step.layer].attention.head_size);
}

// Counts the traffic of one session's rows. They share one read of the head's slots.
void count_work(const Pass& pass, const AttentionStep& step, int head, int first, int end) {
  const AttentionShape& shape = pass.graph.layers[step.layer].attention;
  AttentionState::VisibleSlots visible;
  for (int row = first; row < end; ++row) {
    visible = state_of(pass, step, row).visible_slots(head, pass.rows[row]->position);
    pass.traffic.cache.operations += std::uint64_t{2} * visible.slots * shape.group() * shape.head_size;
  }
  pass.traffic.cache.bytes += visible.bytes;
}

}  // namespace

AttentionOp::AttentionOp(const Graph& graph, int capacity)
    : partials_(kPartialFloats * sizeof(float)), unfinished_segments_(kMaxSplitTiles) {
  tiles_.reserve(max_tiles(graph, capacity));
}

std::size_t AttentionOp::max_tiles(const Graph& graph, int capacity) {
  int per_row = 0;
  for (const Layer& layer : graph.layers) {
    per_row = std::max(per_row,
                       layer.attention.kv_heads * ((layer.attention.group() + kQueryTile - 1) / kQueryTile));
  }
  return static_cast<std::size_t>(per_row) * capacity;
}

std::size_t AttentionOp::bytes(const Graph& graph, int capacity) {
  return kPartialFloats * sizeof(float) + max_tiles(graph, capacity) * sizeof(Tile);
}

void AttentionOp::list_tiles(const Pass& pass, const AttentionStep& step) {
  const AttentionShape& shape = pass.graph.layers[step.layer].attention;
  tiles_.clear();
  const int group = shape.group();
  tasks_append_ = true;
  for (int first = 0, end = 0; first < pass.row_count(); first = end) {
    while (end < pass.row_count() && pass.rows[end]->states == pass.rows[first]->states) ++end;
    tasks_append_ = tasks_append_ && end - first == 1 && group <= kQueryTile;
    for (int head = 0; head < shape.kv_heads; ++head) {
      count_work(pass, step, head, first, end);
      for (int query = first * group; query < end * group; query += kQueryTile) {
        const int count = std::min(kQueryTile, end * group - query);
        const int segments =
            state_of(pass, step, first).segments(head, pass.rows[(query + count - 1) / group]->position);
        tiles_.push_back({query, count, head, segments, 0, 0});
      }
    }
  }
}

int AttentionOp::list_tasks(const Pass& pass, const AttentionShape& shape) {
  const auto tiles = static_cast<int>(tiles_.size());
  int segments = 0;
  std::size_t floats = 0;
  for (Tile& tile : tiles_) {
    segments += tile.segments;
    tile.partials = floats;
    floats +=
        static_cast<std::size_t>(tile.segments) * tile.count * kernels::partial_floats(channels_of(shape));
  }
  const int target_tasks = kTasksPerThread * pass.threads;
  const bool split = pass.threads > 1 && segments > tiles && tiles < std::min(target_tasks, kMaxSplitTiles) &&
                     floats <= kPartialFloats;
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

void AttentionOp::run(const Pass& pass, const AttentionStep& step) {
  const AttentionShape& shape = pass.graph.layers[step.layer].attention;
  list_tiles(pass, step);
  // When decoding, only one task reads each new slot, so that task also writes it, which saves a barrier.
  if (!tasks_append_) {
    pass.for_each_row([&](int row, int /*worker*/) {
      for (int head = 0; head < shape.kv_heads; ++head) append(pass, step, row, head);
    });
  }
  pass.workers.parallel_for(list_tasks(pass, shape), pass.threads,
                            [&](int task, int /*worker*/) { run_task(pass, step, task); });
}

void AttentionOp::run_task(const Pass& pass, const AttentionStep& step, int task) {
  const AttentionShape& shape = pass.graph.layers[step.layer].attention;
  const bool split = segments_per_task_ > 0;
  const auto index =
      split ? std::ranges::upper_bound(tiles_, task, {}, &Tile::first_task) - tiles_.begin() - 1 : task;
  const Tile tile = tiles_[index];
  const int first = split ? (task - tile.first_task) * segments_per_task_ : 0;
  const int end = split ? std::min(first + segments_per_task_, tile.segments) : tile.segments;
  const int group = shape.group();
  const auto row_of = [&](int query) { return (tile.first_query + query) / group; };
  const auto head_of = [&](int query) { return tile.head * group + (tile.first_query + query) % group; };
  AttentionState& state = state_of(pass, step, row_of(0));
  if (tasks_append_ && end == tile.segments) append(pass, step, row_of(0), tile.head);

  Queries queries;
  int visible_segments[kQueryTile];
  queries.count = tile.count;
  queries.head = tile.head;
  for (int query = 0; query < tile.count; ++query) {
    float scratch[kMaxChannels];
    queries.positions[query] = pass.rows[row_of(query)]->position;
    state.set_query(queries, query,
                    with_rope(pass, step, step.queries, row_of(query), head_of(query), scratch),
                    pass.angles_of(row_of(query)));
    if (end == tile.segments) state.record_query(queries, query, head_of(query) % group);
    visible_segments[query] = state.segments(tile.head, queries.positions[query]);
  }

  const int channels = channels_of(shape);
  const auto stride = static_cast<std::size_t>(kernels::partial_floats(channels));
  alignas(64) float local_partials[2][kQueryTile * kernels::partial_floats(kMaxChannels)];
  const auto results_of = [&](int segment) {
    return split ? partials_.as<float>() + tile.partials + segment * tile.count * stride
                 : local_partials[segment == 0 ? 0 : 1];
  };
  const auto merge = [&](int segment) {
    for (int query = 0; query < tile.count; ++query) {
      if (segment == 0 || segment >= visible_segments[query]) continue;
      pass.path.floats->merge_partials(results_of(segment) + query * stride, channels,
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
                 pass.value(step.output, row_of(query)) + head_of(query) * shape.head_size);
  }
}

}  // namespace kinglet::graph
