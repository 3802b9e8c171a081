// Log-probabilities, logit bias and scoring, against transformers' logits and against plain decoding.
#include <cmath>

#include "runtime/conversations.h"

namespace kinglet::testing {
namespace {

std::vector<double> log_softmax(std::span<const float> logits) {
  double total = 0;
  for (const float logit : logits) total += std::exp(double{logit});
  std::vector<double> logprobs(logits.begin(), logits.end());
  for (double& logprob : logprobs) logprob -= std::log(total);
  return logprobs;
}

std::vector<Logprob> logprobs_of(Result<Reply> started) {
  Reply reply = unwrap(std::move(started));
  drain(reply);
  EXPECT_EQ(reply.logprobs().size(), reply.tokens().size());
  return {reply.logprobs().begin(), reply.logprobs().end()};
}

// One token at a time, in a session of its own.
double plain_logprob(const Model& model, const Tokens& prompt, const Tokens& continuation,
                     const SessionOptions& options = {}) {
  Session session = unwrap(Session::create(model, options));
  unwrap(session.feed(prompt));
  double sum = 0;
  for (const Token token : continuation) {
    sum += log_softmax(session.logits())[token];
    unwrap(session.feed({&token, 1}));
  }
  return sum;
}

TEST(Logprobs, AndScoresAreThoseOfTransformersWhateverTheSampling) {
  const Tensors golden = read_tensors(data_path("models/logits"));
  const Tokens tokens(golden.at("tokens").values.begin(), golden.at("tokens").values.end());
  const auto last = static_cast<int>(golden.at("positions").values.at(1));
  for (const char* name : {"tiny", "gemma3", "granite"}) {
    const Model model = open_model(name, "f32");
    const auto size = static_cast<std::size_t>(model.info().vocabulary);
    const std::vector<double> expected = log_softmax(std::span(golden.at(name).values).subspan(size, size));
    Session session = unwrap(Session::create(model));
    const Logprob entry =
        logprobs_of(session.generate(std::span(tokens).first(last + 1), {.temperature = 3,
                                                                         .repetition_penalty = 2,
                                                                         .max_tokens = 1,
                                                                         .logprobs = 20,
                                                                         .logit_bias = {{7, 100}, {7, 100}}}))
            .at(0);
    EXPECT_EQ(entry.token, 7);
    EXPECT_NEAR(entry.logprob, expected[7], 1e-4) << name;
    std::vector<double> sorted = expected;
    std::ranges::sort(sorted, std::greater());
    ASSERT_EQ(entry.top.size(), 20);
    for (std::size_t rank = 0; rank < entry.top.size(); ++rank) {
      EXPECT_NEAR(entry.top[rank].logprob, sorted[rank], 1e-4) << name;
      EXPECT_NEAR(entry.top[rank].logprob, expected[entry.top[rank].token], 1e-4) << name;
    }
    // The difference between these two is the token that transformers' row predicts.
    const std::vector<Score> scores = unwrap(
        session.score(std::span(tokens).first(last), std::vector<Tokens>{{tokens[last], 7}, {tokens[last]}}));
    EXPECT_NEAR(scores[0].logprob - scores[1].logprob, expected[7], 1e-4) << name;
  }
}

TEST(Logprobs, AreTheSameWithDraftsInABatchInBestOfAndAfterARestore) {
  const Model model = open_model("tiny", "8");
  const ReplyOptions options = {.seed = 1,
                                .max_tokens = 24,
                                .regex = "(wren, ){20}",
                                .logprobs = 2,
                                .logit_bias = {{unwrap(model.tokenize(" ")).at(0), 50}}};
  Chat plain = unwrap(Chat::create(model, {.session = {.draft = {.lookup = false}}}));
  const std::vector<Logprob> expected = logprobs_of(plain.send("Go", options));
  std::string text;
  for (const Logprob& entry : expected) text += entry.bytes;
  EXPECT_EQ(text, plain.messages().back().content);

  Chat drafting = unwrap(Chat::create(model));
  Reply first = unwrap(drafting.send("Go", options));
  while (first.tokens().size() < 5) first.next();
  Chat restored = unwrap(Chat::create(model));
  unwrap(restore(restored, saved(drafting)));
  EXPECT_EQ(logprobs_of(restored.resume()), expected);
  Reply second = unwrap(plain.regenerate(options));
  while (second.finish_reason() == FinishReason::kNone) unwrap(Reply::step(std::array{&first, &second}));
  drain(first);
  EXPECT_GT(first.stats().guessed_tokens, 0);
  EXPECT_THAT(first.logprobs(), ::testing::ElementsAreArray(expected));
  EXPECT_THAT(second.logprobs(), ::testing::ElementsAreArray(expected));
  unwrap(plain.set_messages({}));
  EXPECT_EQ(unwrap(plain.best_of("Go", {.count = 2, .reply = options})).at(0).logprobs, expected);
}

TEST(LogitBias, BansATokenAndIsChecked) {
  Session session = unwrap(Session::create(open_model("tiny", "8")));
  const Tokens prompt = random_tokens(5);
  const Logprob free =
      logprobs_of(session.generate(prompt, {.temperature = 0, .max_tokens = 1, .logprobs = 2})).at(0);
  Reply reply = unwrap(
      session.generate(prompt, {.temperature = 0, .max_tokens = 1, .logit_bias = {{free.token, -100}}}));
  drain(reply);
  EXPECT_THAT(reply.tokens(), ::testing::ElementsAre(free.top[1].token));
  EXPECT_TRUE(reply.logprobs().empty());
  constexpr ErrorCode kInvalid = ErrorCode::kInvalidArgument;
  EXPECT_TRUE(fails(session.generate(prompt, {.logit_bias = {{-1, 0}}}), kInvalid, "token -1"));
  EXPECT_TRUE(fails(session.generate(prompt, {.logit_bias = {{1, NAN}}}), kInvalid, "from -100 to 100"));
  EXPECT_TRUE(fails(session.generate(prompt, {.logprobs = 21}), kInvalid, "logprobs must be from 0 to 20"));
}

TEST(Scoring, EqualsPlainDecodingAndLeavesNoTraceInEachKindOfLayer) {
  const Tokens prompt = random_tokens(20);
  for (const char* name : {"tiny", "gemma4", "lfm2", "qwen3_5", "granite_h"}) {
    const Model model = open_model(name, "8");
    Session session = unwrap(Session::create(model));
    std::vector<Tokens> labels = {{5},          {5, 6, 7, 8},       {5, 6},   {5, 6, 9, 1},
                                  {5, 6, 9, 1}, {5, 6, 9, 1, 2, 3}, {9, 6, 7}};
    // Then with more rows than a recurrent layer keeps, and than a pass takes.
    for (const int length : {7, 12, 70}) {
      labels.insert(labels.begin() + 1, 2, random_tokens(length, length));
      labels[1][length - 3] = 1;
      const std::vector<Score> scores = unwrap(session.score(prompt, labels));
      double total = 0;
      for (std::size_t index = 0; index < labels.size(); ++index) {
        total += scores[index].probability;
        EXPECT_EQ(scores[index].tokens, std::ssize(labels[index]));
        EXPECT_NEAR(std::log(scores[index].probability / scores[0].probability),
                    scores[index].logprob - scores[0].logprob, 1e-6);
        if (length != 12 && labels[index].size() != static_cast<std::size_t>(length)) continue;
        EXPECT_NEAR(scores[index].logprob, plain_logprob(model, prompt, labels[index]), 1e-4)
            << name << " " << index;
      }
      EXPECT_NEAR(total, 1, 1e-9);
      EXPECT_EQ(copy_of(session.tokens()), prompt);
    }
    unwrap(session.feed(Tokens{3}));
    EXPECT_EQ(logits_of(session), logits_after(model, session.tokens())) << name;
  }
}

TEST(Scoring, ReadsTheWeightsOnceForManyLabels) {
  const Model model = open_model("tiny", "8");
  Session session = unwrap(Session::create(model));
  const Tokens prompt = random_tokens(20);
  unwrap(session.feed(prompt));
  const auto bytes_for = [&](int count) {
    std::vector<Tokens> labels(count);
    for (Token token = 0; token < count; ++token) labels[token] = {token, 1};
    const std::uint64_t before = model.traffic().prompt.weights.bytes;
    unwrap(session.score(prompt, labels));
    return model.traffic().prompt.weights.bytes - before;
  };
  EXPECT_LT(bytes_for(20), 3 * bytes_for(1));
}

TEST(Scoring, GoesOnPastACompressedCacheButNotAFullOne) {
  const Model model = open_model("tiny", "8");
  const std::vector<Tokens> labels = {{1, 2, 3}, random_tokens(40)};
  Session full = unwrap(Session::create(model, {.context = 64, .cache_policy = CachePolicy::full()}));
  EXPECT_TRUE(fails(full.score(random_tokens(30), labels), ErrorCode::kContextFull, "needs 70"));
  Session small = unwrap(Session::create(model, {.context = 64}));
  const Tokens prompt = random_tokens(100);
  const std::vector<Score> scores = unwrap(small.score(prompt, labels));
  EXPECT_NEAR(scores[0].logprob, plain_logprob(model, prompt, labels[0], {.context = 64}), 1e-4);
  EXPECT_EQ(scores[1].tokens, 40);
  EXPECT_EQ(copy_of(small.tokens()), prompt);
  // The prompt fits, but the first label makes the cache compress.
  const std::vector<Score> reversed =
      unwrap(small.score(random_tokens(50), std::vector{labels[1], labels[0]}));
  EXPECT_NEAR(reversed[1].logprob, plain_logprob(model, random_tokens(50), labels[0], {.context = 64}), 1e-4);
}

TEST(Scoring, TakesWholeRepliesInAChatAndLeavesItsHistory) {
  const Model model = open_model("tiny", "8");
  Chat chat = unwrap(Chat::create(model));
  const std::vector<Score> scores = unwrap(chat.score("Go", {"7", "7 7"}));
  EXPECT_TRUE(chat.messages().empty());
  // A reply that is forced to be "7" and to end there, by each end token in turn.
  double probability = 0;
  for (const Token end : model.info().end_tokens) {
    unwrap(chat.set_messages({}));
    const std::vector<Logprob> reply = logprobs_of(
        chat.send("Go", {.temperature = 0, .regex = "7+", .logprobs = 0, .logit_bias = {{end, 100}}}));
    ASSERT_EQ(reply.size(), 2);
    probability += std::exp(double{reply[0].logprob} + reply[1].logprob);
  }
  EXPECT_NEAR(scores[0].logprob, std::log(probability), 1e-4);
  EXPECT_TRUE(fails(chat.score("Go", {}), ErrorCode::kInvalidArgument, "from 1 to 10,000"));
  EXPECT_TRUE(fails(chat.score("Go", {"a", ""}), ErrorCode::kInvalidArgument, "text 2 to score is empty"));
  EXPECT_TRUE(fails(chat.score("Go", {"a"}, [](double) { return false; }), ErrorCode::kCancelled, "scoring"));
  EXPECT_EQ(chat.messages().size(), 2);
  Chat fresh = unwrap(Chat::create(model));
  EXPECT_EQ(tokens_of(chat.regenerate(kBrief)), tokens_of(fresh.send("Go", kBrief)));
}

TEST(Scoring, TokenizesTextWithItsPrompt) {
  const Model model = open_model("tiny", "8");
  Session session = unwrap(Session::create(model));
  const Tokens start = unwrap(model.tokenize("1"));
  const Tokens joined = unwrap(model.tokenize("1 wren"));
  ASSERT_NE(joined[start.size()], unwrap(model.tokenize("1 ")).back());
  EXPECT_NEAR(unwrap(session.score("1 ", {"wren", "7"})).at(0).logprob,
              plain_logprob(model, start, copy_of(std::span(joined).subspan(start.size()))), 1e-4);
  EXPECT_TRUE(fails(session.score(start, std::vector<Tokens>{{-1}}), ErrorCode::kInvalidArgument, "-1"));
}

}  // namespace
}  // namespace kinglet::testing
