// Qwen3 is Llama with a norm on each query and key head.
#include "models/architectures.h"
#include "models/decoder.h"

namespace kinglet::models {

graph::Graph build_qwen3(const Config& given) {
  const Config config = given.with_defaults(
      R"({"max_position_embeddings": 32768, "num_key_value_heads": 32, "head_dim": 128})");
  Decoder decoder(config);
  decoder.refuse_sliding_window();
  const int rope = decoder.add_rope(default_rope(config, 1e4));
  const bool bias = config.flag("attention_bias", false);
  while (decoder.next_layer())
    decoder.llama_layer({.rope = rope,
                         .input_bias = bias,
                         .output_bias = bias,
                         .query_norm = "q_norm",
                         .key_norm = "k_norm"});
  return decoder.finish();
}

}  // namespace kinglet::models
