// Small types that the other headers share.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace kinglet {

using Token = std::int32_t;

// A function of the app's that the model may ask it to run.
struct Tool {
  std::string name;
  std::string description{};
  std::string parameters{};  // the JSON schema of an object; empty: it takes none
};

struct ToolCall {
  std::string name;
  std::string arguments;  // a JSON object

  bool operator==(const ToolCall&) const = default;
};

enum class ToolChoice : int { kAuto = 0, kNone = 1, kRequired = 2 };

struct Message {
  std::string role;     // "system", "user", "assistant" or "tool"
  std::string content;  // UTF-8, and always plain text: it cannot spell a control token
  // These two are an assistant's. Each call is answered by one "tool" message, in the same order.
  std::string thinking{};
  std::vector<ToolCall> tool_calls{};

  bool operator==(const Message&) const = default;
};

// A long call reports the share that it has done, from 0 to 1, on the calling thread. Returning false ends
// the call with ErrorCode::kCancelled.
using Progress = std::function<bool(double done)>;

inline namespace literals {

constexpr std::uint64_t operator""_MB(unsigned long long megabytes) { return megabytes * 1'000'000; }

}  // namespace literals

}  // namespace kinglet
