#include "cache/rig.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "cache/kv/position_map.h"
#include "graph/ops/rope.h"
#include "graph/pass.h"
#include "quantize/calibration/smoothing.h"

namespace kinglet::testing {
namespace {

// Approximately normal noise, from a generator that is far quicker to seed than the standard library's.
std::vector<float> noise(int count, std::uint64_t seed) {
  std::vector<float> values(count);
  for (float& value : values) {
    std::uint64_t bits = seed += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    const std::uint64_t sum = (bits >> 48) + (bits >> 32 & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits & 0xFFFF);
    value = (static_cast<float>(sum) / 65536 - 2) * std::sqrt(3.0F);
  }
  return values;
}

std::uint64_t seed_of(int token, int head, int part) {
  return (static_cast<std::uint64_t>(token) << 16 | head << 8 | part) * 0xD6E8FEB86659FD93;
}

graph::Graph one_layer(const RigShape& shape) {
  graph::Graph graph;
  graph.trained_context = shape.trained_context;
  graph.ops = {{.type = &graph::ops::kEmbedding},
               {.type = &graph::ops::kRope, .rope = 0},
               {.type = &graph::ops::kAttention, .inputs = {1, 1, 0}}};
  graph.layers = {{0,
                   2,
                   {shape.key_heads * shape.group, shape.key_heads, shape.head_size,
                    1 / std::sqrt(static_cast<float>(shape.head_size))}}};
  graph.ropes.resize(1);
  for (int pair = 0; pair < shape.head_size / 2; ++pair)
    graph.ropes[0].push_back(
        std::pow(1e6F, -2.0F * static_cast<float>(pair) / static_cast<float>(shape.head_size)));
  return graph;
}

void append(std::vector<float>& to, const std::vector<float>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

std::vector<int> iota_tokens(int count) {
  std::vector<int> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 1);
  return tokens;
}

Rig::Rig(const kernels::Kernels& path, const RigShape& shape, std::shared_ptr<const CachePolicy> policy)
    : path_(path), shape_(shape), graph_(one_layer(shape)), workers_(shape.threads) {
  const std::size_t width = static_cast<std::size_t>(shape.key_heads) * shape.head_size;
  quantize::Samples queries{width * shape.group, {}};
  quantize::Samples keys{width, {}};
  quantize::Samples values{width, {}};
  std::vector<int> positions(128);
  std::iota(positions.begin(), positions.end(), 0);
  lookup_distance_ = 60;
  for (const int position : positions) {
    for (int head = 0; head < shape.key_heads; ++head) {
      const int query_token = head == shape.retrieval_head && position >= lookup_distance_
                                  ? kLookup + position - lookup_distance_
                                  : position;
      append(keys.values, with_rope(key(position, head), position));
      append(values.values, value(position, head));
      for (int member = 0; member < shape.group; ++member)
        append(queries.values, with_rope(query(query_token, head, member), position));
    }
  }
  const std::vector<double> output_squares(queries.width, 1);
  quantize::AttentionProfiler profiler(graph_, 0, keys, values, positions);
  profiler.add_reader(queries, output_squares);
  profile_ = profiler.profile(path);
  profiles_[0] = profile_.data();
  config_ = {&path, &graph_, profiles_, &workers_, std::move(policy), shape.context};
}

std::unique_ptr<cache::Cache> Rig::make(std::uint64_t bytes) const {
  return cache::make_cache(config_, std::min(bytes, config_.max_bytes()));
}

std::uint64_t Rig::bytes_for(int tokens) const {
  cache::CacheConfig config = config_;
  config.context = tokens;
  return config.max_bytes();
}

std::vector<float> Rig::with_rope(std::vector<float> vector, int position) const {
  const int half = shape_.head_size / 2;
  for (int pair = 0; pair < half; ++pair) {
    const double angle = double{graph_.ropes[0][pair]} * position;
    const double first = vector[pair];
    const double second = vector[half + pair];
    vector[pair] = static_cast<float>(first * std::cos(angle) - second * std::sin(angle));
    vector[half + pair] = static_cast<float>(second * std::cos(angle) + first * std::sin(angle));
  }
  return vector;
}

std::vector<float> Rig::key(int token, int head) const {
  std::vector<float> key = noise(shape_.head_size, seed_of(token % kSameKey, head, 0));
  key[shape_.head_size * 3 / 8] += shape_.key_bias;
  return key;
}

std::vector<float> Rig::value(int token, int head) const {
  std::vector<float> value = noise(shape_.head_size, seed_of(token, head, 1));
  value[0] += token >= kLargeValue ? 100 : 2;
  return value;
}

std::vector<float> Rig::query(int token, int head, int member) const {
  const bool is_lookup = token >= kLookup && token < kSameKey;
  std::vector<float> query =
      is_lookup ? with_rope(noise(shape_.head_size, seed_of(token - kLookup, head, 0)), -lookup_distance_)
                : noise(shape_.head_size, seed_of(token, head, 2 + member));
  for (float& channel : query) channel *= is_lookup ? 3 : 1.5F;
  return query;
}

std::vector<float> Rig::attend(graph::AttentionState& state, int token, int position,
                               bool needs_output) const {
  std::vector<float> angles(shape_.head_size);
  graph::write_angles(graph_, position, angles.data());
  const int channels = graph::channels_of(graph_.layers[0].attention);
  const std::size_t stride = kernels::partial_floats(channels);
  std::vector<float> out(static_cast<std::size_t>(shape_.key_heads) * shape_.group * shape_.head_size);
  const auto queries = std::make_unique_for_overwrite<graph::Queries>();
  for (int head = 0; head < shape_.key_heads; ++head) {
    queries->head = head;
    queries->count = shape_.group;
    for (int member = 0; member < shape_.group; ++member) {
      queries->positions[member] = position;
      state.set_query(*queries, member, with_rope(query(token, head, member), position).data(),
                      angles.data());
      state.record_query(*queries, member, member);
    }
    if (!needs_output) continue;
    std::vector<float> total(shape_.group * stride);
    std::vector<float> next(total.size());
    for (int segment = 0; segment < state.segments(head, position); ++segment) {
      state.attend(*queries, segment, {segment == 0 ? total.data() : next.data(), stride});
      for (int member = 0; segment > 0 && member < shape_.group; ++member)
        path_.floats->merge_partials(&next[member * stride], channels, &total[member * stride]);
    }
    for (int member = 0; member < shape_.group; ++member)
      state.finish(head, &total[member * stride], &out[(head * shape_.group + member) * shape_.head_size]);
  }
  return out;
}

std::vector<float> Rig::feed(cache::Cache& cache, std::span<const int> tokens, int chunk) const {
  auto& state = static_cast<graph::AttentionState&>(*cache.states()[0]);
  const auto length = static_cast<int>(tokens.size());
  std::vector<float> out;
  while (cache.length() < length) {
    const int first = cache.length();
    const int free_slots = cache.make_room();
    if (free_slots < 1) throw std::logic_error("the cache has no room");
    cache.extend(std::min({free_slots, chunk, length - first}));
    for (int position = first; position < cache.length(); ++position) {
      for (int head = 0; head < shape_.key_heads; ++head)
        state.append(position, head, with_rope(key(tokens[position], head), position).data(),
                     value(tokens[position], head).data());
      const bool is_last = position + 1 == length;
      if (is_last || cache::is_sampled(position)) out = attend(state, tokens[position], position, is_last);
    }
  }
  return out;
}

std::vector<float> Rig::expected(std::span<const int> tokens, FunctionRef<int(int)> distance) const {
  const auto length = static_cast<int>(tokens.size());
  std::vector<float> out;
  for (int head = 0; head < shape_.key_heads; ++head) {
    for (int member = 0; member < shape_.group; ++member) {
      const std::vector<float> last_query = query(tokens.back(), head, member);
      std::vector<double> scores(length, -1e30);
      for (int position = 0; position < length; ++position) {
        const int back = distance ? distance(position) : length - 1 - position;
        if (back < 0) continue;
        const std::vector<float> rotated_key = with_rope(key(tokens[position], head), -back);
        scores[position] =
            graph_.layers[0].attention.scale *
            std::inner_product(rotated_key.begin(), rotated_key.end(), last_query.begin(), 0.0);
      }
      const double top = std::ranges::max(scores);
      double total = 0;
      for (double& score : scores) total += score = std::exp(score - top);
      std::vector<float> sum(shape_.head_size);
      for (int position = 0; position < length; ++position) {
        const std::vector<float> slot_value = value(tokens[position], head);
        for (int channel = 0; channel < shape_.head_size; ++channel)
          sum[channel] += static_cast<float>(scores[position] / total) * slot_value[channel];
      }
      append(out, sum);
    }
  }
  return out;
}

}  // namespace kinglet::testing
