// Replies under a regular expression or GBNF, against std::regex and a naive recognizer.
#include <random>
#include <regex>
#include <set>

#include "support/support.h"
#include "text/grammar/matcher.h"

namespace kinglet::text::grammar {
namespace {

bool takes_whole(Matcher& matcher, std::string_view text) {
  const bool matches = matcher.try_bytes(text) && matcher.may_end();
  matcher.rewind_to(0);
  return matches;
}

bool fits_gbnf(std::string_view grammar, std::string_view text) {
  Matcher matcher(compile_gbnf(grammar));
  return matcher.accept(text) && matcher.may_end();
}

std::vector<std::string> all_texts(std::string_view letters, std::size_t max_length) {
  std::vector<std::string> texts = {""};
  for (std::size_t at = 0; texts[at].size() < max_length; ++at) {
    for (const char letter : letters) texts.push_back(texts[at] + letter);
  }
  return texts;
}

bool can_go_on(Matcher& matcher) {
  for (int byte = 0; byte < 256; ++byte) {
    if (matcher.try_byte(static_cast<char>(byte))) return true;
  }
  return matcher.may_end();
}

TEST(RegexGrammar, MatchesWholeTextsAsStdRegexDoes) {
  for (const char* pattern :
       {"a|ab|", "(a|b)*abb", "^a{2,3}\\n?$", "[^a]+\"", "(?:a\\\\)+b?", "^(?!.*aa).+", "a$|^b"}) {
    Matcher matcher(compile_regex(pattern));
    const std::regex oracle(pattern);
    for (const std::string& text : all_texts("ab\"\\\n", 4))
      ASSERT_EQ(takes_whole(matcher, text), std::regex_match(text, oracle)) << pattern << " on " << text;
  }
  EXPECT_TRUE(
      testing::fails(guarded([] { compile_regex("(a)\\1"); }), ErrorCode::kUnsupported, "the regex: it has"));
  EXPECT_TRUE(testing::fails(guarded([] { compile_regex("a^b"); }), ErrorCode::kInvalidArgument, "no text"));
  EXPECT_TRUE(
      testing::fails(guarded([] { compile_regex(".*a.{30}"); }), ErrorCode::kTooLarge, "10,000 states"));
}

// Three rules. A symbol is a letter, or the digit of a rule, with a repeat or a space after it.
class RandomGrammar {
 public:
  explicit RandomGrammar(std::mt19937& random) {
    for (auto& alternatives : rules_) {
      alternatives.resize(1 + random() % 3);
      for (std::string& symbols : alternatives) {
        for (auto count = random() % 4; count > 0; --count) {
          symbols += "ababab012"[random() % 9];
          symbols += "    ?*"[random() % 6];
        }
      }
    }
  }

  std::string gbnf() const {
    const char* const names[] = {"root", "one", "two"};
    std::string text;
    for (std::size_t rule = 0; rule < rules_.size(); ++rule) {
      text += fmt::format("{} ::=", names[rule]);
      for (const std::string& symbols : rules_[rule]) {
        for (std::size_t at = 0; at < symbols.size(); at += 2) {
          text += symbols[at] >= 'a' ? fmt::format(" \"{}\"", symbols[at])
                                     : fmt::format(" {}", names[symbols[at] - '0']);
          text += symbols[at + 1];
        }
        text += '|';
      }
      text.back() = '\n';
    }
    return text;
  }

  // The least fixed point of the rules, over texts up to that long.
  std::set<std::string> language(std::size_t max_length) const {
    std::array<std::set<std::string>, 3> texts;
    for (bool grew = true; std::exchange(grew, false);) {
      for (std::size_t rule = 0; rule < rules_.size(); ++rule) {
        for (const std::string& symbols : rules_[rule]) {
          std::set<std::string> so_far = {""};
          for (std::size_t at = 0; at < symbols.size(); at += 2) {
            const auto ends = symbols[at] >= 'a' ? std::set{symbols.substr(at, 1)} : texts[symbols[at] - '0'];
            so_far = followed(so_far, ends, symbols[at + 1], max_length);
          }
          for (const std::string& text : so_far) grew = texts[rule].insert(text).second || grew;
        }
      }
    }
    return texts[0];
  }

 private:
  static std::set<std::string> followed(const std::set<std::string>& starts,
                                        const std::set<std::string>& ends, char repeat,
                                        std::size_t max_length) {
    std::set<std::string> all = repeat == ' ' ? std::set<std::string>() : starts;
    for (const std::string& start : repeat == '*' ? all : starts) {  // what is added sorts later
      for (const std::string& end : ends) {
        if (start.size() + end.size() <= max_length) all.insert(start + end);
      }
    }
    return all;
  }

  std::array<std::vector<std::string>, 3> rules_;
};

TEST(Gbnf, MatchesTheLanguageOfRandomGrammarsAndHasNoDeadEnd) {
  std::mt19937 random(1);
  const std::vector<std::string> texts = all_texts("ab", 4);
  int compiled = 0;
  for (int round = 0; round < 300; ++round) {
    const RandomGrammar grammar(random);
    Result<Grammar> rules = guarded([&] { return compile_gbnf(grammar.gbnf()); });
    if (!rules && rules.error().code() == ErrorCode::kUnsupported) continue;  // left recursion
    const std::set<std::string> language = grammar.language(4);
    ASSERT_TRUE(rules || language.empty()) << grammar.gbnf();
    if (!rules) continue;
    ++compiled;
    Matcher matcher(std::move(*rules));
    for (const std::string& text : texts) {
      ASSERT_EQ(takes_whole(matcher, text), language.contains(text)) << grammar.gbnf() << "on " << text;
      ASSERT_TRUE(!matcher.try_bytes(text) || can_go_on(matcher)) << grammar.gbnf() << "after " << text;
      matcher.rewind_to(0);
    }
  }
  EXPECT_GT(compiled, 80);
}

TEST(Gbnf, ReadsEveryConstruct) {
  const std::string grammar =
      "\xEF\xBB\xBF# A list.\r\n"
      "root ::= (  # of items\r\n  item-1 sep\r\n){ 1, 2 } end\r\n"
      "item-1 ::=\n  [ぁ-ゟ+-]+ |\n  \"\\x41\\u00e9\\U0001F426\\\"#\"\n  | [^\\]a-z\\n]{3}\n"
      "sep ::= \"\\t\" |\n"
      "end ::= .?";
  for (const char* text : {"ぁ-\tAé🐦\"#", "\\\x01é\n", "+"}) EXPECT_TRUE(fits_gbnf(grammar, text)) << text;
  for (const char* text : {"", "1]3", "+\t+\t+\t+\t+\t+",
                           "\xED\xA0\x80"
                           "12",
                           "+\xE3"})
    EXPECT_FALSE(fits_gbnf(grammar, text)) << text;
  // The bytes that would encode a surrogate must not pass for a call.
  EXPECT_FALSE(Matcher(compile_gbnf("root ::= a\na ::= \"x\"")).try_byte('\xED'));
}

TEST(Gbnf, RightRecursionAndOverlappingRulesStaySmall) {
  for (const char* grammar :
       {"root ::= [a-z] root?", "root ::= word+\nword ::= [a-z]+ gap\ngap ::= \" \"*"}) {
    Matcher matcher(compile_gbnf(grammar));
    ASSERT_TRUE(matcher.accept(std::string(1000, 'a')));
    EXPECT_TRUE(matcher.may_end());
    EXPECT_LT(matcher.parses(), 6);
  }
}

TEST(Gbnf, NestsToItsLimitAndCanAlwaysClose) {
  Matcher matcher(compile_gbnf("root ::= \"(\" root \")\" | leaf \"!\"\nleaf ::= \"x\""));
  std::size_t depth = 0;
  while (depth < 1000 && matcher.try_byte('(') && matcher.accept("(")) ++depth;
  EXPECT_EQ(depth, kMaxCallDepth - 1);
  EXPECT_TRUE(matcher.accept("x!" + std::string(depth, ')')));
  EXPECT_TRUE(matcher.must_end());
}

TEST(Gbnf, RefusalsNameTheirCause) {
  const auto chain = [](int count, const char* body) {
    std::string text = "root ::= r0\n";
    for (int index = 0; index < count; ++index)
      text += fmt::format("r{0} ::= {2}\ns{0} ::= r{1}\n", index, index + 1,
                          fmt::format(fmt::runtime(body), index + 1, index));
    return text + fmt::format("r{} ::= \"a\"", count);
  };
  const std::pair<std::string, const char*> cases[] = {
      {"", "no rule named root"},
      {"root ::= a\n\na ::= \"x\" b", "line 3: the rule b is not defined"},
      {"root ::= \"a\"\nroot ::= \"b\"", "line 2: the rule root is defined twice"},
      {"root = \"a\"", "line 1: expected ::= before \"= \"a\"\""},
      {"root ::= \"a\n\"", "line 1: it has a string or class that is not closed"},
      {"root ::= (\"a\"\nb ::= \"b\"", "line 2: expected )"},
      {"root ::= \"a\")", "expected a rule's name"},
      {"root ::= [\\d]", "an unknown escape"},
      {"root ::= \"\\uD800\"", "a surrogate"},
      {"root ::= <think> .*", "a token in angle brackets"},
      {"root ::= \"a\"{3,2}", "the malformed repeat {3,2}"},
      {"root ::= \"\xFF\"", "UTF-8"},
      {"root ::= sum\nsum ::= gap sum \"+\" | \"1\"\ngap ::= \" \"?", "the rule sum is left-recursive"},
      {"root ::= \"a\" root", "allows no text"},
      {"root ::= " + std::string(100, '('), "nest more than 64"},
      {"root ::= ((\"a\"{999}){999}){999}", "the rule root: its automaton has more than"},
      {"root ::= \"\"{2000000000}", "steps to compile"},
      {std::string(200'001, ' '), "more than 200,000 bytes"},
      {chain(30, "r{0} | s{1}"), "is too ambiguous"},
      {chain(300, "r{0}"), "nest more than 200"},
      {chain(1100, "r{0}"), "more than 2,048 rules"}};
  for (const auto& [grammar, words] : cases) {
    const Result<Grammar> result = guarded([text = &grammar] { return compile_gbnf(*text); });
    EXPECT_THAT(result ? "" : result.error().message(), ::testing::HasSubstr(words));
  }
}

}  // namespace
}  // namespace kinglet::text::grammar
