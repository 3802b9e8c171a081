// The grammar for constrained decoding: JSON schemas, tools, regular expressions and GBNF, compiled to rules
// that refer to each other by index. docs/reference/json-schema.md lists the supported schemas. Where a
// schema allows more than the rules do, the rest is never generated.
#pragma once

#include <bitset>
#include <climits>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "kinglet/types.h"
#include "text/grammar/call_format.h"
#include "text/grammar/number_range.h"
#include "text/grammar/pattern/automaton.h"

namespace kinglet::text::grammar {

using RuleId = int;
constexpr RuleId kNoRule = -1;
constexpr int kUnsatisfiable = kMaxJsonDepth + 1;  // the min_depth of a rule that nothing matches
constexpr int kMaxAlternatives = 256;
constexpr int kMaxCallDepth = 200;  // of a GBNF grammar's rules
constexpr int kMaxKeyWindow = 64;
constexpr int kMaxUniqueItems = 256;
constexpr std::size_t kMaxSchemaBytes = 1'000'000;

constexpr std::string_view kNoParameters = R"({"type": "object", "properties": {}})";
constexpr std::string_view kToolNameBytes =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";

// A plain character ends no string in any notation, and is no control character or line break.
inline bool is_plain(char32_t code) {
  return code >= ' ' &&
         std::u32string_view(U"\"\\>']\x7F\x85\u2028\u2029").find(code) == std::u32string_view::npos;
}

struct Literal {
  std::string text;  // serialized, as JSON unless translated
  int index = 0;     // among the schema's properties or values. A value's spellings share one.

  auto operator<=>(const Literal&) const = default;
};

struct Rule {
  enum class Kind : std::uint8_t { kChoice, kLiterals, kString, kNumber, kArray, kObject, kSequence, kText };
  // What a string holds: kPython has escapes, kRaw has none, and kName has only kToolNameBytes.
  enum class Text : std::uint8_t { kJson, kPython, kRaw, kName };

  struct FreeKeys {
    RuleId key;
    RuleId value;
  };

  RuleId item(int index) const { return index < std::ssize(parts) ? parts[index] : rest; }

  Kind kind = Kind::kChoice;
  // A choice's alternatives (never choices themselves), an array's prefixItems, an object's values,
  // or a sequence's parts.
  std::vector<RuleId> parts{};
  RuleId rest = kNoRule;              // an array's later items
  std::vector<FreeKeys> free_keys{};  // of an object that lists none
  std::vector<Literal> literals{};    // sorted: the enum's values, or an object's keys
  std::vector<int> next_required{};   // [parts + 1]: the first required key from this one on, or the end
  int key_window = 1;                 // keys less than this far apart in the schema may come in either order
  int min_count = 0;                  // items, characters or keys
  int max_count = INT_MAX;
  int range = 0;       // into Grammar::ranges
  int automaton = -1;  // into Grammar::automata, if a string has one
  bool is_unique =
      false;  // an array's items differ. They are all literals, integers or strings with an automaton.
  int min_depth = kUnsatisfiable;  // the fewest levels of nesting that a value needs

  // For notations other than JSON.
  Text text = Text::kJson;
  bool has_colons = true;            // if not, each key includes what follows it
  bool has_commas = true;            // if not, the object has no whitespace either
  std::string_view brackets = "{}";  // an object's
  std::string_view until{};  // ends a string that is not kJson, whose opening quote is a separate rule

  // A kText rule is an automaton that may call others, and its max_count bounds their nesting. A grammar that
  // has one has no other kind.
  std::bitset<256> first_bytes{};
};

struct Grammar {
  bool is_text() const { return answer != kNoRule && rules[answer].kind == Rule::Kind::kText; }

  std::vector<Rule> rules;
  std::vector<NumberRange> ranges;
  std::vector<Automaton> automata;
  StepBudget budget;
  RuleId answer = kNoRule;
  const CallFormat* format = &kDefaultCallFormat;
  RuleId call = kNoRule;        // what is between the format's opener and closer
  bool allows_prose = false;    // any text without that opener, before any calls
  bool ends_at_closer = false;  // no second opener may follow
};

// An empty `schema` allows free text. Fails, naming the keyword, on anything that it cannot enforce.
// A `tool_name` requires exactly one call, of that tool.
Grammar compile(std::string_view schema, std::span<const Tool> tools, ToolChoice choice,
                std::string_view tool_name = {}, const CallFormat& format = kDefaultCallFormat);
// The whole reply must match. docs/reference/grammars.md has both notations.
Grammar compile_regex(std::string_view pattern);
Grammar compile_gbnf(std::string_view text);

}  // namespace kinglet::text::grammar
