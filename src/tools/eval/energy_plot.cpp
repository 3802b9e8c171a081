// Draws an EnergySurvey as an SVG bar chart, with prefill on the left and decoding on the right.
#include <fmt/format.h>

#include <algorithm>

#include "text/utf8.h"
#include "tools/eval/energy_survey.h"

namespace kinglet::eval {
namespace {

constexpr int kRowHeight = 24;
constexpr int kTop = 64;
constexpr int kLetterWidth = 8;
constexpr int kBarWidth = 240;
constexpr int kPanelWidth = kBarWidth + 90;

// A model's name is a path, which may hold any byte.
std::string xml_escaped(std::string_view name) {
  std::string xml;
  while (!name.empty()) {
    const text::Utf8Sequence next = text::first_sequence(name);
    const bool is_allowed = next.state == text::Utf8Sequence::State::kValid && next.code_point >= ' ' &&
                            (next.code_point | 1U) != 0xFFFF;
    const char32_t point = is_allowed ? next.code_point : 0xFFFD;
    xml += point > '~' || point == '<' || point == '>' || point == '&'
               ? fmt::format("&#{};", std::uint32_t{point})
               : std::string(1, name[0]);
    name.remove_prefix(next.length);
  }
  return xml;
}

std::string text_at(int x, int y, std::string_view words, std::string_view style = "") {
  return fmt::format(R"(<text x="{}" y="{}"{}>{}</text>)"
                     "\n",
                     x, y, style, xml_escaped(words));
}

std::string label_of(const EnergySurvey::Row& row) {
  const ModelInfo& info = row.info;
  const std::string threads = info.threads == info.prompt_threads
                                  ? std::to_string(info.threads)
                                  : fmt::format("{}/{}", info.prompt_threads, info.threads);
  return fmt::format("{}, bits {}, threads {}", row.model, info.bits, threads);
}

int baseline_of(std::size_t row) { return kTop + kRowHeight * static_cast<int>(row) + 14; }

std::string panel(const EnergySurvey& survey, int left, const char* title, TokenCost EnergyUse::* phase,
                  const char* color) {
  double max_joules = 1e-12;
  for (const EnergySurvey::Row& row : survey.rows) max_joules = std::max(max_joules, (row.use.*phase).joules);
  std::string svg = text_at(left, kTop - 10, title, R"( font-weight="bold")");
  for (std::size_t index = 0; index < survey.rows.size(); ++index) {
    const double joules = (survey.rows[index].use.*phase).joules;
    const auto length = static_cast<int>(kBarWidth * std::max(joules, 0.0) / max_joules);
    svg += fmt::format(R"(<rect x="{}" y="{}" width="{}" height="18" fill="{}"/>)"
                       "\n",
                       left, baseline_of(index) - 14, length, color);
    svg += text_at(left + length + 6, baseline_of(index), fmt::format("{:.2f}", 1e3 * joules));
  }
  return svg;
}

}  // namespace

std::string svg_of(const EnergySurvey& survey) {
  int left = 0;
  std::string body = text_at(10, 24, "Millijoules a token, " + survey.basis(), R"( font-size="16")");
  for (std::size_t index = 0; index < survey.rows.size(); ++index) {
    const std::string label = label_of(survey.rows[index]);
    left = std::max(left, 20 + kLetterWidth * static_cast<int>(label.size()));
    body += text_at(10, baseline_of(index), label);
  }
  body += panel(survey, left, "Prompts", &EnergyUse::prompt, "#4477aa");
  body += panel(survey, left + kPanelWidth, "Decoding", &EnergyUse::decoding, "#cc6633");
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="13">)"
      "\n"
      R"(<rect width="100%" height="100%" fill="white"/>)"
      "\n{}</svg>\n",
      left + 2 * kPanelWidth, baseline_of(survey.rows.size()), body);
}

}  // namespace kinglet::eval
