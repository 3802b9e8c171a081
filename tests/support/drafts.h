// Speculative decoding helpers: shared drafts for the small random models, and scripted drafters.
#pragma once

#include <functional>

#include "runtime/engine.h"
#include "runtime/sequence.h"
#include "support/models.h"
#include "train/tasks/draft/reply_dataset.h"

namespace kinglet::testing {

runtime::Engine& engine_of(const Model& model);
// Freezes the draft policy's pass costs, so that draft lengths do not depend on timing.
Model open_with_fixed_costs(const std::string& name, const std::string& bits,
                            const ModelOptions& options = {});

// Appends at least `tokens` generated tokens to the dataset.
void record_replies(const Model& model, train::ReplyDataset& replies, std::uint64_t tokens);
// The draft is untrained, so only its pointer (copy) head predicts well.
void write_draft(const Model& model, int shared_layers, const std::filesystem::path& path);
// The draft is written once per test program.
std::filesystem::path draft_path(const std::string& name, int shared_layers = 1);
SharedDraft open_draft(const Model& model, const std::string& name, int shared_layers = 1);

using GuessFunction = std::function<std::optional<Drafter::Guess>(const Drafter::Request&)>;
std::shared_ptr<Drafter> drafter_from(GuessFunction guess);
// Drafts from `text`, a prompt and its reply, but is wrong at every position that is a multiple of `period`.
std::shared_ptr<Drafter> oracle_drafter(std::vector<Token> text, int period);

// The shared draft's likeliest token after the sequence's one pending token and then `drafted`. The sequence
// does not advance.
Drafter::Guess shared_draft_token(runtime::Sequence& sequence, std::span<const Token> drafted = {});

}  // namespace kinglet::testing
