// Helpers for tests of chats and sessions: running replies, saving to memory, and reading budget errors.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "support/models.h"

namespace kinglet::testing {

using Tokens = std::vector<Token>;

inline const ReplyOptions kBrief = {.temperature = 0, .max_tokens = 6};

inline std::vector<std::shared_ptr<const CachePolicy>> compressing_policies() {
  return {CachePolicy::tiered(), CachePolicy::merge(), CachePolicy::window()};
}

inline Tokens copy_of(std::span<const Token> tokens) { return {tokens.begin(), tokens.end()}; }
inline std::vector<Message> messages_of(const Chat& chat) {
  return {chat.messages().begin(), chat.messages().end()};
}

// Runs a reply to its end.
inline Tokens tokens_of(Result<Reply> started) {
  Reply reply = unwrap(std::move(started));
  drain(reply);
  unwrap(reply.status());
  return copy_of(reply.tokens());
}

inline int compression_events(Result<Reply> started) {
  Reply reply = unwrap(std::move(started));
  int count = 0;
  while (const std::optional<Event> event = reply.next())
    count += event->kind == Event::Kind::kCompressed ? 1 : 0;
  return count;
}

// Numbered words of a few tokens each.
inline std::string words(int count, int first = 0) {
  std::string text;
  for (int index = first; index < first + count; ++index) text += fmt::format("w{} ", index);
  return text;
}

template <class Saved>
std::string saved(Saved& source) {
  std::string state;
  unwrap(source.save([&](std::span<const std::byte> bytes) {
    state.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return true;
  }));
  return state;
}

// Restores from reads of an odd size, which align with no section.
template <class Saved>
Result<Restored> restore(Saved& target, std::string_view state) {
  return target.restore([&](std::span<std::byte> buffer) {
    const std::size_t count =
        state.copy(reinterpret_cast<char*>(buffer.data()), std::min<std::size_t>(buffer.size(), 997));
    state.remove_prefix(count);
    return count;
  });
}

// The required budget that a kOutOfBudget error names.
template <class T>
std::uint64_t required_budget(const Result<T>& refusal) {
  constexpr std::string_view kLead = "takes a budget of ";
  EXPECT_TRUE(fails(refusal, ErrorCode::kOutOfBudget, kLead));
  if (refusal) return 0;
  std::string number = refusal.error().message().substr(refusal.error().message().find(kLead) + kLead.size());
  std::erase(number, ',');
  return std::stoull(number);
}

inline std::uint64_t min_cache(const Model& model, SessionOptions options = {}) {
  options.cache_budget = 1;
  return required_budget(Session::create(model, options));
}

}  // namespace kinglet::testing
