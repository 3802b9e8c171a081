// Phi-3, Phi-4 and Phi-4-mini: Llama with fused projections, partial RoPE and LongRoPE.
#include <cmath>

#include "models/architectures.h"
#include "models/decoder.h"

namespace kinglet::models {

graph::Graph build_phi3(const Config& given) {
  const Config config = given.with_defaults(
      R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5})");
  Decoder decoder(config);
  int& context = decoder.graph().trained_context;
  Rope rope = default_rope(config, 1e4);
  rope.may_be_partial = true;
  // The trained context ends at a sliding window that all layers have, so that no earlier token's logits
  // change.
  const int window = config.count("sliding_window", INT_MAX, INT_MAX);
  const int long_context = std::min(context, window);
  if (rope.settings.has("short_factor")) {
    const int original = config.count("original_max_position_embeddings", INT_MAX);
    const double factor = rope.settings.positive("factor", static_cast<double>(context) / original);
    if (original < 2) config.fail_field("original_max_position_embeddings", "at least 2");
    rope.longrope_factor = rope.settings.positive(
        "attention_factor", factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original)));
    context = std::min(context, original);
  }
  context = std::min(context, window);
  const Decoder::Attention attention = {.rope = decoder.add_rope(rope), .fused_input = "qkv_proj"};
  const int inner = config.count("intermediate_size", kernels::kMaxColumns / 2);
  while (decoder.next_layer()) {
    decoder.add_residual(decoder.attention(decoder.norm("input_layernorm"), attention));
    decoder.add_residual(decoder.fused_mlp(decoder.norm("post_attention_layernorm"), "mlp.gate_up_proj",
                                           "mlp.down_proj", inner));
  }
  graph::Graph graph = decoder.finish();
  // As in llama.cpp, a session's context chooses the factors, so that its KV cache stays valid as it grows.
  if (long_context > graph.trained_context && rope.settings.has("long_factor")) {
    graph::Graph variant = graph;
    rope.is_long = true;
    variant.trained_context = long_context;
    variant.ropes = {rope_frequencies(rope, graph.head_size(), long_context).frequencies};
    graph.long_variant = std::make_shared<graph::Graph>(std::move(variant));
  }
  return graph;
}

}  // namespace kinglet::models
