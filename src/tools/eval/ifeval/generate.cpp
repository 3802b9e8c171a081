#include "tools/eval/ifeval/generate.h"

#include <algorithm>
#include <list>

#include "base/error.h"
#include "base/sampling_options.h"
#include "kinglet/chat.h"
#include "tools/eval/windows.h"

namespace kinglet::eval {
namespace {

constexpr std::uint64_t kMaxSeats = 32;
constexpr std::uint64_t kMaxBytes = 8'000'000'000;  // if all replies ran to the limit, as few do
constexpr int kPromptTokens = 1024;

struct Seat {
  std::size_t prompt;
  Chat chat;
  Reply reply;
};

}  // namespace

void answer(const Model& model, std::span<const std::string> prompts, int max_tokens,
            FunctionRef<void(std::size_t prompt, std::string_view reply)> take, FunctionRef<void()> between) {
  const ChatOptions options = {
      .session = device::session_for(model, {.draft = {.lookup = false}}, kPromptTokens + max_tokens)};
  const std::uint64_t max_seats = std::clamp<std::uint64_t>(
      kMaxBytes / unwrap(model.estimate_memory(options.session)).dirty, 1, kMaxSeats);
  // As the benchmark is run elsewhere: none of the model's own penalties, and no loop guard.
  const ReplyOptions greedy = with_defaults(
      ReplyOptions{.temperature = 0, .max_tokens = max_tokens, .loop_guard = false}, Sampling());
  std::list<Seat> seats;
  for (std::size_t next = 0; next < prompts.size() || !seats.empty();) {
    for (; next < prompts.size() && seats.size() < max_seats; ++next) {
      Chat chat = unwrap(Chat::create(model, options));
      Reply reply = unwrap(chat.send(prompts[next], greedy));
      seats.push_back({next, std::move(chat), std::move(reply)});
    }
    std::vector<Reply*> replies;
    for (Seat& seat : seats) replies.push_back(&seat.reply);
    unwrap(Reply::step(replies));
    seats.remove_if([&](Seat& seat) {
      bool has_ended = false;
      while (const std::optional<Event> event = seat.reply.poll())
        has_ended = event->kind == Event::Kind::kEnd;
      if (!has_ended) return false;
      unwrap(seat.reply.status());
      take(seat.prompt, seat.reply.text());
      return true;
    });
    between();
  }
}

}  // namespace kinglet::eval
