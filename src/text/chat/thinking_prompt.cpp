#include "text/chat/thinking_prompt.h"

#include <algorithm>
#include <utility>

#include "text/chat/template_probe.h"

namespace kinglet::text {
namespace {

using Ending = ChatTemplate::Ending;

constexpr std::size_t kNpos = std::string::npos;

// The offset of `tag` if it is markup and only whitespace follows it, or else kNpos.
std::size_t find_trailing_tag(const MarkedText& prompt, std::string_view tag) {
  const std::size_t end = prompt.text.find_last_not_of(kWhitespace) + 1;
  if (!std::string_view(prompt.text).substr(0, end).ends_with(tag)) return kNpos;
  return prompt.has_message_bytes({end - tag.size(), end}) ? kNpos : end - tag.size();
}

class ThinkingRenderer {
 public:
  ThinkingRenderer(const ChatTemplate& chat_template, const ThinkingFormat& format,
                   std::vector<MarkedMessage> messages, const ChatTemplate::Setup& setup)
      : template_(chat_template),
        format_(format),
        opening_(std::string(format.opener).append(format.label)),
        messages_(std::move(messages)),
        setup_(setup) {}

  MarkedText render(Ending ending) {
    MarkedMessage& last = messages_.back();
    const bool has_field = !last.thinking.text.empty();
    if (has_field && last.content.text.empty() && ending == Ending::kContinueLast) return continue_thinking();
    if (has_field ? reads_thinking_field() : last.content.text.find(format_.closer) == kNpos)
      return render_all(ending);
    const bool is_kept = keeps_inline_thinking();
    if (has_field)
      last.content =
          with_inline_thinking(std::exchange(last.thinking, {}), is_kept ? "\n" : "\n\n", last.content);
    return is_kept ? render_all(ending) : after_generation_prompt(ending);
  }

 private:
  MarkedText render_all(Ending ending) const { return template_.render(messages_, ending, setup_); }

  MarkedText with_inline_thinking(const MarkedText& thinking, std::string_view gap,
                                  const MarkedText& content) const {
    MarkedText combined;
    combined.append_markup(opening_).append_markup(format_.newline).append(thinking);
    if (!thinking.text.ends_with('\n')) combined.append_markup(format_.newline);
    combined.append_markup(format_.closer).append_markup(format_.has_gap ? gap : "").append(content);
    return combined;
  }

  // The prompt from the question up to this reply's thinking. Nullopt if the template drops the thinking.
  std::optional<std::string> before_thinking_of(const Message& reply) const {
    const Message chat[] = {{"user", std::string(probe::kQuestion)}, reply};
    const auto prompt =
        if_template_allows([&] { return template_.render(chat, Ending::kClosed, setup_).text; });
    const std::size_t end = prompt ? prompt->find(probe::kThinking) : kNpos;
    if (!prompt || end == kNpos) return std::nullopt;
    const std::size_t begin = std::min(prompt->find(probe::kQuestion), end);
    return prompt->substr(begin, end - begin);
  }

  // Gemma 4's template reads it only in a message with tool calls.
  bool reads_thinking_field() const {
    Message reply = probe::dialogue().back();
    reply.tool_calls = messages_.back().tool_calls;
    return before_thinking_of(reply).has_value();
  }

  // False if the template opens a thinking block of its own first, as some do to switch thinking off.
  bool keeps_inline_thinking() const {
    const std::optional<std::string> before = before_thinking_of(
        {"assistant",
         with_inline_thinking({std::string(probe::kThinking)}, "\n", {std::string(probe::kAnswer)}).text});
    return before && before->find(opening_) == before->rfind(opening_);
  }

  // The generation prompt, ending in an open thinking block.
  MarkedText thinking_prefix() const {
    const MarkedText rendered =
        template_.render(std::span(messages_).first(messages_.size() - 1), Ending::kGenerationPrompt, setup_);
    MarkedText prompt;
    prompt.append(rendered, 0, find_trailing_tag(rendered, format_.closer));
    if (find_trailing_tag(prompt, opening_) == kNpos)
      prompt.append_markup(opening_).append_markup(format_.newline);
    return prompt;
  }

  // Renders the chat with a placeholder for `part` of the last message, and finds its offset.
  std::pair<MarkedText, std::size_t> render_with_placeholder(MarkedText& part) {
    part = MarkedText().append_message(probe::kAnswer);
    MarkedText prompt = render_all(Ending::kClosed);
    const std::size_t at = prompt.text.rfind(probe::kAnswer);
    if (at == kNpos) fail(ErrorCode::kTemplate, "the chat template leaves the last reply out of the prompt");
    return {std::move(prompt), at};
  }

  MarkedText continue_thinking() {
    const MarkedText thinking = messages_.back().thinking;
    if (!reads_thinking_field()) return thinking_prefix().append(thinking);
    const auto [prompt, at] = render_with_placeholder(messages_.back().thinking);
    return MarkedText().append(prompt, 0, at).append(thinking);
  }

  MarkedText after_generation_prompt(Ending ending) {
    const MarkedText reply = messages_.back().content;
    const auto skip_whitespace = [&](std::size_t at) {
      return std::min(reply.text.find_first_not_of(kWhitespace, at), reply.text.size());
    };
    std::size_t start = skip_whitespace(0);
    if (reply.text.compare(start, opening_.size(), opening_) == 0)
      start = skip_whitespace(start + opening_.size());
    MarkedText prompt = thinking_prefix();
    prompt.append(reply, start);
    if (ending == Ending::kContinueLast) return prompt;
    const auto [closed, at] = render_with_placeholder(messages_.back().content);
    prompt.append(closed, at + probe::kAnswer.size());
    return prompt;
  }

  const ChatTemplate& template_;
  const ThinkingFormat& format_;
  std::string opening_;  // the opener and its label
  std::vector<MarkedMessage> messages_;
  const ChatTemplate::Setup& setup_;
};

}  // namespace

MarkedText render_with_thinking(const ChatTemplate& chat_template, const ThinkingFormat& format,
                                std::vector<MarkedMessage> messages, Ending ending,
                                const ChatTemplate::Setup& setup) {
  if (ending == Ending::kGenerationPrompt || messages.empty() || messages.back().role != "assistant")
    return chat_template.render(messages, ending, setup);
  return ThinkingRenderer(chat_template, format, std::move(messages), setup).render(ending);
}

}  // namespace kinglet::text
