#include "text/chat/thinking_prompt.h"

#include <algorithm>
#include <utility>

#include "text/chat/template_probe.h"

namespace kinglet::text {
namespace {

using Ending = ChatTemplate::Ending;

constexpr std::size_t kNowhere = std::string::npos;

MarkedText with_inline_thinking(const MarkedText& thinking, std::string_view gap, const MarkedText& content) {
  MarkedText whole;
  whole.append_markup(kThinkOpener).append_markup("\n").append(thinking);
  if (!thinking.text.ends_with('\n')) whole.append_markup("\n");
  whole.append_markup(kThinkCloser).append_markup(gap).append(content);
  return whole;
}

// The offset of `tag` if it is markup and only whitespace follows it, or else kNpos.
std::size_t final_mark(const MarkedText& prompt, std::string_view mark) {
  const std::size_t end = prompt.text.find_last_not_of(kBlanks) + 1;
  if (!std::string_view(prompt.text).substr(0, end).ends_with(mark)) return kNowhere;
  return prompt.has_message_bytes({end - mark.size(), end}) ? kNowhere : end - mark.size();
}

class Renderer {
 public:
  Renderer(const ChatTemplate& chat_template, std::vector<MarkedMessage> messages,
           const ChatTemplate::Setup& setup)
      : template_(chat_template), messages_(std::move(messages)), setup_(setup) {}

  MarkedText render(Ending ending) {
    MarkedMessage& last = messages_.back();
    const bool has_field = !last.thinking.text.empty();
    if (has_field && last.content.text.empty() && ending == Ending::kContinueLast) return inside_thinking();
    if (has_field ? reads_field() : last.content.text.find(kThinkCloser) == kNowhere) return whole(ending);
    const bool is_kept = keeps_inline();
    if (has_field)
      last.content =
          with_inline_thinking(std::exchange(last.thinking, {}), is_kept ? "\n" : "\n\n", last.content);
    return is_kept ? whole(ending) : after_generation_prompt(ending);
  }

 private:
  MarkedText whole(Ending ending) const { return template_.render(messages_, ending, setup_); }

  // The prompt from the question up to this reply's thinking. Nullopt if the template drops the thinking.
  std::optional<std::string> before_thinking_of(const Message& reply) const {
    const Message chat[] = {{"user", std::string(probe::kQuestion)}, reply};
    const auto prompt =
        if_template_allows([&] { return template_.render(chat, Ending::kClosed, setup_).text; });
    const std::size_t end = prompt ? prompt->find(probe::kThinking) : kNowhere;
    if (!prompt || end == kNowhere) return std::nullopt;
    const std::size_t begin = std::min(prompt->find(probe::kQuestion), end);
    return prompt->substr(begin, end - begin);
  }

  bool reads_field() const { return before_thinking_of(probe::dialogue().back()).has_value(); }

  // False if the template opens a <think> block of its own first, as some do to switch thinking off.
  bool keeps_inline() const {
    const std::optional<std::string> before = before_thinking_of(
        {"assistant",
         with_inline_thinking({std::string(probe::kThinking)}, "\n", {std::string(probe::kAnswer)}).text});
    return before && before->find(kThinkOpener) == before->rfind(kThinkOpener);
  }

  // The generation prompt, ending in an open <think> block.
  MarkedText opening() const {
    const MarkedText asked =
        template_.render(std::span(messages_).first(messages_.size() - 1), Ending::kAskForReply, setup_);
    MarkedText prompt;
    prompt.append(asked, 0, final_mark(asked, kThinkCloser));
    if (final_mark(prompt, kThinkOpener) == kNowhere) prompt.append_markup(kThinkOpener).append_markup("\n");
    return prompt;
  }

  // Renders the chat with a placeholder for `part` of the last message, and finds its offset.
  std::pair<MarkedText, std::size_t> locate(MarkedText& part) {
    part = MarkedText().append_message(probe::kAnswer);
    MarkedText prompt = whole(Ending::kClosed);
    const std::size_t at = prompt.text.rfind(probe::kAnswer);
    if (at == kNowhere)
      fail(ErrorCode::kTemplate, "the chat template leaves the last reply out of the prompt");
    return {std::move(prompt), at};
  }

  MarkedText inside_thinking() {
    const MarkedText thinking = messages_.back().thinking;
    if (!reads_field()) return opening().append(thinking);
    const auto [prompt, at] = locate(messages_.back().thinking);
    return MarkedText().append(prompt, 0, at).append(thinking);
  }

  MarkedText after_generation_prompt(Ending ending) {
    const MarkedText reply = messages_.back().content;
    const auto after_blanks = [&](std::size_t at) {
      return std::min(reply.text.find_first_not_of(kBlanks, at), reply.text.size());
    };
    std::size_t start = after_blanks(0);
    if (reply.text.compare(start, kThinkOpener.size(), kThinkOpener) == 0)
      start = after_blanks(start + kThinkOpener.size());
    MarkedText prompt = opening();
    prompt.append(reply, start);
    if (ending == Ending::kContinueLast) return prompt;
    const auto [closed, at] = locate(messages_.back().content);
    prompt.append(closed, at + probe::kAnswer.size());
    return prompt;
  }

  const ChatTemplate& template_;
  std::vector<MarkedMessage> messages_;
  const ChatTemplate::Setup& setup_;
};

}  // namespace

MarkedText render_with_thinking(const ChatTemplate& chat_template, std::vector<MarkedMessage> messages,
                                Ending ending, const ChatTemplate::Setup& setup) {
  if (ending == Ending::kAskForReply || messages.empty() || messages.back().role != "assistant")
    return chat_template.render(messages, ending, setup);
  return Renderer(chat_template, std::move(messages), setup).render(ending);
}

}  // namespace kinglet::text
