// A command's result: named fields, printed as one JSON object or as one line per field.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "kinglet/types.h"
#include "tools/eval/bootstrap.h"

namespace kinglet::cli {

// A tool call as one line of JSON: its name, arguments and id.
std::string json_of(const ToolCall& call);

class Report {
 public:
  struct Objects {
    std::string json;
  };

  // Takes a bool, a number, a string, or a list of tokens, strings or tool calls.
  template <class T>
  Report& add(const char* name, const T& value) {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      fields_.emplace_back(name, static_cast<std::int64_t>(value));
    } else {
      fields_.emplace_back(name, value);
    }
    return *this;
  }

  // Adds three fields: `name`, and `name` with "_low" and "_high" for the interval's bounds.
  Report& add(const char* name, const eval::Interval& interval);
  Report& add(const char* name, const std::vector<Report>& objects);

  // Strings and lists are held by view, so they must still be alive.
  std::string json() const;
  void print(bool json) const;

 private:
  using Value = std::variant<Objects, bool, std::int64_t, double, std::string_view, std::span<const Token>,
                             std::span<const std::string>, std::span<const ToolCall>>;

  std::vector<std::pair<std::string, Value>> fields_;
};

}  // namespace kinglet::cli
