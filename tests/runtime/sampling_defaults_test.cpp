// Sampling defaults come from the model's generation_config.json, unless packing or the app overrides them.
#include "base/file.h"
#include "runtime/conversations.h"

namespace kinglet::testing {
namespace {

class SamplingDefaults : public ::testing::Test {
 protected:
  Model with_config(std::string_view json, const SamplingOptions& given = {}) const {
    write_file(copy_.folder() / "generation_config.json", json);
    return copy_.open({.bits = "f32", .sampling = given});
  }

  ModelCopy copy_;
};

TEST_F(SamplingDefaults, AreTheModelsOwnAndThenKinglets) {
  EXPECT_EQ(with_config("{}").info().sampling, Sampling());
  EXPECT_EQ(with_config(R"({"temperature": 0.25, "top_k": -1, "min_p": null})").info().sampling,
            (Sampling{.temperature = 0.25F, .top_k = 0}));
  EXPECT_EQ(with_config(R"({"do_sample": true, "top_p": 0.5})").info().sampling,
            (Sampling{.temperature = 1, .top_k = 50, .top_p = 0.5F}));
  EXPECT_EQ(with_config(R"({"do_sample": false, "temperature": 0.7})").info().sampling.temperature, 0);
  write_file(copy_.folder() / "generation_config.json", R"({"top_p": 7})");
  EXPECT_TRUE(fails(copy_.pack(), ErrorCode::kDamaged, "top_p must be a number from 0 to 1"));
}

TEST_F(SamplingDefaults, CanBeSetByPackingAndOutlastRepacking) {
  const Sampling expected = {.temperature = 2, .top_k = 7, .presence_penalty = 1};
  EXPECT_EQ(with_config(R"({"temperature": 0.5, "top_k": 7})", {.temperature = 2, .presence_penalty = 1})
                .info()
                .sampling,
            expected);
  const TempFolder folder;
  unwrap(pack(copy_.output(), folder / "again", {.bits = "8"}));
  EXPECT_EQ(unwrap(Model::open(folder / "again")).info().sampling, expected);
  EXPECT_TRUE(fails(copy_.pack({.sampling = {.top_p = 2}}), ErrorCode::kInvalidArgument, "top_p"));
}

TEST_F(SamplingDefaults, ApplyToEachOptionThatAReplyLeavesUnset) {
  const auto sampled = [](const Model& model, ReplyOptions options) {
    options.seed = 1;
    options.max_tokens = 20;
    Session session = unwrap(Session::create(model));
    return tokens_of(session.generate(random_tokens(4), options));
  };
  const Model plain = with_config("{}");
  const Model hot = with_config(R"({"temperature": 3, "top_k": 500})");
  EXPECT_NE(sampled(hot, {}), sampled(plain, {}));
  EXPECT_EQ(sampled(hot, {}), sampled(plain, {.temperature = 3, .top_k = 500}));
  EXPECT_EQ(sampled(hot, {.top_k = 40}), sampled(plain, {.temperature = 3}));
}

}  // namespace
}  // namespace kinglet::testing
