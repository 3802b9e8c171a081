// KV cache eviction under memory pressure: an evicted cache is rebuilt by prefill, and no session's output
// depends on the other sessions.
#include <future>
#include <thread>

#include "runtime/access.h"
#include "runtime/conversations.h"
#include "runtime/engine.h"
#include "support/trained.h"
#include "support/wide_model.h"

namespace kinglet::testing {
namespace {

const ReplyOptions kSampled = {.temperature = 3, .seed = 1, .max_tokens = 8};

struct Outcome {
  Tokens tokens;
  int compressions = 0;
  int progress_events = 0;
  ReplyStats stats{};
};

Outcome run(Result<Reply> started) {
  Reply reply = unwrap(std::move(started));
  Outcome result;
  while (const std::optional<Event> event = reply.next()) {
    result.compressions += event->kind == Event::Kind::kCompressed ? 1 : 0;
    result.progress_events += event->kind == Event::Kind::kProgress ? 1 : 0;
  }
  unwrap(reply.status());
  result.tokens = copy_of(reply.tokens());
  result.stats = reply.stats();
  return result;
}

class Eviction : public ::testing::Test {
 protected:
  Eviction() { unwrap(model_.set_memory(memory_)); }

  // One such chat fits the budget, but two do not.
  static Chat long_chat(const Model& model, int first = 0) {
    Chat chat = unwrap(Chat::create(model));
    EXPECT_EQ(run(chat.send(words(60, first), kBrief)).compressions, 0);
    EXPECT_GT(unwrap(chat.count_tokens(chat.messages())), 192);
    return chat;
  }
  static Session fed(const Model& model, std::span<const Token> tokens) {
    Session session = unwrap(Session::create(model));
    unwrap(session.feed(tokens));
    return session;
  }
  // The reply of a chat with these messages on a model without a memory budget.
  Tokens undisturbed(const Chat& chat, std::string_view text, const ReplyOptions& options = kSampled) const {
    Chat twin = unwrap(Chat::create(unlimited_));
    unwrap(twin.set_messages(messages_of(chat)));
    return tokens_of(twin.send(text, options));
  }
  Outcome expect_undisturbed(Chat& chat) const {
    const Tokens expected = undisturbed(chat, "And?");
    Outcome reply = run(chat.send("And?", kSampled));
    EXPECT_EQ(reply.tokens, expected);
    EXPECT_EQ(reply.compressions, 0);
    EXPECT_FALSE(chat.cache_status().compressed);
    return reply;
  }
  std::uint64_t prefilled() const { return model_.traffic().prompt.tokens; }

  Model model_ = open_wide_model();
  Model unlimited_ = open_wide_model();
  std::uint64_t memory_ = memory_for(model_, 384);
  std::uint64_t min_ = unwrap(model_.estimate_memory()).least;
};

TEST_F(Eviction, EmptyChatsTakeNothingFromAnother) {
  Chat chat = long_chat(model_);
  const CacheStatus before = chat.cache_status();
  std::vector<Chat> empty;
  while (empty.size() < 200) empty.push_back(unwrap(Chat::create(model_, {.system = "Be brief."})));
  EXPECT_EQ(chat.cache_status().budget, before.budget);
  EXPECT_EQ(chat.cache_status().bytes, before.bytes);
  EXPECT_GT(expect_undisturbed(chat).stats.reused_tokens, 180);
}

TEST_F(Eviction, AnIdleChatGivesUpOnlyWhatIsNeededAndIsPrefilledAgain) {
  Chat first = long_chat(model_);
  const std::uint64_t whole = first.cache_status().bytes;
  Chat second = long_chat(model_, 1);
  EXPECT_LT(first.cache_status().bytes, whole);
  const Outcome reply = expect_undisturbed(first);
  EXPECT_GT(reply.stats.reused_tokens, 0);
  EXPECT_LT(reply.stats.reused_tokens, 192);
  expect_undisturbed(second);
}

TEST_F(Eviction, TheLeastRecentlyUsedIsEvictedFirst) {
  std::array sessions = {fed(model_, random_tokens(60, 1)), fed(model_, random_tokens(60, 2)),
                         fed(model_, random_tokens(60, 3))};
  const std::uint64_t whole = sessions[0].cache_status().bytes;
  unwrap(sessions[0].feed(random_tokens(1)));
  const Session newcomer = fed(model_, random_tokens(60, 4));
  EXPECT_EQ(sessions[0].cache_status().bytes, whole);
  EXPECT_LT(sessions[1].cache_status().bytes, whole);
  EXPECT_EQ(sessions[2].cache_status().bytes, whole);
}

TEST_F(Eviction, ASessionKeepsItsLogitsAlsoThroughAForkOrASave) {
  Tokens tokens = random_tokens(300);
  Session session = fed(model_, tokens);
  const Session other = fed(model_, random_tokens(380, 2));
  ASSERT_LT(session.cache_status().bytes, other.cache_status().bytes / 4);
  std::array copies = {unwrap(session.fork()), unwrap(Session::create(model_))};
  EXPECT_FALSE(unwrap(restore(copies[1], saved(session))).rebuilt);
  const std::vector<float> before = logits_after(unlimited_, tokens);
  tokens.push_back(7);
  for (Session* each : {&session, &copies[0], &copies[1]}) {
    EXPECT_EQ(each->pending(), 0);
    EXPECT_EQ(logits_of(*each), before);
    unwrap(each->feed(std::span(tokens).last(1)));
    EXPECT_EQ(logits_of(*each), logits_after(unlimited_, tokens));
  }
}

TEST_F(Eviction, LoweringTheBudgetAndRaisingItAgainLosesNothing) {
  Chat chat = long_chat(model_);
  unwrap(model_.set_memory(min_));
  EXPECT_LE(chat.cache_status().bytes,
            memory_for(unlimited_, 128) - memory_for(unlimited_, 64) + min_cache(unlimited_));
  Chat restored = unwrap(Chat::create(unlimited_));
  unwrap(restore(restored, saved(chat)));
  unwrap(model_.set_memory(memory_));
  EXPECT_GT(expect_undisturbed(chat).progress_events, 0);
  expect_undisturbed(restored);
}

TEST_F(Eviction, ARunningReplyOutlastsAnyNumberOfEvictions) {
  Chat chat = long_chat(model_);
  const Tokens expected = undisturbed(chat, "And?");
  Reply reply = unwrap(chat.send("And?", kSampled));
  while (const std::optional<Event> event = reply.next()) {
    EXPECT_NE(event->kind, Event::Kind::kCompressed);
    if (event->kind != Event::Kind::kText) continue;
    unwrap(model_.set_memory(min_));
    unwrap(model_.set_memory(memory_));
  }
  EXPECT_EQ(copy_of(reply.tokens()), expected);
}

TEST_F(Eviction, APrefillEndsEvenIfTheBudgetFallsAfterEachPass) {
  Chat chat = unwrap(Chat::create(model_));
  Reply reply = unwrap(chat.send(words(85), kBrief));
  for (int pass = 0; pass < 100 && reply.next(); ++pass) {
    unwrap(model_.set_memory(min_));
    unwrap(model_.set_memory(memory_));
  }
  EXPECT_EQ(reply.finish_reason(), FinishReason::kLength);
}

TEST_F(Eviction, ACompressedCacheIsRebuiltOnceAlsoAfterSaving) {
  Chat chat = long_chat(model_);
  unwrap(model_.set_memory(min_));
  EXPECT_EQ(run(chat.send("More", kBrief)).compressions, 1);
  Chat restored = unwrap(Chat::create(unlimited_));
  unwrap(restore(restored, saved(chat)));
  unwrap(model_.set_memory(memory_));
  for (Chat* each : {&chat, &restored}) {
    EXPECT_TRUE(each->cache_status().compressed);
    const Outcome rebuilt = expect_undisturbed(*each);
    EXPECT_LT(rebuilt.stats.reused_tokens, 32);
    EXPECT_GT(rebuilt.progress_events, 0);
    EXPECT_GT(expect_undisturbed(*each).stats.reused_tokens, rebuilt.stats.prompt_tokens - 1);
  }
}

TEST_F(Eviction, AHistoryThatNeverFitsIsRebuiltAsItsBudgetWouldHoldIt) {
  const Tokens tokens = random_tokens(480);
  const SessionOptions same = {.cache_budget = unwrap(Session::create(model_)).cache_status().budget};
  unwrap(model_.set_memory(min_));
  Session session = fed(model_, std::span(tokens).first(470));
  unwrap(model_.set_memory(min_ + 1000));  // too little to be worth a prefill
  std::uint64_t before = prefilled();
  unwrap(session.feed(std::span(tokens).subspan(470, 4)));
  EXPECT_EQ(prefilled() - before, 4U);

  unwrap(model_.set_memory(memory_));
  Session restored = unwrap(Session::create(unlimited_, same));
  unwrap(session.feed({}));
  unwrap(restore(restored, saved(session)));
  before = prefilled();
  for (Session* each : {&session, &restored}) {
    unwrap(each->feed(std::span(tokens).last(6)));
    EXPECT_EQ(logits_of(*each), logits_after(unlimited_, tokens, same));
  }
  EXPECT_EQ(prefilled() - before, 6U);
}

TEST_F(Eviction, AnEndlessHistoryIsPrefilledAgainInBoundedTime) {
  for (const char* name : {"ragged", "gemma3", "lfm2"}) {
    model_ = open_model(name, "8", {.threads = 1});
    const int trained = model_.info().trained_context;
    Session session = fed(model_, random_tokens(3 * trained));
    unwrap(model_.set_memory(required_budget(model_.set_memory(1))));
    unwrap(model_.set_memory(0));
    const std::uint64_t before = prefilled();
    unwrap(session.feed(random_tokens(2)));
    EXPECT_GT(prefilled() - before, trained / 2U);
    EXPECT_LT(prefilled() - before, trained + 8U);
    EXPECT_EQ(logits_of(session).size(), model_.info().vocabulary);
  }
}

TEST_F(Eviction, EachFurtherCompressionIsReported) {
  Chat chat = unwrap(Chat::create(model_));
  EXPECT_EQ(run(chat.send(words(125), kBrief)).compressions, 1);
  EXPECT_EQ(run(chat.regenerate({.max_tokens = 1})).compressions, 0);
  unwrap(chat.set_cache_budget(min_cache(unlimited_)));
  Chat restored = unwrap(Chat::create(unlimited_, {.session = {.cache_budget = min_cache(unlimited_)}}));
  unwrap(restore(restored, saved(chat)));
  EXPECT_EQ(run(chat.regenerate({.max_tokens = 1})).compressions, 1);
  EXPECT_EQ(run(restored.regenerate({.max_tokens = 1})).compressions, 1);
  EXPECT_EQ(run(chat.send(words(20), kBrief)).compressions, 1);
}

TEST_F(Eviction, ATrainerHoldsItsWorkingMemoryOnlyDuringAStep) {
  const TrainingData data = {.texts = {words(200)}};
  Chat chat = long_chat(model_);
  unwrap(model_.set_memory(required_budget(Trainer::create(model_, data))));
  Trainer trainer = unwrap(Trainer::create(model_, data));
  expect_undisturbed(chat);
  const std::uint64_t before = chat.cache_status().bytes;
  unwrap(trainer.step());
  EXPECT_LT(chat.cache_status().bytes, before);
  expect_undisturbed(chat);
  EXPECT_EQ(unwrap(trainer.step()).steps, 2);
}

TEST_F(Eviction, RepliesThatDoNotFitTogetherRunOneAfterAnother) {
  std::array chats = {long_chat(model_, 0), long_chat(model_, 1), long_chat(model_, 2)};
  std::vector<Tokens> expected;
  std::vector<Reply> replies;
  for (Chat& chat : chats) {
    expected.push_back(undisturbed(chat, "And?"));
    replies.push_back(unwrap(chat.send("And?", kSampled)));
  }
  const std::uint64_t before = prefilled();
  for (int step = 0; step < 40; ++step)
    unwrap(Reply::step(std::array{&replies[2], &replies[0], &replies[1]}));
  for (std::size_t index = 0; index < chats.size(); ++index)
    EXPECT_EQ(copy_of(replies[index].tokens()), expected[index]);
  EXPECT_LE(prefilled() - before, 3U * replies[0].stats().prompt_tokens + 20);
}

TEST_F(Eviction, InterleavedRepliesCompressRatherThanThrashAndRecover) {
  std::array chats = {long_chat(model_, 0), long_chat(model_, 1)};
  const ReplyOptions lengthy = {.temperature = 3, .seed = 1, .max_tokens = 40};
  const std::uint64_t before = prefilled();
  std::array replies = {unwrap(chats[0].send("And?", lengthy)), unwrap(chats[1].send("And?", lengthy))};
  int compressions = 0;
  for (bool running = true; std::exchange(running, false);) {
    for (Reply& reply : replies) {
      const std::optional<Event> event = reply.next();
      running = running || event;
      compressions += event && event->kind == Event::Kind::kCompressed ? 1 : 0;
    }
  }
  EXPECT_GT(compressions, 0);
  EXPECT_LT(prefilled() - before, 9U * replies[0].stats().prompt_tokens);
  for (Chat& chat : chats) expect_undisturbed(chat);
}

TEST_F(Eviction, InterleavedRepliesEndEvenIfOnlyOneSmallestCacheFits) {
  std::array chats = {long_chat(model_, 0), long_chat(model_, 1)};
  unwrap(model_.set_memory(required_budget(model_.set_memory(1)) + sizeof(float) * model_.info().vocabulary));
  const ReplyOptions lengthy = {.temperature = 3, .seed = 1, .max_tokens = 40};
  const std::uint64_t before = prefilled();
  std::array replies = {unwrap(chats[0].send("And?", lengthy)), unwrap(chats[1].send("And?", lengthy))};
  for (int turn = 0; turn < 300; ++turn) {
    for (Reply& reply : replies) reply.next();
  }
  for (const Reply& reply : replies) EXPECT_EQ(reply.tokens().size(), 40U);
  EXPECT_LT(prefilled() - before, 12U * replies[0].stats().prompt_tokens);
}

TEST_F(Eviction, BatchedOrInterleavedSessionsDoNotThrash) {
  for (const bool in_lockstep : {true, false}) {
    std::array sessions = {fed(model_, random_tokens(300, 1)), fed(model_, random_tokens(300, 2))};
    const auto decode = [&](int count) {
      for (const Token token : random_tokens(count)) {
        for (Session& session : sessions)
          unwrap(in_lockstep ? session.queue({&token, 1}) : session.feed({&token, 1}));
        while (sessions[0].pending() + sessions[1].pending() > 0)
          unwrap(Session::step(std::array{&sessions[0], &sessions[1]}));
      }
    };
    decode(in_lockstep ? 1 : 12);
    const std::uint64_t before = prefilled();
    decode(40);
    EXPECT_EQ(prefilled(), before);
    unwrap(sessions[0].feed(random_tokens(2)));
    EXPECT_EQ(logits_of(sessions[0]), logits_after(unlimited_, sessions[0].tokens()));
  }
}

TEST_F(Eviction, BestOfNeedsNoMoreThanAReplyAndCostsTheChatNothing) {
  const BestOfOptions options = {.count = 10, .reply = kSampled};
  const std::vector<Message> history = messages_of(long_chat(unlimited_));
  const auto candidates_of = [&](Chat& chat) {
    unwrap(chat.set_messages(history));
    std::vector<Tokens> all;
    for (const Candidate& candidate : unwrap(chat.best_of("And?", options))) all.push_back(candidate.tokens);
    return all;
  };
  Chat twin = unwrap(Chat::create(unlimited_));
  const std::vector<Tokens> expected = candidates_of(twin);
  // With room for no branch, and for a few.
  for (const std::uint64_t memory : {memory_for(model_, 320), 2 * memory_for(model_, kWideContext) - min_}) {
    unwrap(model_.set_memory(memory));
    Chat chat = unwrap(Chat::create(model_));
    const std::uint64_t before = prefilled();
    EXPECT_EQ(candidates_of(chat), expected);
    EXPECT_LT(prefilled() - before, unwrap(chat.count_tokens(chat.messages())) + 20U);
    const std::vector<Message> kept = messages_of(chat);
    EXPECT_FALSE(chat.best_of("More?", options, [](double done) { return done < 0.4; }));
    EXPECT_EQ(messages_of(chat), kept);
    expect_undisturbed(chat);
  }
}

TEST_F(Eviction, BestOfOutlastsTheEvictionOfItsPrompt) {
  Chat twin = long_chat(unlimited_);
  Chat chat = long_chat(model_);
  unwrap(model_.set_memory(0));
  const BestOfOptions options = {.count = 3, .reply = kSampled};
  int reports = 0;
  const std::vector<Candidate> candidates = unwrap(chat.best_of("And?", options, [&](double /*done*/) {
    return ++reports != 4 || (model_.set_memory(min_) && model_.set_memory(0));
  }));
  const std::vector<Candidate> expected = unwrap(twin.best_of("And?", options));
  for (std::size_t index = 0; index < expected.size(); ++index)
    EXPECT_EQ(candidates[index].tokens, expected[index].tokens);
}

using EvictionThreads = Eviction;

// Each call on the other thread would deadlock if it waited for the save.
TEST_F(EvictionThreads, NothingWaitsForASlowSave) {
  Chat chat = long_chat(model_);
  Chat third = unwrap(Chat::create(model_));
  bool is_first = true;
  EXPECT_TRUE(chat.save([&](std::span<const std::byte> /*bytes*/) {
    if (!std::exchange(is_first, false)) return true;
    std::thread([&] {
      const Chat second = unwrap(Chat::create(model_));
      EXPECT_EQ(tokens_of(third.send("Hi", kBrief)).size(), 6U);
      EXPECT_TRUE(model_.free_scratch());
      EXPECT_TRUE(model_.set_memory(min_));
      Reply blocked = unwrap(third.send(words(50), kBrief));
      unwrap(Reply::step(std::array{&blocked}));
      blocked.cancel();
      drain(blocked);
      EXPECT_EQ(blocked.finish_reason(), FinishReason::kCancelled);
    }).join();
    return true;
  }));
  EXPECT_LE(chat.cache_status().bytes, min_cache(unlimited_) * 2);  // once the save has ended
}

TEST_F(EvictionThreads, TrimmingDoesNotWaitForAPass) {
  const Chat chat = long_chat(model_);
  const std::uint64_t before = chat.cache_status().bytes;
  const runtime::PassLock lock(runtime::Access::engine(model_)->runner(), runtime::Phase::kPrefill);
  std::thread([&] {
    EXPECT_TRUE(model_.free_scratch());
    EXPECT_TRUE(model_.set_memory(min_));
  }).join();
  EXPECT_LT(chat.cache_status().bytes, before);
}

TEST_F(EvictionThreads, ChatsBothFinishEvenIfOnlyOneSmallestCacheFits) {
  std::array chats = {long_chat(model_, 0), long_chat(model_, 1)};
  unwrap(model_.set_memory(required_budget(model_.set_memory(1)) + sizeof(float) * model_.info().vocabulary));
  std::future<Tokens> other =
      std::async(std::launch::async, [&] { return tokens_of(chats[1].send("And?", kSampled)); });
  EXPECT_EQ(tokens_of(chats[0].send("And?", kSampled)).size(), 8U);
  EXPECT_EQ(other.get().size(), 8U);
}

TEST_F(EvictionThreads, ChatsThatDoNotFitTogetherBothFinishAndRecover) {
  std::array chats = {long_chat(model_, 0), long_chat(model_, 1)};
  const auto talk = [](Chat& chat) {
    return tokens_of(chat.send("And?", {.temperature = 0, .max_tokens = 20})).size();
  };
  std::future<std::size_t> other = std::async(std::launch::async, talk, std::ref(chats[1]));
  EXPECT_EQ(talk(chats[0]), 20U);
  EXPECT_EQ(other.get(), 20U);
  for (Chat& chat : chats) expect_undisturbed(chat);
}

}  // namespace
}  // namespace kinglet::testing
