// Trainer::write never replaces a better file.
#include <cmath>

#include "base/file.h"
#include "support/trained.h"

namespace kinglet::testing {
namespace {

class BetterFile : public ::testing::Test {
 protected:
  Trainer lora(int steps, float rate, unsigned text = 1) const {
    return train_to_end(Trainer::create(model_, {.texts = {foreign_text(12, text)}},
                                        {.batch_tokens = 64, .steps = steps, .learning_rate = rate}));
  }

  std::string content() const { return read_file(path_, 1_MB); }

  Model model_ = open_model("tiny", "8");
  TempFolder folder_;
  std::filesystem::path path_ = folder_ / "trained";
};

TEST_F(BetterFile, StaysWhenARunOnTheSameDataGainsLess) {
  unwrap(lora(8, 0.01F).write(path_));
  const std::string good = content();
  Trainer brief = lora(1, 0.01F);
  EXPECT_TRUE(fails(brief.write(path_), ErrorCode::kInvalidArgument, "did better on the same data"));
  EXPECT_TRUE(content() == good);
  EXPECT_TRUE(unwrap(brief.write(folder_ / "other")).improved);
  unwrap(lora(12, 0.01F).write(path_));
  EXPECT_FALSE(content() == good);
}

TEST_F(BetterFile, IsReplacedFromOtherDataOnlyIfThatImproved) {
  unwrap(unwrap(lora(8, 0.01F).result()).adapter.save(path_));  // which records no losses
  const std::string good = content();
  Trainer wild = lora(1, 1, 2);
  EXPECT_TRUE(fails(wild.write(path_), ErrorCode::kInvalidArgument, "did not improve"));
  EXPECT_TRUE(content() == good);
  unwrap(lora(1, 0.01F, 2).write(path_));
  EXPECT_FALSE(content() == good);
}

TEST_F(BetterFile, ARunMayWriteAfterEveryStep) {
  Trainer trainer = unwrap(Trainer::create(model_, {.texts = {foreign_text(12)}},
                                           {.batch_tokens = 64, .steps = 12, .learning_rate = 0.3F}));
  for (double best = INFINITY; !unwrap(trainer.step()).finished;) {
    const double loss = unwrap(trainer.write(path_)).held_out_after;
    EXPECT_LE(loss, best);
    best = loss;
  }
}

TEST_F(BetterFile, AlsoStaysForVocabulariesAndRewardModels) {
  const auto vocabulary = [&](int steps) {
    return train_to_end(
        Trainer::for_vocabulary(model_, std::array{foreign_text(10)}, {.tokens = 9, .steps = steps}));
  };
  unwrap(vocabulary(4).write(path_));
  EXPECT_TRUE(fails(vocabulary(1).write(path_), ErrorCode::kInvalidArgument, "was not replaced"));
  const auto reward = [&](int steps) {
    return train_to_end(Trainer::for_reward(model_, bird_preferences(12), {.steps = steps}));
  };
  unwrap(reward(40).write(folder_ / "reward"));
  EXPECT_TRUE(fails(reward(1).write(folder_ / "reward"), ErrorCode::kInvalidArgument, "was not replaced"));
}

}  // namespace
}  // namespace kinglet::testing
