// Perplexity scoring on text and on chats, shared by `eval perplexity` and `card`.
#pragma once

#include "tools/cli/commands/commands.h"
#include "tools/cli/data/training_files.h"

namespace kinglet::cli {

// Opens --reference with f32 weights. None if it was not given.
std::optional<Model> open_reference(const Arguments& arguments);

eval::Perplexity score_text(const Model& model, const std::optional<Model>& reference,
                            const std::string& file, const std::string& text,
                            eval::PerplexityOptions options);

// Scores only the assistant's replies, in the first `options.windows` chats or chunks of long chats.
eval::Perplexity score_chats(const Model& model, const std::optional<Model>& reference,
                             const TrainingData& data, eval::PerplexityOptions options);

}  // namespace kinglet::cli
