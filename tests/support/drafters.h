// The random drafters of tests/data/drafters, in the makers' formats, and their small target models.
#pragma once

#include "support/models.h"

namespace kinglet::testing {

// `name` is "assistant" or "dense_assistant", for Gemma 4, or "mtp", for Qwen3.5.
const ModelCopy& drafter_target(const std::string& name);
std::filesystem::path drafter_folder(const std::string& name);

struct DraftedModel {
  Model model;  // with fixed pass costs
  SharedDraft draft;
  std::filesystem::path draft_path;
};

// The files are written once per test program.
DraftedModel open_with_drafter(const std::string& name, const std::string& bits,
                               const ModelOptions& options = {});

}  // namespace kinglet::testing
