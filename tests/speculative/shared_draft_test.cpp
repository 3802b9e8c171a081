// The shared draft head: its file, its memory budget, and its cache of hidden states.

#include "base/file.h"
#include "runtime/access.h"
#include "runtime/conversations.h"
#include "runtime/open_draft.h"
#include "runtime/scheduler.h"
#include "speculative/trained/trained_draft.h"
#include "support/drafts.h"
#include "support/numbers.h"
#include "support/seeded_property.h"

namespace kinglet::testing {
namespace {

class SharedDrafts : public ::testing::Test {
 protected:
  Result<SharedDraft> open(const std::string& content) const {
    write_file(folder_ / "a.draft", content);
    return SharedDraft::open(model_, folder_ / "a.draft");
  }

  TempFolder folder_;
  Model model_ = open_with_fixed_costs("tiny", "4");  // the draft was made at another bit width
  std::string content_ = read_file(draft_path("tiny"), 10_MB);
};

TEST_F(SharedDrafts, IsTiedToItsCheckpointAndItsModel) {
  const Model ragged = open_model("ragged", "4");
  EXPECT_TRUE(fails(SharedDraft::open(ragged, draft_path("tiny")), ErrorCode::kWrongModel,
                    "trained on the checkpoint"));
  const SharedDraft draft = open_draft(model_, "tiny");
  EXPECT_TRUE(fails(Session::create(open_model("tiny", "4"), {.draft = {.shared = draft}}),
                    ErrorCode::kWrongModel, "another Model"));
  EXPECT_TRUE(fails(Session::create(model_, {.draft = {.shared = draft, .drafter = oracle_drafter({}, 1)}}),
                    ErrorCode::kInvalidArgument, "not both"));
  EXPECT_TRUE(fails(Drafter::from_model(model_, ragged), ErrorCode::kWrongModel, "differs"));
}

TEST_F(SharedDrafts, RefusesDamage) {
  for (std::size_t at = 0; at < content_.size(); at += content_.size() / 50) {
    EXPECT_FALSE(open(content_.substr(0, at))) << at;
    std::string flipped = content_;
    flipped[at] ^= 1;
    EXPECT_FALSE(open(flipped)) << at;
  }
  EXPECT_FALSE(SharedDraft::open(model_, packed_path("tiny", "4")));
  EXPECT_TRUE(fails(SharedDraft::open(model_, folder_ / "none"), ErrorCode::kNotFound, "none"));
}

TEST_F(SharedDrafts, RefusesImpossibleShapes) {
  const SharedDraft valid = open_draft(model_, "tiny");
  const std::function<void(speculative::Shape&)> changes[] = {
      [](speculative::Shape& shape) { shape.shared_layers = 2; },
      [](speculative::Shape& shape) { shape.depths = {3}; },
      [](speculative::Shape& shape) { shape.depths = {}; },
      [](speculative::Shape& shape) { shape.frequent = 713; },
      [](speculative::Shape& shape) { shape.mlp = 32; },
      [](speculative::Shape& shape) { shape.heads = 0; }};
  for (const auto& change : changes) {
    speculative::Weights weights =
        dynamic_cast<const speculative::TrainedDraft&>(*runtime::Access::open(valid)->model).file();
    change(weights.shape);
    speculative::write_draft(folder_ / "b.draft", model_.info().checkpoint, weights);
    EXPECT_TRUE(fails(SharedDraft::open(model_, folder_ / "b.draft"), ErrorCode::kDamaged, "b.draft"));
  }
}

TEST_F(SharedDrafts, OpensFromInsideALargerFileAndCountsAgainstTheBudget) {
  write_file(folder_ / "app.apk", std::string(13, 'x') + content_ + "tail");
  const InputFile apk(folder_ / "app.apk");
  const MemoryUse without = unwrap(model_.estimate_memory());
  const SessionOptions options = {
      .draft = {.shared = unwrap(SharedDraft::open(model_, apk.descriptor(), 13, content_.size()))}};
  const MemoryUse with = unwrap(model_.estimate_memory(options));
  EXPECT_GT(with.least, without.least + content_.size());
  unwrap(model_.set_memory(with.least - 1));
  EXPECT_TRUE(fails(Session::create(model_, {.pinned_tokens = 64, .draft = options.draft}),
                    ErrorCode::kOutOfBudget, "budget"));
  unwrap(model_.set_memory(with.least));
  Session session = unwrap(Session::create(model_, options));
  EXPECT_EQ(tokens_of(session.generate(random_tokens(9), kBrief)).size(), 6);
}

std::pair<Token, float> draft_after(runtime::Sequence& sequence, const Tokens& tokens) {
  const int shared =
      std::min<int>(runtime::shared_prefix(sequence.tokens(), tokens), static_cast<int>(tokens.size()) - 2);
  sequence.replace(shared, std::span(tokens).subspan(shared, tokens.size() - 1 - shared));
  sequence.cache().reuse_prefix();
  runtime::Scheduler::run(sequence);
  sequence.queue({&tokens.back(), 1});
  EXPECT_TRUE(sequence.cache().can_draft());
  const Drafter::Guess guess = shared_draft_token(sequence);
  return {guess.token, guess.confidence};
}

TEST_F(SharedDrafts, DraftsAlikeInATreeAndInAChain) {
  runtime::Sequence sequence(runtime::Access::engine(model_),
                             {.draft = {.shared = open_draft(model_, "tiny")}});
  draft_after(sequence, random_tokens(30));
  const std::vector<Tokens> paths = {{}, {5}, {6}, {5, 7}, {6, 7}, {5, 7, 8}};
  const std::array parents = {0, 0, 0, 1, 2, 3};
  std::vector<Drafter::Guess> in_tree;
  runtime::Scheduler::step(sequence, {}, [&](runtime::Verification& verification) {
    for (int node = 0; node < std::ssize(paths); ++node) {
      sequence.queue(paths[node]);
      in_tree.push_back(*verification.draft(sequence, {paths[node], node, parents[node]}).begin());
      sequence.unqueue(30);
    }
    return false;
  });
  for (std::size_t node = 0; node < paths.size(); ++node) {
    const Drafter::Guess in_chain = shared_draft_token(sequence, paths[node]);
    EXPECT_EQ(std::pair(in_tree[node].token, in_tree[node].confidence),
              std::pair(in_chain.token, in_chain.confidence));
  }
}

TEST_F(SharedDrafts, DraftsAlikeAfterRewindsForksAndAdoptedPrefixes) {
  const auto& engine = runtime::Access::engine(model_);
  const SessionOptions options = {.draft = {.shared = open_draft(model_, "tiny")}};
  const Tokens text = random_tokens(300);
  const auto fresh = [&](const Tokens& tokens) {
    runtime::Sequence alone(engine, {.draft = {.shared = open_draft(model_, "tiny")}});
    return draft_after(alone, tokens);
  };
  runtime::Sequence used(engine, options);
  EXPECT_EQ(draft_after(used, text), fresh(text));
  Tokens edited(text.begin(), text.begin() + 100);
  edited.insert(edited.end(), text.begin(), text.begin() + 20);
  runtime::Sequence fork(used);
  runtime::Sequence adopter(engine, options);
  EXPECT_EQ(draft_after(adopter, edited), fresh(edited));
  EXPECT_EQ(draft_after(fork, edited), fresh(edited));
  EXPECT_EQ(draft_after(used, edited).first, text[20]);
}

TEST_F(SharedDrafts, PointsFurtherBackThanItsSlots) {
  Tokens text = random_tokens(speculative::DraftCache::kSlots + 300);
  const Tokens start(text.begin(), text.begin() + 20);
  text.insert(text.end(), start.begin(), start.end());
  runtime::Sequence sequence(runtime::Access::engine(model_),
                             {.draft = {.shared = open_draft(model_, "tiny")}});
  EXPECT_EQ(draft_after(sequence, text).first, text[20]);
}

TEST(DraftCache, HoldsTheLatestContiguousRun) {
  EXPECT_TRUE(holds(
      [] {
        speculative::DraftCache window(192);
        int first = 0;  // of the run
        int end = 0;
        for (int step = 0; step < 300; ++step) {
          int at = end;
          if (draw(0, 60) == 0) at = static_cast<int>(draw(0, end + 50));
          if (at > end || at < window.end() - window.slots().count) first = at;
          const auto count = static_cast<int>(draw(1, 16));
          const kernels::Strided<float> rows = window.append(at, count);
          for (int row = 0; row < count; ++row) rows.data[row * rows.stride] = static_cast<float>(at + row);
          first = std::max(first, std::min(at, window.end() - window.slots().count));
          end = at + count;
          const speculative::Slots slots = window.slots();
          RC_ASSERT(window.end() == end && slots.count == end - first);
          for (int slot = 0; slot < slots.count; slot += 7)
            RC_ASSERT(slots.data[slot * slots.stride] == static_cast<float>(first + slot));
        }
      },
      20));
}

TEST(StoredHiddenStates, AHugeChannelCoarsensOnlyItsGroup) {
  std::vector<float> state = normal_floats(100, 1);
  state[3] = 100'000;
  std::vector<float> stored(speculative::state_bytes(100) / sizeof(float));
  std::vector<float> back(100);
  speculative::store_state(kernels::kReference, state.data(), 100,
                           reinterpret_cast<std::byte*>(stored.data()));
  speculative::load_state(kernels::kReference, reinterpret_cast<std::byte*>(stored.data()), 100, back.data());
  EXPECT_NEAR(back[3], state[3], 500);
  for (int channel = 32; channel < 100; ++channel) EXPECT_NEAR(back[channel], state[channel], 0.03);
}

}  // namespace
}  // namespace kinglet::testing
