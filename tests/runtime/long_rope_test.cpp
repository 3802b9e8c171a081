// A session's context chooses LongRoPE's factors. The small Phi has an original context of 320, of 1,024.
#include "support/models.h"
#include "support/numbers.h"

namespace kinglet::testing {
namespace {

// See tests/oracles/long_rope.py.
double long_rope_error(const Model& model) {
  const Tensors golden = read_tensors(data_path("long_rope"));
  const std::vector<Token> tokens(golden.at("tokens").values.begin(), golden.at("tokens").values.end());
  Session session = unwrap(Session::create(model, {.context = 1024}));
  std::vector<float> logits;
  std::size_t done = 0;
  for (const float position : golden.at("positions").values) {
    const auto end = static_cast<std::size_t>(position) + 1;
    unwrap(session.feed(std::span(tokens).subspan(done, end - done)));
    logits.insert(logits.end(), session.logits().begin(), session.logits().end());
    done = end;
  }
  return relative_error(logits, golden.at("logits").values);
}

TEST(LongRope, ALargerContextGivesTheLogitsOfTransformers) {
  const Model model = open_model("phi3", "f32");
  EXPECT_EQ(model.info().trained_context, 1024);
  EXPECT_EQ(unwrap(Session::create(model)).context(), 320);
  EXPECT_LT(long_rope_error(model), 2e-5);
  EXPECT_LT(long_rope_error(open_model("phi3", "8")), 0.05);

  const TempFolder folder;
  unwrap(pack(data_path("gguf/phi3.gguf"), folder / "model", {.bits = "f32"}));
  EXPECT_LT(long_rope_error(unwrap(Model::open(folder / "model"))), 2e-5);
}

TEST(LongRope, NoKvCacheIsSharedOrRestoredUnderTheOtherFactors) {
  const std::vector<Token> tokens = random_tokens(200);
  const TempFolder folder;
  for (const auto& [first, second] : {std::pair(320, 321), std::pair(321, 320)}) {
    const std::vector<float> expected = logits_after(open_model("phi3", "8"), tokens, {.context = second});
    const Model model = open_model("phi3", "8");
    Session other = unwrap(Session::create(model, {.context = first}));
    unwrap(other.feed(tokens));
    EXPECT_GT(relative_error(logits_of(other), expected), 0.02);
    EXPECT_EQ(logits_after(model, tokens, {.context = second}), expected);

    unwrap(other.rewind(199));
    unwrap(other.save(folder / "state"));
    Session restored = unwrap(Session::create(model, {.context = second}));
    const Restored result = unwrap(restored.restore(folder / "state"));
    EXPECT_TRUE(result.rebuilt);
    EXPECT_FALSE(result.other_adapters);
    unwrap(restored.feed(std::span(tokens).last(1)));
    EXPECT_EQ(logits_of(restored), expected);
  }
}

}  // namespace
}  // namespace kinglet::testing
