#include "tools/cli/trained_output.h"

#include "base/error.h"
#include "format/hub_file.h"
#include "tools/cli/terminal/console.h"

namespace kinglet::cli {
namespace {

constexpr int kNotImprovedStatus = 3;

}  // namespace

std::string fallback_path(const std::string& output) {
  std::string path = output + ".new";
  for (int number = 2; format::entry_exists(path); ++number) path = fmt::format("{}.new{}", output, number);
  return path;
}

std::string not_replaced_message(const std::string& output, const std::string& path) {
  return fmt::format("{} is unchanged, and this run's result is in {}", output, path);
}

int training_exit_status(const std::string& output, const std::string& path, bool improved,
                         const char* advice) {
  if (improved && path == output) return 0;
  const std::string location =
      path == output ? "The result is in " + path : not_replaced_message(output, path);
  print_error(improved ? fmt::format("an earlier run on this data did better. {}.", location)
                       : fmt::format("the held-out loss did not improve. {}. {}.", location, advice));
  return kNotImprovedStatus;
}

}  // namespace kinglet::cli
