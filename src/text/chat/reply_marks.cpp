#include "text/chat/reply_marks.h"

#include <algorithm>
#include <vector>

namespace kinglet::text {
namespace {

MarkedText mark(const Tokenizer& tokenizer, std::string_view text, bool is_thinking) {
  std::vector<MarkedText::Range> tags;
  for (const Tokenizer::AddedMatch& added : tokenizer.find_added(text)) {
    if (tokenizer.is_control(added.token) && !tokenizer.is_hidden(added.token))
      tags.push_back({added.begin, added.end});
  }
  // Section tags are markup even where they are not single tokens.
  for (const std::string_view tag : kSectionTags) {
    for (std::size_t at = 0; (at = text.find(tag, at)) != std::string_view::npos; at += tag.size())
      tags.push_back({at, at + tag.size()});
  }
  std::ranges::sort(tags, {}, [](MarkedText::Range tag) { return std::pair(tag.begin, SIZE_MAX - tag.end); });

  MarkedText marked;
  for (const auto& [begin, end] : tags) {
    const std::string_view tag = text.substr(begin, end - begin);
    const std::size_t done = marked.text.size();
    if (begin < done || (is_thinking && (tag.ends_with(kThinkOpener) || tag.ends_with(kThinkCloser))))
      continue;
    marked.append_message(text.substr(done, begin - done)).append_markup(tag);
  }
  marked.append_message(text.substr(marked.text.size()));
  return marked;
}

}  // namespace

MarkedText mark_reply(const Tokenizer& tokenizer, std::string_view text) {
  return mark(tokenizer, text, false);
}

MarkedText mark_thinking(const Tokenizer& tokenizer, std::string_view text) {
  return mark(tokenizer, text, true);
}

}  // namespace kinglet::text
