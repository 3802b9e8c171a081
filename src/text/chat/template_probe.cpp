#include "text/chat/template_probe.h"

#include <algorithm>
#include <functional>
#include <string>

#include "base/split.h"
#include "base/strings.h"
#include "text/tokenizer/unicode.h"
#include "text/utf8.h"

namespace kinglet::text::probe {
namespace {

constexpr std::size_t kMaxMarkerBytes = 64;
constexpr std::size_t kMaxLines = 2000;  // real templates write under a hundred
constexpr int kMinProseWords = 3;

bool is_word(Utf8Sequence character) { return is_word_character(character.code_point); }

bool has_word(std::string_view text) {
  return skip_while(text, 0, std::not_fn(is_word_character)) < text.size();
}

}  // namespace

std::vector<Message> dialogue() {
  const Message question = {"user", std::string(kQuestion)};
  return {question,
          {"assistant", std::string(kAnswer)},
          question,
          {"assistant", std::string(kAnswer), std::string(kThinking)}};
}

std::vector<std::vector<Message>> chats() {
  std::vector<std::vector<Message>> all(3, dialogue());
  all[1].insert(all[1].begin(), {"system", std::string(kQuestion)});
  all[2][2].role = "tool";
  return all;
}

std::string_view markup_after(const MarkedText& prompt, std::size_t at) {
  const auto next = std::ranges::upper_bound(prompt.message_ranges, at, {}, &MarkedText::Range::end);
  const std::size_t end =
      next == prompt.message_ranges.end() ? prompt.text.size() : std::max(next->begin, at);
  return std::string_view(prompt.text).substr(at, end - at);
}

std::vector<std::string_view> markup_lines(const MarkedText& prompt) {
  std::vector<std::string_view> lines;
  const auto add = [&](std::size_t at) {
    for (std::string_view rest = markup_after(prompt, at); !rest.empty() && lines.size() < kMaxLines;)
      lines.push_back(take_until(rest, '\n'));
  };
  add(0);
  for (const MarkedText::Range range : prompt.message_ranges) add(range.end);
  return lines;
}

bool is_prose(std::string_view line) {
  int words = 0;
  while (!line.empty()) {
    const std::string_view word = take_until(line, ' ');
    words += !word.empty() && is_word(first_sequence(word)) ? 1 : 0;
  }
  return words >= kMinProseWords;
}

bool looks_like_marker(std::string_view text) {
  text = trim(text, kWhitespace);
  return is_utf8(text) && has_word(text) && !(is_word(first_sequence(text)) && is_word(last_sequence(text)));
}

std::vector<std::string_view> tags_in(std::string_view text) {
  std::vector<std::string_view> tags;
  for (std::size_t at = 0; (at = text.find_first_of("<[", at)) != std::string_view::npos; ++at) {
    const std::string_view rest = text.substr(at, kMaxMarkerBytes);
    const std::size_t last = rest.find_first_of("<>[] \t\r\n\"'\\", 1);
    if (last == std::string_view::npos || rest[last] != (rest[0] == '<' ? '>' : ']')) continue;
    const std::string_view tag = rest.substr(0, last + 1);
    // "[1]" is a list or a footnote.
    if (has_word(tag) && tag.find_first_not_of("[]0123456789,") != std::string_view::npos)
      tags.push_back(tag);
  }
  return tags;
}

std::string_view label_in(std::string_view markup) {
  for (std::string_view rest = markup; !rest.empty();) {
    const std::string_view line = take_until(rest, '\n');
    const std::string_view label = trim(line, kWhitespace);
    if (!has_word(label)) continue;
    if (label.size() > kMaxMarkerBytes) break;
    if (line.data() != markup.data()) return {line.data() - 1, label.data() + label.size()};
    if (looks_like_marker(label)) return label;
  }
  return {};
}

}  // namespace kinglet::text::probe
