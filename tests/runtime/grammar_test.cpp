// Replies under a regular expression or a GBNF grammar, the mask for top-k sampling, and spellings.
#include <random>
#include <regex>

#include "runtime/access.h"
#include "runtime/conversations.h"
#include "runtime/reply_text.h"
#include "runtime/scripted_model.h"
#include "support/schemas.h"

namespace kinglet::testing {
namespace {

constexpr const char* kSums =
    "root ::= \" \" term (\"+\" term){2}\nterm ::= [0-9]{1,2} | \"(\" [a-z]{3} \")\"";
constexpr const char* kSumsPattern = R"( (\d\d?|\([a-z]{3}\))(\+(\d\d?|\([a-z]{3}\))){2})";

TEST(GrammarReply, MatchesWithDraftsAfterARestoreAndWhenContinued) {
  const Model model = open_model("tiny", "8");
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    ReplyOptions options = {.temperature = 2, .top_k = seed < 2 ? 0 : 40, .seed = seed};
    (seed % 2 == 0 ? options.regex : options.grammar) = seed % 2 == 0 ? kSumsPattern : kSums;
    Chat plain = unwrap(Chat::create(model, {.session = {.draft = {.lookup = false}}}));
    const Tokens expected = tokens_of(plain.send("Go", options));
    EXPECT_TRUE(std::regex_match(plain.messages().back().content, std::regex(kSumsPattern)))
        << plain.messages().back().content;

    Chat drafting = unwrap(Chat::create(model));
    Reply reply = unwrap(drafting.send("Go", options));
    while (reply.tokens().empty()) reply.next();
    unwrap(restore(plain, saved(drafting)));
    EXPECT_EQ(tokens_of(plain.resume()), expected);

    options.max_tokens = 2;
    tokens_of(plain.regenerate(options));
    options.max_tokens = 0;
    tokens_of(plain.continue_reply(options));
    EXPECT_TRUE(std::regex_match(plain.messages().back().content, std::regex(kSumsPattern)))
        << plain.messages().back().content;
  }
}

TEST(GrammarReply, BeginsAfterTheThinkingAndItsBlankLine) {
  Chat chat = unwrap(Chat::create(scripted_model({{"<think>", "Hm.", "</think>", "\n\n42"}})));
  tokens_of(chat.send("Go", {.temperature = 0, .regex = "[0-9]+"}));
  EXPECT_EQ(chat.messages().back(), (Message{"assistant", "42", "Hm."}));
}

TEST(GrammarReply, RefusesWhatItCannotHoldTo) {
  const Model model = open_model("tiny", "8");
  Chat chat = unwrap(Chat::create(model, {.tools = {{"time"}}}));
  constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
  EXPECT_TRUE(fails(chat.send("Go", {.schema = "{}", .regex = "a"}), kInvalid, "only one of"));
  EXPECT_TRUE(fails(chat.send("Go", {.stop = {"a"}, .regex = "a"}), kInvalid, "stop or a regex"));
  EXPECT_TRUE(fails(chat.send("Go", {.regex = "a"}), kInvalid, "Require a call, or forbid one"));
  tokens_of(chat.send("Go", {.tool_choice = ToolChoice::kNone, .regex = "<tool_call>"}));
  EXPECT_EQ(chat.messages().back(), (Message{"assistant", "<tool_call>"}));

  // Each ( doubles the parses.
  Reply reply = unwrap(chat.send(
      "Go", {.tool_choice = ToolChoice::kNone,
             .grammar = "root ::= a | b\na ::= \"(\" root \"a\"\nb ::= \"(\" root \"b\" | \"(\"{20} \"!\""}));
  drain(reply);
  EXPECT_TRUE(fails(reply.status(), ErrorCode::kTooLarge, "too ambiguous"));
}

TEST(Mask, ForTopKSamplesWhatTheWholeMaskDoes) {
  const Model model = open_model("tiny", "8");
  const runtime::Engine& engine = *runtime::Access::engine(model);
  std::mt19937 random(1);
  std::vector<float> logits(model.info().vocabulary);
  int partial_masks = 0;
  for (ReplyOptions options :
       {ReplyOptions{.schema = sample_schemas()[0]}, {.regex = "[a-z ]{60}"}, {.regex = "[^e]{30}e"}}) {
    options.seed = 1;
    options.top_k = 5;
    runtime::ReplyText text(engine, options, {}, 40);
    runtime::Sampler lazy(engine.cpu_path(), model.info().vocabulary, options);
    runtime::Sampler whole(engine.cpu_path(), model.info().vocabulary, options);
    for (int step = 0; step < 40 && !text.is_complete(); ++step) {
      for (float& logit : logits) logit = static_cast<float>(random() % 64) / 16;  // with ties
      const auto marked = [&](int count) {
        return std::ranges::count(text.allowed(engine, logits, count), 1);
      };
      partial_masks += marked(5) < marked(0) ? 1 : 0;
      const Token token = lazy.sample(
          logits, {}, [&](auto scores, int count) { return text.allowed(engine, scores, count); });
      ASSERT_EQ(token, whole.sample(logits, {}, [&](auto scores, int /*count*/) {
        return text.allowed(engine, scores);
      }));
      text.push(engine, token);
    }
  }
  EXPECT_GT(partial_masks, 20);
}

// A random model has no preference, so any spelling that the mask allows would turn up.
TEST(Mask, LeavesOnlyTheTokenizersSpellingOfAForcedWord) {
  const Model model = open_model("tiny", "8");
  Session session = unwrap(Session::create(model));
  std::vector<std::string> words;
  for (Token token = 0; token < model.info().vocabulary && words.size() < 12; ++token) {
    const std::string word = unwrap(model.detokenize({&token, 1}));
    if (std::regex_match(word, std::regex("[a-z]{3,}"))) words.push_back(word);
  }
  ASSERT_EQ(words.size(), 12);
  int unchecked = 0;  // odd spellings without the check
  for (const std::string& word : words) {
    const Tokens expected = unwrap(model.tokenize(word));
    for (const int top_k : {0, 1, 40})
      EXPECT_EQ(tokens_of(session.generate(random_tokens(3),
                                           {.temperature = 9, .top_k = top_k, .seed = 1, .regex = word})),
                expected)
          << word;
    unchecked += tokens_of(session.generate(
                     random_tokens(3),
                     {.temperature = 9, .seed = 1, .regex = word, .spelling_check = false})) != expected
                     ? 1
                     : 0;
    // Where the word may end, or go on freely, its start is no odd spelling.
    const Token letter = unwrap(model.tokenize(word.substr(0, 1))).at(0);
    for (const std::string& regex : {word + '|' + word[0], std::string("[a-z]{9}")})
      EXPECT_EQ(tokens_of(session.generate(random_tokens(3),
                                           {.temperature = 0, .regex = regex, .logit_bias = {{letter, 100}}}))
                    .at(0),
                letter)
          << regex;
  }
  EXPECT_GT(unchecked, 6);
}

}  // namespace
}  // namespace kinglet::testing
