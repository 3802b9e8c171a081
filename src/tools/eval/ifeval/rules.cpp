#include "tools/eval/ifeval/rules.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/json_value.h"
#include "format/hub_file.h"
#include "text/regex.h"
#include "text/tokenizer/unicode.h"
#include "text/utf8.h"

namespace kinglet::eval {
namespace {

using text::Regex;
using Text = std::string_view;
using Counter = std::function<std::size_t(Text)>;

// With Unicode's classes. Only LF ends a line, and no match is empty.
Regex regex_of(const std::string& source) {
  return {"(*UTF)(*UCP)(*LF)(*NOTEMPTY)" + source, Regex::Anchors::kNone,
          [](const char* /*cause*/) { fail(ErrorCode::kInvalidArgument, "a text to look for is too long"); }};
}

// The non-overlapping matches, from the left. `reply` must be valid UTF-8.
std::vector<Text> matches(const Regex& regex, Text reply) {
  constexpr int kMaxSteps = 10'000'000;  // PCRE2's default
  const auto on_error = [](const char* /*cause*/) {
    fail(ErrorCode::kInvalidArgument, "a reply is too long to search");
  };
  Regex::Scratch scratch;
  std::vector<Text> found;
  for (std::size_t from = 0; from < reply.size();) {
    const std::optional<text::Match> match = regex.find(reply, from, kMaxSteps, scratch, on_error);
    if (!match) break;
    found.push_back(reply.substr(match->begin, match->end - match->begin));
    from = match->end;
  }
  return found;
}

// What lies between the matches.
std::vector<Text> split(const Regex& regex, Text reply) {
  std::vector<Text> parts;
  const char* from = reply.data();
  for (const Text match : matches(regex, reply)) {
    parts.emplace_back(from, match.data());
    from = match.data() + match.size();
  }
  parts.emplace_back(from, reply.data() + reply.size());
  return parts;
}

class Arguments {
 public:
  Arguments(const std::string& type, const Json& fields) : type_(type), fields_(fields) {}

  // Tables that have passed through a data frame hold whole numbers as floats.
  std::size_t number(const char* name) const {
    const Json& value = format::field(fields_, name);
    if (!value.is_number() || value < 0 || value > 1e9) format::fail_field(type_, name, "a count", value);
    return value.get<std::size_t>();
  }

  std::string text(const char* name) const { return text_of(format::field(fields_, name), name); }
  std::string literal(const char* name) const { return Regex::literal(text(name)); }

  std::vector<std::string> literals(const char* name) const {
    const Json& list = format::field(fields_, name);
    if (!list.is_array()) format::fail_field(type_, name, "a list of words", list);
    std::vector<std::string> sources;
    for (const Json& word : list) sources.push_back(Regex::literal(text_of(word, name)));
    return sources;
  }

  Rule compare(const Counter& count, const char* relation, const char* limit) const {
    const bool is_less = text(relation) == "less than";
    if (!is_less && text(relation) != "at least")
      format::fail_field(type_, relation, R"("less than" or "at least")", fields_[relation]);
    return [=, limit = number(limit)](Text reply) { return (count(reply) < limit) == is_less; };
  }

 private:
  std::string text_of(const Json& value, const char* name) const {
    if (!value.is_string() || trimmed(value.get_ref<const std::string&>()).empty())
      format::fail_field(type_, name, "some text", value);
    return std::string(trimmed(value.get_ref<const std::string&>()));
  }

  const std::string& type_;
  const Json& fields_;
};

Counter count_of(const std::string& source) {
  return [pattern = regex_of(source)](Text reply) { return matches(pattern, reply).size(); };
}

Counter sum_of(const Counter& one, const Counter& other) {
  return [=](Text reply) { return one(reply) + other(reply); };
}

Rule at_least(std::size_t min, const Counter& count) {
  return [=](Text reply) { return count(reply) >= min; };
}

Rule has(const std::string& source) { return at_least(1, count_of(source)); }
Rule lacks(const std::string& source) { return std::not_fn(has(source)); }

Rule all_of(const std::vector<Rule>& rules) {
  return
      [=](Text reply) { return std::ranges::all_of(rules, [&](const Rule& rule) { return rule(reply); }); };
}

Rule for_each_word(const std::vector<std::string>& words, Rule (*rule)(const std::string&),
                   const char* edge) {
  std::vector<Rule> rules;
  rules.reserve(words.size());
  for (const std::string& word : words) rules.push_back(rule(fmt::format("(?i){0}{1}{0}", edge, word)));
  return all_of(rules);
}

Rule in_capitals() { return all_of({has(R"(\p{Lu})"), lacks(R"([\p{Ll}\p{Lt}])")}); }

// Counts the matches that have more than whitespace between their delimiters.
Counter count_nonblank(const char* source, Text opening, Text closing) {
  return [=, pattern = regex_of(source)](Text reply) {
    return static_cast<std::size_t>(std::ranges::count_if(matches(pattern, reply), [&](Text match) {
      match.remove_prefix(std::min(match.find_first_not_of(opening), match.size()));
      return !trimmed(match.substr(0, match.find_last_not_of(closing) + 1)).empty();
    }));
  };
}

// The parts between dividers, trimmed. Returns none if any but the first or the last is blank.
std::vector<Text> parts_between(const Regex& divider, Text reply) {
  std::vector<Text> parts = split(divider, reply);
  std::ranges::transform(parts, parts.begin(), trimmed);
  if (parts.size() > 2 && std::find(parts.begin() + 1, parts.end() - 1, "") != parts.end() - 1) return {};
  std::erase(parts, "");
  return parts;
}

Rule paragraph_count(const Arguments& given) {
  return [divider = regex_of(R"(\*\*\*)"), count = given.number("num_paragraphs")](Text reply) {
    return parts_between(divider, reply).size() == count;
  };
}

Rule two_responses(const Arguments& /*given*/) {
  return [divider = regex_of(R"(\*{6})")](Text reply) {
    const std::vector<Text> parts = parts_between(divider, reply);
    return parts.size() == 2 && parts[0] != parts[1];
  };
}

Rule first_word_of_paragraph(const Arguments& given) {
  const Rule opens = has(R"((?i)\A\s*'*"*)" + given.literal("first_word") + R"((?:[\s.,?!'"]|\z))");
  return [opens, divider = regex_of("\n\n"), count = given.number("num_paragraphs"),
          place = given.number("nth_paragraph")](Text reply) {
    const std::vector<Text> parts = split(divider, reply);
    const auto filled = std::ranges::count_if(parts, [](Text part) { return !trimmed(part).empty(); });
    return static_cast<std::size_t>(filled) == count && place >= 1 && place <= count &&
           opens(parts[place - 1]);
  };
}

// A sentence ends at . ! or ? before a space, but not after an initial, a common abbreviation or an ellipsis.
Rule sentence_count(const Arguments& given) {
  const Counter ends =
      count_of(R"((?:[!?]|(?<!\b\p{L}|\bMr|\bMs|\bMrs|\bDr|\bSt|\bJr|\bvs|\bInc|\.)\.)["')\]]*+(?=\s++\S))");
  return given.compare([=](Text reply) { return ends(reply) + 1; }, "relation", "num_sentences");
}

Rule capital_word_count(const Arguments& given) {
  const auto count = [words = regex_of(R"([\p{L}\p{N}_*]++(?:[-./][\p{L}\p{N}_*]++)*+)"),
                      is_capital = in_capitals()](Text reply) {
    return static_cast<std::size_t>(std::ranges::count_if(matches(words, reply), is_capital));
  };
  return given.compare(count, "capital_relation", "capital_frequency");
}

Rule bullet_count(const Arguments& given) {
  const Counter count = sum_of(count_of(R"((?m)^[^\S\n]*\*[^*].*)"), count_of(R"((?m)^[^\S\n]*-.*)"));
  return [count, wanted = given.number("num_bullets")](Text reply) { return count(reply) == wanted; };
}

Rule highlight_count(const Arguments& given) {
  return at_least(given.number("num_highlights"), sum_of(count_nonblank(R"(\*[^\n*]*\*)", "*", "*"),
                                                         count_nonblank(R"(\*\*[^\n*]*\*\*)", "*", "*")));
}

Rule postscript(const Arguments& given) {
  const std::string marker = given.text("postscript_marker");
  if (marker == "P.P.S") return has(R"((?i)p\.\s?p\.\s?s)");
  return has("(?i)" + (marker == "P.S." ? R"(p\.\s?s\.)" : Regex::literal(marker)));
}

bool is_json(Text reply) {
  reply = trimmed(reply);
  for (const Text fence : {"```json", "```Json", "```JSON", "```"}) {
    if (reply.starts_with(fence)) reply.remove_prefix(fence.size());
  }
  if (reply.ends_with("```")) reply.remove_suffix(3);
  return Json::accept(trimmed(reply));
}

using Maker = Rule (*)(const Arguments&);

const std::map<Text, Maker>& makers() {
  using Given = const Arguments&;
  static const std::map<Text, Maker> kMakers = {
      {"change_case:capital_word_frequency", capital_word_count},
      {"change_case:english_capital", [](Given) { return in_capitals(); }},
      {"change_case:english_lowercase",
       [](Given) { return all_of({has(R"(\p{Ll})"), lacks(R"([\p{Lu}\p{Lt}])")}); }},
      {"combination:repeat_prompt",
       [](Given given) { return has(R"((?i)\A\s*)" + given.literal("prompt_to_repeat")); }},
      {"combination:two_responses", two_responses},
      {"detectable_content:number_placeholders",
       [](Given given) { return at_least(given.number("num_placeholders"), count_of(R"(\[.*?\])")); }},
      {"detectable_content:postscript", postscript},
      {"detectable_format:constrained_response",
       [](Given) { return has(R"(My answer is (?:yes|no|maybe)\.)"); }},
      {"detectable_format:json_format", [](Given) { return Rule(is_json); }},
      {"detectable_format:multiple_sections",
       [](Given given) {
         return at_least(given.number("num_sections"),
                         count_of(given.literal("section_spliter") + R"(\s?\d+)"));
       }},
      {"detectable_format:number_bullet_lists", bullet_count},
      {"detectable_format:number_highlighted_sections", highlight_count},
      {"detectable_format:title", [](Given) { return at_least(1, count_nonblank("<<.+>>", "<", ">")); }},
      {"keywords:existence", [](Given given) { return for_each_word(given.literals("keywords"), has, ""); }},
      {"keywords:forbidden_words",
       [](Given given) { return for_each_word(given.literals("forbidden_words"), lacks, R"(\b)"); }},
      {"keywords:frequency",
       [](Given given) {
         return given.compare(count_of("(?i)" + given.literal("keyword")), "relation", "frequency");
       }},
      {"keywords:letter_frequency",
       [](Given given) {
         return given.compare(count_of("(?i)" + given.literal("letter")), "let_relation", "let_frequency");
       }},
      {"length_constraints:nth_paragraph_first_word", first_word_of_paragraph},
      {"length_constraints:number_paragraphs", paragraph_count},
      {"length_constraints:number_sentences", sentence_count},
      {"length_constraints:number_words",
       [](Given given) { return given.compare(count_of(R"([\p{L}\p{N}_]+)"), "relation", "num_words"); }},
      {"punctuation:no_comma", [](Given) { return lacks(","); }},
      {"startend:end_checker",
       [](Given given) { return has("(?i)" + given.literal("end_phrase") + R"("*\s*\z)"); }},
      {"startend:quotation", [](Given) { return has(R"((?s)\A\s*".*"\s*\z)"); }},
  };
  return kMakers;
}

}  // namespace

Rule make_rule(const std::string& type, const Json& arguments) {
  const auto found = makers().find(type);
  return found == makers().end() ? Rule() : found->second(Arguments(type, arguments));
}

std::string_view trimmed(std::string_view text) {
  return text::trim_end(text.substr(text::skip_while(text, 0, text::is_space)), text::is_space);
}

}  // namespace kinglet::eval
