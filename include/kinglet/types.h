// Small types that the other headers share.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace kinglet {

using Token = std::int32_t;

// A function of the app's that the model may ask it to run.
struct Tool {
  std::string name;
  std::string description{};
  std::string parameters{};  // the JSON schema of an object; empty: it takes none

  bool operator==(const Tool&) const = default;
};

struct ToolCall {
  std::string name;
  std::string arguments;  // a JSON object
  std::string id{};       // for Message::tool_call_id. Each call that a reply makes has one.

  bool operator==(const ToolCall&) const = default;
};

enum class ToolChoice : int { kAuto = 0, kNone = 1, kRequired = 2 };

struct Message {
  std::string role;     // "system", "user", "assistant" or "tool". "developer" counts as "system".
  std::string content;  // UTF-8, and always plain text: never parsed for control tokens
  // These two are for assistant messages. One "tool" message for each call must come next.
  std::string thinking{};
  std::vector<ToolCall> tool_calls{};
  // For a "tool" message: the id of the call that it answers. Results without one answer the remaining calls
  // in order.
  std::string tool_call_id{};

  bool operator==(const Message&) const = default;
};

// How the next token is picked. The steps apply in transformers' order: the penalties, temperature, top-k,
// top-p, min-p. These defaults apply where neither the app nor the model sets a value.
struct Sampling {
  float temperature = 0.6F;      // 0: greedy decoding
  int top_k = 40;                // 0: off
  float top_p = 0.95F;           // 1: off
  float min_p = 0;               // 0: off
  float repetition_penalty = 1;  // scales the logit of each token in the window; 1: off
  int repetition_window = 0;     // how many recent tokens, prompt included; 0: the whole context
  // From -2 to 2, as in OpenAI's API. Both are subtracted from the logits of the reply's own tokens.
  float presence_penalty = 0;   // once
  float frequency_penalty = 0;  // for each occurrence

  bool operator==(const Sampling&) const = default;
};

// The same fields, each of which may be left unset.
struct SamplingOptions {
  std::optional<float> temperature{};
  std::optional<int> top_k{};
  std::optional<float> top_p{};
  std::optional<float> min_p{};
  std::optional<float> repetition_penalty{};
  std::optional<int> repetition_window{};
  std::optional<float> presence_penalty{};
  std::optional<float> frequency_penalty{};

  bool operator==(const SamplingOptions&) const = default;
};

// A long call reports its progress, from 0 to 1, on the calling thread. Returning false ends the call with
// ErrorCode::kCancelled.
using Progress = std::function<bool(double done)>;

inline namespace literals {

constexpr std::uint64_t operator""_MB(unsigned long long megabytes) { return megabytes * 1'000'000; }

}  // namespace literals

}  // namespace kinglet
