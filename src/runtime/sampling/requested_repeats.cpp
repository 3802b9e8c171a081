#include "runtime/sampling/requested_repeats.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/strings.h"

namespace kinglet::runtime {
namespace {

constexpr int kMaxRepeats = 1'000'000;
constexpr std::size_t kNpos = std::string_view::npos;

constexpr std::string_view kTimesWords[] = {"time", "x",    "×",    "cop", "repe", "fois", "mal", "vec",
                                            "vez",  "volt", "keer", "раз", "次",   "遍",   "回",  "번"};
constexpr std::string_view kLengthWords[] = {"word", "char", "token"};
// Each with the largest value of a number that ends with that word.
constexpr std::pair<std::string_view, int> kNumberWords[] = {
    {"teen", 19},     {"dozen", 48},      {"twenty", 29},          {"thirty", 39}, {"forty", 49},
    {"fifty", 59},    {"sixty", 69},      {"seventy", 79},         {"eighty", 89}, {"ninety", 99},
    {"hundred", 999}, {"thousand", 9999}, {"forever", kMaxRepeats}};

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

// Accepts commas as thousands separators.
int take_number(std::string_view& text) {
  int number = 0;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (is_digit(text[0])) {
      number = std::min(number * 10 + (text[0] - '0'), kMaxRepeats);
    } else if (text[0] != ',' || text.size() < 4 || !std::ranges::all_of(text.substr(1, 3), is_digit)) {
      break;
    }
  }
  return number;
}

std::string_view take_word(std::string_view& text) {
  const auto first = std::ranges::find_if(text, is_letter);
  const std::string_view word(first, std::find_if_not(first, text.end(), is_letter));
  text = {word.end(), text.end()};
  return word;
}

template <class Starts>
bool starts_with_any(std::string_view text, const Starts& starts) {
  text.remove_prefix(std::min(text.find_first_not_of(" -"), text.size()));
  return std::ranges::any_of(starts, [&](std::string_view start) { return text.starts_with(start); });
}

int occurrences(std::string_view text, std::string_view word) {
  int count = 0;
  for (;; ++count) {
    const auto found = std::ranges::search(text, word, {}, {}, to_lower);
    if (found.empty()) return count;
    text = {found.end(), text.end()};
  }
}

}  // namespace

RequestedRepeats::RequestedRepeats(std::string text, std::string_view schemas) : text_(std::move(text)) {
  text_.erase(0, text_.size() - std::min(text_.size(), kMaxTextBytes));
  std::ranges::transform(text_, text_.begin(), to_lower);
  read_numbers();
  // Bounds multiply, since arrays nest. A brace is for the repeats of a pattern or grammar.
  for (const std::string_view key : {"\"minItems\"", "\"maxItems\"", "\"minLength\"", "{"}) {
    for (std::size_t at = 0; (at = schemas.find(key, at)) != kNpos; at += key.size()) {
      std::string_view rest =
          schemas.substr(std::min(schemas.find_first_not_of(": \t\r\n", at + key.size()), schemas.size()));
      const std::int64_t product = std::int64_t{std::max(by_schemas_, 1)} * std::max(take_number(rest), 1);
      by_schemas_ = static_cast<int>(std::min<std::int64_t>(product, kMaxRepeats));
    }
  }
}

void RequestedRepeats::read_numbers() {
  const auto add = [&](int number, std::string_view rest) {
    const bool is_year = number > 1000 && number < 2100 && number != 2000;
    const bool is_times = starts_with_any(rest, kTimesWords);
    largest_ = std::max(largest_, number);
    if (is_times) times_ = std::max(times_, number);
    if (is_times || (!is_year && !starts_with_any(rest, kLengthWords)))
      largest_count_ = std::max(largest_count_, number);
  };
  for (std::string_view rest = text_; !rest.empty();) {
    if (is_digit(rest[0])) {
      const int number = take_number(rest);
      add(number, rest);
    } else if (is_letter(rest[0])) {
      const std::string_view word = take_word(rest);
      for (const auto& [name, max_value] : kNumberWords) {
        if (word.ends_with(name)) add(max_value, rest);
      }
    } else {
      rest.remove_prefix(1);
    }
  }
}

int RequestedRepeats::for_sample(std::string_view sample) const {
  constexpr std::size_t kSymbolBytes = 8;
  if (std::ranges::none_of(sample, is_letter))
    return std::max(largest_, occurrences(text_, sample.substr(0, kSymbolBytes)));
  // The words at its two ends may be cut.
  const auto first = std::ranges::find_if_not(sample, is_letter);
  sample = {first, std::find_if_not(sample.rbegin(), std::make_reverse_iterator(first), is_letter).base()};
  if (std::ranges::none_of(sample, is_letter)) return largest_;
  int in_request = kMaxRepeats;
  for (std::string_view word; in_request > 0 && !(word = take_word(sample)).empty();)
    in_request = std::min(in_request, occurrences(text_, word));
  return in_request > 0 ? std::max(largest_, in_request) : times_;
}

}  // namespace kinglet::runtime
