#include "text/grammar/pattern/syntax.h"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "text/grammar/pattern/automaton.h"
#include "text/utf8.h"

namespace kinglet::text::grammar {
namespace {

constexpr std::size_t kMaxPatternBytes = 10'000;
constexpr int kMaxGroupDepth = 64;

CharacterSet set_of(std::u32string_view bounds) {  // pairs of a first and a last code point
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

CharacterSet category_set(std::string_view name, char32_t last, StepBudget& budget) {
  budget.spend(last / 8);
  CharacterSet set;
  for (char32_t code = 0; code <= last; ++code) {
    const std::string_view own = utf8proc_category_string(static_cast<utf8proc_int32_t>(code));
    if (own.starts_with(name) != (set.size() % 2 == 1)) set.push_back(code);
  }
  return set;
}

// \d, \w or \s.
CharacterSet class_set(char letter, Bound bound, StepBudget& budget) {
  constexpr char32_t kLastDigit = 0x1FFFF;
  const bool is_lower = bound == Bound::kLower;
  if (letter == 'd') return is_lower ? set_of(U"09") : category_set("Nd", kLastDigit, budget);
  if (letter == 'w') return set_of(is_lower ? U"09AZ__az" : U"09AZ__az\u00AA\U0010FFFF");
  return set_of(is_lower ? U"\t\r  "
                         : U"\t\r\x1C \x85\x85\xA0\xA0\u1680\u1680\u2000\u200A\u2028\u2029\u202F\u202F"
                           U"\u205F\u205F\u3000\u3000\uFEFF\uFEFF");
}

Expression character(CharacterSet set) { return {.kind = Expression::Kind::kSet, .set = std::move(set)}; }

class PatternParser {
 public:
  PatternParser(std::string_view text, Bound bound, StepBudget& budget)
      : rest_(text), bound_(bound), budget_(budget) {}

  ParsedPattern parse() && {
    ParsedPattern pattern;
    const bool has_lookahead = rest_.starts_with("^(?=") || rest_.starts_with("^(?!");
    if (has_lookahead) rest_.remove_prefix(1);
    while (has_lookahead && (rest_.starts_with("(?=") || rest_.starts_with("(?!"))) {
      const bool is_negative = rest_[2] == '!';
      rest_.remove_prefix(3);
      if (is_negative) bound_ = opposite(bound_);
      (is_negative ? pattern.unwanted : pattern.wanted).push_back(anchored(group_body(0)));
      if (is_negative) bound_ = opposite(bound_);
    }
    Expression body = has_lookahead ? anchored(sequence(0)) : choice(0);
    if (!rest_.empty()) refuse(rest_.front() == '|' ? "a | beside a lookahead" : "a ) without its (");
    pattern.wanted.insert(pattern.wanted.begin(), std::move(body));
    return pattern;
  }

 private:
  using Kind = Expression::Kind;

  [[noreturn]] static void refuse(std::string_view construct) {
    fail(ErrorCode::kUnsupported, "it has {}", construct);
  }

  static Expression anchored(Expression body) {
    Expression whole = {.parts = {{.kind = Kind::kStart}}};
    whole.parts.push_back(std::move(body));
    return whole;
  }

  bool take(std::string_view text) {
    const bool is_next = rest_.starts_with(text);
    if (is_next) rest_.remove_prefix(text.size());
    return is_next;
  }

  char32_t take_character() {
    if (rest_.empty()) refuse("an unfinished escape or class");
    const Utf8Sequence next = first_sequence(rest_);
    rest_.remove_prefix(next.length);
    return next.code_point;
  }

  std::string_view take_through(char closer) {
    const std::size_t end = rest_.find(closer);
    if (end == std::string_view::npos) refuse(fmt::format("a missing {}", closer));
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  Expression choice(int depth) {
    Expression all = {.kind = Kind::kChoice};
    do {
      all.parts.push_back(sequence(depth));
    } while (take("|"));
    return all;
  }

  Expression sequence(int depth) {
    Expression all;
    while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')') {
      all.parts.push_back(atom(depth));
      if (const auto counts = quantifier()) {
        Expression repeat = {.kind = Kind::kRepeat, .min = counts->first, .max = counts->second};
        repeat.parts.push_back(std::move(all.parts.back()));
        all.parts.back() = std::move(repeat);
        take("?");  // laziness does not change what matches
      }
    }
    return all;
  }

  std::optional<std::pair<int, int>> quantifier() {
    if (take("*")) return std::pair(0, INT_MAX);
    if (take("+")) return std::pair(1, INT_MAX);
    if (take("?")) return std::pair(0, 1);
    const std::size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (!rest_.starts_with('{') || end == std::string_view::npos || end == 1 || rest_[end] != '}') return {};
    const std::string_view counts = take_through('}').substr(1);
    const std::string_view second = counts.substr(counts.find(',') + 1);
    const std::optional<int> min = to_integer<int>(counts.substr(0, counts.find(',')));
    const std::optional<int> max = second.empty() ? INT_MAX : to_integer<int>(second);
    if (!min || !max || *min > *max) refuse(fmt::format("the malformed repeat {{{:.30}}}", counts));
    return std::pair(*min, *max);
  }

  Expression group_body(int depth) {
    if (depth == kMaxGroupDepth)
      fail(ErrorCode::kTooLarge, "its groups nest more than {} deep", kMaxGroupDepth);
    Expression body = choice(depth + 1);
    if (!take(")")) refuse("a missing )");
    return body;
  }

  Expression atom(int depth) {
    if (take("(?=") || take("(?!") || take("(?<=") || take("(?<!"))
      refuse("a lookaround that does not follow a leading ^");
    if (take("(?P<") || take("(?<")) {
      take_through('>');
      return group_body(depth);
    }
    if (take("(?:") || (!rest_.starts_with("(?") && take("("))) return group_body(depth);
    if (take("(?")) refuse("flags, or an unknown kind of group");
    if (take("^") || take("\\A")) return {.kind = Kind::kStart};
    if (take("\\z") || take("\\Z")) return {.kind = Kind::kEnd};
    if (take("$")) {  // Python's also matches before a last newline
      const int newlines = bound_ == Bound::kUpper ? 1 : 0;
      return {.parts = {{.kind = Kind::kRepeat, .parts = {character(set_of(U"\n\n"))}, .max = newlines},
                        {.kind = Kind::kEnd}}};
    }
    if (take("."))
      return character(negation(set_of(bound_ == Bound::kLower ? U"\n\n\r\r\u2028\u2029" : U"\n\n")));
    if (take("[")) return character(bracket());
    if (quantifier()) refuse("a repeat of nothing, or a possessive one");
    return character(member(bound_));
  }

  CharacterSet bracket() {
    const bool is_negated = take("^");
    const Bound bound = is_negated ? opposite(bound_) : bound_;
    if (take("]")) refuse("a class that starts with ]");
    const auto is_single = [](const CharacterSet& set) { return set.size() == 2 && set[1] == set[0] + 1; };
    CharacterSet all;
    while (!take("]")) {
      if (take("[:")) refuse("a POSIX class");
      CharacterSet next = member(bound);
      if (is_single(next) && !rest_.starts_with("-]") && take("-")) {
        const CharacterSet last = member(bound);
        if (is_single(last) && last[0] < next[0]) refuse("a range that runs backward");
        next =
            is_single(last) ? CharacterSet{next[0], last[1]} : union_of(union_of(next, last), set_of(U"--"));
      }
      all = union_of(all, next);
      budget_.spend(all.size());
    }
    return is_negated ? negation(all) : all;
  }

  // One character, escaped or not, or a class such as \d.
  CharacterSet member(Bound bound) {
    const bool is_escaped = take("\\");
    char32_t code = take_character();
    if (is_escaped && code < 0x80 && std::isalnum(static_cast<int>(code)) != 0) {
      const auto letter = static_cast<char>(code);
      if (std::string_view("dws").find(letter) != std::string_view::npos)
        return class_set(letter, bound, budget_);
      if (std::string_view("DWS").find(letter) != std::string_view::npos)
        return negation(class_set(static_cast<char>(letter + 'a' - 'A'), opposite(bound), budget_));
      if (letter == 'p') return category();
      if (letter == 'P') return negation(category());
      code = escaped_character(letter);
    }
    return {code, code + 1};
  }

  char32_t hexadecimal(std::size_t length) {
    const std::string_view digits =
        take("{") ? take_through('}')
                  : std::exchange(rest_, rest_.substr(std::min(length, rest_.size()))).substr(0, length);
    const std::optional<unsigned> code = to_integer<unsigned>(digits, 16);
    if (!code || *code > kLastCodePoint) refuse("a malformed hexadecimal escape");
    return *code;
  }

  char32_t escaped_character(char letter) {
    if (const std::size_t index = std::string_view("tnvfr").find(letter); index != std::string_view::npos)
      return '\t' + index;
    if (letter == '0' && (rest_.empty() || rest_.front() < '0' || rest_.front() > '9')) return 0;
    if (letter == 'c') return take_character() % 32;
    if (letter != 'x' && letter != 'u') refuse(fmt::format("the escape \\{}", letter));
    const char32_t code = hexadecimal(letter == 'x' ? 2 : 4);
    if (code / 0x400 != 0xD800 / 0x400 || !take("\\u")) return code;
    return 0x10000 + code % 0x400 * 0x400 + hexadecimal(4) % 0x400;
  }

  // A general category, such as L or Nd.
  CharacterSet category() {
    if (!take("{")) refuse("a \\p without {");
    const std::string_view name = take_through('}');
    CharacterSet set = name.empty() ? CharacterSet() : category_set(name, kLastCodePoint, budget_);
    if (set.empty()) refuse(fmt::format("\\p{{{:.30}}}, which is no general category such as L or Nd", name));
    return set;
  }

  std::string_view rest_;
  Bound bound_;
  StepBudget& budget_;
};

}  // namespace

ParsedPattern parse_pattern(std::string_view text, Bound bound, StepBudget& budget) {
  if (text.size() > kMaxPatternBytes)
    fail(ErrorCode::kTooLarge, "it has more than {} bytes", with_commas(kMaxPatternBytes));
  return PatternParser(text, bound, budget).parse();
}

}  // namespace kinglet::text::grammar
