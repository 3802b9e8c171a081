#include "text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <new>

namespace kinglet::text {
namespace {

void report_pcre2_error(int code, Regex::OnError on_error) {
  std::array<PCRE2_UCHAR, 160> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  on_error(reinterpret_cast<const char*>(text.data()));
}

}  // namespace

Regex::Scratch::Scratch()
    : data_(pcre2_match_data_create(1, nullptr), pcre2_match_data_free),
      context_(pcre2_match_context_create(nullptr), pcre2_match_context_free) {
  if (!data_ || !context_) throw std::bad_alloc();
}

Regex::Regex(std::string_view pattern, Anchors anchors, OnError on_error) {
  const std::uint32_t options =
      (anchors != Anchors::kNone ? PCRE2_ANCHORED : 0) | (anchors == Anchors::kBoth ? PCRE2_ENDANCHORED : 0);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), options, &error,
                            &offset, nullptr),
              pcre2_code_free);
  if (!code_) report_pcre2_error(error, on_error);
}

std::string Regex::literal(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(byte) != std::string_view::npos) pattern += '\\';
    pattern += byte;
  }
  return pattern;
}

bool Regex::matches_empty() const {
  std::uint32_t matches = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches);
  return matches != 0;
}

void Regex::compile_jit() { pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE); }

std::optional<Match> Regex::find(std::string_view text, std::size_t from, std::uint32_t max_steps,
                                 Scratch& scratch, OnError on_error) const {
  pcre2_set_match_limit(scratch.context_.get(), max_steps);
  const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                 PCRE2_NO_UTF_CHECK, scratch.data_.get(), scratch.context_.get());
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
  if (result < 0) report_pcre2_error(result, on_error);
  const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(scratch.data_.get());
  return Match{bounds[0], bounds[1]};
}

}  // namespace kinglet::text
