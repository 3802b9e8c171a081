// Draft training resumes from the first release's work folder. tests/stored covers the library's own files.
#include "base/json_value.h"
#include "program.h"

namespace kinglet::testing {
namespace {

using StoredDraft = ProgramTest;

TEST_F(StoredDraft, TrainingResumesAsItsReleaseDid) {
  std::filesystem::copy(data_path("stored/v1/draft.work"), home_ / "work");
  const Json report = run_json({"train", "draft", data_path("stored/v1/qwen3-6.kinglet"), "--data",
                                file("requests.jsonl", R"({"prompt": "Unused"})"), "--tokens", "300",
                                "--passes", "102", "--layers", "1", "--seed", "0", "--kernels", "reference",
                                "--checkpoint", home_ / "work", "-o", home_ / "draft"});
  EXPECT_EQ(report["tokens"], 976);
  EXPECT_EQ(report["steps"], 102);
  EXPECT_NEAR(report["held_out_after"].get<double>(), 5.83037, 5e-3);
}

}  // namespace
}  // namespace kinglet::testing
