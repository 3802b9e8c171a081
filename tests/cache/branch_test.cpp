// A branch shares its parent sequence's KV cache without copying it, and must give the logits of a fork.
#include "runtime/access.h"
#include "runtime/scheduler.h"
#include "support/models.h"

namespace kinglet::testing {
namespace {

using runtime::Sequence;

std::vector<float> run_tokens(Sequence& sequence, std::span<const Token> tokens) {
  sequence.queue(tokens);
  while (sequence.pending() > 0 && !sequence.cache().is_aborted()) runtime::Scheduler::step(sequence);
  return {sequence.logits().begin(), sequence.logits().end()};
}

void expect_branches_equal_forks(const Model& model, const SessionOptions& options, int length, int more) {
  SCOPED_TRACE(length);
  Sequence trunk(runtime::Access::engine(model), options);
  const std::vector<float> logits = run_tokens(trunk, random_tokens(length));
  Sequence first(trunk, more);
  Sequence second(trunk, more);
  EXPECT_EQ(run_tokens(first, {}), logits);
  for (Sequence* branch : {&first, &second}) {
    Sequence fork(trunk);
    const std::vector<Token> tokens = random_tokens(more, branch == &first ? 2 : 3);
    for (const auto part : {std::span(tokens).first(more - 1), std::span(tokens).last(1)})
      EXPECT_EQ(run_tokens(*branch, part), run_tokens(fork, part));
  }
  Sequence fresh(runtime::Access::engine(model), options);
  run_tokens(fresh, trunk.tokens());
  EXPECT_EQ(run_tokens(trunk, random_tokens(2)), run_tokens(fresh, random_tokens(2)));
}

TEST(Branch, EqualsAForkAcrossBlocksAndSegments) {
  const Model model = open_model("tiny", "8", {.threads = 2});
  for (const int length : {1, 64, 100, 250, 256, 330}) expect_branches_equal_forks(model, {}, length, 70);
  expect_branches_equal_forks(model, {}, 200, 330);
}

TEST(Branch, EqualsAForkInEveryKindOfCache) {
  for (const char* name : {"gemma3", "lfm2", "granite_h", "gemma4_vision"})
    expect_branches_equal_forks(open_model(name, "8"), {}, 70, 20);
  expect_branches_equal_forks(open_model("ragged", "f32"), {}, 70, 20);
  for (const int length : {257, 700})  // compressed, and past the trained context
    expect_branches_equal_forks(open_model("tiny", "8"), {.context = 256, .pinned_tokens = 70}, length, 3);
}

TEST(Branch, HoldsOnlyItsOwnTokensAndStopsPastThem) {
  const Model model = open_model("tiny", "8");
  Sequence trunk(runtime::Access::engine(model), {});
  run_tokens(trunk, random_tokens(520));
  Sequence branch(trunk, 10);
  EXPECT_FALSE(run_tokens(branch, random_tokens(10)).empty());
  EXPECT_LT(branch.cache().status().bytes, trunk.cache().status().bytes / 8);
  EXPECT_TRUE(run_tokens(branch, random_tokens(1)).empty());
  EXPECT_TRUE(branch.cache().is_aborted());
}

}  // namespace
}  // namespace kinglet::testing
