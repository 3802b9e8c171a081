#include "format/sampling_defaults.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/json_value.h"
#include "base/sampling_options.h"
#include "format/gguf/file.h"
#include "format/hub_file.h"

namespace kinglet::format {
namespace {

void read_option(const std::string& file, const OptionSpec& option, const Json& value,
                 std::optional<float>& target) {
  if (!value.is_number() || !(std::abs(value.get<double>()) <= std::numeric_limits<float>::max()) ||
      !option.allows(value.get<float>()))
    fail_field(file, option.name, fmt::format("a number from {} to {}", option.min, option.max), value);
  target = value.get<float>();
}

// vLLM and llama.cpp write -1 for no limit.
void read_option(const std::string& file, const OptionSpec& option, const Json& value,
                 std::optional<int>& target) {
  if (!value.is_number() || value.get<double>() != std::floor(value.get<double>()))
    fail_field(file, option.name, "a whole number", value);
  target = static_cast<int>(std::clamp<double>(value.get<double>(), 0, std::numeric_limits<int>::max()));
}

}  // namespace

SamplingOptions read_sampling(const Json& fields, const std::string& file) {
  SamplingOptions options;
  for_each_sampling_option(
      [&](const OptionSpec& option, auto& target) {
        if (const Json& value = field(fields, option.name); !value.is_null())
          read_option(file, option, value, target);
      },
      options);
  return options;
}

Json sampling_to_json(const SamplingOptions& options) {
  Json fields = Json::object();
  for_each_sampling_option(
      [&](const OptionSpec& option, const auto& value) {
        if (value) fields[option.name] = *value;
      },
      options);
  return fields;
}

// Without do_sample, transformers decodes greedily. But that is only its own default, and most files that
// lack the key say nothing of sampling at all, so it does not count as the model's setting.
SamplingOptions read_generation_config(const Json& fields, const std::string& file) {
  SamplingOptions options = read_sampling(fields, file);
  const Json& do_sample = field(fields, "do_sample");
  if (do_sample.is_null()) return options;
  if (!flag_or(file, "do_sample", do_sample, false)) {
    options.temperature = 0;
    return options;
  }
  // save_pretrained leaves out each value that equals transformers' default.
  return with_defaults(options, SamplingOptions{.temperature = 1, .top_k = 50, .top_p = 1});
}

SamplingOptions read_sampling(const gguf::File& file) {
  Json fields = Json::object();
  for (const auto& [key, name] : {std::pair("temp", "temperature"),
                                  {"top_k", "top_k"},
                                  {"top_p", "top_p"},
                                  {"min_p", "min_p"},
                                  {"penalty_repeat", "repetition_penalty"},
                                  {"penalty_last_n", "repetition_window"},
                                  {"penalty_present", "presence_penalty"},
                                  {"penalty_freq", "frequency_penalty"}})
    fields[name] = file[fmt::format("general.sampling.{}", key)];
  // In llama.cpp, any temperature below 0 is greedy too, and an empty window switches the penalties off.
  if (fields["temperature"].is_number() && fields["temperature"] < 0) fields["temperature"] = 0;
  if (fields["repetition_window"] == 0) {
    for (const char* name : {"repetition_penalty", "presence_penalty", "frequency_penalty"})
      fields.erase(name);
  }
  return read_sampling(fields, file.name());
}

}  // namespace kinglet::format
