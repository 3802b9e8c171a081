// Qwen3.5. Three layers in four are gated delta nets. The others have gated attention, with RoPE on a quarter
// of each head. Its multimodal RoPE gives text the same position on all axes, so it is the ordinary one here.
#include "graph/ops/concatenate.h"
#include "graph/ops/multiply.h"
#include "graph/ops/recurrence.h"
#include "graph/ops/rms_norm.h"
#include "graph/ops/sigmoid.h"
#include "graph/ops/silu.h"
#include "models/architectures.h"
#include "models/decoder.h"
#include "models/drafters.h"

namespace kinglet::models {
namespace {

graph::ValueId gated_delta_net(Decoder& decoder, const Config& config, graph::ValueId input) {
  namespace ops = graph::ops;
  constexpr int kMaxHeads = 128;
  const graph::RecurrentShape shape = decoder.graph().layers.back().recurrent = {
      .heads = config.count("linear_num_value_heads", kMaxHeads, 32),
      .key_heads = config.count("linear_num_key_heads", kMaxHeads, 16),
      .key_size = config.count("linear_key_head_dim", ops::kMaxRecurrentKeySize, 128),
      .value_size = config.count("linear_value_head_dim", kernels::kMaxColumns / kMaxHeads, 128),
      .is_delta = true};
  if (shape.heads % shape.key_heads != 0)
    config.fail_field("linear_num_key_heads", "a divisor of linear_num_value_heads");
  const auto project = [&](const char* name, int rows) {
    return decoder.linear(decoder.scoped("linear_attn.in_proj_") + name, input, rows);
  };
  const graph::ValueId mixed = project("qkv", shape.channels());
  const graph::ValueId gate = project("z", shape.values());
  const graph::ValueId beta = project("b", shape.heads);
  const graph::ValueId decay = decoder.decay_and_time_step("linear_attn.", project("a", shape.heads)).first;
  const graph::ValueId heads =
      decoder.add(ops::kRecurrence, {mixed, decay, decoder.add(ops::kSigmoid, {beta})},
                  decoder.convolution("linear_attn.conv1d", shape.channels(),
                                      config.count("linear_conv_kernel_dim", kMaxTaps, 4), false));
  // This is the one norm whose weights have no offset.
  const graph::ValueId normalized =
      decoder.add(ops::kRmsNorm, {heads},
                  {.weight = decoder.vector("linear_attn.norm.weight", shape.value_size),
                   .constant = static_cast<float>(config.positive("rms_norm_eps", 1e-6))});
  const graph::ValueId gated = decoder.add(ops::kMultiply, {normalized, decoder.add(ops::kSilu, {gate})});
  return decoder.linear(decoder.scoped("linear_attn.out_proj"), gated, decoder.width(input));
}

constexpr const char* kQwen35Defaults =
    R"({"max_position_embeddings": 32768, "num_key_value_heads": 4, "head_dim": 256, "partial_rotary_factor": 0.25})";

Decoder::Attention gated_attention(Decoder& decoder, const Config& config) {
  Rope rope = default_rope(config, 1e4);
  rope.may_be_partial = true;
  const bool bias = config.flag("attention_bias", false);
  return {.rope = decoder.add_rope(rope),
          .input_bias = bias,
          .output_bias = bias,
          .query_norm = "q_norm",
          .key_norm = "k_norm",
          .has_query_gate = true};
}

}  // namespace

graph::Graph build_qwen3_5(const Config& given) {
  const Config config = given.with_defaults(kQwen35Defaults);
  Decoder decoder(config, {.norm_offset = 1});
  if (&decoder.activation("hidden_act") != &graph::ops::kSilu)
    config.refuse("hidden_act", "this architecture has only silu");
  const Decoder::Attention attention = gated_attention(decoder, config);
  const std::vector<std::string> types = decoder.layer_types({"linear_attention", "full_attention"});
  const int interval = config.count("full_attention_interval", INT_MAX, 4);
  while (decoder.next_layer()) {
    const bool attends =
        types.empty() ? (decoder.layer() + 1) % interval == 0 : types[decoder.layer()] == "full_attention";
    const graph::ValueId input = decoder.norm("input_layernorm");
    decoder.add_residual(attends ? decoder.attention(input, attention)
                                 : gated_delta_net(decoder, config, input));
    decoder.add_residual(
        decoder.gated_mlp(decoder.norm("post_attention_layernorm"), {.activation = graph::ops::kSilu}));
  }
  return decoder.finish();
}

// The multi-token prediction (MTP) layer: one more attention layer, before the model's own LM head.
DrafterGraph build_qwen3_5_mtp(const Config& given, const graph::Graph& target) {
  const Config config = given.with_defaults(kQwen35Defaults);
  const int hidden = config.count("hidden_size", kernels::kMaxColumns);
  Decoder decoder(config, {.final_norm = "mtp.norm", .layers = "mtp.layers", .norm_offset = 1}, target,
                  hidden);
  const graph::ValueId inputs = decoder.add(
      graph::ops::kConcatenate, {decoder.norm("mtp.pre_fc_norm_embedding", DrafterGraph::kEmbedding),
                                 decoder.norm("mtp.pre_fc_norm_hidden", DrafterGraph::kState)});
  decoder.set_residual(decoder.linear("mtp.fc", inputs, hidden));
  decoder.next_layer();
  decoder.llama_layer(gated_attention(decoder, config));
  decoder.end_layer();
  const graph::ValueId output = decoder.final_norm();
  return {decoder.finish({output}), output, output};
}

}  // namespace kinglet::models
