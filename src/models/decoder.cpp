#include "models/decoder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "kernels/kernels.h"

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
  shape.kv_heads = config.count("num_key_value_heads", kMaxColumns, shape.heads);
  if (shape.heads % shape.kv_heads != 0)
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

Decoder::Decoder(const Config& config, const Family& family)
    : config_(config),
      family_(family),
      layers_(config.count("num_hidden_layers", kMaxLayers)),
      hidden_(config.count("hidden_size", kMaxColumns)),
      vocabulary_(config.count("vocab_size", kMaxVocabulary)),
      shape_(attention_shape(config, hidden_)) {
  graph_.trained_context = config.count("max_position_embeddings", kMaxContext, 2048);
  if (family.scales_embedding) graph_.embedding_scale = std::sqrt(static_cast<float>(hidden_));
  residual_ = add({.kind = OpKind::kEmbed,
                   .weight = matrix("model.embed_tokens", vocabulary_, hidden_),
                   .width = hidden_});
}

int Decoder::add_rope(const Rope& rope) {
  graph_.ropes.push_back(rope_frequencies(rope, shape_.head_size, graph_.trained_context));
  return static_cast<int>(graph_.ropes.size()) - 1;
}

OpKind Decoder::activation(const std::string& key) const {
  const std::string name = config_.text(key, "silu");
  if (name == "silu" || name == "swish") return OpKind::kSilu;
  if (name != "gelu_pytorch_tanh") config_.refuse(key, "only silu and gelu_pytorch_tanh are supported");
  return OpKind::kGelu;
}

std::vector<std::string> Decoder::layer_types(std::initializer_list<std::string_view> known) const {
  std::vector<std::string> types = config_.texts("layer_types");
  if (config_.has("layer_types") && std::ssize(types) != layers_)
    config_.fail_field("layer_types", "as long as num_hidden_layers");
  for (const std::string& type : types) {
    if (std::ranges::count(known, type) == 0)
      config_.refuse("layer_types", fmt::format("this architecture has only {}", fmt::join(known, " and ")));
  }
  return types;
}

void Decoder::refuse_sliding_window() const {
  if (config_.flag("use_sliding_window", false))
    config_.refuse("use_sliding_window", "this architecture is supported only with full attention");
  layer_types({"full_attention"});
}

bool Decoder::next_layer() {
  if (!graph_.layers.empty()) graph_.layers.back().output = residual_;
  if (graph_.layer_count() == layers_) return false;
  prefix_ = fmt::format("model.layers.{}.", graph_.layer_count());
  graph_.layers.push_back({.input = residual_});
  return true;
}

void Decoder::attention(const Attention& options) {
  graph::AttentionShape& shape = graph_.layers.back().attention = shape_;
  if (options.window < graph_.trained_context) shape.window = options.window;
  if (options.scale > 0) shape.scale = options.scale;
  const ValueId input = norm(prefix_ + options.norm, residual_, hidden_);
  const int width = shape.heads * shape.head_size;
  const std::string scope = prefix_ + "self_attn.";
  const ValueId queries = linear(scope + "q_proj", input, width, options.input_bias);
  const ValueId keys = linear(scope + "k_proj", input, width / shape.group(), options.input_bias);
  const ValueId values = linear(scope + "v_proj", input, width / shape.group(), options.input_bias);
  const ValueId mixed = add({.kind = OpKind::kAttention,
                             .inputs = {norm_and_rope(queries, options.query_norm, options.rope),
                                        norm_and_rope(keys, options.key_norm, options.rope), values},
                             .width = width});
  add_residual(linear(scope + options.output, mixed, hidden_, options.output_bias), options.output_norm);
}

void Decoder::convolution(const Convolution& options) {
  if (3 * hidden_ > kMaxColumns) config_.refuse("hidden_size", "that is too wide for a convolution");
  graph_.layers.back().taps = options.taps;
  const std::string scope = prefix_ + "conv.";
  const ValueId input = norm(prefix_ + options.norm, residual_, hidden_);
  const ValueId mixed =
      add({.kind = OpKind::kConvolution,
           .inputs = {linear(scope + "in_proj", input, 3 * hidden_, options.bias), kNone, kNone},
           .weight = weight(
               {.name = scope + "conv.weight", .columns = options.taps * hidden_, .taps = options.taps}),
           .bias = bias(scope + "conv", hidden_, options.bias),
           .width = hidden_});
  add_residual(linear(scope + "out_proj", mixed, hidden_, options.bias), nullptr);
}

void Decoder::gated_mlp(const Mlp& options) {
  const int width = options.width > 0 ? options.width : config_.count("intermediate_size", kMaxColumns);
  const ValueId input = norm(prefix_ + options.norm, residual_, hidden_);
  const ValueId gate = linear(prefix_ + options.gate, input, width, options.bias);
  const ValueId up = linear(prefix_ + options.up, input, width, options.bias);
  const ValueId gated = apply(OpKind::kMultiply, apply(options.activation, gate), up);
  add_residual(linear(prefix_ + options.down, gated, hidden_, options.bias), options.output_norm);
}

graph::Graph Decoder::finish() {
  if (std::ranges::none_of(graph_.layers, &graph::Layer::is_full_attention))
    config_.refuse("num_hidden_layers", "at least one layer must attend to the whole context");
  const ValueId input = norm(family_.final_norm, residual_, hidden_);
  graph_.is_classifier = config_.is_classifier();
  const bool is_tied = graph_.is_classifier || config_.flag(family_.tying_key, false);
  const WeightId head = is_tied ? graph_.embedding() : matrix("lm_head", vocabulary_, hidden_);
  add({.kind = OpKind::kLinear, .inputs = {input, kNone, kNone}, .weight = head, .width = vocabulary_});
  return std::move(graph_);
}

ValueId Decoder::add(graph::Op op) {
  op.output = static_cast<ValueId>(graph_.ops.size());
  graph_.ops.push_back(op);
  return op.output;
}

WeightId Decoder::weight(graph::WeightSpec spec) {
  graph_.weights.push_back(std::move(spec));
  return static_cast<WeightId>(graph_.weights.size() - 1);
}

WeightId Decoder::matrix(const std::string& name, int rows, int columns, WeightId leader) {
  return weight({name + ".weight", rows, columns,
                 leader == kNone ? static_cast<WeightId>(graph_.weights.size()) : leader});
}

WeightId Decoder::bias(const std::string& name, int size, bool has_bias) {
  return has_bias ? weight({.name = name + ".bias", .columns = size}) : kNone;
}

ValueId Decoder::norm(const std::string& name, ValueId input, int size) {
  return add({.kind = OpKind::kRmsNorm,
              .inputs = {input, kNone, kNone},
              .weight = weight({.name = name + ".weight", .columns = size, .offset = family_.norm_offset}),
              .epsilon = static_cast<float>(config_.positive(family_.epsilon_key, 1e-6)),
              .width = graph_.ops[input].width});
}

ValueId Decoder::linear(const std::string& name, ValueId input, int rows, bool has_bias) {
  const auto first = std::find_if(graph_.ops.begin() + input, graph_.ops.end(), [&](const graph::Op& op) {
    return op.kind == OpKind::kLinear && op.inputs[0] == input;
  });
  return add({.kind = OpKind::kLinear,
              .inputs = {input, kNone, kNone},
              .weight = matrix(name, rows, graph_.ops[input].width,
                               first == graph_.ops.end() ? kNone : first->weight),
              .bias = bias(name, rows, has_bias),
              .width = rows});
}

ValueId Decoder::apply(OpKind kind, ValueId first, ValueId second) {
  return add({.kind = kind, .inputs = {first, second, kNone}, .width = graph_.ops[first].width});
}

ValueId Decoder::norm_and_rope(ValueId heads, const char* head_norm, int rope) {
  if (head_norm != nullptr) heads = norm(prefix_ + "self_attn." + head_norm, heads, shape_.head_size);
  if (rope == kNone) return heads;
  return add({.kind = OpKind::kRope,
              .inputs = {heads, kNone, kNone},
              .rope = rope,
              .width = graph_.ops[heads].width});
}

void Decoder::add_residual(ValueId result, const char* result_norm) {
  if (result_norm != nullptr) result = norm(prefix_ + result_norm, result, hidden_);
  residual_ = apply(OpKind::kAdd, residual_, result);
}

}  // namespace kinglet::models
