// Granite 4.0: Llama with a fused gate and up projection, and with constant multipliers on the embedding, the
// attention scores, each block's output and the logits. The "h" models have Mamba-2 in most layers, and no
// RoPE.
#include "graph/ops/add.h"
#include "graph/ops/head_scale.h"
#include "graph/ops/multiply.h"
#include "graph/ops/recurrence.h"
#include "graph/ops/scale.h"
#include "graph/ops/silu.h"
#include "models/architectures.h"
#include "models/decoder.h"

namespace kinglet::models {
namespace {

graph::ValueId mamba2(Decoder& decoder, const Config& config, graph::ValueId input) {
  namespace ops = graph::ops;
  if (config.count("mamba_n_groups", INT_MAX, 1) != 1)
    config.refuse("mamba_n_groups", "Granite 4.0 has one group");
  if (config.has("time_step_limit") && !config.equals("time_step_limit", R"([0, {"__float__": "Infinity"}])"))
    config.refuse("time_step_limit", "only time steps without a limit are supported");
  const int inner = decoder.width(input) * config.count("mamba_expand", 16, 2);
  const int heads = config.count("mamba_n_heads", kernels::kMaxColumns, 128);
  if (inner % heads != 0) config.fail_field("mamba_n_heads", "a divisor of mamba_expand times hidden_size");
  const graph::RecurrentShape shape = decoder.graph().layers.back().recurrent = {
      .heads = heads,
      .key_heads = 1,
      .key_size = config.count("mamba_d_state", ops::kMaxRecurrentKeySize, 256),
      .value_size = inner / heads};
  const bool bias = config.flag("mamba_proj_bias", false);

  const graph::ValueId fused =
      decoder.linear(decoder.scoped("mamba.in_proj"), input, inner + shape.channels() + heads, bias);
  const graph::ValueId gate = decoder.slice(fused, 0, inner);
  const graph::ValueId mixed = decoder.slice(fused, inner, shape.channels());
  const auto [decay, time_step] =
      decoder.decay_and_time_step("mamba.", decoder.slice(fused, inner + shape.channels(), heads));
  const graph::ValueId both = decoder.add(
      ops::kRecurrence, {mixed, decay, time_step},
      decoder.convolution("mamba.conv1d", shape.channels(), config.count("mamba_d_conv", kMaxTaps, 4),
                          config.flag("mamba_conv_bias", true)));
  const graph::ValueId skipped = decoder.add(ops::kHeadScale, {decoder.slice(both, inner, inner)},
                                             {.weight = decoder.vector("mamba.D", heads)});
  const graph::ValueId scanned = decoder.add(ops::kAdd, {decoder.slice(both, 0, inner), skipped});
  const graph::ValueId gated = decoder.add(ops::kMultiply, {scanned, decoder.add(ops::kSilu, {gate})});
  return decoder.linear(decoder.scoped("mamba.out_proj"), decoder.norm("mamba.norm", gated),
                        decoder.width(input), bias);
}

}  // namespace

graph::Graph build_granite(const Config& given) {
  const Config config = given.with_defaults(R"({"num_local_experts": 8, "shared_intermediate_size": 1024})");
  const auto multiplier = [&](const char* key) { return static_cast<float>(config.positive(key, 1)); };
  Decoder decoder(config, {.logit_scale = 1 / multiplier("logits_scaling")});
  // transformers 5 renamed both kinds.
  const std::vector<std::string> types =
      decoder.layer_types({"mamba", "linear_attention", "attention", "full_attention"});
  if (types.empty()) config.refuse("layer_types", "at least one layer must attend to the whole context");
  if (!config.equals("num_local_experts", "0"))
    config.refuse("num_local_experts", "experts are not supported");

  decoder.graph().embedding_scale = decoder.graph().peft_prompt_scale = multiplier("embedding_multiplier");
  const bool has_rope = config.text("position_embedding_type", "") == "rope";
  const bool bias = config.flag("attention_bias", false);
  const Decoder::Attention attention = {
      .rope = has_rope ? decoder.add_rope(default_rope(config, 1e4)) : graph::kNone,
      .scale = multiplier("attention_multiplier"),
      .input_bias = bias,
      .output_bias = bias};
  const int inner = config.count("shared_intermediate_size", kernels::kMaxColumns / 2);
  const auto add_scaled = [&](graph::ValueId value) {
    decoder.add_residual(
        decoder.add(graph::ops::kScale, {value}, {.constant = multiplier("residual_multiplier")}));
  };
  while (decoder.next_layer()) {
    const bool attends = types[decoder.layer()] == "attention" || types[decoder.layer()] == "full_attention";
    const graph::ValueId input = decoder.norm("input_layernorm");
    add_scaled(attends ? decoder.attention(input, attention) : mamba2(decoder, config, input));
    add_scaled(decoder.fused_mlp(decoder.norm("post_attention_layernorm"), "shared_mlp.input_linear",
                                 "shared_mlp.output_linear", inner));
  }
  return decoder.finish();
}

}  // namespace kinglet::models
