#include "text/chat/template_markers.h"

#include <algorithm>
#include <optional>

#include "base/split.h"
#include "format/model_folder.h"
#include "text/chat/chat_template.h"
#include "text/chat/template_probe.h"
#include "text/utf8.h"

namespace kinglet::text {
namespace {

using Ending = ChatTemplate::Ending;

template <class T>
bool has(const std::vector<T>& list, const T& item) {
  return std::ranges::find(list, item) != list.end();
}

template <class T>
void add_once(std::vector<T>& list, T item) {
  if (!has(list, item)) list.push_back(std::move(item));
}

class MarkerFinder {
 public:
  explicit MarkerFinder(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  void add_named_tokens(const format::ModelDescription& model) {
    std::vector<Token> named = model.end_tokens;
    named.insert(named.end(), tokenizer_.prefix().begin(), tokenizer_.prefix().end());
    for (const auto& [name, content] : model.special_tokens) {
      if (std::ranges::count(format::kStandardTokens, name) == 0) continue;
      if (const std::optional<Token> token = tokenizer_.find(content)) named.push_back(*token);
    }
    for (const Token token : named) {
      if (tokenizer_.is_special(token)) found_.hidden.push_back(token);
    }
  }

  void add_template(const ChatTemplate& chat_template) {
    for (const std::vector<Message>& chat : probe::chats()) {
      const MarkedText closed = render(chat_template, chat, Ending::kClosed);
      for (const std::string_view line : probe::markup_lines(closed)) add_line(line, true);
    }
    // A token that only the generation prompt has, such as <think>, is part of the reply.
    std::vector<Token> in_replies;
    const MarkedText generation_prompt =
        render(chat_template, {probe::dialogue().front()}, Ending::kGenerationPrompt);
    for (const std::string_view line : probe::markup_lines(generation_prompt)) {
      for (const Token token : markers_in(line)) {
        if (!has(found_.control, token)) in_replies.push_back(token);
      }
    }
    for (std::string_view literal : chat_template.literals()) {
      while (!literal.empty()) add_line(take_until(literal, '\n'), false);
    }
    found_.control.insert(found_.control.end(), in_replies.begin(), in_replies.end());
    std::erase_if(found_.hidden, [&](Token token) { return has(in_replies, token); });
    add_turn_ends(render(chat_template, probe::dialogue(), Ending::kClosed));
    found_.format = detect_format(chat_template, tokenizer_);
  }

  // Comes last, since a call's markers must reach the reply's parser whatever else would hide them.
  void add_call_markers() {
    const grammar::CallFormat& format = *found_.format.calls;
    for (const std::string_view marker : format.markers) {
      if (const std::optional<Token> token = added_token(marker, tokenizer_)) {
        add_once(found_.control, *token);
        std::erase(found_.hidden, *token);
      }
    }
    if (const std::optional<Token> token = added_token(format.hidden, tokenizer_))
      add_once(found_.hidden, *token);
    if (const std::optional<Token> token = added_token(format.turn_end, tokenizer_)) {
      add_once(found_.hidden, *token);
      add_once(found_.turn_ends, *token);
    }
  }

  TemplateMarkers take() { return std::move(found_); }

 private:
  static MarkedText render(const ChatTemplate& chat_template, const std::vector<Message>& chat,
                           Ending ending) {
    std::optional<MarkedText> prompt = if_template_allows([&] { return chat_template.render(chat, ending); });
    return prompt && is_utf8(prompt->text) ? *std::move(prompt) : MarkedText();
  }

  // Words and runs of spaces are added tokens too in some vocabularies.
  bool is_marker(Token token) const {
    return tokenizer_.is_special(token) || probe::looks_like_marker(tokenizer_.bytes(token));
  }

  // These tags delimit thinking and tool calls, so they must stay in the reply.
  bool is_section_tag(Token token) const {
    return std::ranges::count(kSectionTags, tokenizer_.bytes(token)) > 0;
  }

  std::vector<Token> markers_in(std::string_view text) const {
    std::vector<Token> tokens;
    for (const Tokenizer::AddedMatch& added : tokenizer_.find_added(text)) {
      if (is_marker(added.token)) tokens.push_back(added.token);
    }
    return tokens;
  }

  // A branch that no probe chat renders may be for something that replies contain, such as another tool-call
  // format. There, the `special` flag decides whether a token is hidden.
  void add_line(std::string_view line, bool is_rendered) {
    const bool is_structure = !probe::is_prose(line);
    for (const Token token : markers_in(line)) {
      add_once(found_.control, token);
      if (is_structure && (is_rendered || tokenizer_.is_special(token)) && !is_section_tag(token))
        add_once(found_.hidden, token);
    }
  }

  // A template may end the last turn differently from the earlier ones.
  void add_turn_ends(const MarkedText& dialogue) {
    const std::size_t last = dialogue.text.rfind(probe::kAnswer);
    if (last == std::string::npos) return;
    const std::size_t thinking = dialogue.text.find(probe::kThinking);
    const std::vector<Token> inside_a_turn =
        thinking < last ? markers_in(probe::markup_after(dialogue, thinking + probe::kThinking.size()))
                        : std::vector<Token>();
    for (const std::size_t answer : {dialogue.text.find(probe::kAnswer), last})
      add_turn_end(probe::markup_after(dialogue, answer + probe::kAnswer.size()), inside_a_turn);
  }

  void add_turn_end(std::string_view markup, const std::vector<Token>& inside_a_turn) {
    const std::vector<Tokenizer::AddedMatch> added = tokenizer_.find_added(markup);
    const auto first = std::ranges::find_if(added, [&](const auto& one) { return is_marker(one.token); });
    if (first != added.end()) {
      markup = markup.substr(0, first->begin);
      if (!has(inside_a_turn, first->token) && !is_section_tag(first->token)) {
        add_once(found_.turn_ends, first->token);
        add_once(found_.hidden, first->token);
      }
    }
    const std::vector<std::string_view> tags = probe::tags_in(markup);
    const std::string_view end = !tags.empty()          ? tags[0]
                                 : first == added.end() ? probe::label_in(markup)
                                                        : "";
    if (end.empty()) return;
    add_once(found_.turn_end_texts, std::string(end));
    // The longer stop string wins, which keeps the blank lines before the marker out of the reply.
    add_once(found_.turn_end_texts, std::string(markup.substr(0, end.data() + end.size() - markup.data())));
  }

  const Tokenizer& tokenizer_;
  TemplateMarkers found_;
};

}  // namespace

TemplateMarkers find_template_markers(const format::ModelDescription& model, const Tokenizer& tokenizer) {
  MarkerFinder finder(tokenizer);
  if (model.chat_template && is_utf8(*model.chat_template)) {
    if (const std::optional<ChatTemplate> parsed =
            if_template_allows([&] { return ChatTemplate(*model.chat_template, model.special_tokens); }))
      finder.add_template(*parsed);
  }
  finder.add_named_tokens(model);
  finder.add_call_markers();
  return finder.take();
}

}  // namespace kinglet::text
