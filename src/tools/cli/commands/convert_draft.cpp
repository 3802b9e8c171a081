// `kinglet convert-draft`: converts a drafter that the model's maker ships to a draft's file.
#include "base/error.h"
#include "kinglet/pack.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/commands/outputs.h"
#include "tools/cli/models/pack_cache.h"
#include "tools/cli/report.h"

namespace kinglet::cli {

int run_convert_draft(const Arguments& arguments) {
  const std::string source = arguments.drafter.value_or(arguments.model.name);
  if (!arguments.output.empty()) check_outputs(arguments, {arguments.output});
  const Model model = open_model(arguments.model);
  const std::optional<std::filesystem::path> folder = source_folder(source, Needs::kDrafter);
  if (!folder || !std::filesystem::is_directory(*folder)) {
    fail(ErrorCode::kInvalidArgument,
         "{} holds no drafter. Give --from the folder or hub name of Gemma 4's assistant, or of the Qwen3.5 "
         "model.",
         source);
  }
  const std::string output = draft_output(arguments, model);
  refuse_to_replace(packing_inputs(*folder), "drafter's files", output);
  unwrap(with_redownload_hint(convert_draft(model, *folder, output), source, *folder));
  Report().add("path", output).add("bytes", std::filesystem::file_size(output)).print(arguments.json);
  return 0;
}

}  // namespace kinglet::cli
