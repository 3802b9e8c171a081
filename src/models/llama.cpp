// Llama 1 to 3, and the models built like them, such as SmolLM2.
#include "models/architectures.h"
#include "models/decoder.h"

namespace kinglet::models {

graph::Graph build_llama(const Config& config) {
  if (config.has("sliding_window") && config.flag("use_sliding_window", true)) {
    config.refuse("sliding_window", "Llama attends to its whole context");
  }
  Decoder decoder(config);
  const int rope = decoder.add_rope(default_rope(config, 1e4));
  const bool bias = config.flag("attention_bias", false);
  while (decoder.next_layer())
    decoder.llama_layer({.rope = rope, .input_bias = bias, .output_bias = bias},
                        config.flag("mlp_bias", false));
  return decoder.finish();
}

}  // namespace kinglet::models
