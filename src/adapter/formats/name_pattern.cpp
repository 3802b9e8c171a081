#include "adapter/formats/name_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <new>

#include "base/error.h"

namespace kinglet::adapter {
namespace {

constexpr int kMaxSteps = 100'000;  // names are a few dozen letters

std::string error_text(int error) {
  std::array<PCRE2_UCHAR, 128> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

}  // namespace

NamePattern::NamePattern(const std::string& pattern, Covers covers, std::string origin)
    : origin_(std::move(origin)) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                            PCRE2_ANCHORED | (covers == Covers::kWhole ? PCRE2_ENDANCHORED : 0), &error,
                            &offset, nullptr),
              pcre2_code_free);
  if (!code_)
    fail(ErrorCode::kDamaged, "{} is not a regular expression: {}. Correct it.", origin_, error_text(error));
}

bool NamePattern::matches(std::string_view name) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!data || !context) throw std::bad_alloc();
  pcre2_set_match_limit(context.get(), kMaxSteps);
  const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(name.data()), name.size(), 0, 0,
                                 data.get(), context.get());
  if (result == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
  if (result < 0 && result != PCRE2_ERROR_NOMATCH)
    fail(ErrorCode::kTooLarge, "{} backtracks too much: {}. Write it more simply.", origin_,
         error_text(result));
  return result >= 0;
}

}  // namespace kinglet::adapter
