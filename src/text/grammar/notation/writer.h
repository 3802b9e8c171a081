// Writes JSON values in a tool-call format's notation. A notation without escapes cannot write a string or
// key that contains its own delimiter, which gives nullopt.
#pragma once

#include <optional>
#include <string>

#include "base/json.h"
#include "text/grammar/call_format.h"

namespace kinglet::text::grammar {

constexpr std::string_view kXmlValueEnd = "\n</parameter>";
constexpr std::string_view kXmlNextTag = "\n<";  // of a parameter, or of the function's end

// What surrounds an argument's name.
struct KeyDelimiters {
  std::string_view open;
  std::string_view close;
};
KeyDelimiters key_delimiters(Notation notation);  // not for kJson

std::optional<std::string> write_key(std::string_view key, Notation notation);  // with its delimiters
std::optional<std::string> write_value(const Json& value, const CallFormat& format);
std::optional<std::string> write_arguments(const Json& object, const CallFormat& format);

std::string json_string(std::string_view text);

}  // namespace kinglet::text::grammar
