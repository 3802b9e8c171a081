#include "text/marked_text.h"

#include <algorithm>

namespace kinglet::text {
namespace {

void add_range(std::vector<MarkedText::Range>& ranges, MarkedText::Range range) {
  if (range.begin == range.end) return;
  if (ranges.empty() || ranges.back().end != range.begin) return ranges.push_back(range);
  ranges.back().end = range.end;
}

auto first_ending_after(const std::vector<MarkedText::Range>& ranges, std::size_t at) {
  return std::ranges::upper_bound(ranges, at, {}, &MarkedText::Range::end);
}

}  // namespace

MarkedText& MarkedText::append_markup(std::string_view piece) {
  text += piece;
  return *this;
}

MarkedText& MarkedText::append_message(std::string_view piece) {
  add_range(from_messages, {text.size(), text.size() + piece.size()});
  return append_markup(piece);
}

MarkedText& MarkedText::append(const MarkedText& other, std::size_t begin, std::size_t end) {
  end = std::min(end, other.text.size());
  for (auto range = first_ending_after(other.from_messages, begin);
       range != other.from_messages.end() && range->begin < end; ++range) {
    add_range(from_messages, {text.size() + std::max(range->begin, begin) - begin,
                              text.size() + std::min(range->end, end) - begin});
  }
  return append_markup(std::string_view(other.text).substr(begin, end - begin));
}

bool MarkedText::has_message_bytes(Range range) const {
  const auto next = first_ending_after(from_messages, range.begin);
  return next != from_messages.end() && next->begin < range.end;
}

}  // namespace kinglet::text
