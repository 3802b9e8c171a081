// Gemma 4's assistant and Qwen3.5's MTP layer: their drafts against tests/oracles/drafters.py, and their
// files.
#include <cmath>

#include "base/file.h"
#include "models/architectures.h"
#include "runtime/access.h"
#include "runtime/conversations.h"
#include "runtime/open_draft.h"
#include "runtime/scheduler.h"
#include "support/drafters.h"
#include "support/drafts.h"

namespace kinglet::testing {
namespace {

using Guesses = std::vector<std::pair<Token, float>>;

// The drafts after each node of the oracle's tree, whose siblings take turns.
std::vector<Guesses> draft_tree_after(runtime::Sequence& sequence, std::span<const Token> text) {
  const auto length = static_cast<int>(text.size());
  const int shared = std::min(runtime::shared_prefix(sequence.tokens(), text), length - 1);
  sequence.replace(shared, text.subspan(shared, length - 1 - shared));
  sequence.cache().reuse_prefix();
  runtime::Scheduler::run(sequence);
  sequence.queue(text.last(1));
  if (!sequence.cache().can_draft()) fail(ErrorCode::kInternal, "the sequence cannot draft");

  const std::vector<Tokens> paths = {{}, {5}, {6}, {5, 7}, {6, 7}, {5, 7, 8}};
  const std::array parents = {0, 0, 0, 1, 2, 3};
  std::vector<Guesses> nodes(paths.size());
  runtime::Scheduler::step(sequence, {}, [&](runtime::Verification& verification) {
    for (int node = 0; node < std::ssize(paths); ++node) {
      sequence.queue(paths[node]);
      for (const auto& [token, confidence] : verification.draft(sequence, {paths[node], node, parents[node]}))
        nodes[node].emplace_back(token, confidence);
      sequence.unqueue(length);
    }
    return false;
  });
  return nodes;
}

class ImportedDrafts : public ::testing::TestWithParam<std::string> {
 protected:
  // For each node of the oracle's trees: how far the logits of its draft tokens are from the oracle's,
  // relative to the first one's. Infinite if the oracle ranks one of them far lower.
  static std::vector<float> errors(const std::string& bits, SessionOptions options) {
    constexpr float kTemperature = 0.7F;  // of Candidates::from_logits()
    const Tensors oracle = read_tensors(data_path("drafters/logits"));
    const Tokens text(oracle.at("text").values.begin(), oracle.at("text").values.end());
    const Tensor& logits = oracle.at(GetParam() + ".logits");
    const float* tokens = oracle.at(GetParam() + ".tokens").values.data();
    const DraftedModel opened = open_with_drafter(GetParam(), bits);
    options.draft.shared = opened.draft;
    std::vector<float> found;
    for (const int length : {2, 7, 70}) {
      runtime::Sequence sequence(runtime::Access::engine(opened.model), options);
      for (const Guesses& guesses : draft_tree_after(sequence, std::span(text).first(length))) {
        const std::span top(tokens + found.size() * logits.shape[1], logits.shape[1]);
        float error = guesses.size() == speculative::Candidates::kCapacity ? 0 : INFINITY;
        for (const auto& [token, confidence] : guesses) {
          const auto rank = std::ranges::find(top, static_cast<float>(token)) - top.begin();
          const float* const row = &logits.values[found.size() * top.size()];
          const float expected = rank < std::ssize(top) ? row[rank] - row[0] : -INFINITY;
          error =
              std::max(error, std::abs(kTemperature * std::log(confidence / guesses[0].second) - expected));
        }
        found.push_back(error);
      }
    }
    return found;
  }
};

INSTANTIATE_TEST_SUITE_P(All, ImportedDrafts, ::testing::Values("assistant", "dense_assistant", "mtp"),
                         [](const auto& test) { return test.param; });

// The target's hidden states are kept as int8, hence the tolerance. A position off by one gives 0.6.
TEST_P(ImportedDrafts, DraftAsTheOracleDoesInFloats) {
  EXPECT_THAT(errors("f32", {.cache_policy = CachePolicy::full()}), ::testing::Each(::testing::Lt(0.03F)));
}

// Rounding may change which clusters are scored, so a few nodes may differ.
TEST_P(ImportedDrafts, DraftNearlySoWhenQuantized) {
  std::vector<float> found = errors("8", {});
  std::ranges::sort(found);
  EXPECT_LT(found[found.size() * 2 / 3], 0.2F);
}

TEST_P(ImportedDrafts, DraftAlikeAfterRewindsForksAndAdoptedPrefixes) {
  const DraftedModel opened = open_with_drafter(GetParam(), "8");
  const auto& engine = runtime::Access::engine(opened.model);
  const auto fresh = [&](const Tokens& tokens) {
    runtime::Sequence alone(
        engine, {.draft = {.shared = unwrap(SharedDraft::open(opened.model, opened.draft_path))}});
    return draft_tree_after(alone, tokens);
  };
  const SessionOptions options = {.draft = {.shared = opened.draft}};
  const Tokens text = random_tokens(60);
  runtime::Sequence used(engine, options);
  EXPECT_EQ(draft_tree_after(used, text), fresh(text));
  Tokens edited(text.begin(), text.begin() + 40);
  edited.insert(edited.end(), text.begin(), text.begin() + 9);
  runtime::Sequence fork(used);
  runtime::Sequence adopter(engine, options);
  EXPECT_EQ(draft_tree_after(fork, text), fresh(text));
  for (runtime::Sequence* sequence : {&adopter, &fork, &used})
    EXPECT_EQ(draft_tree_after(*sequence, edited), fresh(edited));
}

// The text outgrows the KV cache, the trained context and the draft's own window.
TEST_P(ImportedDrafts, ChangeNothingInAnEndlessSessionThatIsSaved) {
  const DraftedModel opened = open_with_drafter(GetParam(), "8");
  const auto run = [&](const DraftOptions& draft) {
    const SessionOptions options = {.context = 64, .draft = draft};
    std::string state;
    Tokens replies;
    for (const int prompt : {9, speculative::DraftCache::kSlots - 20, 9}) {
      Session session = unwrap(Session::create(opened.model, options));
      if (!state.empty()) unwrap(restore(session, state));
      Tokens text = copy_of(session.tokens());
      std::ranges::copy(random_tokens(prompt), std::back_inserter(text));
      Reply reply = unwrap(session.generate(text, {.top_k = 3, .seed = 1, .max_tokens = 40}));
      drain(reply);
      unwrap(reply.status());
      EXPECT_EQ(reply.stats().guessed_tokens > 0, draft.shared.has_value());
      std::ranges::copy(reply.tokens(), std::back_inserter(replies));
      state = saved(session);
    }
    return replies;
  };
  EXPECT_EQ(run({.lookup = false, .shared = opened.draft}), run({.lookup = false}));
}

TEST_P(ImportedDrafts, CountAgainstTheBudget) {
  const DraftedModel opened = open_with_drafter(GetParam(), "8");
  const SessionOptions options = {.draft = {.shared = opened.draft}};
  runtime::Engine& engine = engine_of(opened.model);
  const std::uint64_t head = runtime::draft_head_bytes(engine, options.draft);
  EXPECT_LE(Pages::reserved_by([&] { runtime::make_draft_head(engine, options.draft); }), head);
  const std::uint64_t without = unwrap(opened.model.estimate_memory()).least;
  const std::uint64_t with = unwrap(opened.model.estimate_memory(options)).least;
  EXPECT_GE(with, without + head + std::filesystem::file_size(opened.draft_path));
  unwrap(opened.model.set_memory(with));
  Session session = unwrap(Session::create(opened.model, options));
  EXPECT_EQ(tokens_of(session.generate(random_tokens(9), kBrief)).size(), 6);
}

TEST_P(ImportedDrafts, RefuseDamageAndOtherModels) {
  const DraftedModel opened = open_with_drafter(GetParam(), "8");
  const TempFolder folder;
  const std::string content = read_file(opened.draft_path, 10_MB);
  for (std::size_t at = 0; at < content.size(); at += content.size() / 20) {
    std::string flipped = content;
    flipped[at] ^= 1;
    write_file(folder / "a.draft", flipped);
    EXPECT_FALSE(SharedDraft::open(opened.model, folder / "a.draft")) << at;
  }
  const Model other = open_model("tiny", "4");
  EXPECT_TRUE(
      fails(SharedDraft::open(other, opened.draft_path), ErrorCode::kWrongModel, "made for the checkpoint"));
  EXPECT_TRUE(fails(convert_draft(other, drafter_folder(GetParam()), folder / "b.draft"),
                    ErrorCode::kWrongModel, "but this one is a llama"));
  EXPECT_FALSE(std::filesystem::exists(folder / "b.draft"));
}

TEST(ConvertDraft, NamesWhatDoesNotFitInAnAssistant) {
  const Model model = open_with_drafter("assistant", "8").model;
  const std::tuple<const char*, ErrorCode, const char*> cases[] = {
      {R"({"backbone_hidden_size": 64})", ErrorCode::kWrongModel, "hidden size is 64, but this one's is 32"},
      {R"({"text_config": {"vocab_size": 752}})", ErrorCode::kWrongModel, "vocabulary is 752"},
      {R"({"text_config": {"num_key_value_heads": 1}})", ErrorCode::kWrongModel, "KV heads"},
      {R"({"text_config": {"head_dim": 14}})", ErrorCode::kWrongModel, "head sizes"},
      {R"({"text_config": {"intermediate_size": 30}})", ErrorCode::kDamaged,
       "gate_proj.weight has the shape"},
      {R"({"num_centroids": 32})", ErrorCode::kUnsupported, "multiple of 16"},
      {R"({"use_ordered_embeddings": false})", ErrorCode::kUnsupported, "centroids.weight"},
      {R"({"model_type": "llama"})", ErrorCode::kUnsupported, "a drafter is"}};
  for (const auto& [changes, code, cause] : cases) {
    const ModelCopy copy("../drafters/assistant");
    copy.patch("config.json", changes);
    EXPECT_TRUE(fails(convert_draft(model, copy.folder(), copy.output()), code, cause)) << changes;
  }

  const ModelCopy copy("../drafters/assistant");
  const models::Config config(read_file(copy.folder() / "config.json", 10_MB), "config.json");
  EXPECT_TRUE(throws([&] { models::build_graph(config); }, ErrorCode::kUnsupported, "convert-draft"));
  // safetensors puts the widest type first.
  std::string tensors = read_file(copy.folder() / "model.safetensors", 10_MB);
  const std::size_t ordering = tensors.find_first_not_of(' ', tensors.find("]}}") + 3);
  tensors.replace(ordering, 8, tensors, ordering + 8, 8);
  write_file(copy.folder() / "model.safetensors", tensors);
  EXPECT_TRUE(fails(convert_draft(model, copy.folder(), copy.output()), ErrorCode::kDamaged,
                    "each of the 736 tokens once"));
}

TEST(ConvertDraft, FindsTheMtpLayerBesideAVisionTowerAndRefusesASecond) {
  const ModelCopy copy("qwen3_5_vision");
  const Model model = copy.open();
  const std::filesystem::path output = copy.output().replace_extension(".draft");
  EXPECT_TRUE(fails(convert_draft(model, copy.folder(), output), ErrorCode::kNotFound, "no MTP layer"));
  copy.edit_tensors([](Tensors& tensors) { tensors.merge(read_tensors(data_path("drafters/mtp"))); });
  unwrap(convert_draft(model, copy.folder(), output));
  EXPECT_TRUE(SharedDraft::open(model, output));
  copy.edit_tensors([](Tensors& tensors) {
    tensors["mtp.layers.1.input_layernorm.weight"] = tensors.at("mtp.norm.weight");
  });
  EXPECT_TRUE(fails(convert_draft(model, copy.folder(), output), ErrorCode::kUnsupported, "mtp.layers.1"));
}

// The multiply-adds of the model's own weights.
std::uint64_t prefill_work(const Model& model, const DraftOptions& draft, int tokens) {
  const auto so_far = [&] { return model.traffic().prompt.weights.operations; };
  const std::uint64_t before = so_far();
  logits_after(model, random_tokens(tokens), {.context = 64, .draft = draft});
  return so_far() - before;
}

TEST(SharedKvCaches, PromptRowsThatADraftDoesNotReadLeaveEarly) {
  const DraftedModel opened = open_with_drafter("assistant", "8");
  const std::uint64_t plain = prefill_work(opened.model, {}, 60);
  EXPECT_LT(prefill_work(opened.model, {.shared = opened.draft}, 60), plain + plain / 20);

  const Model model = open_model("gemma4", "6");
  const DraftOptions trained = {.shared = open_draft(model, "gemma4")};
  const auto extra = [&](int tokens) {
    return prefill_work(model, trained, tokens) - prefill_work(model, {}, tokens);
  };
  EXPECT_EQ(extra(speculative::DraftCache::kSlots + 100), extra(speculative::DraftCache::kSlots + 1));
}

}  // namespace
}  // namespace kinglet::testing
