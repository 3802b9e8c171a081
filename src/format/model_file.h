// The sections of a packed model. docs/file-format.md describes them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "format/container.h"
#include "tensor/matrix.h"

namespace kinglet::format {

constexpr FileKind kModelFile = {1, 1, "model"};
constexpr std::string_view kTokenizerSection = "tokenizer";

// All but the tokenizer and the numbers.
struct ModelDescription {
  std::string config;  // the source's config.json
  std::string bits;
  std::string checkpoint;
  std::vector<Token> end_tokens;
  std::map<std::string, std::string> special_tokens;
  std::optional<std::string> chat_template;
};

void write_description(ContainerWriter& writer, const ModelDescription& description);
ModelDescription read_description(const Container& file);

// A weight's own section has the name that the checkpoint gave it, and a matrix's has its width as the tag.
std::string multiplier_section(const std::string& leader);
std::string key_profile_section(int layer);

// These check sizes, and touch none of the numbers.
const float* read_floats(const Container& file, const std::string& section, std::size_t count);
tensor::Matrix read_matrix(const Container& file, const std::string& name, const std::string& leader,
                           int rows, int columns);

}  // namespace kinglet::format
