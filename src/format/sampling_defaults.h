// Reads a model's default sampling options from generation_config.json, GGUF metadata or a packed file.
#pragma once

#include <string>

#include "base/json.h"
#include "kinglet/types.h"

namespace kinglet::format {

namespace gguf {
class File;
}  // namespace gguf

// `fields` has the options under Kinglet's names, which are transformers' too. Errors name `file`.
SamplingOptions read_sampling(const Json& fields, const std::string& file);
Json sampling_to_json(const SamplingOptions& options);  // those that are set

SamplingOptions read_generation_config(const Json& fields, const std::string& file);
SamplingOptions read_sampling(const gguf::File& file);

}  // namespace kinglet::format
