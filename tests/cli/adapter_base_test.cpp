// The note that the command prints when an adapter's config names a different base model.
#include "tools/cli/models/adapter_base.h"

#include "program.h"
#include "support/adapters.h"

namespace kinglet::testing {
namespace {

using ::testing::HasSubstr;

TEST(BaseModelNames, MatchAcrossOwnersCachesAndQuantizations) {
  for (const char* name :
       {"copier/wren-1.5b-instruct", "unsloth/Wren-1.5B-Instruct-unsloth-bnb-4bit",
        "mlx-community/Wren-1.5B-Instruct-bf16", "C:\\models\\Wren-1.5B-Instruct\\",
        "/hub/models--birds--Wren-1.5B-Instruct/snapshots/0a1b", "Wren-1.5B-Instruct-Q4_K_M.gguf"})
    EXPECT_TRUE(cli::names_same_model(name, "birds/Wren-1.5B-Instruct")) << name;
  for (const char* name : {"birds/Wren-1.5B", "birds/Wren2-1.5B-Instruct", "birds/Wren-Coder-1.5B-Instruct"})
    EXPECT_FALSE(cli::names_same_model(name, "birds/Wren-1.5B-Instruct")) << name;
}

using AdapterBase = ProgramTest;

TEST_F(AdapterBase, AMismatchGetsANoteWhereverAFolderIsRead) {
  const AdapterCopy copy;
  const Words commands[] = {
      {"info", model_, "--bits", "8", "--adapter", copy.folder()},
      {"convert-adapter", model_, "--bits", "8", "--adapter", copy.folder(), "-o", home_ / "adapter"},
      {"pack", model_, "--bits", "f32", "--merge-adapter", copy.folder(), "-o", home_ / "merged"}};
  for (const Words& command : commands) {
    copy.patch(R"({"base_model_name_or_path": "birds/large-model"})");
    const Outcome outcome = run(command);
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, HasSubstr("was trained on birds/large-model, but this model is"));
    copy.patch(R"({"base_model_name_or_path": "birds/Tiny-Model"})");
    EXPECT_THAT(run(command).err, ::testing::Not(HasSubstr("was trained on")));
  }
}

}  // namespace
}  // namespace kinglet::testing
