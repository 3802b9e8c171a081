// Session logits: they match transformers', and are bit-identical across threads, batches and rewinds.
#include <thread>

#include "support/models.h"
#include "support/numbers.h"
#include "support/paths.h"

namespace kinglet::testing {
namespace {

using Tokens = std::vector<Token>;

// The worst relative error against transformers' logits.
double error_of(const std::string& name, const Model& model,
                const std::shared_ptr<const CachePolicy>& policy = {}) {
  const Tensors golden = read_tensors(data_path("models/logits"));
  const Tokens tokens(golden.at("tokens").values.begin(), golden.at("tokens").values.end());
  std::span<const float> expected = golden.at(name).values;
  Session session = unwrap(Session::create(model, {.cache_policy = policy}));
  double worst = 0;
  for (const float position : golden.at("positions").values) {
    unwrap(session.feed(
        std::span(tokens).first(static_cast<int>(position) + 1).subspan(session.tokens().size())));
    const double error = relative_error(logits_of(session), expected.first(model.info().vocabulary));
    worst = error <= worst ? worst : error;  // keeps a NaN
    expected = expected.subspan(model.info().vocabulary);
  }
  return worst;
}

KINGLET_ON_EVERY_PATH(Logits);

TEST_P(Logits, AreThoseOfTransformersInF32) {
  for (const char* name : {"tiny", "ragged", "qwen2", "qwen3", "smollm3", "gemma3", "lfm2", "granite", "phi3",
                           "ministral3", "lfm3", "qwen3_5", "granite_h", "gemma3_vision", "ministral3_vision",
                           "qwen3_5_vision", "gemma4", "gemma4_vision", "lfm2_moe"})
    EXPECT_LT(error_of(name, open_model(name, "f32", {.kernels = path().name})), 2e-5) << name;
}

TEST_P(Logits, StayCloseWhenQuantized) {
  const ModelOptions options = {.kernels = path().name};
  for (const char* name : {"ragged", "smollm3", "gemma3", "lfm2", "granite", "phi3", "lfm3", "qwen3_5",
                           "gemma4", "gemma4_vision"})
    EXPECT_LT(error_of(name, open_model(name, "f32", options), CachePolicy::tiered()), 0.04) << name;
  EXPECT_LT(error_of("ragged", open_model("ragged", "4", options)), 0.4);
}

TEST_P(Logits, IgnoreThreadsAndBatching) {
  const Tokens tokens = random_tokens(300);
  for (const char* bits : {"4", "f32"}) {
    const std::vector<float> expected =
        logits_after(open_model("ragged", bits, {.threads = 1, .kernels = path().name}), tokens);
    Session session = unwrap(Session::create(
        open_model("ragged", bits, {.threads = 3, .prompt_threads = 2, .kernels = path().name})));
    std::span<const Token> rest = tokens;
    for (const int count : {1, 2, 3, 4, 5, 6, 7, 8, 9, 33, 170, 13, 1, 1, 2, 34, 1}) {
      unwrap(session.feed(rest.first(count)));
      rest = rest.subspan(count);
    }
    EXPECT_EQ(logits_of(session), expected) << bits;
  }
}

TEST(Session, OpenmpGivesTheSameLogits) {
  EXPECT_EQ(logits_after(open_model("ragged", "4", {.threads = 2, .host_threads = openmp_threads()}),
                         random_tokens(40)),
            logits_after(open_model("ragged", "4", {.threads = 1}), random_tokens(40)));
}

TEST(Session, RewindingLeavesNoTrace) {
  const Model model = open_model("ragged", "4");
  const Tokens kept = random_tokens(70);
  Session session = unwrap(Session::create(model));
  unwrap(session.feed(kept));
  unwrap(session.feed(random_tokens(30, 2)));
  unwrap(session.rewind(70));
  EXPECT_EQ(session.pending(), 1);
  EXPECT_TRUE(session.logits().empty());
  unwrap(session.feed({}));
  EXPECT_EQ(logits_of(session), logits_after(model, kept));
  unwrap(session.feed(session.tokens().first(3)));  // a view of its own tokens
  EXPECT_EQ(session.tokens().back(), kept[2]);
}

TEST(Session, AFailedCallChangesNothing) {
  const Model model = open_model("ragged", "4");
  const SessionOptions options = {.context = 20, .cache_policy = CachePolicy::full()};
  Session session = unwrap(Session::create(model, options));
  unwrap(session.feed(random_tokens(10)));
  const std::vector<float> before = logits_of(session);
  const std::atomic<bool> cancel = true;
  EXPECT_TRUE(
      fails(session.feed(random_tokens(11)), ErrorCode::kContextFull, "holds 20 tokens, but this needs 21"));
  EXPECT_TRUE(fails(session.feed(Tokens{1, 727}), ErrorCode::kInvalidArgument, "token 727"));
  EXPECT_TRUE(fails(session.queue(Tokens{-1}), ErrorCode::kInvalidArgument, "token -1"));
  EXPECT_TRUE(fails(session.feed(random_tokens(5), &cancel), ErrorCode::kCancelled, "cancelled"));
  EXPECT_TRUE(fails(session.rewind(11), ErrorCode::kInvalidArgument, "has 10"));
  EXPECT_TRUE(fails(session.generate({}), ErrorCode::kInvalidArgument, "empty"));
  EXPECT_TRUE(fails(session.generate(random_tokens(20, 2)), ErrorCode::kContextFull, "needs 21"));
  EXPECT_TRUE(fails(session.generate(Tokens{1}, {.top_p = 2}), ErrorCode::kInvalidArgument, "top_p"));
  EXPECT_TRUE(
      fails(session.generate(Tokens{1}, {.max_tokens = -1}), ErrorCode::kInvalidArgument, "max_tokens"));
  EXPECT_TRUE(fails(session.generate(Tokens{1}, {.stop = {""}}), ErrorCode::kInvalidArgument, "stop string"));
  EXPECT_EQ(logits_of(session), before);
  unwrap(session.feed(std::span<const Token>(random_tokens(20)).last(10)));
  EXPECT_EQ(logits_of(session), logits_after(model, random_tokens(20), options));
}

TEST(Batching, SessionsJoinAndLeaveWithoutChangingABit) {
  const Model model = open_model("ragged", "4");
  std::vector<Session> sessions;
  while (sessions.size() < 9) sessions.push_back(unwrap(Session::create(model)));
  std::mt19937 random(1);
  for (int step = 0; step < 25; ++step) {
    std::vector<Session*> batch;
    for (Session& session : sessions) {
      if (random() % 3 == 0) continue;
      unwrap(session.queue(random_tokens(random() % 12 == 0 ? 20 : 1, random())));
      batch.push_back(&session);
    }
    unwrap(Session::step(batch));
  }
  for (Session& session : sessions) {
    unwrap(session.feed({}));
    EXPECT_EQ(logits_of(session), logits_after(model, session.tokens()));
  }
}

TEST(Batching, ALongPromptStallsNoOne) {
  const Model model = open_model("ragged", "4");
  Session lengthy = unwrap(Session::create(model));
  Session brief = unwrap(Session::create(model));
  Session decoding = unwrap(Session::create(model));
  unwrap(lengthy.queue(random_tokens(300)));
  unwrap(brief.queue(random_tokens(10)));
  unwrap(decoding.queue(random_tokens(1)));
  unwrap(Session::step(std::array{&lengthy, &brief, &decoding}));
  EXPECT_EQ(decoding.pending(), 0);
  EXPECT_EQ(brief.pending(), 0);
  EXPECT_EQ(lengthy.pending(), 300 - 22);
}

TEST(Batching, RefusesABadList) {
  Session session = unwrap(Session::create(open_model("ragged", "4")));
  Session foreign = unwrap(Session::create(open_model("ragged", "4")));
  unwrap(session.queue(random_tokens(1)));
  EXPECT_TRUE(fails(Session::step(std::array{&session, &session}), ErrorCode::kInvalidArgument, "twice"));
  EXPECT_TRUE(
      fails(Session::step(std::array{&session, &foreign}), ErrorCode::kInvalidArgument, "different models"));
  EXPECT_TRUE(fails(Session::step(std::array<Session*, 2>{&session}), ErrorCode::kInvalidArgument, "null"));
  EXPECT_TRUE(fails(Session::step(std::vector(257, &session)), ErrorCode::kTooLarge, "256"));
  EXPECT_EQ(session.pending(), 1);
}

TEST(SessionThreads, ShareOneModel) {
  const Model model = open_model("ragged", "4", {.threads = 2});
  std::vector<std::vector<float>> results(3);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (unsigned seed = 0; seed < results.size(); ++seed) {
    threads.emplace_back([&, seed] {
      Session session = unwrap(Session::create(model));
      for (const Token token : random_tokens(20, seed)) unwrap(session.feed({&token, 1}));
      results[seed] = logits_of(session);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (unsigned seed = 0; seed < results.size(); ++seed)
    EXPECT_EQ(results[seed], logits_after(model, random_tokens(20, seed)));
}

// With few KV heads and a long KV cache, threads split one query's segments (flash-decoding).
TEST(SessionThreads, SplitALongCache) {
  const Tokens tokens = random_tokens(260);
  Session session = unwrap(Session::create(open_model("ragged", "4", {.threads = 4})));
  unwrap(session.feed(std::span(tokens).first(254)));
  for (const Token token : std::span(tokens).last(6)) unwrap(session.feed({&token, 1}));
  EXPECT_EQ(logits_of(session), logits_after(open_model("ragged", "4", {.threads = 1}), tokens));
}

}  // namespace
}  // namespace kinglet::testing
