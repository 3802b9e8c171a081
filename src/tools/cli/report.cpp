#include "tools/cli/report.h"

#include <fmt/ranges.h>

#include "base/json_value.h"
#include "tools/cli/terminal/console.h"

namespace kinglet::cli {
namespace {

struct AsJson {
  // Invalid UTF-8 is replaced, since a file name may contain it.
  std::string operator()(const auto& value) const {
    return Json(value).dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  std::string operator()(const Report::Objects& objects) const { return objects.json; }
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
  std::string operator()(const Report::Objects& objects) const { return objects.json; }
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
  return Json{{"name", call.name}, {"arguments", Json::parse(call.arguments)}, {"id", call.id}}.dump();
}

Report& Report::add(const char* name, const eval::Interval& interval) {
  fields_.emplace_back(name, interval.value);
  fields_.emplace_back(fmt::format("{}_low", name), interval.low);
  fields_.emplace_back(fmt::format("{}_high", name), interval.high);
  return *this;
}

Report& Report::add(const char* name, const std::vector<Report>& objects) {
  std::vector<std::string> parts(objects.size());
  std::ranges::transform(objects, parts.begin(), &Report::json);
  fields_.emplace_back(name, Objects{fmt::format("[{}]", fmt::join(parts, ","))});
  return *this;
}

std::string Report::json() const {
  std::vector<std::string> parts;
  parts.reserve(fields_.size());
  for (const auto& [name, value] : fields_)
    parts.push_back(fmt::format("\"{}\":{}", name, std::visit(AsJson(), value)));
  return fmt::format("{{{}}}", fmt::join(parts, ","));
}

void Report::print(bool json) const {
  if (json) return cli::print(this->json() + "\n");
  std::size_t width = 21;
  for (const auto& field : fields_) width = std::max(width, field.first.size());
  std::string lines;
  for (const auto& [name, value] : fields_)
    lines += fmt::format("{:<{}} {}\n", name, width, std::visit(AsText(), value));
  cli::print(lines);
}

}  // namespace kinglet::cli
