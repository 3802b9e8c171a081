// Packing without --bits: the bit widths that the command chooses, and the notes that it prints.
#include "base/json_value.h"
#include "program.h"
#include "support/sources.h"

namespace kinglet::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class DefaultPack : public ProgramTest {
 protected:
  std::vector<fs::path> packs() const { return files_in(home_ / ".cache/kinglet", ".kinglet"); }

  Outcome info_within(const std::string& memory) const {
    return run({"info", copy_.folder(), "--memory", memory, "--json"});
  }

  static std::uint64_t named_budget(const Outcome& outcome) {
    std::string number = outcome.err.substr(outcome.err.rfind("budget of ") + 10);
    std::erase(number, ',');
    return std::stoull(number);
  }

  static std::uint64_t bytes_of(const Outcome& outcome) {
    return parse_json(outcome.out, "info").at("bytes");
  }

  ModelCopy copy_;
};

TEST_F(DefaultPack, ReportsItsKl) {
  const Json packed = run_json({"pack", copy_.folder(), "-o", copy_.output()});
  EXPECT_EQ(packed.at("bits"), "mixed");
  EXPECT_NEAR(packed.at("packing_kl"), unwrap(Model::open(copy_.output())).info().packing_kl.value(), 1e-4);
  EXPECT_EQ(run_json({"info", copy_.output(), "--bits", "auto"}).at("packing_kl"), packed.at("packing_kl"));
  EXPECT_TRUE(refused(run({"info", copy_.output(), "--bits", "4"}), "mixed bit widths"));
  EXPECT_FALSE(
      run_json({"pack", copy_.folder(), "-o", copy_.output(), "--bits", "f32"}).contains("packing_kl"));
}

TEST_F(DefaultPack, SaysWhatToDoAboutAHighKl) {
  copy_.edit_tensors([](Tensors& tensors) {  // sharper predictions show more of each error
    for (float& value : tensors.at("model.norm.weight").values) value *= 6;
  });
  const Words pack = {"pack", copy_.folder(), "-o", copy_.output()};
  EXPECT_THAT(run(pack).err, HasSubstr("--effort good"));
  const Outcome report = run({"pack", copy_.folder(), "-o", copy_.output(), "--json"});
  EXPECT_THAT(parse_json(report.out, "pack").at("notes").dump(), HasSubstr("--effort good"));
  EXPECT_THAT(run({"info", copy_.folder()}).err, HasSubstr("KL from its source"));
  EXPECT_EQ(run({"pack", copy_.folder(), "-o", copy_.output(), "--bits", "8"}).err, "");
}

TEST_F(DefaultPack, SaysThatItsSourceIsQuantizedAlready) {
  const std::string source = home_ / "q8.gguf";
  write_quantized_gguf(source, 8);
  for (const Words& words : {Words{"pack", source, "-o", copy_.output()}, Words{"info", source}}) {
    const Outcome outcome = run(words);
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, HasSubstr("quantized already, to about 8."));
  }
  EXPECT_EQ(run_json({"info", source}).at("bits"), "8");
}

TEST_F(DefaultPack, NeverReusesAPackOfAnotherBitWidthOrVersion) {
  run_json({"info", copy_.folder(), "--bits", "4"});
  const fs::path current = packs().at(0);
  const fs::path earlier = current.parent_path() / "0123456789abcdef.kinglet";
  fs::copy(current, earlier);
  EXPECT_EQ(run_json({"info", copy_.folder()}).at("bits"), "mixed");
  EXPECT_TRUE(fs::exists(current));
  EXPECT_FALSE(fs::exists(earlier));
}

TEST_F(DefaultPack, FitsTheMemoryThatARefusalNames) {
  widen(copy_);
  const Outcome refusal = info_within("1MB");
  ASSERT_TRUE(refused(refusal, "takes a budget of"));
  EXPECT_THAT(packs(), IsEmpty());
  const std::uint64_t min_budget = named_budget(refusal);

  const Outcome tight = info_within(std::to_string(min_budget));
  ASSERT_EQ(tight.status, 0) << tight.err;
  EXPECT_THAT(tight.err, HasSubstr("to leave room in --memory"));
  const Outcome roomy = info_within(std::to_string(named_budget(tight) + 200));
  EXPECT_EQ(roomy.err, "");
  EXPECT_GT(bytes_of(roomy), bytes_of(tight));
  EXPECT_EQ(bytes_of(info_within(std::to_string(min_budget))), bytes_of(tight));
  EXPECT_THAT(packs(), SizeIs(2));
  // Neither budget had room to make the n-gram table. A pack that has it serves the roomy one from then on.
  const Json unlimited = run_json({"info", copy_.folder()});
  EXPECT_EQ(unlimited.at("bytes"), bytes_of(info_within(std::to_string(named_budget(tight) + 10'000))));
  EXPECT_THAT(packs(), SizeIs(3));
  EXPECT_EQ(
      run({"chat", copy_.folder(), "-p", "Hi", "--max-tokens", "2", "--memory", std::to_string(min_budget)})
          .status,
      0);
}

TEST_F(DefaultPack, ABudgetThatGivenBitsCannotFitIsRefusedBeforePacking) {
  EXPECT_TRUE(refused(run({"info", copy_.folder(), "--bits", "8", "--memory", "1MB"}), "takes a budget of"));
  EXPECT_THAT(packs(), IsEmpty());
}

}  // namespace
}  // namespace kinglet::testing
