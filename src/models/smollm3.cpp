// SmolLM3 is Llama with no RoPE in every fourth layer.
#include "models/architectures.h"
#include "models/decoder.h"

namespace kinglet::models {

graph::Graph build_smollm3(const Config& given) {
  const Config config = given.with_defaults(
      R"({"max_position_embeddings": 32768, "num_key_value_heads": 4, "tie_word_embeddings": true})");
  Decoder decoder(config);
  decoder.refuse_sliding_window();
  const int rope = decoder.add_rope(default_rope(config, 2e6));
  const std::vector<double> uses_rope = config.numbers("no_rope_layers");  // despite its name, 1 is for RoPE
  if (config.has("no_rope_layers") && std::ssize(uses_rope) < decoder.layer_count())
    config.fail_field("no_rope_layers", "a 0 or a 1 for each layer");
  const int interval = config.count("no_rope_layer_interval", INT_MAX, 4);
  const bool bias = config.flag("attention_bias", false);
  while (decoder.next_layer()) {
    const bool has_rope =
        uses_rope.empty() ? (decoder.layer() + 1) % interval != 0 : uses_rope[decoder.layer()] != 0;
    decoder.llama_layer({.rope = has_rope ? rope : graph::kNone, .input_bias = bias, .output_bias = bias},
                        config.flag("mlp_bias", false));
  }
  return decoder.finish();
}

}  // namespace kinglet::models
