#include "models/drafters.h"

#include "base/error.h"

namespace kinglet::models {

void require_target_size(std::string_view what, int in_drafter, int in_target) {
  if (in_drafter == in_target) return;
  fail(ErrorCode::kWrongModel, "the drafter is for a model whose {} is {}, but this one's is {}", what,
       in_drafter, in_target);
}

DrafterGraph build_drafter(const Config& config, const graph::Graph& target) {
  const std::string type = config.text("model_type");
  const bool is_assistant = type == "gemma4_assistant";
  if (!is_assistant && type != "qwen3_5" && type != "qwen3_5_text")
    config.refuse("model_type", "a drafter is a gemma4_assistant, or the MTP layer of a qwen3_5");
  const std::string_view architecture = is_assistant ? "gemma4_text" : "qwen3_5_text";
  if (target.architecture != architecture) {
    fail(ErrorCode::kWrongModel, "the drafter is for a {} model, but this one is a {}", architecture,
         target.architecture);
  }
  if (is_assistant) return build_gemma4_assistant(config, target);
  return build_qwen3_5_mtp(type == "qwen3_5" ? config.object("text_config") : config, target);
}

}  // namespace kinglet::models
