// Small types that the other headers share.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace kinglet {

using Token = std::int32_t;

struct Message {
  std::string role;     // "system", "user", "assistant" or "tool"
  std::string content;  // UTF-8, and always plain text: it cannot spell a control token

  bool operator==(const Message&) const = default;
};

// A long call reports the share that it has done, from 0 to 1, on the calling thread. Returning false ends
// the call with ErrorCode::kCancelled.
using Progress = std::function<bool(double done)>;

inline namespace literals {

constexpr std::uint64_t operator""_MB(unsigned long long megabytes) { return megabytes * 1'000'000; }

}  // namespace literals

}  // namespace kinglet
