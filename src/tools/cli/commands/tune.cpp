// `kinglet tune`: searches for this device's best threads, cores and prefill chunk size, and saves a profile.
#include "base/error.h"
#include "device/meters.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/models/cache_files.h"
#include "tools/cli/report.h"
#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"

namespace kinglet::cli {

int run_tune(const Arguments& arguments) {
  if (arguments.model.profile == "off")
    fail(ErrorCode::kInvalidArgument, "tune needs a file for --profile, not \"off\"");
  const std::string path = arguments.model.profile ? *arguments.model.profile : default_profile().string();
  if (!arguments.model.profile) create_folders(default_profile().parent_path());
  TuneOptions options = arguments.tuning;
  if (options.goal == TuneGoal::kEnergy) {
    const device::MeterChoice choice = device::choose_meter(arguments.meter, arguments.sysfs);
    options.meter = choice.meter;
    if (!choice.meter && arguments.meter != "none") print_note("the energy is modelled: " + choice.why_none);
  }
  ModelRequest request = arguments.model;
  request.profile = "off";
  const Model model = open_model(request);

  const CatchInterrupts interrupt_guard;
  ProgressBar bar("Tuning");
  options.progress = bar.callback();
  const Tuning tuning = unwrap(tune(model, path, options));
  bar.erase();
  Report()
      .add("path", path)
      .add("threads", tuning.threads)
      .add("prompt_threads", tuning.prompt_threads)
      .add("prompt_chunk", tuning.prompt_chunk)
      .add("prefill_tokens_per_s", tuning.prefill_tokens_per_s)
      .add("decode_tokens_per_s", tuning.decode_tokens_per_s)
      .print(arguments.json);
  return 0;
}

}  // namespace kinglet::cli
