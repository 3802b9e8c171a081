#include <algorithm>

#include "base/error.h"
#include "base/json_value.h"
#include "text/chat/call_text.h"
#include "text/grammar/matcher.h"
#include "text/grammar/notation/writer.h"

namespace kinglet::text {
namespace {

using grammar::json_string;
using grammar::Notation;

std::string_view as_json_word(std::string_view word) {
  if (word == "None") return "null";
  if (word == "True") return "true";
  return word == "False" ? "false" : word;
}

// An XML parameter does not show its type: 7 may be a number or a string.
struct XmlParameter {
  std::string key;                    // as JSON, with its colon
  std::vector<std::string> readings;  // as JSON, the string last
  std::size_t chosen = 0;
};

// Takes the first readings that fit the schema, by backtracking. The limit is for a schema whose
// alternatives make that exponential.
std::string choose_readings(std::span<XmlParameter> parameters, const Tool& tool) {
  const std::size_t max_restarts = 1000 + parameters.size();
  const std::string_view schema = tool.parameters.empty() ? grammar::kNoParameters : tool.parameters;
  const grammar::Grammar rules = grammar::compile(schema, {}, ToolChoice::kAuto);
  for (std::size_t restarts = 0; restarts < max_restarts; ++restarts) {
    grammar::Matcher matcher(rules);
    std::string json = "{";
    matcher.accept(json);
    std::size_t at = 0;
    for (; at < parameters.size(); ++at) {
      const XmlParameter& parameter = parameters[at];
      const std::string piece =
          parameter.key + parameter.readings[parameter.chosen] + (at + 1 < parameters.size() ? ',' : '}');
      if (!matcher.accept(piece)) break;
      json += piece;
    }
    if (at == parameters.size()) return at == 0 ? "{}" : json;
    for (; ++parameters[at].chosen == parameters[at].readings.size(); --at) {
      parameters[at].chosen = 0;
      if (at == 0) fail(ErrorCode::kInternal, "the arguments of {} do not fit its schema", tool.name);
    }
  }
  fail(ErrorCode::kTooLarge, "the arguments of {} have too many readings", tool.name);
}

class CallReader {
 public:
  CallReader(std::string_view text, const grammar::CallFormat& format, std::span<const Tool> tools)
      : rest_(text), format_(format), tools_(tools) {}

  std::vector<ToolCall> read() {
    std::vector<ToolCall> calls;
    while (!rest_.empty()) {
      skip(format_.is_list ? (calls.empty() ? "[" : ",") : (calls.empty() ? "" : format_.opener));
      skip(format_.before_name);
      ToolCall& call = calls.emplace_back();
      call.name = take(rest_.find_first_not_of(grammar::kToolNameBytes));
      skip(format_.after_name);
      call.arguments = format_.notation == Notation::kXml ? read_parameters(call.name) : read_brackets();
      skip(format_.after_arguments);
      if (format_.is_list && rest_.starts_with(']')) break;
      if (!format_.is_list) skip(format_.closer);
    }
    return calls;
  }

 private:
  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_until(std::string_view end) {
    const std::string_view taken = take(rest_.find(end));
    take(end.size());
    return taken;
  }

  void skip_whitespace() { take(rest_.find_first_not_of(kWhitespace)); }

  // Skips `syntax`, whatever whitespace is in and around it.
  void skip(std::string_view syntax) {
    skip_whitespace();
    for (const char byte : syntax) {
      if (is_blank({&byte, 1})) continue;
      take(1);
      skip_whitespace();
    }
  }

  std::string read_key() {
    const grammar::KeyDelimiters key = grammar::key_delimiters(format_.notation);
    take(key.open.size());
    return json_string(take_until(key.close)) + ':';
  }

  // A string with escapes, in either quote.
  std::string read_quoted() {
    const std::string_view quote = take(1);
    std::string json = "\"";
    for (std::string_view byte = take(1); !byte.empty() && byte != quote; byte = take(1)) {
      if (byte == "\\") {
        byte = take(1);
        json.append(byte == "'" ? "" : "\\").append(byte);
      } else if (byte.find_first_of("\"\t\r\n") == 0) {
        json.append(json_string(byte), 1, 2);
      } else {
        json += byte;
      }
    }
    return json + '"';
  }

  std::string read_scalar() {
    if (!format_.quote.empty() && rest_.starts_with(format_.quote)) {
      take(format_.quote.size());
      return json_string(take_until(format_.quote));
    }
    if (rest_[0] == '"' || rest_[0] == '\'') return read_quoted();
    return std::string(as_json_word(take(rest_.find_first_of(",)]} \t\n", 1))));
  }

  // Arguments in JSON, Python or Gemma's notation, which differ only in their keys and scalars.
  std::string read_brackets() {
    const std::string_view start = rest_;
    const char opens_bare_keys = format_.notation == Notation::kGemma ? '{' : '(';
    std::string json;
    std::string open;
    for (bool is_key_next = false; !rest_.empty() && (json.empty() || !open.empty());) {
      const char byte = rest_[0];
      if (is_blank({&byte, 1})) {
        take(1);
      } else if (!open.empty() && (byte == ')' || byte == ']' || byte == '}')) {
        json += take(1) == "]" ? ']' : '}';
        open.pop_back();
        is_key_next = false;
      } else if (std::exchange(is_key_next, false)) {
        json += read_key();
      } else if (std::string_view("([{,:").find(byte) != std::string_view::npos) {
        json += take(1) == "(" ? '{' : byte;
        if (byte != ',' && byte != ':') open += byte;
        is_key_next = byte != ':' && open.ends_with(opens_bare_keys);
      } else {
        json += read_scalar();
      }
    }
    return format_.notation == Notation::kJson ? std::string(start.substr(0, start.size() - rest_.size()))
                                               : json;
  }

  std::string read_parameters(const std::string& name) {
    std::vector<XmlParameter> parameters;
    for (take(1); !rest_.empty() && rest_[0] != '/'; take(grammar::kXmlNextTag.size())) {
      XmlParameter& parameter = parameters.emplace_back(XmlParameter{read_key(), {}});
      const std::string_view text = take_until(grammar::kXmlValueEnd);
      const auto parsed = if_succeeds([&] { return parse_json(as_json_word(text), name); });
      if (parsed && !parsed->is_string()) parameter.readings.emplace_back(as_json_word(text));
      parameter.readings.push_back(json_string(text));
    }
    take(1);
    const auto tool = std::ranges::find(tools_, name, &Tool::name);
    if (tool == tools_.end()) fail(ErrorCode::kInternal, "the reply calls an unknown tool");
    return choose_readings(parameters, *tool);
  }

  std::string_view rest_;
  const grammar::CallFormat& format_;
  std::span<const Tool> tools_;
};

}  // namespace

std::vector<ToolCall> read_calls(std::string_view text, const grammar::CallFormat& format,
                                 std::span<const Tool> tools) {
  return CallReader(text, format, tools).read();
}

}  // namespace kinglet::text
