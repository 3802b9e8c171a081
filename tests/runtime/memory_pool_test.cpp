// The model's memory budget: estimates, how KV caches share it, and refusals that name the required size.
#include <atomic>
#include <thread>

#include "runtime/conversations.h"
#include "support/wide_model.h"

namespace kinglet::testing {
namespace {

std::uint64_t total(const Result<MemoryUse>& use) { return use->mapped + use->dirty; }

class Memory : public ::testing::Test {
 protected:
  Session create(const SessionOptions& options = {}) const {
    return unwrap(Session::create(model_, options));
  }

  Model model_ = open_model("ragged", "4", {.threads = 2});
  std::uint64_t one_session_bytes_ = total(model_.estimate_memory());
  std::uint64_t max_cache_ = create().cache_status().budget;
  std::uint64_t min_cache_ = min_cache(model_);
};

TEST_F(Memory, IsEstimatedBeforeOpeningAndRefusedWithTheRequiredBudget) {
  const std::filesystem::path path = packed_path("ragged", "4");
  const MemoryUse use = unwrap(Model::estimate_memory(path, {.memory = 1, .threads = 2}));
  EXPECT_LT(use.least, one_session_bytes_);
  EXPECT_EQ(total(Model::estimate_memory(path, {.threads = 2})), one_session_bytes_);
  for (const std::uint64_t memory : {std::uint64_t{1}, use.least - 1})
    EXPECT_EQ(required_budget(Model::open(path, {.memory = memory, .threads = 2})), use.least);
  const Model model = open_model("ragged", "4", {.memory = use.least, .threads = 2});
  EXPECT_LE(total(model.estimate_memory()), use.least);
  Chat chat = unwrap(Chat::create(model, {.system = words(15)}));
  EXPECT_EQ(compression_events(chat.send(words(60), kBrief)), 1);
}

TEST_F(Memory, EachCacheMayGrowToWhatWouldFitAlone) {
  Session first = create();
  const Session second = create();
  const Session modest = create({.cache_budget = min_cache_});
  const std::uint64_t min_budget = required_budget(model_.set_memory(1));
  EXPECT_FALSE(model_.set_memory(min_budget - 1));
  EXPECT_EQ(first.cache_status().budget, max_cache_);

  unwrap(model_.set_memory(min_budget));
  EXPECT_EQ(first.cache_status().budget, min_cache_);
  unwrap(model_.set_memory(one_session_bytes_));
  EXPECT_EQ(first.cache_status().budget, max_cache_);
  EXPECT_EQ(second.cache_status().budget, max_cache_);
  EXPECT_EQ(modest.cache_status().budget, min_cache_);
}

// A session's logits are the only part of it that cannot be evicted.
TEST_F(Memory, ManySessionsAreRefusedWithTheRequiredBudget) {
  std::vector<Session> sessions;
  while (sessions.size() < 8) sessions.push_back(create());
  unwrap(model_.set_memory(required_budget(model_.set_memory(1))));
  unwrap(model_.set_memory(required_budget(Session::create(model_))));
  sessions.push_back(create());
  for (Session& session : sessions) unwrap(session.feed(random_tokens(20)));
  for (const Session& session : sessions) EXPECT_EQ(logits_of(session), logits_of(sessions[0]));
}

TEST_F(Memory, ALongerSystemPromptIsRefusedWithTheRequiredBudget) {
  Chat chat = unwrap(Chat::create(model_));
  const std::vector<Message> lengthy = {{"system", words(30)}};
  unwrap(model_.set_memory(required_budget(model_.set_memory(1))));
  unwrap(model_.set_memory(required_budget(chat.set_messages(lengthy))));
  unwrap(chat.set_messages(lengthy));
  EXPECT_EQ(tokens_of(chat.send("Hi", kBrief)).size(), 6U);
}

TEST_F(Memory, AnExplicitCacheBudgetMustFitAlone) {
  unwrap(model_.set_memory(one_session_bytes_ - 1));
  EXPECT_EQ(required_budget(Session::create(model_, {.cache_budget = 2 * max_cache_})), one_session_bytes_);
  Session session = create();
  EXPECT_EQ(required_budget(session.set_cache_budget(max_cache_)), one_session_bytes_);
  EXPECT_EQ(required_budget(session.set_cache_budget(min_cache_ - 1)), min_cache_);
  EXPECT_GT(session.cache_status().budget, min_cache_);
}

TEST_F(Memory, AFullCacheShrinksItsContextInstead) {
  model_ = open_model("ragged", "f32");
  unwrap(model_.set_memory(total(model_.estimate_memory({.context = 192}))));
  EXPECT_TRUE(fails(Session::create(model_, {.context = 193}), ErrorCode::kOutOfBudget, "193 tokens"));
  std::array sessions = {create(), create()};
  for (Session& session : sessions) {
    EXPECT_EQ(session.context(), 192);
    unwrap(session.feed(random_tokens(190)));
  }
  for (Session& session : sessions) unwrap(session.feed(random_tokens(2)));
  EXPECT_EQ(logits_of(sessions[0]), logits_of(sessions[1]));
}

TEST_F(Memory, ShrinkingAChatIsReportedByItsNextReply) {
  Chat chat = unwrap(Chat::create(model_));
  EXPECT_EQ(compression_events(chat.send(words(50), kBrief)), 0);
  unwrap(chat.set_cache_budget(min_cache_));
  EXPECT_LE(chat.cache_status().bytes, min_cache_);
  EXPECT_EQ(compression_events(chat.send("Hi", kBrief)), 1);
}

TEST_F(Memory, FreeingScratchLosesNothing) {
  const Tokens tokens = random_tokens(200);
  Session session = create({.context = 64});
  for (const std::span<const Token> part : {std::span(tokens).first(100), std::span(tokens).last(100)}) {
    unwrap(session.feed(part));
    unwrap(model_.free_scratch());
  }
  EXPECT_EQ(logits_of(session), logits_after(model_, tokens, {.context = 64}));
}

TEST_F(Memory, AStreamThatCannotBeBufferedIsRebuilt) {
  model_ = open_wide_model();
  one_session_bytes_ = total(model_.estimate_memory());
  unwrap(model_.set_memory(one_session_bytes_));
  Session session = create();
  unwrap(session.feed(random_tokens(500)));
  const std::vector<float> logits = logits_of(session);
  const std::string state = saved(session);
  EXPECT_TRUE(fails(restore(session, state.substr(0, state.size() / 2)), ErrorCode::kDamaged, "cut short"));
  EXPECT_FALSE(unwrap(restore(session, state)).rebuilt);  // its own cache makes room
  unwrap(model_.set_memory(required_budget(model_.set_memory(1))));
  EXPECT_TRUE(unwrap(restore(session, state)).rebuilt);
  unwrap(model_.set_memory(one_session_bytes_));
  unwrap(session.feed({}));
  EXPECT_EQ(logits_of(session), logits);
}

using MemoryThreads = Memory;

TEST_F(MemoryThreads, FreeingScratchDoesNotWaitForASave) {
  Session session = create();
  EXPECT_TRUE(session.save([&](std::span<const std::byte> /*bytes*/) {
    std::thread([&] { EXPECT_TRUE(model_.free_scratch()); }).join();
    return true;
  }));
}

TEST_F(MemoryThreads, ItChangesWhileOthersReplyForkAndSave) {
  Chat chat = unwrap(Chat::create(model_, {.system = words(8)}));
  Chat other = unwrap(chat.fork());
  // With room for the second reply's logits.
  const std::uint64_t min_budget =
      required_budget(model_.set_memory(1)) + sizeof(float) * model_.info().vocabulary;
  std::atomic<int> talking = 2;
  const auto talk = [&](Chat& own) {
    for (int turn = 0; turn < 3; ++turn) {
      EXPECT_EQ(tokens_of(own.send(words(8, turn), kBrief)).size(), 6U);
      saved(own);
      own = unwrap(own.fork());
      EXPECT_LE(own.cache_status().bytes, max_cache_);
    }
    --talking;
  };
  std::thread first([&] { talk(chat); });
  std::thread second([&] { talk(other); });
  for (std::uint64_t round = 0; talking > 0; ++round) {
    EXPECT_TRUE(model_.set_memory(min_budget + round % 3 * max_cache_));
    EXPECT_TRUE(model_.free_scratch());
  }
  first.join();
  second.join();
  EXPECT_EQ(chat.messages().size(), 7U);
}

}  // namespace
}  // namespace kinglet::testing
