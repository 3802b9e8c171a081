// `kinglet convert-adapter`: converts a PEFT folder to a Kinglet adapter file, or back.
#include "adapter/formats/peft_config.h"
#include "base/error.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/commands/outputs.h"
#include "tools/cli/models/adapter_base.h"
#include "tools/cli/report.h"

namespace kinglet::cli {

int run_convert_adapter(const Arguments& arguments) {
  namespace fs = std::filesystem;
  const std::string& source = arguments.adapters.paths.front();
  require_adapter_path(source);
  std::vector<fs::path> inputs = adapter_inputs(source);
  inputs.emplace_back(arguments.model.name);
  refuse_to_replace(inputs, "inputs", arguments.output);
  const Model model = open_model(arguments.model);
  const Adapter adapter = unwrap(Adapter::open(model, source));
  note_other_base_model(source, model, arguments.model.name);
  const bool to_peft = !fs::is_directory(source);
  const fs::path output = arguments.output;
  unwrap(to_peft ? adapter.export_peft(output) : adapter.save(output));
  Report()
      .add("path", arguments.output)
      .add("format", to_peft ? "peft" : "kinglet")
      .add("bytes", fs::file_size(to_peft ? output / adapter::kPeftWeights : output))
      .print(arguments.json);
  return 0;
}

}  // namespace kinglet::cli
