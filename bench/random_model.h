// Models with real shapes and random weights. Speed does not depend on the values, so nothing is downloaded.
#pragma once

#include <filesystem>
#include <vector>

#include "kinglet/model.h"
#include "tensor/matrix.h"

namespace kinglet::bench {

struct Shape {
  const char* name;
  int hidden;
  int intermediate;
  int layers;
  int heads;
  int key_heads;
  int vocabulary;
  const char* family = R"("model_type": "llama")";  // the other fields of its config.json
  int full_attention_interval = 0;                  // if set, the other layers have a sliding window
};

// SmolLM2's three sizes, and TinyLlama's.
constexpr Shape kShapes[] = {
    {"135M", 576, 1536, 30, 9, 3, 49152},
    {"360M", 960, 2560, 32, 15, 5, 49152},
    {"1.1B", 2048, 5632, 22, 32, 4, 32000},
    {"1.7B", 2048, 8192, 24, 32, 32, 49152},
};

// Other families' published shapes, which only bench_models runs.
constexpr const char* kQwen35 = R"("model_type": "qwen3_5_text", "linear_num_value_heads": 16)";
constexpr const char* kGemma4 = R"("model_type": "gemma4_text",
    "num_kv_shared_layers": 20, "use_double_wide_mlp": true, "final_logit_softcapping": 30)";
constexpr Shape kFamilyShapes[] = {
    {"Qwen3.5-0.8B", 1024, 3584, 24, 8, 2, 248320, kQwen35},
    {"Qwen3.5-2B", 2048, 6144, 24, 8, 2, 248320, kQwen35},
    {"Gemma3-270M", 640, 2048, 18, 4, 1, 262144, R"("model_type": "gemma3_text", "sliding_window": 512)"},
    {"Gemma4-E2B", 1536, 6144, 35, 8, 1, 262144, kGemma4, 5},
    {"LFM2-8B-A1B", 2048, 7168, 24, 32, 8, 65536,
     R"("model_type": "lfm2_moe", "full_attn_idxs": [2, 6, 10, 14, 18, 21])"},
    {"LFM2-350M", 1024, 4608, 16, 16, 8, 65536,
     R"("model_type": "lfm2", "block_auto_adjust_ff_dim": false, "full_attn_idxs": [2, 5, 8, 10, 12, 14])"},
};

// One packed panel of random weights, for a matrix of this shape.
std::vector<std::uint8_t> random_panel(const tensor::Matrix& shape);

// Writes it with the bit widths of `--bits 4`. With `has_scan`, a shape whose head is large enough gets a
// two-stage head.
void write_random_model(const Shape& shape, const std::filesystem::path& path, bool has_scan = false);
// Writes the model to the temporary folder, maps it, and unlinks the file.
Model open_random_model(const Shape& shape, const ModelOptions& options, bool has_scan = false);

}  // namespace kinglet::bench
