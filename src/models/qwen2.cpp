// Qwen2 and Qwen2.5 are Llama with a bias on queries, keys and values.
#include "models/architectures.h"
#include "models/decoder.h"

namespace kinglet::models {

graph::Graph build_qwen2(const Config& given) {
  const Config config =
      given.with_defaults(R"({"max_position_embeddings": 32768, "num_key_value_heads": 32})");
  Decoder decoder(config);
  decoder.refuse_sliding_window();
  const int rope = decoder.add_rope(default_rope(config, 1e4));
  while (decoder.next_layer()) decoder.llama_layer({.rope = rope, .input_bias = true});
  return decoder.finish();
}

}  // namespace kinglet::models
