#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include "text/utf8.h"

namespace kinglet::text::jinja {
namespace {

constexpr std::int32_t kReplacement = 0xFFFD;
constexpr std::int32_t kSharpS = 0xDF;
constexpr std::int32_t kDottedI = 0x130;
constexpr std::int32_t kSigma = 0x3A3;
constexpr std::int32_t kFinalSigma = 0x3C2;

bool in_categories(std::int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

bool is_cased(std::int32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }

bool separates_words(std::int32_t code) {
  return is_space(code) || code == '-' || code == '(' || code == '{' || code == '[' || code == '<';
}

std::string lowercased(std::int32_t code, bool ends_word) {
  if (code == kDottedI) return "i" + encode_utf8(0x307);
  return encode_utf8(code == kSigma && ends_word ? kFinalSigma : utf8proc_tolower(code));
}

// Ligatures and the sharp s become several letters, which case folding spells out.
std::string uppercased(std::int32_t code, bool as_title) {
  if (is_upper(code) && !as_title) return encode_utf8(code);
  const std::int32_t single = as_title ? utf8proc_totitle(code) : utf8proc_toupper(code);
  if (as_title && code != kSharpS && (single != code || !is_lower(code))) return encode_utf8(single);
  std::int32_t folded[4];
  const auto count = utf8proc_decompose_char(code, folded, 4, UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || count > 4) return encode_utf8(single);
  std::string letters;
  for (int i = 0; i < count; ++i) {
    letters += encode_utf8(as_title && i > 0 ? folded[i] : utf8proc_toupper(folded[i]));
  }
  return letters;
}

Character to_character(Utf8Sequence sequence) {
  if (sequence.state != Utf8Sequence::State::kValid) return {kReplacement, 1};
  return {static_cast<std::int32_t>(sequence.code_point), sequence.length};
}

}  // namespace

Character character_at(std::string_view text, std::size_t at) {
  if (static_cast<unsigned char>(text[at]) < 0x80) return {text[at], 1};
  return to_character(first_sequence(text.substr(at)));
}

Character character_before(std::string_view text, std::size_t end) {
  return to_character(last_sequence(text.substr(0, end)));
}

std::size_t count_characters(Heap& heap, Text text) {
  heap.charge_scan(text.size);
  const std::string_view bytes = text.bytes();
  std::size_t count = 0;
  for (std::size_t at = 0; at < bytes.size(); at += character_at(bytes, at).size) ++count;
  return count;
}

std::string encode_utf8(std::int32_t code) {
  utf8proc_uint8_t bytes[4];
  const auto size = utf8proc_encode_char(code, bytes);
  return {reinterpret_cast<const char*>(bytes), static_cast<std::size_t>(size)};
}

bool is_space(std::int32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(std::int32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_letter(std::int32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_digit(std::int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }
bool is_lower(std::int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LL; }
bool is_upper(std::int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LU; }

bool is_printable(std::int32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

Text change_case(Heap& heap, Text text, Case to) {
  const std::string_view bytes = text.bytes();
  TextBuilder out(heap);
  std::int32_t previous = ' ';
  for (std::size_t at = 0; at < bytes.size();) {
    const auto [code, size] = character_at(bytes, at);
    const std::size_t next = at + size;
    const bool as_title =
        (to == Case::kCapitalized && at == 0) || (to == Case::kTitle && !is_cased(previous));
    if (code == kReplacement) {
      out.append(text.part(at, next));
    } else if (as_title || to == Case::kUpper || (to == Case::kWords && separates_words(previous))) {
      out.append(uppercased(code, as_title), text.origin(at));
    } else {
      const bool ends_word = code == kSigma && is_cased(previous) &&
                             (next == bytes.size() || !is_cased(character_at(bytes, next).code));
      out.append(lowercased(code, ends_word), text.origin(at));
    }
    previous = code;
    at = next;
  }
  return out.text();
}

}  // namespace kinglet::text::jinja
