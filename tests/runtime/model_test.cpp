// Opening a packed model: damaged files, offsets into larger files, bad options and moved-from handles.
#include "base/file.h"
#include "runtime/access.h"
#include "runtime/engine.h"
#include "support/models.h"
#include "support/trained.h"

namespace kinglet::testing {
namespace {

std::string packed_bytes() { return read_file(packed_path("ragged", "4"), 1'000'000); }

class ModelFile : public ::testing::Test {
 protected:
  Result<Model> open(const std::string& content) const {
    write_file(path_, content);
    return Model::open(path_);
  }

  TempFolder folder_;
  std::filesystem::path path_ = folder_ / "copy.kinglet";
};

TEST_F(ModelFile, ATruncatedOrZeroedCopyIsNamedAsSuch) {
  const std::string whole = packed_bytes();
  for (const std::size_t length : {std::size_t{0}, std::size_t{20}, whole.size() / 2, whole.size() - 1}) {
    EXPECT_TRUE(fails(open(whole.substr(0, length)), ErrorCode::kDamaged, "cut short")) << length;
  }
  EXPECT_TRUE(fails(open(whole.substr(0, whole.size() - 100) + std::string(100, '\0')), ErrorCode::kDamaged,
                    "checksum"));
  EXPECT_TRUE(fails(Model::open(folder_ / "absent.kinglet"), ErrorCode::kNotFound, "absent.kinglet"));
  EXPECT_TRUE(fails(Model::open(folder_.path()), ErrorCode::kInvalidArgument, "folder"));
}

TEST_F(ModelFile, OneFlippedBitOfAWeightFailsTheFirstPassAndEveryLaterOne) {
  std::string bytes = packed_bytes();
  bytes[40'000] ^= 1;
  const Model model = unwrap(open(bytes));
  Session session = unwrap(Session::create(model));
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_TRUE(fails(session.feed(random_tokens(5)), ErrorCode::kDamaged, "fails its checksum"));
  Trainer trainer = unwrap(Trainer::create(model, {.texts = {foreign_text(4)}}));
  EXPECT_TRUE(fails(trainer.step(), ErrorCode::kDamaged, "fails its checksum"));
}

TEST_F(ModelFile, DamagedWeightsFailVerifyingAndCrashNothing) {
  EXPECT_TRUE(unwrap(open(packed_bytes())).verify());
  const Model model = unwrap(open(packed_bytes().replace(1000, 80'000, 80'000, '\xFF')));
  EXPECT_TRUE(fails(model.verify(), ErrorCode::kDamaged, "fails its checksum"));
  runtime::Access::engine(model)->runner().mark_verified();  // as if the damage came later
  for (const int top_k : {0, 1, 40}) {
    Session session = unwrap(Session::create(model));
    Reply reply = unwrap(session.generate(random_tokens(5), {.top_k = top_k}));
    drain(reply);
    EXPECT_EQ(reply.finish_reason(), FinishReason::kError);
    EXPECT_TRUE(fails(reply.status(), ErrorCode::kDamaged, "not finite"));
  }
}

TEST_F(ModelFile, OpensAtAnyOffsetOfALargerFile) {
  const std::string whole = packed_bytes();
  const std::vector<float> expected = logits_after(open_model("ragged", "4"), random_tokens(9));
  const std::uint64_t mapped = unwrap(Model::open(packed_path("ragged", "4"))).estimate_memory()->mapped;
  ASSERT_GT(mapped, 0U);
  for (const std::size_t offset : {13, 4, 16384, 20004}) {
    write_file(path_, std::string(offset, 'a') + whole + "more");
    const Model model = unwrap(Model::open(InputFile(path_).descriptor(), offset, whole.size()));
    EXPECT_EQ(logits_after(model, random_tokens(9)), expected);
    EXPECT_EQ(model.estimate_memory()->mapped, offset == 13 ? 0 : mapped);
    EXPECT_TRUE(fails(Model::open(InputFile(path_).descriptor(), offset + 5, whole.size()),
                      ErrorCode::kDamaged, "too short"));
  }
  EXPECT_TRUE(fails(Model::open(-1, 0, 100), ErrorCode::kIo, "descriptor -1"));
}

TEST(Model, RefusesBadOptions) {
  const std::filesystem::path path = packed_path("ragged", "4");
  EXPECT_TRUE(fails(Model::open(path, {.threads = -1}), ErrorCode::kInvalidArgument, "thread count"));
  EXPECT_TRUE(
      fails(Model::open(path, {.prompt_threads = 9999}), ErrorCode::kInvalidArgument, "thread count"));
  EXPECT_TRUE(fails(Model::open(path, {.kernels = "sse"}), ErrorCode::kUnsupported, "reference"));
  EXPECT_TRUE(fails(Session::create(open_model("ragged", "4"), {.context = 321}), ErrorCode::kInvalidArgument,
                    "320"));
}

TEST(Model, TokenizesBothWays) {
  const Model model = open_model("ragged", "4");
  const std::vector<Token> tokens = unwrap(model.tokenize("caf\xC3\xA9 \xF0\x9F\x98\x80"));
  EXPECT_EQ(unwrap(model.detokenize(tokens)), "<|begin_of_text|>caf\xC3\xA9 \xF0\x9F\x98\x80");
  EXPECT_TRUE(fails(model.tokenize("caf\xE9"), ErrorCode::kInvalidArgument, "UTF-8"));
  EXPECT_TRUE(fails(model.detokenize(std::array{727}), ErrorCode::kInvalidArgument, "727"));
}

// NOLINTBEGIN(bugprone-use-after-move): apps make this mistake
TEST(Model, HandlesThatWereMovedFromFailCleanly) {
  Model model = open_model("ragged", "4");
  Chat chat = unwrap(Chat::create(model));
  Session session = unwrap(Session::create(model));
  Reply reply = unwrap(chat.send("Hi"));
  const auto moved = std::tuple(std::move(model), std::move(chat), std::move(session), std::move(reply));
  EXPECT_TRUE(fails(Chat::create(model), ErrorCode::kInvalidArgument, "moved"));
  EXPECT_TRUE(fails(chat.send("Hi"), ErrorCode::kInvalidArgument, "moved"));
  EXPECT_TRUE(fails(session.feed({}), ErrorCode::kInvalidArgument, "moved"));
  EXPECT_TRUE(fails(reply.status(), ErrorCode::kInvalidArgument, "moved"));
  EXPECT_FALSE(reply.next());
}
// NOLINTEND(bugprone-use-after-move)

}  // namespace
}  // namespace kinglet::testing
