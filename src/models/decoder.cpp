#include "models/decoder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "graph/ops/add.h"
#include "graph/ops/gelu.h"
#include "graph/ops/multiply.h"
#include "graph/ops/rms_norm.h"
#include "graph/ops/rope.h"
#include "graph/ops/silu.h"

namespace kinglet::models {
namespace {

namespace ops = graph::ops;
using graph::kNone;
using graph::ValueId;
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
    : Builder("model.embed_tokens", config.count("vocab_size", kMaxVocabulary),
              config.count("hidden_size", kMaxColumns)),
      config_(config),
      family_(family),
      layers_(config.count("num_hidden_layers", kMaxLayers)),
      shape_(attention_shape(config, graph().hidden_size())) {
  graph().trained_context = config.count("max_position_embeddings", kMaxContext, 2048);
}

int Decoder::add_rope(const Rope& rope) {
  graph().ropes.push_back(rope_frequencies(rope, shape_.head_size, graph().trained_context));
  return static_cast<int>(graph().ropes.size()) - 1;
}

const graph::OpType& Decoder::activation(const std::string& key) const {
  const std::string name = config_.text(key, "silu");
  if (name == "silu" || name == "swish") return ops::kSilu;
  if (name != "gelu_pytorch_tanh") config_.refuse(key, "only silu and gelu_pytorch_tanh are supported");
  return ops::kGelu;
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
  if (layer() >= 0) end_layer();
  if (graph().layer_count() == layers_) return false;
  prefix_ = fmt::format("model.layers.{}.", graph().layer_count());
  begin_layer();
  return true;
}

ValueId Decoder::norm(const std::string& name, ValueId input) {
  if (input == kNone) input = residual_;
  return rms_norm(scoped(name), input, width(input));
}

ValueId Decoder::attention(ValueId input, const Attention& options) {
  graph::AttentionShape& shape = graph().layers.back().attention = shape_;
  if (options.window < graph().trained_context) shape.window = options.window;
  if (options.scale > 0) shape.scale = options.scale;
  const std::string scope = scoped("self_attn.");
  const ValueId queries = linear(scope + "q_proj", input, shape.heads * shape.head_size, options.input_bias);
  const ValueId keys = linear(scope + "k_proj", input, shape.kv_heads * shape.head_size, options.input_bias);
  const ValueId values =
      linear(scope + "v_proj", input, shape.kv_heads * shape.head_size, options.input_bias);
  const ValueId mixed = add(ops::kAttention, {norm_and_rope(queries, options.query_norm, options.rope),
                                              norm_and_rope(keys, options.key_norm, options.rope), values});
  return linear(scope + options.output, mixed, graph().hidden_size(), options.output_bias);
}

ValueId Decoder::gated_mlp(ValueId input, const Mlp& options) {
  const int inner = options.width > 0 ? options.width : config_.count("intermediate_size", kMaxColumns);
  const ValueId gate = linear(scoped(options.gate), input, inner, options.bias);
  const ValueId up = linear(scoped(options.up), input, inner, options.bias);
  const ValueId gated = add(ops::kMultiply, {add(options.activation, {gate}), up});
  return linear(scoped(options.down), gated, graph().hidden_size(), options.bias);
}

void Decoder::add_residual(ValueId value) { residual_ = add(ops::kAdd, {residual_, value}); }

void Decoder::llama_layer(const Attention& options, bool mlp_bias) {
  add_residual(attention(norm("input_layernorm"), options));
  add_residual(gated_mlp(norm("post_attention_layernorm"),
                         {.activation = activation("hidden_act"), .bias = mlp_bias}));
}

graph::Graph Decoder::finish() {
  if (std::ranges::none_of(graph().layers, &graph::Layer::is_full_attention))
    config_.refuse("num_hidden_layers", "at least one layer must attend to the whole context");
  rms_norm(family_.final_norm, residual_, graph().hidden_size());
  graph().is_classifier = config_.is_classifier();
  if (!graph().is_classifier) graph().weights.back().scale = family_.logit_scale;
  return Builder::finish(graph().is_classifier || config_.flag(family_.tying_key, false), "lm_head");
}

ValueId Decoder::rms_norm(const std::string& name, ValueId input, int size) {
  return add(
      ops::kRmsNorm, {input},
      {.weight = add_weight({.name = name + ".weight", .columns = size, .offset = family_.norm_offset}),
       .constant = static_cast<float>(config_.positive(family_.epsilon_key, 1e-6))});
}

ValueId Decoder::norm_and_rope(ValueId heads, const char* head_norm, int rope) {
  if (head_norm != nullptr) heads = rms_norm(scoped("self_attn.") + head_norm, heads, shape_.head_size);
  return rope == kNone ? heads : add(ops::kRope, {heads}, {.rope = rope});
}

}  // namespace kinglet::models
