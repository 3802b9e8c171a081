// A pre-tokenizer's regular expression. tokenizer.json holds them in Oniguruma's syntax, and PCRE2 reads
// some of that differently, so only a subset that means the same after translation is accepted.
// Declared in pre_tokenizer.h.
#include "text/tokenizer/pre_tokenizer.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace kinglet::text {
namespace {

constexpr std::size_t kMaxPatternBytes = 4096;
constexpr std::string_view kPunctuation = R"( !"#$%&'()*+,-./:;<=>?@[\]^_`{|}~)";
constexpr auto kCategories = std::to_array<std::string_view>(
    {"L", "Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "Nd", "Nl", "No", "P", "S", "Z"});

std::string class_range(CodeRange range) {
  return fmt::format(R"(\x{{{:X}}}-\x{{{:X}}})", std::uint32_t{range.first}, std::uint32_t{range.last});
}

std::string space_members() {
  std::string members;
  for (const CodeRange range : kSpaces) members += class_range(range);
  return members;
}

class PatternTranslator {
 public:
  explicit PatternTranslator(std::string_view pattern) : rest_(pattern) {}

  std::string translate() {
    while (!rest_.empty()) {
      if (rest_[0] == '\\') {
        escape();
      } else if (in_class_) {
        class_member();
      } else {
        element();
      }
    }
    return out_;
  }

 private:
  [[noreturn]] void refuse() const {
    std::string_view shown = rest_.substr(0, 12);
    shown = {shown.begin(), std::ranges::find_if(shown, [](unsigned char c) { return c < ' ' || c > '~'; })};
    fail(ErrorCode::kUnsupported, "the Split pattern uses syntax that is not supported, at \"{}\"", shown);
  }

  void copy(std::size_t length) {
    out_ += rest_.substr(0, length);
    rest_.remove_prefix(length);
  }

  // A negated set cannot be nested in a character class.
  void replace_with_set(std::size_t length, const std::string& members, bool negated) {
    if (in_class_ && negated) refuse();
    out_ += in_class_ ? members : fmt::format("[{}{}]", negated ? "^" : "", members);
    rest_.remove_prefix(length);
    if (in_class_ && rest_.starts_with('-') && !rest_.starts_with("-]")) refuse();
  }

  void escape() {
    const char letter = rest_.size() > 1 ? rest_[1] : '\0';
    if (letter == 's' || letter == 'S') {
      replace_with_set(2, space_members(), letter == 'S');
    } else if (letter == 'd' || letter == 'D') {
      replace_with_set(2, category_members("Nd"), letter == 'D');
    } else if ((letter == 'p' || letter == 'P') && rest_.substr(2).starts_with('{')) {
      const std::size_t close = rest_.find('}');
      if (close == std::string_view::npos) refuse();
      replace_with_set(close + 1, category_members(rest_.substr(3, close - 3)), letter == 'P');
    } else if (kPunctuation.find(letter) != std::string_view::npos ||
               std::string_view("rntf").find(letter) != std::string_view::npos) {
      copy(2);
    } else {
      refuse();
    }
  }

  std::string category_members(std::string_view name) const {
    if (std::ranges::find(kCategories, name) == kCategories.end()) refuse();
    std::string members = fmt::format(R"(\p{{{}}})", name);
    for (const auto& [category, range] : kNewerCharacters) {
      if (category.starts_with(name)) members += class_range(range);
    }
    return members;
  }

  void class_member() {
    if (rest_[0] == '[' || rest_.starts_with("&&")) refuse();  // set operations in Oniguruma only
    in_class_ = rest_[0] != ']';
    copy(1);
  }

  void element() {
    if (rest_[0] == '^' || rest_[0] == '$' || rest_.starts_with("(*")) refuse();
    if (rest_[0] == '[') {
      if (rest_.starts_with("[]") || rest_.starts_with("[^]")) refuse();
      in_class_ = true;
      copy(rest_.starts_with("[^") ? 2 : 1);
    } else if (rest_.starts_with("(?")) {
      group();
    } else if (rest_[0] == '{') {
      interval();
    } else {
      // Repeating a group takes stack for each repetition, so long text could exhaust it.
      if (rest_.starts_with(")*") || rest_.starts_with(")+") || rest_.starts_with("){")) refuse();
      copy(1);
    }
  }

  // Oniguruma lets one character match several when case is ignored, as "ß" does "ss". PCRE2 does not.
  void check_caseless_group() const {
    const std::size_t close = rest_.find_first_not_of("abcdefghijklmnopqrstuvwxyz'|[]", 4);
    if (close == std::string_view::npos || rest_[close] != ')') refuse();
    for (const std::string_view ligature : {"ss", "st", "ff", "fi", "fl"}) {
      if (rest_.substr(0, close).find(ligature) != std::string_view::npos) refuse();
    }
  }

  void group() {
    if (rest_.starts_with("(?i:")) check_caseless_group();
    for (const std::string_view opening : {"(?:", "(?i:", "(?=", "(?!", "(?>"}) {
      if (rest_.starts_with(opening)) return copy(opening.size());
    }
    refuse();
  }

  // Oniguruma gives {,n}, {n,m}+ and {n}? meanings of its own.
  void interval() {
    const std::size_t close = rest_.find_first_not_of("0123456789,", 1);
    if (close == std::string_view::npos || close == 1 || rest_[close] != '}' || rest_[1] == ',') refuse();
    const std::string_view after = rest_.substr(close + 1);
    if (after.starts_with('+') || after.starts_with('?')) refuse();
    copy(close + 1);
  }

  std::string_view rest_;
  std::string out_;
  bool in_class_ = false;
};

}  // namespace

Regex compile_split(std::string_view oniguruma, Jit jit) {
  if (oniguruma.size() > kMaxPatternBytes) {
    fail(ErrorCode::kTooLarge, "the Split pattern is longer than {} bytes", kMaxPatternBytes);
  }
  const auto on_error = [](const char* cause) {
    fail(ErrorCode::kUnsupported, "the Split pattern does not compile: {}", cause);
  };
  // LF is what "." does not match, and (?n) keeps groups from capturing.
  Regex regex = {"(*UTF)(*LF)(?n)" + PatternTranslator(oniguruma).translate(), Regex::Anchors::kNone,
                 on_error};
  if (regex.matches_empty())
    fail(ErrorCode::kUnsupported, "a Split pattern that matches empty text is not supported");
  if (jit == Jit::kWhereAvailable) regex.compile_jit();
  return regex;
}

Match find_split(const Regex& regex, std::string_view text, std::size_t from, Regex::Scratch& scratch) {
  // Backtracking takes a step for each space in a run, so the default limit would fail on long text.
  const std::uint64_t steps = std::min<std::uint64_t>(100'000 + 16 * text.size(), UINT32_MAX);
  const auto on_error = [](const char* cause) {
    fail(ErrorCode::kTooLarge, "the tokenizer's Split pattern backtracks too much on this text: {}", cause);
  };
  return regex.find(text, from, steps, scratch, on_error).value_or(Match{text.size(), text.size()});
}

}  // namespace kinglet::text
