#include "cli/report.h"

#include <fmt/ranges.h>

#include "base/json_value.h"
#include "cli/console.h"

namespace kinglet::cli {
namespace {

struct AsJson {
  // A file's name need not be UTF-8.
  std::string operator()(const auto& value) const {
    return Json(value).dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  std::string operator()(std::span<const Token> ids) const {
    return fmt::format("[{}]", fmt::join(ids, ","));
  }
  std::string operator()(std::span<const std::string> texts) const {
    return (*this)(std::vector(texts.begin(), texts.end()));
  }
  std::string operator()(std::span<const ToolCall> calls) const {
    std::vector<std::string> parts(calls.size());
    std::ranges::transform(calls, parts.begin(), json_of);
    return fmt::format("[{}]", fmt::join(parts, ","));
  }
};

struct AsText {
  std::string operator()(bool value) const { return value ? "yes" : "no"; }
  std::string operator()(std::int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return fmt::format("{:.5g}", value); }
  std::string operator()(std::string_view value) const { return std::string(value); }
  std::string operator()(std::span<const Token> ids) const { return fmt::format("{}", fmt::join(ids, " ")); }
  std::string operator()(std::span<const std::string> texts) const {
    return fmt::format("{}", fmt::join(texts, " "));
  }
  std::string operator()(std::span<const ToolCall> calls) const { return AsJson()(calls); }
};

}  // namespace

std::string json_of(const ToolCall& call) {
  return Json{{"name", call.name}, {"arguments", Json::parse(call.arguments)}}.dump();
}

void Report::print(bool json) const {
  std::vector<std::string> parts;
  parts.reserve(fields_.size());
  for (const auto& [name, value] : fields_) {
    parts.push_back(json ? fmt::format("\"{}\":{}", name, std::visit(AsJson(), value))
                         : fmt::format("{:<22}{}", name, std::visit(AsText(), value)));
  }
  cli::print(json ? fmt::format("{{{}}}\n", fmt::join(parts, ","))
                  : fmt::format("{}\n", fmt::join(parts, "\n")));
}

}  // namespace kinglet::cli
