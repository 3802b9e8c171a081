// LFM3: LFM2's convolutions between sliding-window and full attention, with a gate for each head and a norm
// after each block as well as before.
#include "models/architectures.h"
#include "models/lfm2.h"

namespace kinglet::models {

graph::Graph build_lfm3(const Config& given) {
  const Config config = given.with_defaults(
      R"({"max_position_embeddings": 128000, "num_key_value_heads": 4, "head_dim": 128, "norm_eps": 1e-5,
          "tie_word_embeddings": true, "conv_L_cache": 7, "rope_parameters": {
            "sliding_attention": {"rope_theta": 1e4},
            "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.5}}})");
  Decoder decoder(config, {.epsilon_key = "norm_eps", .final_norm = "model.embedding_norm"});
  const int local_rope = decoder.add_rope(rope_of_layer_type(config, "sliding_attention", 1e6));
  const int global_rope = decoder.add_rope(rope_of_layer_type(config, "full_attention", 1e6));
  const std::vector<std::string> types = decoder.layer_types({"conv", "sliding_attention", "full_attention"});
  const bool bias = config.flag("attention_bias", false);
  const auto add_block = [&](const char* post_norm, graph::ValueId output) {
    decoder.add_residual(config.flag("use_sandwich_norm", true) ? decoder.norm(post_norm, output) : output);
  };
  while (decoder.next_layer()) {
    const int layer = decoder.layer();
    const bool is_full = types.empty() ? layer % 4 == 2 : types[layer] == "full_attention";
    const bool is_sliding = types.empty() ? layer % 4 == 0 && layer > 0 : types[layer] == "sliding_attention";
    const graph::ValueId input = decoder.norm("operator_norm");
    const Decoder::Attention attention = {
        .rope = is_sliding ? local_rope : global_rope,
        .window = is_sliding ? config.count("sliding_window", INT_MAX, 256) : 0,
        .input_bias = bias,
        .output_bias = bias,
        .query_norm = "q_norm",
        .key_norm = "k_norm",
        .head_gate = config.flag("use_attention_gate", true) ? "g_proj" : nullptr};
    add_block("post_operator_norm", is_full || is_sliding ? decoder.attention(input, attention)
                                                          : lfm_convolution(decoder, config, input));
    add_block("post_ffn_norm", lfm_mlp(decoder, decoder.norm("ffn_norm"),
                                       config.count("intermediate_size", kernels::kMaxColumns)));
  }
  return decoder.finish();
}

}  // namespace kinglet::models
