// A standalone `kinglet energy` for phones, where that command is not built. docs/guides/energy.md has the
// flags.
#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/workers.h"
#include "bench/harness.h"
#include "bench/random_model.h"
#include "tools/eval/energy_survey.h"

namespace kinglet::bench {
namespace {

struct Flags {
  std::vector<std::string> models;
  std::vector<int> thread_counts;
  std::string kernels;
  std::string meter = "auto";
  std::string json_file;
  std::string plot_file;
  EnergyOptions options;
};

Flags read_flags(std::span<char*> arguments) {
  Flags flags;
  for (const std::string_view flag : arguments) {
    const std::string_view value = flag.substr(flag.find('=') + 1);
    if (!flag.starts_with('-')) {
      flags.models.emplace_back(flag);
    } else if (flag.starts_with("--threads=")) {
      flags.thread_counts.push_back(parse_int_flag(flag, 1, kMaxThreads));
    } else if (flag.starts_with("--seconds=")) {
      flags.options.seconds = parse_int_flag(flag, 1, 3600);
    } else if (flag.starts_with("--depth=")) {
      flags.options.depth = parse_int_flag(flag, 0, 1'000'000);
    } else if (flag.starts_with("--kernels=")) {
      flags.kernels = value;
    } else if (flag.starts_with("--meter=")) {
      flags.meter = value;
    } else if (flag.starts_with("--json=") && value.ends_with(".json")) {
      flags.json_file = value;
    } else if (flag.starts_with("--plot=") && value.ends_with(".svg")) {
      flags.plot_file = value;
    } else {
      fail(ErrorCode::kInvalidArgument,
           "cannot use {}: give packed models or 135M, 360M, 1.1B, 1.7B, and --threads=N (repeatable), "
           "--seconds=N, --depth=N, "
           "--kernels=NAME, --meter=auto|battery|rapl|none, --json=FILE.json or --plot=FILE.svg",
           flag);
    }
  }
  if (flags.models.empty()) flags.models = {"135M", "360M"};
  if (flags.thread_counts.empty()) flags.thread_counts = {0};
  return flags;
}

Model open_named(const std::string& name, const ModelOptions& options) {
  const Shape* const shape = std::ranges::find(kShapes, name, &Shape::name);
  return shape != std::end(kShapes) ? open_random_model(*shape, options) : unwrap(Model::open(name, options));
}

void measure(std::span<char*> arguments) {
  const Flags flags = read_flags(arguments);
  eval::EnergySurvey survey = {device::choose_meter(flags.meter, "/sys")};
  for (const std::string& name : flags.models) {
    for (const int threads : flags.thread_counts)
      survey.add(name, open_named(name, {.threads = threads, .kernels = flags.kernels}), flags.options);
  }
  fmt::print("{}", eval::table_of(survey));
  if (!flags.json_file.empty()) write_file(flags.json_file, eval::json_of(survey));
  if (!flags.plot_file.empty()) write_file(flags.plot_file, eval::svg_of(survey));
}

}  // namespace
}  // namespace kinglet::bench

int main(int argc, char** argv) { return kinglet::bench::run_program(argc, argv, kinglet::bench::measure); }
