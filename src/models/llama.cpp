// Llama 1 to 3, and the models built like them, such as SmolLM2.
#include "models/architectures.h"
#include "models/decoder.h"

namespace kinglet::models {

graph::Graph build_llama(const Config& config) {
  if (config.has("sliding_window") && config.flag("use_sliding_window", true)) {
    config.refuse("sliding_window", "Llama attends to its whole context");
  }
  Decoder decoder(config);
  while (decoder.next_layer()) {
    decoder.attention({.bias = config.flag("attention_bias", false)});
    decoder.gated_mlp({.bias = config.flag("mlp_bias", false)});
  }
  return decoder.finish();
}

}  // namespace kinglet::models
