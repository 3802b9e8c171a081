// Resolving the MODEL argument (a packed file, a folder or a hub name), and the cache of packed models.
#include <csignal>
#include <fstream>
#include <future>

#include "base/file.h"
#include "base/json_value.h"
#include "program.h"
#include "tools/cli/models/pack_cache.h"
#include "tools/cli/terminal/interrupt.h"

namespace kinglet::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::IsEmpty;
using ::testing::SizeIs;

// A hub model's file also records its name and revision.
Json without_sizes(Json info) {
  for (const char* field : {"bytes", "memory_estimate", "memory_mapped", "memory_least"}) info.erase(field);
  return info;
}

class ModelSource : public ProgramTest {
 protected:
  std::vector<fs::path> packs() const { return files_in(home_ / ".cache/kinglet", ".kinglet"); }

  std::string packed_file() const {
    std::string path = home_ / "tiny.kinglet";
    run_json({"pack", model_, "-o", path, "--bits", "8"});
    return path;
  }

  static void flip_byte(const fs::path& path, std::uint64_t offset) {
    const fs::file_time_type time = fs::last_write_time(path);
    const char flipped = static_cast<char>(~content_of(path).at(offset));
    std::fstream(path, std::ios::in | std::ios::out | std::ios::binary).seekp(offset).put(flipped);
    fs::last_write_time(path, time);
  }
};

TEST_F(ModelSource, AFolderIsPackedOnceForEachPrecision) {
  EXPECT_EQ(run_json({"info", model_})["bits"], "mixed");
  ASSERT_THAT(packs(), SizeIs(1));
  fs::create_hard_link(packs()[0], home_ / "first");
  file("tiny model/notes.json", "{}");
  run_json({"info", model_ + "/.", "--bits", "auto"});
  ASSERT_THAT(packs(), SizeIs(1));
  EXPECT_TRUE(fs::equivalent(packs()[0], home_ / "first"));
  EXPECT_EQ(run_json({"info", model_, "--bits", "f32"})["bits"], "f32");
  EXPECT_THAT(packs(), SizeIs(2));
}

TEST_F(ModelSource, AChangedFolderReplacesItsPack) {
  const Words info = {"info", model_, "--bits", "f32"};
  const Json before = run_json(info);
  const fs::path weights = fs::path(model_) / "model.safetensors";
  flip_byte(weights, fs::file_size(weights) - 4);
  EXPECT_NE(run_json(info)["checkpoint"], before["checkpoint"]);
  EXPECT_THAT(packs(), SizeIs(1));
}

TEST_F(ModelSource, ADamagedPackIsPackedAgain) {
  const Words info = {"info", model_, "--bits", "f32"};
  run_json(info);
  const fs::path pack = packs().at(0);
  const std::string intact = content_of(pack);
  for (const std::size_t offset : {std::size_t{0}, std::size_t{8}, std::size_t{12}, intact.size() / 2}) {
    flip_byte(pack, offset);
    run_json(info);
    EXPECT_TRUE(content_of(pack) == intact) << offset;
  }
  fs::resize_file(pack, 0);
  run_json(info);
  EXPECT_TRUE(content_of(pack) == intact);
}

TEST_F(ModelSource, TwoRunsAtOnceBothSucceed) {
  auto other = std::async(std::launch::async, [this] { return run({"info", model_}).status; });
  EXPECT_EQ(run({"info", model_}).status, 0);
  EXPECT_EQ(other.get(), 0);
  EXPECT_THAT(packs(), SizeIs(1));
}

TEST_F(ModelSource, TheCacheCanBeMoved) {
  set_variable("XDG_CACHE_HOME", home_ / "xdg");
  run_json({"info", model_, "--bits", "f32"});
  EXPECT_THAT(files_in(home_ / "xdg/kinglet", ".kinglet"), SizeIs(1));
  set_variable("KINGLET_CACHE", home_ / "own");
  run_json({"info", model_, "--bits", "f32"});
  EXPECT_THAT(files_in(home_ / "own", ".kinglet"), SizeIs(1));
}

TEST_F(ModelSource, AFileIsVerifiedOnceAndAgainWhenItChanges) {
  const std::string path = packed_file();
  run_json({"info", path});
  const fs::path record = files_in(home_ / ".cache/kinglet/verified", "").at(0);
  fs::create_hard_link(record, home_ / "first");
  run_json({"info", path});
  EXPECT_TRUE(fs::equivalent(record, home_ / "first"));
  flip_byte(path, fs::file_size(path) / 2);
  EXPECT_TRUE(refused(run({"info", path}), path));
}

TEST_F(ModelSource, AnUnwritableCacheStopsOnlyPacking) {
  const std::string path = packed_file();
  set_variable("KINGLET_CACHE", file("not a folder", ""));
  EXPECT_EQ(run_json({"info", path})["bits"], "8");
  EXPECT_TRUE(refused(run({"info", model_}), "KINGLET_CACHE"));
}

TEST_F(ModelSource, BitsMustAgreeWithAPackedFile) {
  const std::string path = packed_file();
  run_json({"info", path, "--bits", "8"});
  EXPECT_TRUE(refused(run({"info", path, "--bits", "4"}), "was packed with --bits 8"));
}

TEST_F(ModelSource, WhatIsNoModelIsNamed) {
  EXPECT_TRUE(refused(run({"info", file("a.gguf", "GGUF")}), "a.gguf was cut short in its header"));
  EXPECT_TRUE(refused(run({"info", "models/missing.kinglet"}), "no such file"));
  EXPECT_TRUE(refused(run({"info", "two\nlines"}), "two lines"));
  EXPECT_TRUE(refused(run({"info", model_ + "/model.safetensors"}), "Give the folder"));
  EXPECT_TRUE(refused(run({"info", file("notes.txt", "text")}), "notes.txt"));
  EXPECT_TRUE(refused(run({"info", home_.path()}), "config.json"));
  EXPECT_TRUE(hub_.take_requests().empty());
  EXPECT_TRUE(refused(run({"info", "owner/other"}), "no such model"));
}

TEST_F(ModelSource, AHubModelIsDownloadedOnceAndThenNeedsNoNetwork) {
  publish_model();
  const Json downloaded = run_json({"info", kMockRepo});
  EXPECT_EQ(without_sizes(downloaded), without_sizes(run_json({"info", model_})));
  hub_.take_requests();
  EXPECT_EQ(run_json({"info", kMockRepo}), downloaded);
  EXPECT_TRUE(hub_.take_requests().empty());
}

TEST_F(ModelSource, TokenizingNeitherPacksNorDownloadsWeights) {
  publish_model();
  EXPECT_EQ(run_ids({"tokenize", kMockRepo, "-p", "Hello"}), run_ids({"tokenize", model_, "-p", "Hello"}));
  for (const MockRequest& request : hub_.take_requests()) EXPECT_NE(request.file(), "model.safetensors");
  EXPECT_FALSE(fs::exists(home_ / ".cache/kinglet"));
}

TEST_F(ModelSource, WhatCannotWorkDownloadsNoWeights) {
  publish_model();
  EXPECT_TRUE(refused(run({"pack", kMockRepo, "-o", home_ / "absent/a.kinglet"}), "Create its folder"));
  hub_.put("config.json", R"({"model_type": "mamba"})");
  EXPECT_TRUE(refused(run({"info", kMockRepo}), "mamba"));
  for (const MockRequest& request : hub_.take_requests()) EXPECT_EQ(request.file(), "config.json");
}

TEST_F(ModelSource, ADamagedDownloadSaysWhatToDelete) {
  publish_model();
  hub_.put("model.safetensors", "not weights");
  EXPECT_TRUE(refused(run({"info", kMockRepo}), "models--owner--model)"));
  EXPECT_TRUE(refused(run({"pack", kMockRepo, "-o", home_ / "a.kinglet"}), "models--owner--model)"));
}

TEST_F(ModelSource, CtrlCEndsADownloadCleanly) {
  publish_model();
  std::promise<const Process*> started;
  hub_.set_response_hook(
      [running = started.get_future().share()](const MockRequest& request, MockResponse& response) {
        if (!request.gets("model.safetensors")) return;
        running.get()->interrupt();
        response.body.resize(10);
      });
  const InputFile input(file("empty", ""));
  Process process({"info", kMockRepo}, input.descriptor());
  started.set_value(&process);
  const Outcome outcome = process.finish();
  hub_.set_response_hook({});
  EXPECT_TRUE(refused(outcome, "interrupted"));
  EXPECT_EQ(outcome.status, 130);
  EXPECT_EQ(without_sizes(run_json({"info", kMockRepo})), without_sizes(run_json({"info", model_})));
}

TEST_F(ModelSource, CtrlCEndsPackingAndLeavesNothing) {
  const cli::CatchInterrupts catching;
  std::raise(SIGINT);
  EXPECT_TRUE(throws([&] { cli::open_cached_pack(model_, "4", {}); }, ErrorCode::kCancelled, ""));
  cli::clear_interrupt();
  EXPECT_THAT(packs(), IsEmpty());
  EXPECT_THAT(files_in(home_.path(), ".partial"), IsEmpty());
}

TEST_F(ModelSource, AFullDiskLeavesNoPack) {
  const FileSizeLimit limit(10'000);
  EXPECT_TRUE(refused(run({"info", model_, "--bits", "f32"}), "cannot write"));
  EXPECT_THAT(packs(), IsEmpty());
  EXPECT_THAT(files_in(home_.path(), ".partial"), IsEmpty());
}

}  // namespace
}  // namespace kinglet::testing
