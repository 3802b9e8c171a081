// The command's --regex, --grammar, --logprobs and --logit-bias, and `kinglet score`.
#include "base/json_value.h"
#include "chat_fixture.h"

namespace kinglet::testing {
namespace {

class ConstrainedProgram : public ChatProgram {};

TEST_F(ConstrainedProgram, HoldsToARegexOrAGrammarFile) {
  EXPECT_EQ(run(chat({"-p", "Go", "--regex", "1 2"})).out, "1 2\n");
  const std::string windows = file("a.gbnf", "\xEF\xBB\xBFroot ::= one \"2\"\r\none ::= \"1\"\r\n");
  EXPECT_EQ(run({"generate", packed_, "-p", "Go", "--grammar", windows}).out, "12\n");
  EXPECT_TRUE(refused(run(chat({"-p", "Go", "--grammar", file("b.gbnf", "\nroot ::= one")})),
                      "b.gbnf: the grammar: line 2"));
  EXPECT_TRUE(refused(run(chat({"-p", "Go", "--regex", "a", "--grammar", windows})), "excludes"));
  const Outcome cut = run(chat({"-p", "Go", "--regex", "1{9}"}));
  EXPECT_EQ(cut.status, 1);
  EXPECT_THAT(cut.err, ::testing::HasSubstr("the text is unfinished"));
}

TEST_F(ConstrainedProgram, ReportsLogprobsThatAgreeWithScore) {
  const int seven = run_ids({"tokenize", packed_, "-p", "7"}).back();
  const Words generate = {"generate",     packed_,
                          "-p",           "a",
                          "--max-tokens", "1",
                          "--logprobs",   "2",
                          "--logit-bias", fmt::format("{}=100", seven)};
  const Json entry = run_json(generate).at("logprobs").at(0);
  EXPECT_EQ(entry.at("text"), "7");
  EXPECT_EQ(entry.at("top").size(), 2);
  EXPECT_EQ(run(generate).out, "7\n");
  const Json scores =
      run_json({"score", packed_, "--raw", "-p", "a", "--label", "7", "--label", "8"}).at("scores");
  EXPECT_NEAR(scores.at(0).at("logprob").get<double>(), entry.at("logprob").get<double>(), 1e-5);
  EXPECT_THAT(run({"score", packed_, "-p", "a", "--label", "yes"}).out,
              ::testing::MatchesRegex("1.0000 +-[0-9.]+  yes\n"));
  EXPECT_TRUE(refused(run(chat({"-p", "Go", "--logit-bias", "7"})), "such as 504=-100"));
}

}  // namespace
}  // namespace kinglet::testing
