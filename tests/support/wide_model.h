// A random model whose KV cache takes 2 kB a token, so that its pages outweigh all else in a small budget.
#pragma once

#include "kinglet/model.h"

namespace kinglet::testing {

constexpr int kWideContext = 512;

Model open_wide_model(const ModelOptions& options = {.threads = 1});
// The memory budget in which one KV cache holds exactly `tokens` uncompressed.
std::uint64_t memory_for(const Model& model, int tokens);

}  // namespace kinglet::testing
