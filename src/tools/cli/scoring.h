// What `eval perplexity` and `card` score a model on.
#pragma once

#include "tools/cli/commands/commands.h"
#include "tools/cli/data/training_files.h"

namespace kinglet::cli {

// --reference, in floats.
std::optional<Model> open_reference(const Arguments& arguments);

eval::Perplexity score_text(const Model& model, const std::optional<Model>& reference,
                            const std::string& text, eval::PerplexityOptions options);

// The assistant's replies, in the first `options.windows` chats or parts of long ones.
eval::Perplexity score_chats(const Model& model, const std::optional<Model>& reference,
                             const TrainingData& data, eval::PerplexityOptions options);

}  // namespace kinglet::cli
