#include "runtime/tool_calls.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "base/error.h"
#include "format/container.h"

namespace kinglet::runtime {
namespace {

// Nine letters and digits, since Mistral's templates insist on that.
std::string id_from(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyz";
  std::string id = "call";
  for (std::uint64_t rest = format::checksum_of(text); id.size() < 9; rest /= kDigits.size())
    id += kDigits[rest % kDigits.size()];
  return id;
}

// `first` is the number of the first result in the history, for errors.
void match_run(std::span<const ToolCall* const> calls, std::span<Message> results, std::size_t first,
               Gaps gaps) {
  std::multimap<std::string_view, std::size_t> waiting;  // some clients give several calls one id
  for (std::size_t index = 0; index < calls.size(); ++index) {
    if (!calls[index]->id.empty()) waiting.emplace(calls[index]->id, index);
  }
  if (waiting.empty() && !calls.empty()) return;  // only the order can tell

  std::map<std::size_t, Message> by_call;
  std::vector<Message> unnamed;
  for (Message& result : results) {
    const std::size_t number = first++;
    if (result.tool_call_id.empty()) {
      unnamed.push_back(std::move(result));
      continue;
    }
    const auto call = waiting.lower_bound(result.tool_call_id);
    if (call == waiting.end() || call->first != result.tool_call_id) {
      const bool is_known =
          std::ranges::any_of(calls, [&](const ToolCall* one) { return one->id == result.tool_call_id; });
      fail(ErrorCode::kInvalidArgument, "message {} has the tool_call_id \"{:.64}\", but {}", number,
           result.tool_call_id,
           is_known ? "that call has a result already" : "no tool call just before it has that id");
    }
    by_call.emplace(call->second, std::move(result));
    waiting.erase(call);
  }
  std::size_t next = 0;
  for (Message& result : unnamed) {
    while (by_call.contains(next)) ++next;
    if (next < calls.size()) result.tool_call_id = calls[next]->id;
    by_call.emplace(next, std::move(result));
  }
  std::size_t place = 0;
  for (auto& [index, result] : by_call) {
    if (index != place && gaps == Gaps::kRefuse) {
      fail(ErrorCode::kInvalidArgument,
           "the call of {:.64} with the id \"{:.64}\" has no result, so the model would take the next result "
           "for "
           "it. Give each call one.",
           calls[place]->name, calls[place]->id);
    }
    results[place++] = std::move(result);
  }
}

}  // namespace

std::vector<ToolCall> with_ids(std::vector<ToolCall> calls, std::size_t position) {
  std::set<std::string> used;
  std::size_t attempt = 0;
  for (ToolCall& call : calls) {
    while (call.id.empty() || !used.insert(call.id).second)
      call.id = id_from(fmt::format("{} {} {} {}", position, attempt++, call.name, call.arguments));
  }
  return calls;
}

bool has_ids(std::span<const Message> messages) {
  return std::ranges::any_of(messages, [](const Message& message) {
    return !message.tool_call_id.empty() ||
           std::ranges::any_of(message.tool_calls, [](const ToolCall& call) { return !call.id.empty(); });
  });
}

void match_results(std::span<Message> messages, Gaps gaps) {
  std::vector<const ToolCall*> calls;  // of the assistant's messages in a row, as some clients split them
  for (std::size_t index = 0; index < messages.size();) {
    const std::size_t first = index;
    while (index < messages.size() && messages[index].role == "tool") ++index;
    if (index > first) {
      match_run(calls, messages.subspan(first, index - first), first + 1, gaps);
    } else {
      for (const ToolCall& call : messages[index++].tool_calls) calls.push_back(&call);
    }
    if (messages[first].role != "assistant") calls.clear();
  }
}

}  // namespace kinglet::runtime
