// The permissions of the files that the library writes, and the refusal of paths that contain a NUL.
#include <sys/stat.h>

#include "base/file.h"
#include "support/adapters.h"
#include "support/drafts.h"
#include "support/models.h"
#include "support/trained.h"

namespace kinglet::testing {
namespace {

namespace fs = std::filesystem;

int mode_of(const fs::path& path) { return static_cast<int>(fs::status(path).permissions()); }

class WrittenFiles : public ::testing::Test {
 protected:
  ~WrittenFiles() override { umask(umask_); }

  mode_t umask_ = umask(022);
  TempFolder folder_;
  Model model_ = open_model("tiny", "8");
  Adapter adapter_ = open_adapter(model_, "tiny-attention");
};

TEST_F(WrittenFiles, WhatWasTrainedOnUserDataIsPrivate) {
  unwrap(adapter_.save(folder_ / "adapter"));
  unwrap(adapter_.export_peft(folder_ / "peft"));
  write_draft(model_, 1, folder_ / "draft");
  for (const fs::path& path :
       {folder_ / "adapter", folder_ / "peft/adapter_config.json", folder_ / "peft/adapter_model.safetensors",
        folder_ / "draft", vocabulary_path("tiny"), reward_path("tiny")}) {
    EXPECT_EQ(mode_of(path), 0600) << path;
  }
  EXPECT_EQ(mode_of(folder_ / "peft"), 0700);
}

TEST_F(WrittenFiles, AModelIsPublicUntilItHoldsSomethingOfTheUsers) {
  const ModelCopy copy;
  unwrap(pack(copy.folder(), folder_ / "plain", {.bits = "8"}));
  EXPECT_EQ(mode_of(folder_ / "plain"), 0644);
  PackOptions merging = {.bits = "8"};
  merging.merge_adapter = adapter_path("tiny-attention");
  unwrap(pack(copy.folder(), folder_ / "merged", merging));
  EXPECT_EQ(mode_of(folder_ / "merged"), 0600);
  unwrap(pack(folder_ / "merged", folder_ / "packed again", {.bits = "4"}));
  EXPECT_EQ(mode_of(folder_ / "packed again"), 0600);
}

TEST_F(WrittenFiles, NoCallTakesAPathWithANulForTheFileBeforeIt) {
  const auto cut = [](const fs::path& path) { return fs::path(path.string() + std::string("\0.x", 3)); };
  const auto expect_refused = [](const auto& result) {
    EXPECT_TRUE(fails(result, ErrorCode::kInvalidArgument, "NUL"));
  };
  write_file(folder_ / "precious", "kept");
  const fs::path output = cut(folder_ / "precious");
  const fs::path packed = packed_path("tiny", "8");
  Chat chat = unwrap(Chat::create(model_));
  unwrap(chat.save(folder_ / "state"));
  expect_refused(chat.save(output));
  expect_refused(chat.restore(cut(folder_ / "state")));
  expect_refused(adapter_.save(output));
  expect_refused(adapter_.export_peft(cut(folder_.path())));
  expect_refused(Adapter::open(model_, cut(adapter_path("tiny-attention"))));
  expect_refused(SharedDraft::open(model_, output));
  expect_refused(RewardModel::open(model_, output));
  expect_refused(Model::open(cut(packed)));
  expect_refused(Model::open(packed, {.profile = cut(folder_ / "absent")}));
  expect_refused(Model::open(packed, {.vocabulary = output}));
  expect_refused(pack(cut(data_path("models/tiny")), folder_ / "out"));
  expect_refused(pack(packed, output, {.bits = "8"}));
  expect_refused(tune(model_, output));
  expect_refused(EnergyMeter::battery(cut(folder_.path())));
  expect_refused(EnergyMeter::rapl(cut(folder_.path())));
  EXPECT_EQ(read_file(folder_ / "precious", 100), "kept");
}

}  // namespace
}  // namespace kinglet::testing
