#include "text/tokenizer/split_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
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

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 160> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

}  // namespace

void Pcre2Deleter::operator()(pcre2_code* code) const { pcre2_code_free(code); }
void Pcre2Deleter::operator()(pcre2_match_data* data) const { pcre2_match_data_free(data); }
void Pcre2Deleter::operator()(pcre2_match_context* context) const { pcre2_match_context_free(context); }

SplitPattern::Scratch::Scratch()
    : data_(pcre2_match_data_create(1, nullptr)), context_(pcre2_match_context_create(nullptr)) {
  if (!data_ || !context_) throw std::bad_alloc();
}

SplitPattern::SplitPattern(std::string_view oniguruma, Jit jit) {
  if (oniguruma.size() > kMaxPatternBytes) {
    fail(ErrorCode::kTooLarge, "the Split pattern is longer than {} bytes", kMaxPatternBytes);
  }
  const std::string pattern = "(*LF)" + PatternTranslator(oniguruma).translate();  // what "." does not match
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                            PCRE2_UTF | PCRE2_NO_AUTO_CAPTURE, &error, &offset, nullptr));
  if (!code_) fail(ErrorCode::kUnsupported, "the Split pattern does not compile: {}", error_text(error));

  std::uint32_t matches_empty = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0)
    fail(ErrorCode::kUnsupported, "a Split pattern that matches empty text is not supported");
  // Where this fails, as on iOS, pcre2_match interprets the pattern.
  if (jit == Jit::kWhereAvailable) pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

Match SplitPattern::find(std::string_view text, std::size_t from, Scratch& scratch) const {
  // Backtracking takes a step for each space in a run, so the default limit would fail on long text.
  const std::uint64_t steps = 100'000 + (16 * std::uint64_t{text.size()});
  pcre2_set_match_limit(scratch.context_.get(), std::min<std::uint64_t>(steps, UINT32_MAX));
  const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                 PCRE2_NO_UTF_CHECK, scratch.data_.get(), scratch.context_.get());
  if (result == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
  if (result == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
  if (result < 0) {
    fail(ErrorCode::kTooLarge, "the tokenizer's Split pattern backtracks too much on this text: {}",
         error_text(result));
  }
  const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(scratch.data_.get());
  return {bounds[0], bounds[1]};
}

}  // namespace kinglet::text
