// Models with sliding-window or convolution layers, under batching, rewinds, forks, saves and drafts.
// session_test.cpp compares their logits with transformers'.
#include <cmath>

#include "runtime/conversations.h"
#include "support/numbers.h"

namespace kinglet::testing {
namespace {

class HybridModel : public ::testing::TestWithParam<std::string> {
 protected:
  const Model model_ = open_model(GetParam(), "8", {.threads = 2});
};

INSTANTIATE_TEST_SUITE_P(, HybridModel, ::testing::Values("gemma3", "gemma4", "lfm2", "lfm2_moe", "lfm3"),
                         [](const auto& test) { return test.param; });

const std::shared_ptr<const CachePolicy> kCachePolicies[] = {CachePolicy::tiered(), CachePolicy::full()};

TEST_P(HybridModel, GivesTheSameBitsInAnyBatches) {
  const Tokens tokens = random_tokens(600);
  for (const auto& policy : kCachePolicies) {
    Session session = unwrap(Session::create(model_, {.cache_policy = policy}));
    for (std::size_t count = 1; session.tokens().size() < tokens.size(); count = count * 3 % 50) {
      const auto rest = std::span(tokens).subspan(session.tokens().size());
      unwrap(session.feed(rest.first(std::min(count, rest.size()))));
    }
    EXPECT_EQ(logits_of(session), logits_after(model_, tokens, {.cache_policy = policy}));
  }
}

TEST_P(HybridModel, ARewindLeavesNoTraceHoweverFarItGoes) {
  const Tokens tokens = random_tokens(580);
  for (const auto& policy : kCachePolicies) {
    Session session = unwrap(Session::create(model_, {.cache_policy = policy}));
    unwrap(session.feed(tokens));
    for (const int length : {575, 470, 40}) {
      unwrap(session.rewind(length));
      EXPECT_EQ(session.pending(), length == 40 ? 40 : 1);
      unwrap(session.feed({}));
      Session fresh = unwrap(Session::create(model_, {.cache_policy = policy}));
      unwrap(fresh.feed(std::span(tokens).first(length)));
      EXPECT_EQ(logits_of(session), logits_of(fresh));
      if (length == 40 && policy == CachePolicy::full()) {
        EXPECT_TRUE(saved(session) == saved(fresh));
      }
    }
  }
}

TEST_P(HybridModel, ALongReplyIsRewoundWithoutAnotherPrefillEvenInACopy) {
  const Tokens prompt = random_tokens(60);
  Session session = unwrap(Session::create(model_));
  const Tokens first = tokens_of(session.generate(prompt, kBrief));
  unwrap(session.feed(random_tokens(520, 2)));
  Session forked = unwrap(session.fork());
  Session restored = unwrap(Session::create(model_));
  EXPECT_FALSE(unwrap(restore(restored, saved(session))).rebuilt);
  for (Session* copy : {&session, &forked, &restored}) {
    unwrap(copy->feed(random_tokens(3)));
    EXPECT_EQ(logits_of(*copy), logits_of(session));
  }
  for (Session* copy : {&session, &forked, &restored}) {
    unwrap(copy->rewind(60));
    EXPECT_EQ(copy->pending(), 1);
    EXPECT_EQ(tokens_of(copy->generate(prompt, kBrief)), first);
  }
}

TEST_P(HybridModel, ACompressedCacheRewindsAReplyWithAShortReplay) {
  const Tokens prompt = random_tokens(700);
  Session session = unwrap(Session::create(model_, {.context = 512}));
  tokens_of(session.generate(prompt, kBrief));
  unwrap(session.feed(random_tokens(300, 2)));
  unwrap(session.rewind(700));
  EXPECT_LE(session.pending(), 512);
  EXPECT_EQ(tokens_of(session.generate(prompt, kBrief)).size(), 6U);
}

TEST_P(HybridModel, ANewChatAfterAnOldOneIsLikeAFreshOne) {
  Chat chat = unwrap(Chat::create(model_, {.system = words(9)}));
  const std::vector<Message> start = messages_of(chat);
  const Tokens fresh = tokens_of(chat.send("Hello", kBrief));
  for (const int length : {3, 150}) {
    tokens_of(chat.send(words(length), kBrief));
    unwrap(chat.set_messages(start));
    EXPECT_EQ(tokens_of(chat.send("Hello", kBrief)), fresh);
  }
  Chat other = unwrap(Chat::create(model_, {.system = words(9)}));
  Reply reply = unwrap(other.send("Hello", kBrief));
  drain(reply);
  EXPECT_GT(reply.stats().reused_tokens, 16);
  EXPECT_EQ(copy_of(reply.tokens()), fresh);
}

TEST_P(HybridModel, ContinuesPastItsCapacityAndItsTrainedContext) {
  const ModelCopy copy(GetParam());
  const Model model = copy.open({.bits = "8"});
  for (const int length : {63, 64, 65, 640}) {
    Session session = unwrap(Session::create(model, {.context = 64}));
    unwrap(session.feed(random_tokens(length)));
    unwrap(session.rewind(length / 10 * 2));
    EXPECT_LE(session.pending(), model.info().trained_context);
    EXPECT_EQ(tokens_of(session.generate(random_tokens(length, 2), {.seed = 1, .max_tokens = 5})).size(), 5U);
    EXPECT_LE(session.cache_status().bytes, session.cache_status().budget);
  }
}

TEST_P(HybridModel, DraftsChangeNoToken) {
  const auto reply = [&](bool drafts) {
    DraftOptions draft = {.lookup = drafts};
    if (drafts) draft.drafter = unwrap(Drafter::from_model(model_, open_model(GetParam(), "4")));
    Session session = unwrap(Session::create(model_, {.draft = draft}));
    Reply running =
        unwrap(session.generate(random_tokens(120), {.temperature = 0.3F, .seed = 1, .max_tokens = 60}));
    drain(running);
    EXPECT_EQ(running.stats().guessed_tokens > 0, drafts);
    return copy_of(running.tokens());
  };
  EXPECT_EQ(reply(true), reply(false));
}

TEST_P(HybridModel, ASaveFromTheOtherKindOfCacheIsRebuilt) {
  Session source = unwrap(Session::create(model_, {.cache_policy = CachePolicy::full()}));
  unwrap(source.feed(random_tokens(50)));
  Session target = unwrap(Session::create(model_));
  EXPECT_TRUE(unwrap(restore(target, saved(source))).rebuilt);
  unwrap(target.feed({}));
  EXPECT_EQ(logits_of(target), logits_after(model_, random_tokens(50)));
}

TEST_P(HybridModel, APromptAndADecodeStepShareAPass) {
  const Tokens prompt = random_tokens(7, 2);
  Session decoding = unwrap(Session::create(model_));
  Session prefilling = unwrap(Session::create(model_));
  const Tokens text = random_tokens(70);
  unwrap(decoding.feed(std::span(text).first(69)));
  unwrap(prefilling.queue(prompt));
  unwrap(decoding.queue(std::span(text).last(1)));
  unwrap(Session::step(std::array{&prefilling, &decoding}));
  EXPECT_EQ(logits_of(prefilling), logits_after(model_, prompt));
  EXPECT_EQ(logits_of(decoding), logits_after(model_, text));
}

TEST(MemoryEstimate, LeavesOutTablesAndIdleExperts) {
  const auto cold_bytes = [](const char* name) {
    const Model model = open_model(name, "f32");
    return model.info().file_bytes - unwrap(model.estimate_memory()).mapped;
  };
  // Rows are padded to a multiple of 16.
  EXPECT_EQ(cold_bytes("gemma3"), 0);
  EXPECT_EQ(cold_bytes("gemma4"), sizeof(float) * 736 * 6 * 18);
  EXPECT_EQ(cold_bytes("lfm2_moe"), sizeof(float) * 2 * (5 - 2) * (2 * 32 * 32 + 32 * 21));
}

// The norms that follow its blocks are what make Gemma 3's residual stream so large.
TEST(Gemma3, ResidualsOfAHundredThousandStayCloseToFloats) {
  const ModelCopy copy("gemma3");
  copy.edit_tensors([](Tensors& tensors) {
    tensors.at("model.layers.0.post_feedforward_layernorm.weight").values[5] = 1e5F;
  });
  const std::vector<float> exact = logits_after(copy.open(), random_tokens(60));
  EXPECT_LT(relative_error(logits_after(copy.open({.bits = "8"}), random_tokens(60)), exact), 0.03);
}

TEST(Gemma4, KeysAreSmoothedForTheLayersThatShareThem) {
  const ModelCopy copy("gemma4");
  const auto error = [&] {
    const Model model = copy.open();
    const Tokens tokens = random_tokens(90);
    return relative_error(logits_after(model, tokens, {.cache_policy = CachePolicy::tiered()}),
                          logits_after(model, tokens));
  };
  const double plain = error();
  copy.edit_tensors([](Tensors& tensors) {
    for (const int channel : {8, 9, 10, 19, 20, 21}) {  // which RoPE leaves alone
      for (const char* layer : {"1.self_attn.k", "1.self_attn.q"})
        tensors.at(fmt::format("model.layers.{}_norm.weight", layer)).values[channel] /= 100;
      for (const int layer : {3, 5})
        tensors.at(fmt::format("model.layers.{}.self_attn.q_norm.weight", layer)).values[channel] *= 100;
    }
  });
  EXPECT_LT(error(), 2 * plain);
}

TEST(Tokenizers, ThatAddASpaceTakeItOffAgain) {
  const ModelCopy copy("gemma3");
  std::filesystem::copy(data_path("tokenizer/llama2.json"), copy.folder() / "tokenizer.json",
                        std::filesystem::copy_options::overwrite_existing);
  const Model model = copy.open();
  for (const char* text : {"The cat", "  two", "\xF0\x9F\xA6\x89"}) {
    const Tokens ids = unwrap(model.tokenize(text));
    EXPECT_EQ(unwrap(model.detokenize(std::span(ids).subspan(1))), text);
  }
}

}  // namespace
}  // namespace kinglet::testing
