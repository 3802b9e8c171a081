// Conversations past their context: KV cache compression, attention sinks, deletion and prefix reuse.
#include <atomic>

#include "runtime/conversations.h"

namespace kinglet::testing {
namespace {

class Endless : public ::testing::Test {
 protected:
  Chat small_chat() const {
    return unwrap(Chat::create(model_, {.system = "Be brief.", .session = {.context = 128}}));
  }

  Model model_ = open_model("ragged", "4", {.threads = 1});
};

TEST_F(Endless, RepliesGoOnAroundAndFarPastTheContext) {
  for (const auto& policy : compressing_policies()) {
    for (const int length : {63, 64, 65, 640}) {
      Session session = unwrap(Session::create(model_, {.context = 64, .cache_policy = policy}));
      const Tokens prompt = random_tokens(length);
      unwrap(session.feed(prompt));
      EXPECT_EQ(session.cache_status().compressed, length > 64);
      if (length <= 64) {
        EXPECT_EQ(logits_of(session), logits_after(model_, prompt));
      }
      EXPECT_EQ(tokens_of(session.generate(prompt, kBrief)).size(), 6U) << length;
      EXPECT_LE(session.cache_status().bytes, session.cache_status().budget);
    }
  }
}

TEST_F(Endless, OnlyAFullCacheEnds) {
  Session session = unwrap(Session::create(model_, {.context = 64, .cache_policy = CachePolicy::full()}));
  Reply reply = unwrap(session.generate(random_tokens(63), kBrief));
  drain(reply);
  EXPECT_EQ(reply.finish_reason(), FinishReason::kContextFull);
  EXPECT_TRUE(fails(session.generate(random_tokens(64)), ErrorCode::kContextFull, "needs 65"));
}

TEST_F(Endless, AChatOutlivesTheTrainedContextAndReportsEachCompression) {
  Chat chat = small_chat();
  int events = 0;
  for (int turn = 0; turn < 16; ++turn) {
    events += compression_events(chat.send(words(6, turn), kBrief));
    EXPECT_EQ(events > 0, chat.cache_status().compressed);
  }
  EXPECT_GT(events, 4);
  EXPECT_EQ(chat.messages().size(), 33U);
  EXPECT_GT(unwrap(chat.count_tokens(chat.messages())), model_.info().trained_context);
  Chat restored = small_chat();
  unwrap(restore(restored, saved(chat)));
  Chat fork = unwrap(chat.fork());
  const int next = compression_events(chat.send("More", kBrief));
  EXPECT_EQ(compression_events(restored.send("More", kBrief)), next);
  EXPECT_EQ(compression_events(fork.send("More", kBrief)), next);
}

TEST_F(Endless, AReplyWithoutALimitHasOne) {
  const ModelCopy copy;
  copy.script({100});
  copy.edit_tensors([](Tensors& tensors) {  // the one token leads to itself
    Tensor& embedding = tensors.at("model.embed_tokens.weight");
    embedding.values[100 * embedding.shape[1]] = 1;
  });
  copy.patch("config.json", R"({"num_hidden_layers": 1})");
  copy.edit_tensors([](Tensors& tensors) {
    std::erase_if(tensors, [](const auto& entry) { return entry.first.starts_with("model.layers.1."); });
  });
  Session session =
      unwrap(Session::create(copy.open(), {.context = 16, .cache_policy = CachePolicy::window()}));
  Reply reply = unwrap(session.generate(Tokens{1}, {.temperature = 0, .loop_guard = false}));
  drain(reply);
  EXPECT_EQ(reply.finish_reason(), FinishReason::kLength);
  EXPECT_EQ(reply.tokens().size(), 8192U);
}

TEST_F(Endless, ThePenaltyForgetsTokensOutsideTheContext) {
  const ModelCopy copy;
  copy.script({100, 101});
  Session session =
      unwrap(Session::create(copy.open(), {.context = 16, .cache_policy = CachePolicy::window()}));
  const auto first_after = [&](int gap) {
    Tokens prompt(1 + gap, 7);
    prompt[0] = 100;
    // The scripted token's logit is 80 and the others' 0, so only a penalty lets sampling pick another.
    return tokens_of(session.generate(prompt, {.repetition_penalty = 1000, .seed = 1, .max_tokens = 1}))[0];
  };
  EXPECT_NE(first_after(15), 100);
  EXPECT_EQ(first_after(16), 100);
}

// A policy that keeps the oldest slots, which no built-in one does.
class KeepOldestPolicy final : public CachePolicy {
 public:
  Traits traits() const noexcept override { return {.key_bits = key_bits}; }
  void rank(const CacheSlots& slots, std::span<float> scores) const noexcept override {
    for (std::size_t slot = 0; slot < scores.size(); ++slot) {
      scores[slot] = -static_cast<float>(slot);
      if (slots.positions[slot] >= 0 && slots.positions[slot] < first_offered)
        first_offered = slots.positions[slot];
    }
  }

  int key_bits = 8;
  mutable std::atomic<int> first_offered = 1'000'000;
};

TEST_F(Endless, AnAppsPolicyDecidesWhatIsEvicted) {
  const auto policy = std::make_shared<KeepOldestPolicy>();
  const Tokens tokens = random_tokens(200);
  EXPECT_NE(logits_after(model_, tokens, {.context = 128, .cache_policy = policy, .pinned_tokens = 9}),
            logits_after(model_, tokens,
                         {.context = 128, .cache_policy = CachePolicy::window(), .pinned_tokens = 9}));
  EXPECT_EQ(policy->first_offered, 9);
  policy->key_bits = 5;
  EXPECT_TRUE(fails(Session::create(model_, {.cache_policy = policy}), ErrorCode::kInvalidArgument, "5"));
}

TEST(EndlessChat, PinsItsSystemPromptOrTheTemplatesOwn) {
  const Model model = ModelCopy().open(
      {.bits = "4",
       .chat_template = "{% if messages[0].role != 'system' %}You are a small bird.<|im_end|>{% endif %}"
                        "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"});
  for (const std::optional<std::string>& system : {std::optional<std::string>(), std::optional(words(9))}) {
    const auto policy = std::make_shared<KeepOldestPolicy>();
    Chat chat =
        unwrap(Chat::create(model, {.system = system, .session = {.context = 64, .cache_policy = policy}}));
    tokens_of(chat.send(words(40), kBrief));
    EXPECT_EQ(policy->first_offered,
              std::ssize(unwrap(model.tokenize(system.value_or("You are a small bird.") + "<|im_end|>"))));
  }
}

TEST_F(Endless, ASystemPromptThatCannotBePinnedIsRefusedWithTheRequiredSize) {
  ChatOptions options = {.system = words(30), .session = {.context = 64}};
  const Result<Chat> refused = Chat::create(model_, options);
  ASSERT_TRUE(fails(refused, ErrorCode::kContextFull, "allow a context of "));
  const std::string& message = refused.error().message();
  options.session.context = std::stoi(message.substr(message.rfind(' ')));
  EXPECT_TRUE(Chat::create(model_, options));
  --options.session.context;
  EXPECT_FALSE(Chat::create(model_, options));

  options.session = {.cache_budget = min_cache(model_)};
  Chat chat = unwrap(Chat::create(model_, {.system = "Be brief.", .session = options.session}));
  options.session.cache_budget = required_budget(Chat::create(model_, options));
  EXPECT_EQ(required_budget(chat.set_messages({{"system", *options.system}})), options.session.cache_budget);
  EXPECT_EQ(chat.messages()[0].content, "Be brief.");
  chat = unwrap(Chat::create(model_, options));
  EXPECT_EQ(tokens_of(chat.send("Hi", kBrief)).size(), 6U);
}

TEST_F(Endless, DeletingAMergedMessageLeavesNoTrace) {
  const auto after_deleting = [&](const std::string& secret) {
    Chat chat = small_chat();
    unwrap(chat.set_messages(
        {{"system", "Be brief."}, {"user", secret}, {"assistant", "Noted."}, {"user", words(70)}}));
    tokens_of(chat.respond(kBrief));
    EXPECT_TRUE(chat.cache_status().merged);
    unwrap(chat.set_messages({{"system", "Be brief."}, {"user", words(70)}}));
    return chat;
  };
  Chat first = after_deleting("My code is 4711.");
  Chat second = after_deleting("Nobody may learn where the key lies.");
  EXPECT_TRUE(saved(first) == saved(second));
  Chat fresh = small_chat();
  unwrap(fresh.set_messages(messages_of(first)));
  EXPECT_EQ(tokens_of(first.respond(kBrief)), tokens_of(fresh.respond(kBrief)));
  EXPECT_TRUE(saved(first) == saved(fresh));
}

TEST_F(Endless, DeletingTheLastMessageOfALongChatLeavesNoTraceAndPrefillsLittle) {
  const auto after_deleting = [&](char digit) {
    Chat chat = small_chat();
    tokens_of(chat.send(words(300), kBrief));
    const std::vector<Message> history = messages_of(chat);
    tokens_of(chat.send("My code is " + std::string(40, digit), kBrief));
    unwrap(chat.set_messages(history));
    return chat;
  };
  Chat first = after_deleting('4');
  Chat second = after_deleting('7');
  EXPECT_TRUE(saved(first) == saved(second));
  const ReplyStats stats = unwrap(first.respond(kBrief)).stats();
  EXPECT_GT(stats.prompt_tokens, 2 * model_.info().trained_context);
  EXPECT_LE(stats.prompt_tokens - stats.reused_tokens, model_.info().trained_context);
}

TEST_F(Endless, CancellingALongMessageCostsNoLongReplay) {
  Chat chat = small_chat();
  tokens_of(chat.send(words(300), kBrief));
  Reply reply = unwrap(chat.send(words(300), kBrief));
  for (int pass = 0; pass < 4; ++pass) reply.next();
  reply.cancel();
  const ReplyStats stats = unwrap(chat.send("Hi", kBrief)).stats();
  EXPECT_LT(stats.prompt_tokens - stats.reused_tokens, model_.info().trained_context / 2);
}

TEST_F(Endless, AMessageThatWasNeverAnsweredIsNotSaved) {
  const auto after_cancelling = [&](const char* secret) {
    Chat chat = small_chat();
    Reply reply = unwrap(chat.send(secret, kBrief));
    reply.next();
    reply.cancel();
    return saved(chat);
  };
  EXPECT_TRUE(after_cancelling("My code is 4711.") == after_cancelling("Nobody may know."));
}

TEST_F(Endless, ANewChatAdoptsAnothersPrefixAndGeneratesTheSame) {
  for (const auto& policy : {CachePolicy::tiered(), CachePolicy::full()}) {
    const ChatOptions options = {.system = words(20), .session = {.cache_policy = policy}};
    Chat second = unwrap(Chat::create(model_, options));
    const Tokens alone = tokens_of(second.send("Two", kBrief));
    second = unwrap(Chat::create(model_, options));

    Chat first = unwrap(Chat::create(model_, options));
    tokens_of(first.send("One", kBrief));
    Reply reply = unwrap(second.send("Two", kBrief));
    EXPECT_GT(reply.stats().reused_tokens, std::ssize(unwrap(model_.tokenize(words(20)))));
    EXPECT_EQ(tokens_of(std::move(reply)), alone);
  }
}

TEST_F(Endless, AnAdoptedPrefixChangesNothingOnceCompressed) {
  const SessionOptions options = {.context = 256, .pinned_tokens = 40};
  const Tokens tokens = random_tokens(400);
  const std::vector<float> alone = logits_after(model_, tokens, options);
  Session first = unwrap(Session::create(model_, options));
  for (const int fed : {250, 150}) {  // the second time, only its attention sinks can be shared
    unwrap(first.feed(std::span(tokens).subspan(first.tokens().size(), fed)));
    Session second = unwrap(Session::create(model_, options));
    EXPECT_GE(unwrap(second.generate(tokens)).stats().reused_tokens, 40);
    unwrap(second.feed({}));
    EXPECT_EQ(logits_of(second), alone);
  }
}

}  // namespace
}  // namespace kinglet::testing
