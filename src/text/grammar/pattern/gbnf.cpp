#include "text/grammar/pattern/gbnf.h"

#include <cctype>
#include <span>

#include "base/error.h"
#include "base/strings.h"
#include "text/grammar/pattern/scanner.h"

namespace kinglet::text::grammar {
namespace {

constexpr std::size_t kMaxGbnfBytes = 200'000;
constexpr std::size_t kMaxProductions = kLastSurrogate - kFirstSurrogate + 1;

class GbnfParser : Scanner {
 public:
  GbnfParser(std::string_view text, StepBudget& budget) : Scanner(text), text_(text), budget_(budget) {}

  std::vector<Production> parse() && {
    rest_.remove_prefix(bom_size(rest_));
    id_of("root");
    try {
      for (skip_space(true); !rest_.empty(); skip_space(true)) production();
      for (const Production& rule : std::span(rules_).subspan(1)) {
        rest_ = text_.substr(rule.offset);
        if (!rule.is_defined) fail(ErrorCode::kInvalidArgument, "the rule {:.60} is not defined", rule.name);
      }
    } catch (const Failure& failure) {
      fail(failure.code(), "line {}: {}",
           1 + std::ranges::count(text_.substr(0, text_.size() - rest_.size()), '\n'), failure.what());
    }
    if (!rules_[0].is_defined) fail(ErrorCode::kInvalidArgument, "it has no rule named root");
    return std::move(rules_);
  }

 private:
  [[noreturn]] void fail_expecting(const char* what) const {
    fail(ErrorCode::kInvalidArgument, "expected {} before \"{:.20}\"", what,
         rest_.substr(0, rest_.find_first_of("\r\n")));
  }

  void skip_to(std::size_t offset) { rest_.remove_prefix(std::min(offset, rest_.size())); }

  void skip_space(bool newlines) {
    for (;; skip_to(rest_.find_first_of("\r\n"))) {
      skip_to(rest_.find_first_not_of(newlines ? " \t\r\n" : " \t"));
      if (!rest_.starts_with('#')) return;
    }
  }

  std::string_view take_name() {
    const std::string_view name = rest_.substr(
        0, rest_.find_first_not_of("abcdefghijklmnopqrstuvwxyz-ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"));
    skip_to(name.size());
    return name;
  }

  std::size_t id_of(std::string_view name) {
    const std::size_t id = std::ranges::find(rules_, name, &Production::name) - rules_.begin();
    budget_.spend(id / 8);
    if (id == kMaxProductions) fail(ErrorCode::kTooLarge, "it has more than {} rules", with_commas(id));
    if (id == rules_.size()) rules_.push_back({name, text_.size() - rest_.size()});
    return id;
  }

  void production() {
    const std::string_view name = take_name();
    if (name.empty()) fail_expecting("a rule's name");
    skip_space(false);
    if (!take("::=")) fail_expecting("::=");
    const std::size_t id = id_of(name);
    if (std::exchange(rules_[id].is_defined, true))
      fail(ErrorCode::kInvalidArgument, "the rule {:.60} is defined twice", name);
    Expression body = choice(0);
    rules_[id].body = std::move(body);
  }

  // Outside parentheses a line break ends the rule, unless it is beside a |.
  Expression choice(int depth) {
    Expression all = {.kind = Expression::Kind::kChoice};
    do {
      skip_space(true);
      all.parts.push_back(sequence(depth));
      skip_space(true);
    } while (take("|"));
    return all;
  }

  Expression sequence(int depth) {
    Expression all;
    while (!rest_.empty() && rest_.substr(0, 1).find_first_of("|)\r\n") != 0 && !is_at_definition()) {
      all.parts.push_back(atom(depth));
      for (int nesting = depth;; ++nesting) {
        skip_space(depth > 0);
        const auto counts = quantifier(true);
        if (!counts) break;
        if (nesting == depth + 2) refuse("a repeat of a repeat of a repeat");
        repeat(all.parts.back(), *counts);
      }
    }
    return all;
  }

  // After an empty last alternative, or a missing ).
  bool is_at_definition() {
    const std::string_view start = rest_;
    take_name();
    skip_space(false);
    return std::exchange(rest_, start).starts_with("::=");
  }

  Expression atom(int depth) {
    if (take("(")) {
      check_depth(depth);
      Expression body = choice(depth + 1);
      if (!take(")")) fail_expecting(")");
      return body;
    }
    if (take("\"")) return literal();
    if (take("[")) return bracket();
    if (take(".")) return all_but({});
    if (take("<") || take("!<")) refuse("a token in angle brackets. Write its text in quotes.");
    const std::string_view name = take_name();
    if (name.empty()) fail_expecting("a name, a string, a class or a group");
    const char32_t call = kFirstSurrogate + id_of(name);
    return character({call, call + 1});
  }

  Expression literal() {
    Expression all;
    while (!take("\"")) {
      const char32_t code = member();
      all.parts.push_back(character({code, code + 1}));
    }
    return all;
  }

  static Expression all_but(const CharacterSet& set) {
    return character(negation(union_of(set, {kFirstSurrogate, kLastSurrogate + 1})));
  }

  Expression bracket() {
    const bool is_negated = take("^");
    CharacterSet all;
    while (!take("]")) {
      const char32_t first = member();
      const char32_t last = !rest_.starts_with("-]") && take("-") ? member() : first;
      if (last < first) refuse("a range that runs backward");
      all = union_of(all, {first, last + 1});
      budget_.spend(all.size());
    }
    return all_but(is_negated ? all : negation(all));
  }

  char32_t member() {
    if (rest_.empty() || rest_[0] == '\n' || rest_[0] == '\r') refuse("a string or class that is not closed");
    if (!take("\\")) return take_character();
    const char32_t code = take_character();
    if (const std::size_t at = std::u32string_view(U"tnr").find(code); at < 3) return "\t\n\r"[at];
    if (const std::size_t at = std::u32string_view(U"xuU").find(code); at < 3) {
      const char32_t value = hexadecimal(2U << at);
      if (value >= kFirstSurrogate && value <= kLastSurrogate) refuse("a surrogate, which is no character");
      return value;
    }
    if (code >= 0x80 || std::ispunct(static_cast<int>(code)) == 0)
      refuse(R"(an unknown escape. There are \n, \r, \t, \x, \u and \U.)");
    return code;
  }

  std::string_view text_;
  StepBudget& budget_;
  std::vector<Production> rules_;
};

}  // namespace

std::vector<Production> parse_gbnf(std::string_view text, StepBudget& budget) {
  if (text.size() > kMaxGbnfBytes)
    fail(ErrorCode::kTooLarge, "it has more than {} bytes", with_commas(kMaxGbnfBytes));
  return GbnfParser(text, budget).parse();
}

}  // namespace kinglet::text::grammar
