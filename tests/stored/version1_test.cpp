// Backward compatibility: files written by the first release still open, and give the same results.
#include <algorithm>

#include "format/hub_file.h"
#include "runtime/settings.h"
#include "stored/results.h"
#include "support/drafts.h"

namespace kinglet::testing::stored {
namespace {

// C libraries differ in the last bit of exp(), which can move a quantized activation by a step.
constexpr double kTolerance = 5e-3;

std::vector<std::string> stored_files() {
  std::vector<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(path_of(""))) {
    if (kResults.contains(entry.path().extension())) files.push_back(entry.path().filename());
  }
  std::ranges::sort(files);
  return files;
}

class Version1 : public ::testing::TestWithParam<std::string> {};

TEST_P(Version1, GivesWhatItsReleaseGave) {
  const Json expected = format::read_object(path_of("expected.json")).at(GetParam()).flatten();
  const Json result = kResults.at(path_of(GetParam()).extension())(GetParam()).flatten();
  EXPECT_EQ(result.size(), expected.size());
  for (const auto& [place, value] : expected.items()) {
    ASSERT_TRUE(result.contains(place)) << place;
    if (value.is_number_float()) {
      EXPECT_NEAR(result[place].get<double>(), value.get<double>(), kTolerance) << place;
    } else {
      EXPECT_EQ(result[place].dump(), value.dump()) << place;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Stored, Version1, ::testing::ValuesIn(stored_files()), [](const auto& test) {
  std::string name = test.param;
  std::ranges::replace_if(name, [](char c) { return c == '.' || c == '-'; }, '_');
  return name;
});

TEST(Version1Files, AreAllThere) {
  EXPECT_EQ(stored_files().size(), format::read_object(path_of("expected.json")).size());
}

// A profile applies only on the device that it names, so the test takes that from the file.
TEST(Version1Profile, HoldsItsSettingsUnderTheModelsKey) {
  const Json profile = format::read_object(path_of("profile.json"));
  const std::string key = profile["models"].begin().key();
  const std::optional<runtime::Settings> settings =
      runtime::read_profile(path_of("profile.json"), {profile["processor"].get<std::string>(), key});
  EXPECT_EQ(settings, (runtime::Settings{{1}, {2}, 256}));
  const std::string key_here = runtime::profile_key(engine_of(open_stored("tiny-4")).info()).model;
  EXPECT_THAT(key_here, ::testing::StartsWith(key.substr(0, key.find("avx512")) + "reference on "));
  ModelOptions options;
  options.profile = path_of("profile.json");
  EXPECT_TRUE(Model::open(path_of("tiny-4.kinglet"), options));
}

}  // namespace
}  // namespace kinglet::testing::stored
