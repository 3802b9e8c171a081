#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <tuple>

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

// LongRoPE has a divisor for each frequency, and so does a GGUF file in place of Llama 3's settings.
void apply_divisors(const Config& rope, const char* key, std::vector<float>& frequencies) {
  const std::vector<double> divisors = rope.numbers(key);
  if (divisors.size() != frequencies.size() || std::ranges::min(divisors) < 1e-20)
    rope.fail_field(key, "a positive number for each pair of rotated channels");
  for (std::size_t pair = 0; pair < divisors.size(); ++pair)
    frequencies[pair] = static_cast<float>(frequencies[pair] / divisors[pair]);
}

// YaRN: pairs that turn more than beta_fast times in the original context stay, those that turn less than
// beta_slow times are divided by `factor`, and those between are blended. Returns the attention factor.
double scale_as_yarn(const Config& rope, double base, int trained_context, std::vector<float>& frequencies) {
  const double context = rope.positive("original_max_position_embeddings", trained_context);
  const double factor = rope.positive("factor", trained_context / context);
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(context / (turns * 2 * std::numbers::pi)) / std::log(base);
  };
  if (base <= 1) rope.fail_field("rope_theta", "above 1");
  double low = pair_that_turns(rope.positive("beta_fast", 32));
  double high = pair_that_turns(rope.positive("beta_slow", 1));
  if (rope.flag("truncate", true)) std::tie(low, high) = std::pair(std::floor(low), std::ceil(high));
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
    const double blend =
        std::clamp((static_cast<double>(pair) - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
    frequencies[pair] = static_cast<float>(frequencies[pair] * (1 - blend + blend / factor));
  }
  const auto magnitude = [&](double scale) { return factor <= 1 ? 1 : 0.1 * scale * std::log(factor) + 1; };
  const auto is_set = [&](const char* key) { return rope.has(key) && !rope.equals(key, "0"); };
  const bool has_both = is_set("mscale") && is_set("mscale_all_dim");
  return rope.positive("attention_factor", has_both ? magnitude(rope.positive("mscale")) /
                                                          magnitude(rope.positive("mscale_all_dim"))
                                                    : magnitude(1));
}

}  // namespace

Rope default_rope(const Config& config, double default_base) {
  if (config.flag("rope_interleaved", false))
    config.refuse("rope_interleaved", "only transformers' order of channels is supported");
  return {config.object(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters"),
          config.positive("rope_theta", default_base), config.positive("partial_rotary_factor", 1)};
}

Rope rope_of_layer_type(const Config& config, const std::string& type, double default_base) {
  return {config.object("rope_parameters").object(type), default_base};
}

RopeFrequencies rope_frequencies(const Rope& source, int head_size, int trained_context) {
  const Config& rope = source.settings;
  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = source.longrope_factor ? "longrope" : rope.text(type_key, "default");
  const double share = rope.positive("partial_rotary_factor", source.partial_factor);
  // The proportional kind rotates the first of the whole head's pairs, and so needs no reordering.
  const bool is_proportional = type == "proportional";
  if (share != 1 && !source.may_be_partial && !is_proportional)
    rope.refuse_value("partial_rotary_factor", share, "this architecture rotates whole heads");
  const auto rotated = static_cast<int>(std::min(share, 2.0) * head_size);
  if (rotated < 2 || rotated > head_size || (rotated % 2 != 0 && !is_proportional))
    rope.refuse_value("partial_rotary_factor", share,
                      "that does not give an even number of a head's channels");

  RopeFrequencies result = {.frequencies = {}, .channels = is_proportional ? head_size : rotated};
  std::vector<float>& frequencies = result.frequencies;
  const auto base = static_cast<float>(rope.positive("rope_theta", source.base));
  for (int channel = 0; channel + 1 < rotated; channel += 2)
    frequencies.push_back(1 /
                          std::pow(base, static_cast<float>(channel) / static_cast<float>(result.channels)));

  if (type == "linear" || is_proportional) {
    const double factor = is_proportional ? rope.positive("factor", 1) : rope.positive("factor");
    for (float& frequency : frequencies) frequency /= static_cast<float>(factor);
  } else if (type == "llama3") {
    scale_as_llama3(rope, trained_context, frequencies);
  } else if (type == "yarn") {
    result.attention_factor = scale_as_yarn(rope, base, trained_context, frequencies);
  } else if (type == "divided") {
    apply_divisors(rope, "divisors", frequencies);
  } else if (source.longrope_factor) {
    apply_divisors(rope, source.is_long ? "long_factor" : "short_factor", frequencies);
    result.attention_factor = *source.longrope_factor;
  } else if (type != "default") {
    rope.refuse(type_key, "only default, linear, llama3, yarn and proportional are supported here");
  }
  frequencies.resize(head_size / 2);
  return result;
}

}  // namespace kinglet::models
