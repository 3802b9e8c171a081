#include "tools/cli/data/json_lines.h"

#include "base/error.h"
#include "base/json_value.h"
#include "base/split.h"

namespace kinglet::cli {
namespace {

// Removes the parser's "line 1" from errors, since it would contradict the line number in `name`.
Json parse_line(std::string_view line, const std::string& name) {
  try {
    return parse_json(line, name);
  } catch (const Failure& failure) {
    constexpr std::string_view kParserLinePrefix = "line 1, ";
    std::string message = failure.what();
    if (const std::size_t at = message.find(kParserLinePrefix, name.size()); at != std::string::npos)
      message.erase(at, kParserLinePrefix.size());
    throw Failure(failure.code(), message);
  }
}

}  // namespace

void for_each_json_line(std::string_view text, const std::string& path,
                        FunctionRef<void(const Json& record, const std::string& name)> visit) {
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = take_until(text, '\n');
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    const std::string name = fmt::format("{}: line {}", path, number);
    visit(parse_line(line, name), name);
  }
}

}  // namespace kinglet::cli
