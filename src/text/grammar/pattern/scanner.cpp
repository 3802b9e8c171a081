#include "text/grammar/pattern/scanner.h"

#include "base/error.h"
#include "base/strings.h"
#include "text/utf8.h"

namespace kinglet::text::grammar {

CharacterSet set_of(std::u32string_view bounds) {
  CharacterSet set;
  for (const char32_t bound : bounds) set.push_back(bound + set.size() % 2);
  return set;
}

CharacterSet negation(CharacterSet set) {
  if (!set.empty() && set.front() == 0) return {set.begin() + 1, set.end()};
  set.insert(set.begin(), 0);
  return set;
}

CharacterSet union_of(const CharacterSet& left, const CharacterSet& right) {
  CharacterSet set;
  for (std::size_t a = 0, b = 0; a < left.size() || b < right.size();) {
    const char32_t at =
        std::min(a < left.size() ? left[a] : ~char32_t{0}, b < right.size() ? right[b] : ~char32_t{0});
    if (a < left.size() && left[a] == at) ++a;
    if (b < right.size() && right[b] == at) ++b;
    if ((a % 2 == 1 || b % 2 == 1) != (set.size() % 2 == 1)) set.push_back(at);
  }
  return set;
}

Expression character(CharacterSet set) { return {.kind = Expression::Kind::kSet, .set = std::move(set)}; }

void repeat(Expression& expression, std::pair<int, int> counts) {
  Expression repeated = {.kind = Expression::Kind::kRepeat, .min = counts.first, .max = counts.second};
  repeated.parts.push_back(std::move(expression));
  expression = std::move(repeated);
}

void Scanner::refuse(std::string_view construct) { fail(ErrorCode::kUnsupported, "it has {}", construct); }

void Scanner::check_depth(int depth) {
  constexpr int kMaxGroupDepth = 64;
  if (depth == kMaxGroupDepth)
    fail(ErrorCode::kTooLarge, "its groups nest more than {} deep", kMaxGroupDepth);
}

bool Scanner::take(std::string_view text) {
  const bool is_next = rest_.starts_with(text);
  if (is_next) rest_.remove_prefix(text.size());
  return is_next;
}

char32_t Scanner::take_character() {
  if (rest_.empty()) refuse("an unfinished escape or class");
  const Utf8Sequence next = first_sequence(rest_);
  rest_.remove_prefix(next.length);
  return next.code_point;
}

std::string_view Scanner::take_through(char closer) {
  const std::size_t end = rest_.find(closer);
  if (end == std::string_view::npos) refuse(fmt::format("a missing {}", closer));
  return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
}

std::optional<std::pair<int, int>> Scanner::quantifier(bool blanks) {
  if (take("*")) return std::pair(0, INT_MAX);
  if (take("+")) return std::pair(1, INT_MAX);
  if (take("?")) return std::pair(0, 1);
  const std::size_t end = rest_.find_first_not_of(blanks ? "0123456789, " : "0123456789,", 1);
  if (!rest_.starts_with('{') || end == std::string_view::npos || end == 1 || rest_[end] != '}') return {};
  const std::string_view counts = take_through('}').substr(1);
  const std::string_view second = trim(counts.substr(counts.find(',') + 1), " ");
  const std::optional<int> min = to_integer<int>(trim(counts.substr(0, counts.find(',')), " "));
  const std::optional<int> max = second.empty() ? INT_MAX : to_integer<int>(second);
  if (!min || !max || *min > *max) refuse(fmt::format("the malformed repeat {{{:.30}}}", counts));
  return std::pair(*min, *max);
}

char32_t Scanner::hexadecimal(std::size_t length) {
  const std::string_view digits =
      take("{") ? take_through('}')
                : std::exchange(rest_, rest_.substr(std::min(length, rest_.size()))).substr(0, length);
  const std::optional<unsigned> code = to_integer<unsigned>(digits, 16);
  if (!code || *code > kLastCodePoint) refuse("a malformed hexadecimal escape");
  return *code;
}

}  // namespace kinglet::text::grammar
