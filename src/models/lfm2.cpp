// LFM2. Most of its layers have a short, gated convolution in place of attention.
#include <algorithm>

#include "graph/ops/convolution.h"
#include "graph/ops/silu.h"
#include "models/architectures.h"
#include "models/lfm2.h"

namespace kinglet::models {
namespace {

int mlp_width(const Config& config) {
  const char* const key = config.has("block_ff_dim") ? "block_ff_dim" : "intermediate_size";
  const int given = config.count(key, kernels::kMaxColumns);
  if (!config.flag("block_auto_adjust_ff_dim", true)) return given;
  const int two_thirds = 2 * given / 3;
  const bool is_rounded = config.has("block_ffn_dim_multiplier");
  const double width = two_thirds * config.positive("block_ffn_dim_multiplier", 1);
  const int multiple = is_rounded ? config.count("block_multiple_of", kernels::kMaxColumns, 256) : 1;
  if (width < 1 || width + multiple > kernels::kMaxColumns)
    config.fail_field(key, "a width that can be adjusted");
  return kernels::round_up(static_cast<int>(width), multiple);
}

}  // namespace

graph::ValueId lfm_convolution(Decoder& decoder, const Config& config, graph::ValueId input) {
  const int hidden = decoder.width(input);
  if (3 * hidden > kernels::kMaxColumns) config.refuse("hidden_size", "that is too wide for a convolution");
  const int taps = config.count("conv_L_cache", kMaxTaps, 3);
  const bool bias = config.flag("conv_bias", false);
  const std::string scope = decoder.scoped("conv.");
  const graph::ValueId projected = decoder.linear(scope + "in_proj", input, 3 * hidden, bias);
  const graph::ValueId mixed = decoder.add(graph::ops::kConvolution, {projected},
                                           decoder.convolution("conv.conv", hidden, taps, bias));
  return decoder.linear(scope + "out_proj", mixed, hidden, bias);
}

graph::ValueId lfm_mlp(Decoder& decoder, graph::ValueId input, int width) {
  return decoder.gated_mlp(input, {.activation = graph::ops::kSilu,
                                   .width = width,
                                   .gate = "feed_forward.w1",
                                   .up = "feed_forward.w3",
                                   .down = "feed_forward.w2"});
}

graph::Graph build_lfm2_with(const Config& given, LfmFeedForward feed_forward) {
  const Config config = given.with_defaults(
      R"({"max_position_embeddings": 128000, "num_key_value_heads": 8, "norm_eps": 1e-5, "tie_word_embeddings": true,
          "block_ffn_dim_multiplier": 1})");
  Decoder decoder(config, {.epsilon_key = "norm_eps",
                           .tying_key = config.has("tie_embedding") ? "tie_embedding" : "tie_word_embeddings",
                           .final_norm = "model.embedding_norm"});
  const int rope = decoder.add_rope(default_rope(config, 1e6));
  const std::vector<std::string> types = decoder.layer_types({"conv", "full_attention"});
  const std::vector<double> attention_layers = config.numbers("full_attn_idxs");
  while (decoder.next_layer()) {
    const bool is_listed =
        !config.has("full_attn_idxs") || std::ranges::count(attention_layers, decoder.layer()) > 0;
    const graph::ValueId input = decoder.norm("operator_norm");
    if (types.empty() ? is_listed : types[decoder.layer()] == "full_attention") {
      decoder.add_residual(decoder.attention(
          input,
          {.rope = rope, .query_norm = "q_layernorm", .key_norm = "k_layernorm", .output = "out_proj"}));
    } else {
      decoder.add_residual(lfm_convolution(decoder, config, input));
    }
    decoder.add_residual(feed_forward(decoder, config, decoder.norm("ffn_norm")));
  }
  return decoder.finish();
}

graph::Graph build_lfm2(const Config& given) {
  return build_lfm2_with(given, [](Decoder& decoder, const Config& config, graph::ValueId input) {
    return lfm_mlp(decoder, input, mlp_width(config));
  });
}

}  // namespace kinglet::models
