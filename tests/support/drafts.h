// Shared drafts for the small random models, and drafters whose guesses a test decides.
#pragma once

#include <functional>

#include "runtime/engine.h"
#include "support/models.h"
#include "train/tasks/draft/reply_dataset.h"

namespace kinglet::testing {

runtime::Engine& engine_of(const Model& model);
// Its sessions' choices do not depend on the clock.
Model open_unclocked(const std::string& name, const std::string& bits, const ModelOptions& options = {});

// At least `tokens` more of them.
void record_replies(const Model& model, train::ReplyDataset& replies, std::uint64_t tokens);
// Untrained, so only its pointer guesses well.
void write_draft(const Model& model, int shared_layers, const std::filesystem::path& path);
// Made once in each test program.
std::filesystem::path draft_path(const std::string& name, int shared_layers = 1);
SharedDraft open_draft(const Model& model, const std::string& name, int shared_layers = 1);

using GuessFunction = std::function<std::optional<Drafter::Guess>(const Drafter::Request&)>;
std::shared_ptr<Drafter> drafter_from(GuessFunction guess);
// It knows `text`, a prompt and its reply, but is wrong about every token whose place `period` divides.
std::shared_ptr<Drafter> oracle_drafter(std::vector<Token> text, int period);

}  // namespace kinglet::testing
