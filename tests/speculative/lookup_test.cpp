// Drafts that need no training: context matches, the n-gram table, recycled predictions and a schema's
// tokens.
#include "speculative/lookup.h"

#include <gmock/gmock.h>

#include "runtime/conversations.h"
#include "speculative/prompt_lookup.h"
#include "support/drafts.h"

namespace kinglet::testing {
namespace {

using speculative::Candidates;
using speculative::NgramEntry;

Token first_token(const Candidates& candidates) {
  return candidates.empty() ? -1 : candidates.begin()->token;
}

Candidates context_matches(const Tokens& prompt) {
  return speculative::context_matches(prompt, static_cast<int>(prompt.size())).from_prompt;
}

Token looked_up(const std::vector<Token>& tokens) { return first_token(context_matches(tokens)); }

float confidence(const std::vector<Token>& tokens) { return context_matches(tokens).begin()->confidence; }

TEST(PromptLookup, FollowsTheBestNgramMatch) {
  EXPECT_EQ(looked_up({}), -1);
  EXPECT_EQ(looked_up({1}), -1);
  EXPECT_EQ(looked_up({1, 2, 3}), -1);
  EXPECT_EQ(looked_up({1, 1}), 1);
  EXPECT_EQ(looked_up({1, 2, 3, 4, 9, 3, 5, 1, 2, 3}), 4) << "a longer match beats a later one";
  EXPECT_EQ(looked_up({3, 4, 7, 3, 4, 8, 3, 5, 9, 3}), 4) << "two votes beat one";
  EXPECT_EQ(looked_up({1, 2, 3, 4, 5, 6, 1, 2, 3, 99}), 5) << "it goes on after a corrected token";
  EXPECT_GT(confidence({1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5}), confidence({1, 2, 3, 4, 5, 6, 9, 9, 9, 9, 5}));
}

TEST(PromptLookup, FindsTheBestAmongMoreCandidatesThanItTallies) {
  std::vector<Token> tokens = {1, 2, 3, 4, 5, 6};
  for (Token token = 100; token < 200; ++token) tokens.insert(tokens.end(), {5, token});
  tokens.insert(tokens.end(), {1, 2, 3, 4, 5});
  EXPECT_EQ(looked_up(tokens), 6);
}

TEST(PromptLookup, StopsAtTheLatestMatchesOfRepetitiveText) {
  const auto offered_after = [](int repeats) {
    Tokens tokens(16, 1);
    tokens.push_back(2);
    tokens.resize(tokens.size() + 16 + repeats, 1);
    const Candidates candidates = context_matches(tokens);
    return candidates.end() - candidates.begin();
  };
  EXPECT_EQ(offered_after(31), 2);
  EXPECT_EQ(offered_after(32), 1);
}

TEST(PromptLookup, OffersEachContinuation) {
  Tokens offered;
  for (const auto& guess : context_matches(Tokens{3, 4, 7, 3, 4, 8, 3, 5, 9, 3}))
    offered.push_back(guess.token);
  EXPECT_EQ(offered, (Tokens{4, 5}));
}

// "the birds and beasts after the birds" seldom goes on with "and", and a long draft that fails costs passes.
TEST(PromptLookup, TrustsACopyOfThePromptMoreThanARepetitionOfTheReply) {
  const Tokens tokens = {1, 2, 3, 4, 5, 1, 2};
  const auto likeliest = [&](int prompt) {
    return *look_up(tokens, prompt, {}, speculative::RecycledPredictions()).begin();
  };
  EXPECT_EQ(likeliest(3).token, 3);
  EXPECT_EQ(likeliest(2).token, 3);
  EXPECT_GT(likeliest(3).confidence, 1.5 * likeliest(2).confidence);
}

TEST(RecycledPredictions, FollowARejectedRowsTokensOrItsPosition) {
  speculative::DraftTree tree;
  for (const speculative::DraftTree::Node node :
       {speculative::DraftTree::Node{3, 0}, {10, 1}, {11, 2}, {20, 1}, {11, 2}})
    tree.add(node);
  speculative::RecycledPredictions recycled;
  const auto add_round = [&](const Tokens& tokens, Token first_prediction) {
    recycled.add(tokens, tree, [&](int node) {
      Candidates next;
      next.add({first_prediction + node, node == 3 ? 0.9F : 0.5F});
      return next;
    });
  };
  const auto after = [&](const Tokens& tokens) { return first_token(look_up(tokens, 0, {}, recycled)); };
  add_round({1, 2, 3}, 100);
  EXPECT_EQ(after({5, 6, 7, 8, 9, 10, 11}), 102);
  EXPECT_EQ(after({5, 6, 7, 8, 9, 20, 11}), 104);
  EXPECT_EQ(after({1, 2, 3, 30}), 103) << "what would have followed the tokens that 30 replaced";
  EXPECT_EQ(after({5, 6, 7, 8, 9, 30}), -1);
  for (int round = 0; round < 200; ++round) add_round({1, 2, 3}, 200);
  EXPECT_EQ(after({5, 6, 7, 8, 9, 10, 11}), 202);
}

ReplyStats reply_stats(const Model& model, const Tokens& prompt, const ReplyOptions& options) {
  Session session = unwrap(Session::create(model));
  Reply reply = unwrap(session.generate(prompt, options));
  drain(reply);
  unwrap(reply.status());
  return reply.stats();
}

class NgramTables : public ::testing::Test {
 protected:
  NgramTables() { copy_.script({10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 353}); }

  static ReplyStats stats_of(const Model& model) {
    engine_of(model).runner().pass_costs().freeze();
    return reply_stats(model, {5, 6}, {.temperature = 0});
  }

  Result<Model> open_with_table(Bytes table) const {
    const format::MappedContainer packed(InputFile(copy_.output()), format::kModelFile);
    format::ContainerWriter out(copy_.folder() / "edited", format::kModelFile);
    for (const format::Section& section : packed.sections()) out.copy(packed, section.name);
    out.add(speculative::kNgramSection, table);
    out.commit();
    return Model::open(copy_.folder() / "edited");
  }

  ModelCopy copy_;
};

// The script repeats no token, so only the table can predict it.
TEST_F(NgramTables, DraftWhatTheModelSaidWhileItWasPacked) {
  EXPECT_GE(stats_of(copy_.open({.bits = "8"})).accepted_tokens, 7);
  EXPECT_EQ(stats_of(copy_.open({.bits = "8", .ngram_table = false})).accepted_tokens, 0);
}

TEST_F(NgramTables, MayHoldAnythingOfTheRightSize) {
  unwrap(copy_.pack({.bits = "8", .ngram_table = false}));
  const std::array table = {NgramEntry{
      NgramEntry::key_of(Tokens{12}), UINT32_MAX, {UINT32_MAX, 500U << NgramEntry::kTokenBits | 13U}}};
  const Bytes bytes = std::as_bytes(std::span(table));
  EXPECT_EQ(stats_of(unwrap(open_with_table(bytes))).accepted_tokens, 1);
  EXPECT_TRUE(fails(open_with_table(bytes.first(31)), ErrorCode::kDamaged, "n-gram table"));
}

// With fixed costs, the drafts depend only on what the session knows.
TEST(Lookup, LearnsNothingFromAnotherSession) {
  const Model model = open_with_fixed_costs("tiny", "8");
  const ReplyOptions options = {.temperature = 0, .max_tokens = 80};
  const ReplyStats first = reply_stats(model, random_tokens(9), options);
  const ReplyStats second = reply_stats(model, random_tokens(9), options);
  EXPECT_GT(first.accepted_tokens, 0);
  EXPECT_LT(first.accepted_tokens, 60);
  EXPECT_EQ(second.accepted_tokens, first.accepted_tokens);
  EXPECT_EQ(second.guessed_tokens, first.guessed_tokens);
}

TEST(Lookup, DraftsTheTokensThatASchemaForces) {
  const Model model = open_with_fixed_costs("tiny", "8");
  const ReplyStats stats = reply_stats(
      model, random_tokens(5), {.temperature = 0, .schema = R"({"const": "QWXZJKVYPBGFM0918273645"})"});
  EXPECT_GT(stats.decoded_tokens, 20);
  EXPECT_GT(stats.accepted_tokens, 0.7 * stats.decoded_tokens);
}

}  // namespace
}  // namespace kinglet::testing
