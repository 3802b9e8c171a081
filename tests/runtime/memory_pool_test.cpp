#include <atomic>
#include <thread>

#include "runtime/conversations.h"

namespace kinglet::testing {
namespace {

std::uint64_t total(const Result<MemoryUse>& use) { return use->mapped + use->dirty; }

class Memory : public ::testing::Test {
 protected:
  Session create(const SessionOptions& options = {}) const {
    return unwrap(Session::create(model_, options));
  }

  Model model_ = open_model("ragged", "4", {.threads = 2});
  std::uint64_t for_one_ = total(model_.estimate_memory());
  std::uint64_t most_cache_ = create().cache_status().budget;
  std::uint64_t least_cache_ = least_cache(model_);
};

TEST_F(Memory, IsEstimatedBeforeOpeningAndRefusedWithWhatWouldDo) {
  const std::filesystem::path path = packed_path("ragged", "4");
  const MemoryUse use = unwrap(Model::estimate_memory(path, {.memory = 1, .threads = 2}));
  EXPECT_LT(use.least, for_one_);
  EXPECT_EQ(total(Model::estimate_memory(path, {.threads = 2})), for_one_);
  for (const std::uint64_t memory : {std::uint64_t{1}, use.least - 1})
    EXPECT_EQ(budget_named(Model::open(path, {.memory = memory, .threads = 2})), use.least);
  const Model model = open_model("ragged", "4", {.memory = use.least, .threads = 2});
  EXPECT_LE(total(model.estimate_memory()), use.least);
  Chat chat = unwrap(Chat::create(model, {.system = words(15)}));
  EXPECT_EQ(compression_events(chat.send(words(60), kBrief)), 1);
}

TEST_F(Memory, CachesShareItEvenlyAndTakeItBack) {
  Session first = create();
  std::optional<Session> second = create();
  Session modest = create({.cache_budget = least_cache_});
  const std::uint64_t least = budget_named(model_.set_memory(1));
  EXPECT_FALSE(model_.set_memory(least - 1));
  EXPECT_EQ(first.cache_status().budget, most_cache_);

  unwrap(model_.set_memory(least));
  EXPECT_EQ(first.cache_status().budget, least_cache_);
  EXPECT_GT(budget_named(first.fork()), least);
  const std::uint64_t for_four = budget_named(Session::create(model_));

  const std::uint64_t extra = most_cache_ - least_cache_;
  unwrap(model_.set_memory(least + extra));
  const std::uint64_t level = first.cache_status().budget;
  EXPECT_GT(level, least_cache_);
  EXPECT_LE(level, least_cache_ + extra / 2);
  EXPECT_EQ(second->cache_status().budget, level);
  EXPECT_EQ(modest.cache_status().budget, least_cache_);
  second.reset();
  EXPECT_GT(first.cache_status().budget, level);

  second = create();
  unwrap(model_.set_memory(for_four));
  EXPECT_EQ(create().cache_status().budget, least_cache_);
  unwrap(model_.set_memory(0));
  EXPECT_EQ(first.cache_status().budget, most_cache_);
}

TEST_F(Memory, ALongerSystemPromptTakesFromTheOthers) {
  Chat chat = unwrap(Chat::create(model_));
  const Session other = create();
  const std::vector<Message> lengthy = {{"system", words(30)}};
  unwrap(model_.set_memory(budget_named(model_.set_memory(1))));
  unwrap(model_.set_memory(budget_named(chat.set_messages(lengthy))));
  EXPECT_GT(other.cache_status().budget, least_cache_);
  unwrap(chat.set_messages(lengthy));
  EXPECT_LT(other.cache_status().budget, chat.cache_status().budget);
  unwrap(chat.set_messages({}));
  EXPECT_EQ(other.cache_status().budget, chat.cache_status().budget);
}

TEST_F(Memory, AnExplicitCacheBudgetMustFitAlone) {
  unwrap(model_.set_memory(for_one_ - 1));
  EXPECT_EQ(budget_named(Session::create(model_, {.cache_budget = 2 * most_cache_})), for_one_);
  Session session = create();
  EXPECT_EQ(budget_named(session.set_cache_budget(most_cache_)), for_one_);
  EXPECT_EQ(budget_named(session.set_cache_budget(least_cache_ - 1)), least_cache_);
  EXPECT_GT(session.cache_status().budget, least_cache_);
}

TEST_F(Memory, AFullCacheShrinksItsContextInstead) {
  model_ = open_model("ragged", "f32");
  unwrap(model_.set_memory(total(model_.estimate_memory({.context = 192}))));
  EXPECT_TRUE(fails(Session::create(model_, {.context = 193}), ErrorCode::kOutOfBudget, "193 tokens"));
  std::optional<Reply> kept;  // once it has ended, it holds none of the budget
  {
    Session first = create();
    drain(kept.emplace(unwrap(first.generate(random_tokens(3), kBrief))));
    EXPECT_EQ(first.context(), 192);
    EXPECT_TRUE(fails(Session::create(model_), ErrorCode::kOutOfBudget, "context"));
  }
  EXPECT_EQ(create().context(), 192);
}

TEST_F(Memory, ShrinkingAChatTellsItsNextReply) {
  Chat chat = unwrap(Chat::create(model_));
  EXPECT_EQ(compression_events(chat.send(words(50), kBrief)), 0);
  unwrap(chat.set_cache_budget(least_cache_));
  EXPECT_LE(chat.cache_status().bytes, least_cache_);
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
  unwrap(model_.set_memory(for_one_));
  Session session = create();
  unwrap(session.feed(random_tokens(320)));
  const std::vector<float> logits = logits_of(session);
  const std::string state = saved(session);
  EXPECT_TRUE(fails(restore(session, state.substr(0, state.size() / 2)), ErrorCode::kDamaged, "cut short"));
  EXPECT_TRUE(unwrap(restore(session, state)).rebuilt);
  unwrap(session.feed({}));
  EXPECT_EQ(logits_of(session), logits);
  unwrap(session.rewind(0));
  EXPECT_FALSE(unwrap(restore(session, state)).rebuilt);  // an empty session has the room itself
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
  const std::uint64_t least = [&] {
    const Chat third = unwrap(chat.fork());
    const Chat fourth = unwrap(chat.fork());
    return budget_named(model_.set_memory(1));
  }();
  std::atomic<int> talking = 2;
  const auto talk = [&](Chat& own) {
    for (int turn = 0; turn < 3; ++turn) {
      EXPECT_EQ(tokens_of(own.send(words(8, turn), kBrief)).size(), 6U);
      saved(own);
      own = unwrap(own.fork());
      EXPECT_LE(own.cache_status().bytes, most_cache_);
    }
    --talking;
  };
  std::thread first([&] { talk(chat); });
  std::thread second([&] { talk(other); });
  for (std::uint64_t round = 0; talking > 0; ++round) {
    EXPECT_TRUE(model_.set_memory(least + round % 3 * most_cache_));
    EXPECT_TRUE(model_.free_scratch());
  }
  first.join();
  second.join();
  EXPECT_EQ(chat.messages().size(), 7U);
}

}  // namespace
}  // namespace kinglet::testing
