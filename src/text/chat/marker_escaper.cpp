#include "text/chat/marker_escaper.h"

#include <algorithm>

#include "base/small_sort.h"
#include "text/chat/template_probe.h"
#include "text/tokenizer/unicode.h"
#include "text/utf8.h"

namespace kinglet::text {
namespace {

constexpr std::size_t kMaxMarkers = 64;  // each costs a search of every prompt

// The backslash goes before the first punctuation after the first character, as in Markdown and JSON.
std::size_t backslash_offset(std::string_view marker) {
  const std::size_t start = marker.find_first_not_of(kWhitespace);
  const std::size_t second = start + first_sequence(marker.substr(start)).length;
  const std::size_t at =
      skip_while(marker, second, [](char32_t c) { return is_word_character(c) || is_space(c); });
  if (at < marker.size()) return at;
  return second < marker.size() ? second : start;
}

}  // namespace

void MarkerEscaper::add(std::string_view marker) {
  if (!marker.empty() && markers_.size() < kMaxMarkers && std::ranges::count(markers_, marker) == 0)
    markers_.emplace_back(marker);
}

void MarkerEscaper::add_markers_of(const MarkedText& sample, const Tokenizer& tokenizer) {
  const auto has_control_token = [&](std::string_view markup) {
    return std::ranges::any_of(tokenizer.find_added(markup), [&](const Tokenizer::AddedMatch& added) {
      return tokenizer.is_control(added.token);
    });
  };
  for (const std::string_view line : probe::markup_lines(sample)) {
    if (probe::is_prose(line)) continue;
    for (const std::string_view tag : probe::tags_in(line)) {
      if (!has_control_token(tag)) add(tag);
    }
  }
  // A label such as "User:" is ordinary text, so it is a marker only if nothing else separates two turns.
  for (const MarkedText::Range range : sample.message_ranges) {
    const std::string_view message =
        std::string_view(sample.text).substr(range.begin, range.end - range.begin);
    if (message != probe::kQuestion && message != probe::kAnswer) continue;
    const std::string_view markup = probe::markup_after(sample, range.end);
    if (!has_control_token(markup) && probe::tags_in(markup).empty()) add(probe::label_in(markup));
  }
}

MarkedText MarkerEscaper::escape(MarkedText prompt) const {
  std::vector<std::size_t> offsets;
  for (const std::string& marker : markers_) {
    const std::size_t offset = backslash_offset(marker);
    const std::size_t indent = marker.find_first_not_of(kWhitespace);
    for (std::size_t at = 0; (at = prompt.text.find(marker, at)) != std::string::npos; ++at) {
      if (prompt.has_message_bytes({at + indent, at + marker.size()})) offsets.push_back(at + offset);
    }
  }
  if (offsets.empty()) return prompt;
  heap_sort(offsets);
  offsets.erase(std::ranges::unique(offsets).begin(), offsets.end());
  MarkedText escaped;
  std::size_t done = 0;
  for (const std::size_t position : offsets) {
    escaped.append(prompt, done, position).append_message("\\");
    done = position;
  }
  escaped.append(prompt, done);
  return escaped;
}

}  // namespace kinglet::text
