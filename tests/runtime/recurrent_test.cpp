// Models with recurrent layers, whose state cannot be truncated. Whatever happens to a session, its next
// logits must be those of one prefill of its tokens. session_test.cpp compares that with transformers.
#include "runtime/conversations.h"
#include "support/drafts.h"
#include "support/seeded_property.h"

namespace kinglet::testing {
namespace {

class RecurrentModel : public ::testing::TestWithParam<std::string> {
 protected:
  // The reference has its own model, so that it cannot copy a prefix.
  std::vector<float> fresh_logits(std::span<const Token> tokens, const SessionOptions& options = {}) const {
    return logits_after(reference_, tokens, options);
  }

  const Model model_ = open_with_fixed_costs(GetParam(), "8", {.threads = 2});
  const Model reference_ = open_model(GetParam(), "8", {.threads = 1});
};

INSTANTIATE_TEST_SUITE_P(, RecurrentModel, ::testing::Values("qwen3_5", "granite_h"),
                         [](const auto& test) { return test.param; });

TEST_P(RecurrentModel, AnyHistoryGivesTheLogitsOfOnePrefill) {
  int accepted = 0;
  int rejected = 0;
  EXPECT_TRUE(holds(
      [&] {
        const auto policy = draw(0, 1) == 0 ? CachePolicy::full() : CachePolicy::tiered();
        const SessionOptions options = {
            .cache_policy = policy,
            .draft = {.drafter = unwrap(Drafter::from_model(model_, open_model(GetParam(), "4")))}};
        Session session = unwrap(Session::create(model_, options));
        for (int step = 0; step < 10; ++step) {
          const Tokens more =
              random_tokens(static_cast<int>(draw(0, 1) == 0 ? draw(1, 9) : draw(10, 60)), draw(1, 999));
          const std::size_t size = session.tokens().size();
          const std::size_t action = size == 0 ? 0 : draw(0, 5);
          if (action == 0) unwrap(session.feed(more));
          if (action == 1)
            unwrap(session.rewind(
                static_cast<int>(draw(draw(0, 1) * (size - std::min<std::size_t>(size, 12)), size))));
          if (action == 2) session = unwrap(session.fork());
          if (action == 3) {
            const std::string state = saved(session);
            session = unwrap(Session::create(model_, options));
            RC_ASSERT(!unwrap(restore(session, state)).rebuilt);
          }
          if (action >= 4) {
            Tokens prompt = copy_of(session.tokens());
            prompt.insert(prompt.end(), more.begin(), more.end());
            Reply reply = unwrap(
                session.generate(prompt, {.temperature = 0, .max_tokens = static_cast<int>(draw(1, 20))}));
            drain(reply);
            accepted += reply.stats().accepted_tokens;
            rejected += reply.stats().guessed_tokens - reply.stats().accepted_tokens;
          }
          if (session.tokens().empty() || draw(0, 1) == 0) continue;
          unwrap(session.feed({}));
          RC_ASSERT(logits_of(session) == fresh_logits(session.tokens(), {.cache_policy = policy}));
        }
      },
      25));
  EXPECT_GT(std::min(accepted, rejected), 10);
}

TEST_P(RecurrentModel, AStoppedPrefillResumesExactly) {
  // Cancels the reply from inside a pass, after some layers have updated their state.
  struct Canceller final : HostThreads {
    void run(int count, void (*work)(void*, int), void* context) noexcept override {
      if (reply != nullptr && --phases == 0) reply->cancel();
      for (int index = 0; index < count; ++index) work(context, index);
    }
    Reply* reply = nullptr;
    int phases = 0;
  };
  const auto host = std::make_shared<Canceller>();
  const Model model = open_model(GetParam(), "8", {.threads = 2, .host_threads = host});
  const Tokens prompt = random_tokens(300);
  const std::vector<float> expected = fresh_logits(prompt);
  for (int phases = 1; phases < 40; phases += 3) {
    Session session = unwrap(Session::create(model));
    Reply reply = unwrap(session.generate(prompt, kBrief));
    host->reply = &reply;
    host->phases = phases;
    drain(reply);
    host->reply = nullptr;
    ASSERT_TRUE(reply.tokens().empty()) << phases;
    unwrap(session.feed({}));
    EXPECT_EQ(logits_of(session), expected) << phases;
  }
}

TEST_P(RecurrentModel, AReplyAndTheEndOfItsPromptAreRewoundWithAShortPrefillEvenInACopy) {
  const Tokens prompt = random_tokens(260);
  Session session = unwrap(Session::create(model_));
  const Tokens first = tokens_of(session.generate(prompt, kBrief));
  unwrap(session.feed(random_tokens(300, 2)));
  Session forked = unwrap(session.fork());
  Session restored = unwrap(Session::create(model_));
  unwrap(restore(restored, saved(session)));
  for (Session* copy : {&session, &forked, &restored}) {
    unwrap(copy->rewind(255));
    EXPECT_LE(copy->pending(), 8);
    EXPECT_EQ(tokens_of(copy->generate(prompt, kBrief)), first);
  }
}

TEST_P(RecurrentModel, ChatsShareTheStateAfterTheirSystemPrompt) {
  Chat chat = unwrap(Chat::create(model_, {.system = words(30)}));
  const std::vector<Message> start = messages_of(chat);
  const Tokens fresh = tokens_of(chat.send("Hello", kBrief));
  tokens_of(chat.send(words(50), kBrief));
  Chat other = unwrap(Chat::create(model_, {.system = words(30)}));
  unwrap(chat.set_messages(start));
  for (Chat* each : {&other, &chat}) {
    Reply reply = unwrap(each->send("Hello", kBrief));
    drain(reply);
    EXPECT_GT(reply.stats().reused_tokens, 30);
    EXPECT_EQ(copy_of(reply.tokens()), fresh);
  }
}

TEST_P(RecurrentModel, ADeletedTokenLeavesNoTraceInASave) {
  const Tokens tokens = random_tokens(90);
  const SessionOptions options = {.cache_policy = CachePolicy::full()};
  Session fresh = unwrap(Session::create(reference_, options));
  unwrap(fresh.feed(std::span(tokens).first(40)));
  for (const int length : {43, 90}) {
    Session session = unwrap(Session::create(model_, options));
    unwrap(session.feed(std::span(tokens).first(38)));
    unwrap(session.feed(std::span(tokens).first(length).subspan(38)));
    unwrap(session.rewind(40));
    unwrap(session.feed({}));
    EXPECT_TRUE(saved(session) == saved(fresh)) << length;
  }
}

// With attention's output projection zeroed, only the recurrent layers carry the history, and the compression
// of the KV cache changes nothing.
TEST_P(RecurrentModel, ItsMemoryIsNeverRestartedInAnEndlessChat) {
  const ModelCopy copy(GetParam());
  copy.patch("config.json", R"({"max_position_embeddings": 64})");
  copy.edit_tensors([](Tensors& tensors) {
    std::ranges::fill(tensors.at("model.layers.1.self_attn.o_proj.weight").values, 0.0F);
  });
  const Model model = copy.open();
  const SessionOptions options = {.context = 64, .cache_policy = CachePolicy::tiered()};
  const Tokens tokens = random_tokens(400);
  const std::vector<float> expected = logits_after(model, std::span(tokens).first(300), options);
  Session session = unwrap(Session::create(model, options));
  unwrap(session.feed(tokens));
  unwrap(session.rewind(300));
  unwrap(session.feed({}));
  EXPECT_EQ(logits_of(session), expected);
  EXPECT_NE(logits_after(model, std::span(tokens).subspan(200, 100), options), expected);
}

}  // namespace
}  // namespace kinglet::testing
