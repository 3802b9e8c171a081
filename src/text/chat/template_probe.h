// Probes a chat template by rendering small sample chats, since no model file lists its structural markers.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "kinglet/types.h"
#include "text/marked_text.h"

namespace kinglet::text::probe {

// The texts of the sample messages.
constexpr std::string_view kQuestion = "Probequestion";
constexpr std::string_view kAnswer = "Probeanswer";
constexpr std::string_view kThinking = "Probethinking";

// Two exchanges, whose last answer has thinking.
std::vector<Message> dialogue();
// dialogue(), and variants with system and tool roles. Each ends with an answer. A template may reject some.
std::vector<std::vector<Message>> chats();

// The template's markup from `at`, the end of a message's text, up to the next message.
std::string_view markup_after(const MarkedText& prompt, std::size_t at);
// The template's markup, split into lines. A message also ends a line.
std::vector<std::string_view> markup_lines(const MarkedText& prompt);

// Whether `line` is a sentence. A marker in one, as in "Put the result in <answer> tags", is only mentioned.
bool is_prose(std::string_view line);
// Whether it has a word, and punctuation at one end: "[INST]" and "User:", but not "assistant" or "```".
bool looks_like_marker(std::string_view text);
// Tags such as <tag>, </tag>, <|tag|> and [TAG], in order.
std::vector<std::string_view> tags_in(std::string_view text);
// The label with which a template without tags opens a turn, such as "User:" or "### Response:", with the
// newline before it if there is one. Empty if `markup` has none.
std::string_view label_in(std::string_view markup);

}  // namespace kinglet::text::probe
