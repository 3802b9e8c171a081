#include "models/decoder.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "kernels/kernels.h"
#include "models/rope.h"

namespace kinglet::models {
namespace {

using graph::kNone;
using graph::OpKind;
using graph::ValueId;
using graph::WeightId;
using kernels::kMaxChannels;
using kernels::kMaxColumns;

constexpr int kMaxLayers = 1024;
constexpr int kMaxVocabulary = 1 << 22;
constexpr int kMaxContext = 1 << 24;  // positions stay exact as floats

graph::AttentionShape attention_shape(const Config& config, int hidden) {
  graph::AttentionShape shape;
  shape.heads = config.count("num_attention_heads", kMaxColumns / kMaxChannels);
  shape.key_heads = config.count("num_key_value_heads", kMaxColumns, shape.heads);
  if (shape.heads % shape.key_heads != 0)
    config.fail_field("num_key_value_heads", "a divisor of num_attention_heads");
  shape.head_size = config.count("head_dim", kMaxColumns, hidden / shape.heads);
  if (shape.head_size == 0 || shape.head_size % 2 != 0 || shape.head_size > kMaxChannels) {
    config.refuse(config.has("head_dim") ? "head_dim" : "num_attention_heads",
                  fmt::format("a head needs an even number of channels up to {}, not {}", kMaxChannels,
                              shape.head_size));
  }
  shape.scale = 1 / std::sqrt(static_cast<float>(shape.head_size));
  return shape;
}

}  // namespace

Decoder::Decoder(const Config& config)
    : config_(config),
      layers_(config.count("num_hidden_layers", kMaxLayers)),
      hidden_(config.count("hidden_size", kMaxColumns)),
      vocabulary_(config.count("vocab_size", kMaxVocabulary)),
      shape_(attention_shape(config, hidden_)) {
  graph_.trained_context = config.count("max_position_embeddings", kMaxContext, 2048);
  graph_.ropes.push_back(rope_frequencies(config, shape_.head_size, graph_.trained_context));
  stream_ = add({.kind = OpKind::kEmbed,
                 .weight = matrix("model.embed_tokens", vocabulary_, hidden_),
                 .width = hidden_});
}

bool Decoder::next_layer() {
  if (!graph_.layers.empty()) graph_.layers.back().output = stream_;
  if (graph_.layer_count() == layers_) return false;
  prefix_ = fmt::format("model.layers.{}.", graph_.layer_count());
  graph_.layers.push_back({.input = stream_, .attention = shape_});
  return true;
}

void Decoder::attention(const Options& options) {
  const ValueId input = norm(prefix_ + "input_layernorm");
  const int width = shape_.heads * shape_.head_size;
  const ValueId queries = linear(prefix_ + "self_attn.q_proj", input, width, options.bias);
  const ValueId keys = linear(prefix_ + "self_attn.k_proj", input, width / shape_.group(), options.bias);
  const ValueId values = linear(prefix_ + "self_attn.v_proj", input, width / shape_.group(), options.bias);
  const ValueId mixed =
      add({.kind = OpKind::kAttention, .inputs = {rope(queries), rope(keys), values}, .width = width});
  stream_ = apply(OpKind::kAdd, stream_, linear(prefix_ + "self_attn.o_proj", mixed, hidden_, options.bias));
}

void Decoder::gated_mlp(const Options& options) {
  const std::string activation = config_.text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config_.refuse("hidden_act", "only silu is supported");
  const int width = config_.count("intermediate_size", kMaxColumns);
  const ValueId input = norm(prefix_ + "post_attention_layernorm");
  const ValueId gate = linear(prefix_ + "mlp.gate_proj", input, width, options.bias);
  const ValueId up = linear(prefix_ + "mlp.up_proj", input, width, options.bias);
  const ValueId gated = apply(OpKind::kMultiply, apply(OpKind::kSilu, gate), up);
  stream_ = apply(OpKind::kAdd, stream_, linear(prefix_ + "mlp.down_proj", gated, hidden_, options.bias));
}

graph::Graph Decoder::finish() {
  const ValueId input = norm("model.norm");
  const WeightId head = config_.flag("tie_word_embeddings", false) ? graph_.embedding()
                                                                   : matrix("lm_head", vocabulary_, hidden_);
  add({.kind = OpKind::kLinear, .inputs = {input, kNone, kNone}, .weight = head, .width = vocabulary_});
  return std::move(graph_);
}

ValueId Decoder::add(graph::Op op) {
  op.output = static_cast<ValueId>(graph_.ops.size());
  graph_.ops.push_back(op);
  return op.output;
}

WeightId Decoder::vector(const std::string& name, int size) {
  graph_.weights.push_back({.name = name, .columns = size});
  return static_cast<WeightId>(graph_.weights.size() - 1);
}

WeightId Decoder::matrix(const std::string& name, int rows, int columns, WeightId leader) {
  const auto id = static_cast<WeightId>(graph_.weights.size());
  graph_.weights.push_back({name + ".weight", rows, columns, leader == kNone ? id : leader});
  return id;
}

ValueId Decoder::norm(const std::string& name) {
  return add({.kind = OpKind::kRmsNorm,
              .inputs = {stream_, kNone, kNone},
              .weight = vector(name + ".weight", hidden_),
              .epsilon = static_cast<float>(config_.positive("rms_norm_eps", 1e-6)),
              .width = hidden_});
}

ValueId Decoder::linear(const std::string& name, ValueId input, int rows, bool bias) {
  const auto first = std::find_if(graph_.ops.begin() + input, graph_.ops.end(), [&](const graph::Op& op) {
    return op.kind == OpKind::kLinear && op.inputs[0] == input;
  });
  const WeightId weight =
      matrix(name, rows, graph_.ops[input].width, first == graph_.ops.end() ? kNone : first->weight);
  return add({.kind = OpKind::kLinear,
              .inputs = {input, kNone, kNone},
              .weight = weight,
              .bias = bias ? vector(name + ".bias", rows) : kNone,
              .width = rows});
}

ValueId Decoder::apply(OpKind kind, ValueId first, ValueId second) {
  return add({.kind = kind, .inputs = {first, second, kNone}, .width = graph_.ops[first].width});
}

ValueId Decoder::rope(ValueId input) {
  return add(
      {.kind = OpKind::kRope, .inputs = {input, kNone, kNone}, .rope = 0, .width = graph_.ops[input].width});
}

}  // namespace kinglet::models
