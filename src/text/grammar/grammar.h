// The grammar for constrained decoding: JSON schemas and tools compiled to rules that refer to each other by
// index. docs/reference/json-schema.md lists the supported schemas. Where a schema allows more than the rules
// do, the rest is never generated.
#pragma once

#include <climits>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "kinglet/types.h"
#include "text/grammar/number_range.h"

namespace kinglet::text::grammar {

using RuleId = int;
constexpr RuleId kNoRule = -1;
constexpr int kUnsatisfiable = kMaxJsonDepth + 1;  // the min_depth of a rule that nothing matches
constexpr int kMaxAlternatives = 256;
constexpr int kMaxKeyWindow = 64;
constexpr std::size_t kMaxSchemaBytes = 1'000'000;

constexpr std::string_view kNoParameters = R"({"type": "object", "properties": {}})";
constexpr std::string_view kCallOpener = "<tool_call>";
constexpr std::string_view kCallCloser = "</tool_call>";

struct Literal {
  std::string text;  // serialized as JSON
  int index = 0;     // for a key: its position in the schema's properties

  auto operator<=>(const Literal&) const = default;
};

struct Rule {
  enum class Kind : std::uint8_t { kChoice, kLiterals, kString, kNumber, kArray, kObject };

  RuleId item(int index) const { return index < std::ssize(parts) ? parts[index] : rest; }

  Kind kind = Kind::kChoice;
  // A choice's alternatives (never choices themselves), an array's prefixItems, or an object's values.
  std::vector<RuleId> parts{};
  RuleId rest = kNoRule;             // an array's later items, or the values of an object with free keys
  RuleId key = kNoRule;              // the rule for those free keys
  std::vector<Literal> literals{};   // sorted: the enum's values, or an object's keys
  std::vector<int> next_required{};  // [parts + 1]: the first required key from this one on, or the end
  int key_window = 1;                // keys less than this far apart in the schema may come in either order
  int min_count = 0;                 // items or characters
  int max_count = INT_MAX;
  int range = 0;                   // into Grammar::ranges
  int min_depth = kUnsatisfiable;  // the fewest levels of nesting that a value needs
};

struct Grammar {
  std::vector<Rule> rules;
  std::vector<NumberRange> ranges;
  RuleId answer = kNoRule;
  RuleId call = kNoRule;      // {"name": ..., "arguments": ...}, between kCallOpener and kCallCloser
  bool allows_prose = false;  // any text without kCallOpener, before any calls
  bool has_one_call = false;  // the reply ends with its first call
};

// An empty `schema` allows free text. Fails, naming the keyword, on anything that it cannot enforce.
// A `tool_name` requires exactly one call, of that tool.
Grammar compile(std::string_view schema, std::span<const Tool> tools, ToolChoice choice,
                std::string_view tool_name = {});

}  // namespace kinglet::text::grammar
