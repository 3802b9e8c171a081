// Granite 4.0's dense models: Llama with a fused gate and up projection, and with constant multipliers on the
// embedding, the attention scores, each block's output and the logits. The "h" models have Mamba-2 layers,
// and are refused.
#include "graph/ops/scale.h"
#include "graph/ops/silu.h"
#include "graph/ops/swiglu.h"
#include "models/architectures.h"
#include "models/decoder.h"

namespace kinglet::models {

graph::Graph build_granite(const Config& given) {
  const Config config = given.with_defaults(R"({"num_local_experts": 8, "shared_intermediate_size": 1024})");
  const auto multiplier = [&](const char* key) { return static_cast<float>(config.positive(key, 1)); };
  Decoder decoder(config, {.logit_scale = 1 / multiplier("logits_scaling")});
  if (decoder.layer_types({"attention", "full_attention"}).empty())
    config.refuse("layer_types", "that makes every layer Mamba-2, which is not supported");
  if (!config.is_zero("num_local_experts")) config.refuse("num_local_experts", "experts are not supported");
  if (&decoder.activation("hidden_act") != &graph::ops::kSilu)
    config.refuse("hidden_act", "Granite has only silu");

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
    add_scaled(decoder.attention(decoder.norm("input_layernorm"), attention));
    const graph::ValueId input = decoder.norm("post_attention_layernorm");
    const graph::ValueId fused = decoder.linear(decoder.scoped("shared_mlp.input_linear"), input, 2 * inner);
    const graph::ValueId gated = decoder.add(graph::ops::kSwiGlu, {fused});
    add_scaled(decoder.linear(decoder.scoped("shared_mlp.output_linear"), gated, decoder.width(input)));
  }
  return decoder.finish();
}

}  // namespace kinglet::models
