// The byte and operation counters against sums from the tiny model's config; pace and thermal throttling.
#include <thread>

#include "base/stopwatch.h"
#include "runtime/conversations.h"
#include "support/adapters.h"
#include "support/drafts.h"

namespace kinglet::testing {
namespace {

constexpr int kLayers = 2;
constexpr int kLayerWeights = 64 * (64 + 32 + 32 + 64) + 3 * 64 * 96;
constexpr int kWeights = kLayers * kLayerWeights + 712 * 64;
constexpr int kSlotValues = kLayers * 2 * 32;  // one key head

// The traffic of one decode step after `depth` tokens.
PhaseTraffic step_after(const Model& model, int depth, const SessionOptions& options = {}) {
  Session session = unwrap(Session::create(model, options));
  unwrap(session.feed(random_tokens(depth)));
  const Traffic before = model.traffic();
  unwrap(session.feed(random_tokens(1)));
  return model.traffic().decoding.since(before.decoding);
}

TEST(Traffic, AStepReadsEachWeightAndSlotOnce) {
  const PhaseTraffic floats = step_after(open_model("tiny", "f32"), 99);
  EXPECT_EQ(floats.tokens, 1);
  EXPECT_EQ(floats.weights.operations, kWeights);
  EXPECT_NEAR(floats.weights.bytes, 4 * kWeights, 0.02 * 4 * kWeights);
  EXPECT_EQ(floats.cache.bytes, 4 * kSlotValues * 100);
  EXPECT_EQ(floats.cache.operations, 2 * kSlotValues * 100);
  EXPECT_EQ(floats.adapters.bytes + floats.draft.bytes, 0);
  EXPECT_EQ(step_after(open_model("tiny", "8"), 99).cache.bytes, (kSlotValues + 2 * kLayers) * 100);
}

TEST(Traffic, PrefillReadsTheWeightsOncePerPassAndItsLastTokenIsNotDecoding) {
  const Model model = open_model("tiny", "f32");
  logits_after(model, random_tokens(257));
  const Traffic traffic = model.traffic();
  EXPECT_EQ(traffic.prompt.tokens, 257);
  EXPECT_EQ(traffic.decoding.total().bytes, 0);
  // Of the last layer, all rows but the last need only what comes before attention.
  constexpr int kFirstPass = kLayerWeights + 64 * (64 + 32 + 32);
  EXPECT_EQ(traffic.prompt.weights.operations, 256 * kFirstPass + kWeights);
  EXPECT_NEAR(traffic.prompt.weights.bytes, 4 * (kFirstPass + kWeights), 0.02 * 4 * kWeights);
}

TEST(Traffic, PromptRowsLeaveAfterTheLastLayerWithAKvCache) {
  const auto operations = [](int tokens) {
    const Model model = open_model("gemma4", "f32");
    logits_after(model, random_tokens(tokens));
    return model.traffic().prompt.weights.operations;
  };
  const auto layer = [](int head_size) { return 32 * ((4 + 2 + 2 + 4) * head_size + 3 * 48 + 2 * 18); };
  constexpr int kPerLayerProjection = 32 * 6 * 18;
  constexpr int kLastQkv = 32 * (4 + 2 + 2) * 12;
  EXPECT_EQ(operations(21) - operations(20), kPerLayerProjection + layer(12) + layer(22) + kLastQkv);
}

TEST(Traffic, AStepReadsOnlyTheActiveExperts) {
  const Model model = open_model("lfm2_moe", "f32");
  constexpr int kIdle = 2 * (5 - 2) * 3 * 32 * 21;
  constexpr int kVectors = 7 * 32 + 2 * 8 + 2 * 5;  // norms and expert biases
  EXPECT_EQ(step_after(model, 9).weights.operations, model.info().parameters - kIdle - kVectors);
}

TEST(Traffic, ABatchSharesTheWeightsButNotTheCaches) {
  const Model model = open_model("tiny", "8");
  const PhaseTraffic one = step_after(model, 20);
  Session first = unwrap(Session::create(model));
  unwrap(first.feed(random_tokens(20)));
  Session second = unwrap(first.fork());
  for (Session* session : {&first, &second}) unwrap(session->queue(random_tokens(1)));
  unwrap(Session::step(std::array{&first, &second}));
  const PhaseTraffic two = model.traffic().decoding.since(one);
  EXPECT_EQ(two.weights.bytes, one.weights.bytes);
  EXPECT_EQ(two.weights.operations, 2 * one.weights.operations);
  EXPECT_EQ(two.cache.bytes, 2 * one.cache.bytes);
}

TEST(Traffic, ACompressedCacheOrAWindowBoundsWhatIsRead) {
  const Model model = open_model("tiny", "8");
  const std::uint64_t budget = min_cache(model);
  const std::uint64_t read = step_after(model, 600, {.cache_budget = budget}).cache.bytes;
  EXPECT_THAT(read, ::testing::AllOf(::testing::Gt(budget / 4), ::testing::Lt(budget)));
  const Model sliding = open_model("gemma3", "8");
  const auto slots = [&](int depth) { return step_after(sliding, depth).cache.operations; };
  EXPECT_LT(slots(200) - slots(199), slots(2) - slots(1));
}

TEST(Traffic, AnAdapterCountsItsWeights) {
  const Model model = open_model("tiny", "8");
  const Tensors tensors = [] {
    Tensors all;
    AdapterCopy().edit_tensors([&](Tensors& own) { all = own; });
    return all;
  }();
  std::uint64_t weight_count = 0;
  for (const auto& [name, tensor] : tensors) weight_count += tensor.values.size();
  const Work quantized =
      step_after(model, 5, {.adapters = {{quantized_adapter(model, "tiny-attention")}}}).adapters;
  EXPECT_EQ(quantized.operations, weight_count);
  EXPECT_EQ(quantized.bytes, weight_count);
  EXPECT_EQ(step_after(model, 5, {.adapters = {{open_adapter(model, "tiny-attention")}}}).adapters.bytes,
            4 * weight_count);
}

TEST(Traffic, DraftTokensCostOperationsAndSaveBytes) {
  const Model model = open_with_fixed_costs("tiny", "8");
  const Tokens prompt = random_tokens(10);
  Tokens text;
  const auto reply_with = [&](const DraftOptions& draft) {
    Session session = unwrap(Session::create(model, {.draft = draft}));
    const PhaseTraffic before = model.traffic().decoding;
    Reply reply = unwrap(session.generate(prompt, {.temperature = 0, .max_tokens = 30}));
    drain(reply);
    text = copy_of(session.tokens());
    const PhaseTraffic own = model.traffic().decoding.since(before);
    EXPECT_EQ(own.tokens, reply.stats().decoded_tokens);
    return own;
  };
  const PhaseTraffic plain = reply_with({.lookup = false});
  const PhaseTraffic drafted = reply_with({.lookup = false, .drafter = oracle_drafter(text, 7)});
  EXPECT_LT(drafted.weights.bytes, plain.weights.bytes / 2);
  EXPECT_GT(drafted.weights.operations, plain.weights.operations);
  EXPECT_GT(reply_with({.shared = open_draft(model, "tiny")}).draft.bytes, 0);
}

// A sleep is never cut short, so these bounds hold on any machine.
TEST(Pace, SlowsAReplyWithOrWithoutDraftsAndChangesNoToken) {
  const Model model = open_with_fixed_costs("tiny", "8");
  const Tokens prompt = random_tokens(10);
  Session plain = unwrap(Session::create(model));
  const Tokens expected = tokens_of(plain.generate(prompt, {.temperature = 0, .max_tokens = 30}));
  for (const auto& drafter : {std::shared_ptr<Drafter>(), oracle_drafter(copy_of(plain.tokens()), 4)}) {
    Session session = unwrap(Session::create(model, {.draft = {.lookup = false, .drafter = drafter}}));
    const Stopwatch stopwatch;
    EXPECT_EQ(tokens_of(session.generate(prompt, {.temperature = 0, .max_tokens = 30, .pace = 100})),
              expected);
    EXPECT_GE(stopwatch.seconds(), 0.25);
  }
  for (const float pace : {-1.0F, 0.001F, NAN})
    EXPECT_TRUE(fails(plain.generate(prompt, {.pace = pace}), ErrorCode::kInvalidArgument, "pace"));
}

TEST(Pace, ASlowReplyHoldsUpNoOtherSurvivesSavingAndWakesForOtherThreadsCancels) {
  const Model model = open_model("tiny", "8");
  Session slow = unwrap(Session::create(model));
  Session quick = unwrap(Session::create(model));
  Reply paced = unwrap(slow.generate(random_tokens(5), {.temperature = 0, .pace = 0.01F}));
  Reply other = unwrap(quick.generate(random_tokens(5), kBrief));
  while (other.finish_reason() == FinishReason::kNone) unwrap(Reply::step(std::array{&paced, &other}));
  EXPECT_EQ(paced.tokens().size(), 1);

  unwrap(restore(quick, saved(slow)));
  Reply resumed = unwrap(quick.resume());
  unwrap(Reply::step(std::array{&resumed}));
  const std::size_t tokens = resumed.tokens().size();
  std::thread canceller([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    resumed.cancel();
  });
  unwrap(Reply::step(std::array{&resumed, &paced}));
  canceller.join();
  drain(resumed);
  EXPECT_EQ(paced.tokens().size(), 1);
  EXPECT_EQ(resumed.finish_reason(), FinishReason::kCancelled);
  EXPECT_EQ(resumed.tokens().size(), tokens);
}

TEST(Thermal, WorkIsFollowedByAPauseUntilTheDeviceCools) {
  runtime::PassCounters counters;
  const auto at = [](double seconds) { return RateLimiter::Time() + RateLimiter::to_duration(seconds); };
  const auto work = [&](double from, double to) {
    counters.end_pass(runtime::Phase::kPrefill, at(from), at(to), 2);
  };
  work(1, 2);
  EXPECT_EQ(counters.throttled_until(), at(0));
  counters.set_thermal(Thermal::kSerious);
  work(10, 11);
  EXPECT_EQ(counters.throttled_until(), at(12));
  work(11, 12);  // by another thread, which was waiting for the lock
  EXPECT_EQ(counters.throttled_until(), at(14));
  counters.set_thermal(Thermal::kFair);
  EXPECT_EQ(counters.throttled_until(), at(0));
  EXPECT_EQ(counters.traffic().prompt.thread_seconds, 6);
  work(20, 4000);  // suspended
  EXPECT_EQ(counters.throttled_until(), at(4015));
}

TEST(Thermal, OtherThreadsMayReportHeatAndReadTheCounters) {
  const Model model = open_model("tiny", "8");
  Session session = unwrap(Session::create(model));
  std::atomic<bool> done = false;
  std::thread watcher([&] {
    for (std::uint64_t last = 0; !done; std::this_thread::yield()) {
      EXPECT_TRUE(model.set_thermal(static_cast<Thermal>(last % 4)));
      const std::uint64_t tokens = model.traffic().decoding.tokens;
      EXPECT_LE(std::exchange(last, tokens), tokens);
    }
  });
  EXPECT_EQ(tokens_of(session.generate(random_tokens(5), kBrief)).size(), kBrief.max_tokens);
  done = true;
  watcher.join();
}

TEST(Thermal, SessionsAndRepliesAreThrottled) {
  const Model model = open_model("tiny", "8");
  EXPECT_TRUE(fails(model.set_thermal(static_cast<Thermal>(4)), ErrorCode::kInvalidArgument, "thermal"));
  unwrap(model.set_thermal(Thermal::kCritical));
  Session session = unwrap(Session::create(model));
  const auto is_throttled = [&](const std::function<void()>& work) {
    unwrap(session.feed(random_tokens(200)));
    const RateLimiter::Time rested = engine_of(model).runner().counters().throttled_until();
    EXPECT_GT(rested, RateLimiter::Time());
    work();
    return RateLimiter::Clock::now() >= rested;
  };
  EXPECT_TRUE(is_throttled([&] { unwrap(session.feed(random_tokens(1))); }));
  EXPECT_TRUE(is_throttled([&] { tokens_of(session.generate(session.tokens(), {.max_tokens = 2})); }));
}

}  // namespace
}  // namespace kinglet::testing
