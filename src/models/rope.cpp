#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace kinglet::models {
namespace {

// Llama 3 scaling: low frequencies are divided by `factor`, high ones stay, and those between are blended.
void scale_as_llama3(const Config& rope, int trained_context, std::vector<float>& frequencies) {
  const double factor = rope.positive("factor");
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  if (high < low) rope.fail_field("high_freq_factor", "at least low_freq_factor");
  const double context = rope.positive("original_max_position_embeddings", trained_context);
  for (float& frequency : frequencies) {
    const double rotations = context * frequency / (2 * std::numbers::pi);
    const double blend = rotations > low ? std::min((rotations - low) / std::max(high - low, 1e-20), 1.0) : 0;
    frequency = static_cast<float>(frequency * (blend + (1 - blend) / factor));
  }
}

// A GGUF file stores Llama 3's scaling as a divisor for each frequency, and not as its settings.
void apply_divisors(const Config& rope, std::vector<float>& frequencies) {
  const std::vector<double> divisors = rope.numbers("divisors");
  if (divisors.size() != frequencies.size() || std::ranges::min(divisors) < 1e-20)
    rope.fail_field("divisors", "a positive number for each pair of a head's channels");
  for (std::size_t pair = 0; pair < divisors.size(); ++pair)
    frequencies[pair] = static_cast<float>(frequencies[pair] / divisors[pair]);
}

void refuse_partial_rotary(const Config& config) {
  if (config.positive("partial_rotary_factor", 1) != 1)
    config.refuse("partial_rotary_factor", "partial RoPE is not supported");
}

}  // namespace

Rope default_rope(const Config& config, double default_base) {
  refuse_partial_rotary(config);
  if (config.flag("rope_interleaved", false))
    config.refuse("rope_interleaved", "only transformers' order of channels is supported");
  return {config.object(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters"),
          config.positive("rope_theta", default_base)};
}

std::vector<float> rope_frequencies(const Rope& source, int head_size, int trained_context) {
  const Config& rope = source.settings;
  refuse_partial_rotary(rope);
  const auto base = static_cast<float>(rope.positive("rope_theta", source.base));
  std::vector<float> frequencies;
  for (int channel = 0; channel < head_size; channel += 2) {
    frequencies.push_back(1 / std::pow(base, static_cast<float>(channel) / static_cast<float>(head_size)));
  }

  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  if (type == "linear") {
    for (float& frequency : frequencies) frequency /= static_cast<float>(rope.positive("factor"));
  } else if (type == "llama3") {
    scale_as_llama3(rope, trained_context, frequencies);
  } else if (type == "divided") {
    apply_divisors(rope, frequencies);
  } else if (type != "default") {
    rope.refuse(type_key, "only default, linear and llama3 are supported");
  }
  return frequencies;
}

}  // namespace kinglet::models
