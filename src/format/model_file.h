// The sections of a packed model. docs/file-format.md describes them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "format/container.h"
#include "tensor/matrix.h"

namespace kinglet::format {

constexpr FileKind kModelFile = {1, 1, "model"};
constexpr std::string_view kTokenizerSection = "tokenizer";

// Where a model came from, for its card. Nothing that runs it reads this.
struct History {
  struct Step {
    std::string command;               // "pack" or "distill"
    std::vector<std::string> options;  // as the command takes them, with capitals for the user's own files
  };

  std::string source;  // these three are empty if unknown
  std::string revision;
  std::string licence;
  std::vector<Step> steps;
  double source_bits = 0;  // for each weight, if the source was quantized already
};

// All but the tokenizer and the graph's numbers.
struct ModelDescription {
  std::string config;  // the source's config.json
  std::string bits;
  std::string checkpoint;
  std::vector<Token> end_tokens;
  std::map<std::string, std::string> special_tokens;
  std::optional<std::string> chat_template;
  History history{};
  std::vector<float> score{};  // a classifier's head, for the last token's final state
  SamplingOptions sampling{};
  std::optional<double>
      kl{};  // from the source, on held-out text. Its value does not change the file's size.
};

void write_description(ContainerWriter& writer, const ModelDescription& description);
bool is_of_description(std::string_view section);
std::uint64_t description_bytes(const ModelDescription& description);  // what it adds to a file
ModelDescription read_description(const Container& file);

// A model that has ever been given the user's data or adapter is private.
AtomicFile::Readers readers_of(const ModelDescription& description);

// For a file that goes with a model: refuses one whose description names another "checkpoint".
void require_checkpoint(const Container& file, const Json& description, const std::string& checkpoint);

// A weight's own section has the name that the checkpoint gave it, and a matrix's has its width as the tag.
std::string multiplier_section(const std::string& leader);
std::string key_profile_section(int layer);

// These check sizes, and touch none of the numbers.
const float* read_floats(const Container& file, const std::string& section, std::size_t count);
tensor::Matrix read_matrix(const Container& file, const std::string& name, const std::string& leader,
                           int rows, int columns);

}  // namespace kinglet::format
