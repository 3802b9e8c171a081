// `kinglet energy`: measures or estimates joules per token, across models, bit widths and thread counts.
#include "base/error.h"
#include "base/file.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/commands/outputs.h"
#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"
#include "tools/eval/energy_survey.h"

namespace kinglet::cli {
namespace {

// One request per model, bit width and thread count. --bits does not apply to a packed file.
std::vector<ModelRequest> requests_of(const Arguments& arguments) {
  std::vector<ModelRequest> requests;
  for (const std::string& name : arguments.models) {
    std::vector<std::optional<std::string>> bit_widths(arguments.bit_widths.begin(),
                                                       arguments.bit_widths.end());
    if (!source_folder(name, Needs::kEverything) || bit_widths.empty()) bit_widths = {std::nullopt};
    for (const std::optional<std::string>& bits : bit_widths) {
      for (const int threads : arguments.thread_counts.empty() ? std::vector{0} : arguments.thread_counts) {
        ModelRequest& request = requests.emplace_back(arguments.model);
        request.name = name;
        request.bits = bits;
        request.options.threads = threads;
      }
    }
  }
  return requests;
}

}  // namespace

int run_energy(const Arguments& arguments) {
  check_outputs(arguments, {arguments.plot_file}, arguments.model.profile);
  eval::EnergySurvey survey = {device::choose_meter(arguments.meter, arguments.sysfs)};
  const std::vector<ModelRequest> requests = requests_of(arguments);
  // Pack every model first: packing between two measurements would heat the device.
  for (const ModelRequest& request : requests) open_model(request);
  for (const ModelRequest& request : requests) {
    const Model model = open_model(request);
    const CatchInterrupts interrupt_guard;
    ProgressBar bar(fmt::format("Measuring {} of {}", survey.rows.size() + 1, requests.size()));
    EnergyOptions options = arguments.energy;
    options.progress = bar.callback();
    survey.add(request.name, model, options);
  }
  print(arguments.json ? eval::json_of(survey) : eval::table_of(survey));
  if (arguments.plot_file) write_file(*arguments.plot_file, eval::svg_of(survey), AtomicFile::Readers::kAny);
  return 0;
}

}  // namespace kinglet::cli
