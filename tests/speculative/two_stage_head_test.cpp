// The two-stage LM head: which models get one, and what it may and may not change.
#include <cmath>
#include <random>

#include "runtime/access.h"
#include "runtime/conversations.h"
#include "runtime/scheduler.h"
#include "support/drafts.h"
#include "support/paths.h"
#include "tensor/two_stage_head.h"

namespace kinglet::testing {
namespace {

constexpr int kScanVocabulary = 4200;  // the last panel is ragged
constexpr int kKeptTokens = 17 * kernels::kPanelRows;

// The tiny model with a long head. One row in `period` is `gain` times as large as the others.
void lengthen_head(const ModelCopy& copy, int period, float gain) {
  copy.patch("config.json",
             fmt::format(R"({{"tie_word_embeddings": false, "vocab_size": {}}})", kScanVocabulary));
  copy.edit_tensors([&](Tensors& tensors) {
    std::mt19937 random(1);
    Tensor& embedding = tensors.at("model.embed_tokens.weight");
    const auto hidden = static_cast<int>(embedding.shape[1]);
    embedding.shape[0] = kScanVocabulary;
    embedding.values.resize(static_cast<std::size_t>(kScanVocabulary) * hidden, 0.01F);
    Tensor& head = tensors["lm_head.weight"] = embedding;
    for (int index = 0; index < std::ssize(head.values); ++index) {
      const int token = index / hidden;
      const float uniform = static_cast<float>(random() % 2001) / 1000 - 1;
      head.values[index] = 0.02F * uniform * (token % period == 0 ? gain : 1);
    }
  });
}

std::filesystem::path peaked_model() {
  return pack_once("peaked", [](const std::filesystem::path& output) {
    const ModelCopy copy;
    lengthen_head(copy, 150, 100);
    unwrap(pack(copy.folder(), output, {.ngram_table = false}));
  });
}

bool has_scan(const Model& model) { return format::has_head_scan(engine_of(model).file()); }

TEST(TwoStageHead, IsPackedOnlyByDefaultAndWhereItLosesNextToNothing) {
  EXPECT_TRUE(has_scan(unwrap(Model::open(peaked_model()))));
  const ModelCopy copy;
  lengthen_head(copy, 150, 100);
  EXPECT_FALSE(has_scan(copy.open({.bits = "4", .ngram_table = false})));
  lengthen_head(copy, 1, 4);  // too flat
  EXPECT_FALSE(has_scan(copy.open({.ngram_table = false})));
}

// Runs one pass, with a sequence for each flag. The first always has the same tokens.
std::vector<float> first_logits(const Model& model, const std::vector<bool>& top_only, int place) {
  std::deque<runtime::Sequence> sequences;
  for (int index = 0; index < std::ssize(top_only); ++index) {
    runtime::Sequence& sequence = sequences.emplace_back(runtime::Access::engine(model), SessionOptions());
    sequence.cache().set_top_logits_only(top_only[index]);
    sequence.queue(random_tokens(3, index == place ? 1 : index + 2));
  }
  runtime::Scheduler::step(sequences.size(), [&](std::size_t index) { return &sequences[index]; });
  return {sequences[place].logits().begin(), sequences[place].logits().end()};
}

KINGLET_ON_EVERY_PATH(TwoStageLogits);

TEST_P(TwoStageLogits, AreExactWhereChosenAndIgnoreTheBatch) {
  const Model model = unwrap(Model::open(peaked_model(), {.threads = 2, .kernels = path().name}));
  const std::vector<float> exact = first_logits(model, {false}, 0);
  const std::vector<float> top = first_logits(model, {true}, 0);
  ASSERT_EQ(top.size(), kScanVocabulary);
  int kept = 0;
  for (int token = 0; token < kScanVocabulary; ++token) {
    if (top[token] == -INFINITY) continue;
    ++kept;
    EXPECT_EQ(top[token], exact[token]);
  }
  EXPECT_THAT(kept, ::testing::AllOf(::testing::Ge(kKeptTokens - 8), ::testing::Lt(2 * kKeptTokens)));
  EXPECT_EQ(std::ranges::max(top), std::ranges::max(exact));
  EXPECT_EQ(first_logits(model, {true, true, true}, 1), top);
  EXPECT_EQ(first_logits(model, {true, true, true}, 2), top);
  EXPECT_EQ(first_logits(model, std::vector(11, true), 9), top);
  EXPECT_EQ(first_logits(model, {false, true}, 1), top);
  EXPECT_EQ(first_logits(model, {true, false}, 1), exact);
}

TEST_P(TwoStageLogits, OfADraftsLoneTokenAreThoseOfTheWholeHead) {
  const Model model = unwrap(Model::open(peaked_model()));
  const graph::Weight& head = engine_of(model).weights()[engine_of(model).graph().head()];
  Workers workers(1, nullptr, {});
  tensor::QuantizedLinear linear(path(), workers, 1, {1, head.matrix.columns});
  std::vector<float> input(head.matrix.columns);
  for (int column = 0; column < std::ssize(input); ++column)
    input[column] = std::sin(static_cast<float>(column));
  std::vector<float> top(kScanVocabulary);
  std::vector<float> exact(kScanVocabulary);
  Work work;
  tensor::top_logits(*path().floats, linear, head.matrix, head.scan, input.data(), top.data(), work);
  EXPECT_LT(work.bytes, 0.7 * static_cast<double>(head.matrix.bytes()));
  tensor::top_logits(*path().floats, linear, head.matrix, {}, input.data(), exact.data(), work);
  const int best = tensor::argmax(*path().floats, exact);
  EXPECT_EQ(tensor::argmax(*path().floats, top), best);
  EXPECT_EQ(top[best], exact[best]);
}

struct CostedReply {
  Tokens tokens;
  double bytes_per_token;
};

CostedReply costed_reply(const Model& model, const DraftOptions& draft, ReplyOptions options) {
  options.max_tokens = 40;
  options.seed = 3;
  options.loop_guard = false;
  Session session = unwrap(Session::create(model, {.draft = draft}));
  const std::uint64_t before = model.traffic().decoding.weights.bytes;
  Reply reply = unwrap(session.generate(random_tokens(9), options));
  drain(reply);
  unwrap(reply.status());
  const auto bytes = static_cast<double>(model.traffic().decoding.weights.bytes - before);
  return {copy_of(reply.tokens()), bytes / reply.stats().decoded_tokens};
}

TEST(TwoStageHead, ServesPlainSamplingAloneAndKeepsTheReply) {
  const Model model = unwrap(Model::open(peaked_model()));
  const DraftOptions none = {.lookup = false};
  const CostedReply exact = costed_reply(model, none, {.temperature = 1, .top_k = 65, .top_p = 0.95F});
  const ReplyOptions sampled = {.temperature = 1, .top_k = 64, .top_p = 0.95F};
  const CostedReply scanned = costed_reply(model, none, sampled);
  ASSERT_EQ(exact.tokens.size(), 40);
  EXPECT_EQ(scanned.tokens, exact.tokens);
  EXPECT_LT(scanned.bytes_per_token, 0.8 * exact.bytes_per_token);

  Tokens text = random_tokens(9);
  text.insert(text.end(), exact.tokens.begin(), exact.tokens.end());
  EXPECT_EQ(costed_reply(model, {.drafter = oracle_drafter(text, 4)}, sampled).tokens, exact.tokens);
  for (const ReplyOptions& wide :
       {ReplyOptions{.temperature = 1.1F}, ReplyOptions{.top_k = 0}, ReplyOptions{.repetition_penalty = 1.1F},
        ReplyOptions{.logprobs = 0}, ReplyOptions{.logit_bias = {{5, 1}}}, ReplyOptions{.regex = "[a-z]{9}"},
        ReplyOptions{.schema = R"({"type": "string", "minLength": 3})"}}) {
    EXPECT_EQ(costed_reply(model, none, wide).bytes_per_token, exact.bytes_per_token);
  }
}

TEST(TwoStageHead, NeverShowsTheAppPartialLogits) {
  const Model model = unwrap(Model::open(peaked_model()));
  for (const bool steps : {false, true}) {
    Session session = unwrap(Session::create(model, {.draft = {.lookup = false}}));
    Reply reply = unwrap(session.generate(random_tokens(9), {.temperature = 0, .loop_guard = false}));
    while (reply.tokens().size() < 4) unwrap(Reply::step(std::array{&reply}));
    unwrap(steps ? Session::step(std::array{&session}) : session.feed({}));
    EXPECT_EQ(logits_of(session), logits_after(model, session.tokens()));
  }
}

}  // namespace
}  // namespace kinglet::testing
