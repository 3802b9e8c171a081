// Ministral 3: Llama with YaRN, and queries that grow with their position.
#include "models/architectures.h"
#include "models/decoder.h"

namespace kinglet::models {

graph::Graph build_ministral3(const Config& given) {
  const Config config = given.with_defaults(
      R"({"max_position_embeddings": 262144, "num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5,
          "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1,
                              "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1}})");
  if (config.has("sliding_window"))
    config.refuse("sliding_window", "Ministral 3 attends to its whole context");
  Decoder decoder(config);
  const Rope rope = default_rope(config, 1e4);
  const bool is_scaled = !rope.settings.equals("llama_4_scaling_beta", "0");
  const Decoder::Attention attention = {
      .rope = decoder.add_rope(rope),
      .position_scale = is_scaled ? static_cast<float>(rope.settings.positive("llama_4_scaling_beta")) : 0,
      .position_interval = rope.settings.count("original_max_position_embeddings", INT_MAX)};
  while (decoder.next_layer()) decoder.llama_layer(attention);
  return decoder.finish();
}

}  // namespace kinglet::models
