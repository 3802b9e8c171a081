#include "text/grammar/pattern/syntax.h"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "text/grammar/pattern/scanner.h"

namespace kinglet::text::grammar {
namespace {

constexpr std::size_t kMaxPatternBytes = 10'000;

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

class PatternParser : Scanner {
 public:
  PatternParser(std::string_view text, Bound bound, StepBudget& budget)
      : Scanner(text), bound_(bound), budget_(budget) {}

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

  static Expression anchored(Expression body) {
    Expression whole = {.parts = {{.kind = Kind::kStart}}};
    whole.parts.push_back(std::move(body));
    return whole;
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
        repeat(all.parts.back(), *counts);
        take("?");  // laziness does not change what matches
      }
    }
    return all;
  }

  Expression group_body(int depth) {
    check_depth(depth);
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
