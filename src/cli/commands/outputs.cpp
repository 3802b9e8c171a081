#include "cli/commands/outputs.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"

namespace kinglet::cli {

void check_outputs(const Arguments& arguments, std::initializer_list<std::optional<std::string>> outputs) {
  std::vector<std::string> taken = arguments.data_files;
  taken.push_back(arguments.model.name);
  if (!arguments.teacher.empty()) taken.push_back(arguments.teacher);
  for (const std::optional<std::string>& input :
       {arguments.reference, arguments.input.file, arguments.exam_file}) {
    if (input) taken.push_back(*input);
  }
  if (arguments.reference_replies && std::ranges::count(outputs, arguments.reference_replies) == 0)
    taken.push_back(*arguments.reference_replies);
  for (const std::optional<std::string>& output : outputs) {
    if (!output) continue;
    std::ignore = AtomicFile(*output);
    for (const std::string& other : taken) {
      if (std::filesystem::weakly_canonical(std::filesystem::absolute(other)) ==
          std::filesystem::weakly_canonical(std::filesystem::absolute(*output)))
        fail(ErrorCode::kInvalidArgument, "{} is named twice, and would be overwritten", *output);
    }
    taken.push_back(*output);
  }
}

}  // namespace kinglet::cli
