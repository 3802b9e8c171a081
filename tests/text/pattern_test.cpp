// Patterns and formats as automata, against std::regex, the calendar and the system's address parser.
#include "text/grammar/pattern/pattern.h"

#include <arpa/inet.h>

#include <random>
#include <regex>

#include "support/schemas.h"
#include "support/support.h"
#include "text/grammar/schema/formats.h"

namespace kinglet::text::grammar {
namespace {

Automaton automaton_of(std::string_view pattern, Bound bound = Bound::kLower) {
  StepBudget budget;
  return compile_pattern(pattern, bound, budget);
}

Automaton automaton_of_format(const std::string& name) {
  return automaton_of(find_string_format(name)->pattern);
}

std::string random_pieces(std::span<const char* const> pieces, std::size_t count, std::mt19937& random) {
  std::string text;
  for (; count > 0; --count) text += pieces[random() % pieces.size()];
  return text;
}

std::string random_pattern(std::mt19937& random, int depth) {
  constexpr const char* kAtoms[] = {"a",   "b",   ".",   "[a-c]", "[^b\\d]", "\\d",
                                    "\\W", "\\s", "\\.", "\\x61", "[\\w-]"};
  constexpr const char* kRepeats[] = {"", "", "", "*", "+?", "?", "{2}", "{0,2}", "{1,}"};
  std::string pattern = random() % 3 == 0 ? "^" : "";
  for (auto count = 1 + random() % 3; count > 0; --count) {
    pattern += depth > 0 && random() % 3 == 0 ? "(?:" + random_pattern(random, depth - 1) + ")"
                                              : random_pieces(kAtoms, 1, random);
    pattern += random_pieces(kRepeats, 1, random);
  }
  if (random() % 3 == 0) pattern += '$';
  return random() % 5 == 0 ? pattern + '|' + random_pattern(random, 0) : pattern;
}

TEST(Pattern, MatchesWhatStdRegexFinds) {
  constexpr const char* kCharacters[] = {"a", "a", "b", "c", "1", " ", ".", "-"};
  std::mt19937 random(1);
  int matched = 0;
  for (int round = 0; round < 300; ++round) {
    std::string pattern = random_pattern(random, 1);
    if (round % 5 == 0)
      pattern = fmt::format("^(?{}{})(?:{})", round % 2 == 0 ? '=' : '!', random_pattern(random, 0), pattern);
    const Automaton automaton = automaton_of(pattern);
    const std::regex oracle(pattern);
    for (int attempt = 0; attempt < 30; ++attempt) {
      const std::string text = random_pieces(kCharacters, random() % 6, random);
      ASSERT_EQ(automaton.matches(text), std::regex_search(text, oracle)) << pattern << " on " << text;
      matched += automaton.matches(text) ? 1 : 0;
    }
  }
  EXPECT_NEAR(matched, 4500, 2500);
}

TEST(Pattern, WhereDialectsDifferHasTwoBounds) {
  for (const auto& [pattern, text] : {std::pair("^\\w$", "é"),
                                      {"^\\W$", "é"},
                                      {"^\\d$", "٣"},
                                      {"^[^\\d]$", "٣"},
                                      {"^a$", "a\n"},
                                      {"^.$", "\r"},
                                      {"^(?!\\w)", "é"}}) {
    EXPECT_FALSE(automaton_of(pattern).matches(text)) << pattern;
    EXPECT_TRUE(automaton_of(pattern, Bound::kUpper).matches(text)) << pattern;
  }
  for (const auto& [pattern, text] :
       {std::pair("^\\D\\S$", "鳥鳥"), {"^\\p{Lu}\\P{L}$", "É1"}, {"^\\uD83E\\uDD89\\u{1F989}$", "🦉🦉"}})
    EXPECT_TRUE(automaton_of(pattern).matches(text)) << pattern;
}

TEST(Pattern, RefusesWhatItCannotMatch) {
  for (const char* pattern :
       {"(a)\\1", "\\b", "a(?=b)", "(?<!a)b", "(?i)a", "a++", "a{,2}", "a{3,2}", "[b-a]", "[[:alpha:]]", "[]",
        "(", ")", "[a", "\\", "\\u12G4", "\\p{Greek}", "^(?=a)b|c"})
    EXPECT_TRUE(testing::throws([&] { automaton_of(pattern); }, ErrorCode::kUnsupported, "it has"))
        << pattern;
  EXPECT_TRUE(testing::throws([] { automaton_of(std::string(65, '(')); }, ErrorCode::kTooLarge, "64 deep"));
}

TEST(Format, DatesAreThoseOfTheCalendar) {
  const Automaton dates = automaton_of_format("date");
  const auto check = [&](int year, int month, int day) {
    const std::string text = fmt::format("{:04}-{:02}-{:02}", year, month, day);
    EXPECT_EQ(dates.matches(text), testing::is_date(text)) << text;
  };
  for (int year = 0; year < 10'000; year += year < 2100 ? 2 : 50) check(year, 2, 29);
  for (int index = 0; index < 14 * 33; ++index) check(2023, index / 33, index % 33);
}

TEST(Format, AddressesAreThoseThatTheSystemParses) {
  constexpr const char* kOctets[] = {"0.", "9.", "10.", "199.", "249.", "255.", "256.", "."};
  constexpr const char* kGroups[] = {"0:", "1:", "aF:", "abcd:", "12:", "f:", ":", ":", "fffff:"};
  std::mt19937 random(2);
  for (const int family : {AF_INET, AF_INET6}) {
    const Automaton addresses = automaton_of_format(family == AF_INET ? "ipv4" : "ipv6");
    int valid = 0;
    for (int round = 0; round < 3000; ++round) {
      std::string text = family == AF_INET ? random_pieces(kOctets, 3 + random() % 3, random)
                                           : random_pieces(kGroups, 1 + random() % 9, random);
      if (random() % 4 > 0) text.pop_back();
      in6_addr parsed{};
      ASSERT_EQ(addresses.matches(text), inet_pton(family, text.c_str(), &parsed) == 1) << text;
      valid += addresses.matches(text) ? 1 : 0;
    }
    EXPECT_GT(valid, 100);
  }
}

TEST(Format, TakesTheUsualSpellings) {
  for (const auto& [name, valid, invalid] : {std::tuple("time", "08:30:06.25-07:00", "08:30:06"),
                                             {"duration", "P1Y2M3DT4H5M", "PT1D"},
                                             {"email", "a.b+c@mail.example.org", "a..b@example.org"},
                                             {"hostname", "a-1.example", "-a.example"},
                                             {"uri", "https://example.org:8080/a%20b?q=1#top", "example.org"},
                                             {"uri-reference", "../a?b", "a b"},
                                             {"uuid", "123e4567-e89b-12d3-a456-426614174000", "123e4567"},
                                             {"json-pointer", "/a~1b/0", "/a~2"},
                                             {"relative-json-pointer", "1/a", "/a"},
                                             {"byte", "YWI=", "YWI"}}) {
    EXPECT_TRUE(automaton_of_format(name).matches(valid)) << name;
    EXPECT_FALSE(automaton_of_format(name).matches(invalid)) << name;
  }
}

}  // namespace
}  // namespace kinglet::text::grammar
