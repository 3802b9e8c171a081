// No file says which markers make up a chat template's structure. Rendering small sample chats shows them.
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
// That, and chats with the other roles. Each ends with an answer. A template may refuse some.
std::vector<std::vector<Message>> chats();

// What the template wrote after the message text that ends at `at`, up to the next one.
std::string_view markup_after(const MarkedText& prompt, std::size_t at);
// Each line of what the template wrote. A message ends a line too.
std::vector<std::string_view> markup_lines(const MarkedText& prompt);

// A marker in a sentence, as in "Put the result in <answer> tags", is only mentioned.
bool is_prose(std::string_view line);
// Whether it has a word, and punctuation at one end: "[INST]" and "User:", but not "assistant" or "```".
bool looks_like_marker(std::string_view text);
// Those such as <tag>, </tag>, <|tag|> and [TAG], in order.
std::vector<std::string_view> tags_in(std::string_view text);
// How a template without tags opens a turn, as "User:" or "### Response:", with the line end before it if
// there is one. Empty if `markup` has none.
std::string_view label_in(std::string_view markup);

}  // namespace kinglet::text::probe
