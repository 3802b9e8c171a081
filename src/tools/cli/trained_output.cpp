#include "tools/cli/trained_output.h"

#include "base/error.h"
#include "format/hub_file.h"
#include "tools/cli/terminal/console.h"

namespace kinglet::cli {
namespace {

constexpr int kNoBetterStatus = 3;

}  // namespace

std::string spare_path(const std::string& output) {
  std::string path = output + ".new";
  for (int number = 2; format::is_listed(path); ++number) path = fmt::format("{}.new{}", output, number);
  return path;
}

std::string why_not_replaced(const std::string& output, const std::string& path) {
  return fmt::format("{} is unchanged, and this run's result is in {}", output, path);
}

int conclude_training(const std::string& output, const std::string& path, bool improved, const char* advice) {
  if (improved && path == output) return 0;
  const std::string place = path == output ? "The result is in " + path : why_not_replaced(output, path);
  print_error(improved ? fmt::format("an earlier run on this data did better. {}.", place)
                       : fmt::format("the held-out loss did not improve. {}. {}.", place, advice));
  return kNoBetterStatus;
}

}  // namespace kinglet::cli
