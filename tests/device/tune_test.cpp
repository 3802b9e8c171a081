// Auto-tuning of threads, cores and prefill chunk size on a simulated phone, and the profile that stores it.
#include <random>

#include "base/file.h"
#include "base/json_value.h"
#include "device/search.h"
#include "support/drafts.h"
#include "support/sysfs.h"

namespace kinglet::testing {
namespace {

using device::Trial;
using runtime::Phase;
using runtime::Placement;
using runtime::Settings;

const std::vector<int> kCapacities = {280, 280, 280, 800, 800, 800, 800, 1024};

std::vector<Cluster> clusters_of(const std::vector<int>& capacities) {
  const Sysfs tree;
  std::vector<int> cpus;
  for (const int capacity : capacities) {
    tree.put(fmt::format("cpu{}/cpu_capacity", cpus.size()), capacity);
    cpus.push_back(static_cast<int>(cpus.size()));
  }
  return clusters(tree.path(), cpus);
}

std::vector<Placement> placements_for(const std::vector<int>& capacities) {
  std::vector<Placement> placements;
  for (const device::Candidate& candidate : device::candidates_for(clusters_of(capacities)))
    placements.push_back(candidate.placement);
  return placements;
}

// A simulated phone with kCapacities. Two big cores nearly saturate its memory bandwidth, and its clock
// advances only with the work.
class SimulatedPhone final : public device::TuningTarget {
 public:
  explicit SimulatedPhone(unsigned seed, double slowness = 1) : random_(seed), slowness_(slowness) {}

  double seconds_so_far() const override { return clock_; }

  std::optional<PhaseTraffic> run(const Trial& trial, double max_seconds) override {
    const bool is_disturbed = random_() % 20 == 0;
    const double seconds =
        trial.tokens / rate(trial) * std::normal_distribution(is_disturbed ? 3.0 : 1.0, 0.02)(random_);
    clock_ += std::min(seconds, max_seconds);
    if (seconds > max_seconds) return std::nullopt;
    return PhaseTraffic{.tokens = static_cast<std::uint64_t>(trial.tokens), .seconds = seconds};
  }

  // Here the prime core is the most efficient one, which only a meter can tell.
  std::optional<double> joules_per_token(const Trial& trial, double seconds) override {
    clock_ += seconds;
    return (trial.candidate.placement.cpus.back() == 7 ? 1 : 2) * trial.candidate.placement.threads /
           rate(trial);
  }

  double rate(const Trial& trial) const {
    const auto& [threads, cpus] = trial.candidate.placement;
    double power = 0;
    for (const int cpu : std::span(cpus).last(threads)) power += kCapacities[cpu] / 1024.0;
    if (cpus[0] == 0) power /= 2;  // all threads wait for the little cores
    if (trial.phase == Phase::kPrefill) return power * (trial.prompt_chunk == 128 ? 115 : 100) / slowness_;
    return (std::min(power, 1.5) * 20 + (threads == 3 ? 1.5 : 0) - (threads > 3 ? 4 : 0)) / slowness_;
  }

 private:
  std::mt19937 random_;
  double slowness_;
  double clock_ = 0;
};

Settings search_on(SimulatedPhone phone, const TuneOptions& options) {
  const Settings found =
      device::search(phone, device::candidates_for(clusters_of(kCapacities)), options).settings;
  EXPECT_LE(phone.seconds_so_far(), options.seconds + 1e-6);
  return found;
}

TEST(Candidates, GoDownFromEachClusterButTheLittleOne) {
  const std::vector<int> big = {3, 4, 5, 6, 7};
  const std::vector<int> middle = {3, 4, 5, 6};
  EXPECT_EQ(placements_for(kCapacities), (std::vector<Placement>{{1, {7}},
                                                                 {2, big},
                                                                 {3, big},
                                                                 {4, big},
                                                                 {5, big},
                                                                 {8, {0, 1, 2, 3, 4, 5, 6, 7}},
                                                                 {1, middle},
                                                                 {2, middle},
                                                                 {3, middle},
                                                                 {4, middle}}));
  EXPECT_EQ(placements_for({400, 400, 400, 1024, 1024}),
            (std::vector<Placement>{{1, {3, 4}}, {2, {3, 4}}, {5, {0, 1, 2, 3, 4}}}));
}

TEST(Candidates, AreNotPlacedOnCoresThatAreAlike) {
  EXPECT_EQ(placements_for({1000, 1024, 980}), (std::vector<Placement>{{1}, {2}, {3}}));
  EXPECT_LE(placements_for(std::vector(128, 1024)).size(), 13);
}

TEST(Search, FindsTheFastestDespiteNoise) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const Settings found = search_on(SimulatedPhone(seed), {});
    EXPECT_EQ(found.decoding.threads, 3);
    EXPECT_EQ(found.prompt, (Placement{5, {3, 4, 5, 6, 7}}));
    EXPECT_EQ(found.prompt_chunk, 128);
  }
}

TEST(Search, GivesUpALittleSpeedForEnergy) {
  const auto meter = unwrap(EnergyMeter::from_readings([] { return BatteryReading{1, 1}; }));
  for (unsigned seed = 0; seed < 5; ++seed) {
    const Settings modeled = search_on(SimulatedPhone(seed), {.goal = TuneGoal::kEnergy});
    EXPECT_EQ(modeled.decoding, (Placement{2, {3, 4, 5, 6}}));
    EXPECT_EQ(modeled.prompt.threads, 5);
    EXPECT_EQ(search_on(SimulatedPhone(seed), {.goal = TuneGoal::kEnergy, .meter = meter}).decoding,
              (Placement{2, {3, 4, 5, 6, 7}}));
  }
}

TEST(Search, KeepsToItsTimeOnASlowPhone) {
  EXPECT_GE(search_on(SimulatedPhone(1, 20), {}).prompt.threads, 4);
  EXPECT_TRUE(throws([] { search_on(SimulatedPhone(1, 1000), {}); }, ErrorCode::kInvalidArgument,
                     "45 seconds are too few"));
}

class Profile : public ::testing::Test {
 protected:
  Result<Model> open(ModelOptions options = {}, const char* bits = "8") const {
    options.profile = path_;
    return Model::open(packed_path("tiny", bits), options);
  }
  void write(const Settings& settings, const char* bits = "8") const {
    runtime::write_profile(path_, runtime::profile_key(engine_of(open_model("tiny", bits)).info()), settings);
  }
  void patch(const Json& changes) const {
    Json profile = Json::parse(read_file(path_, 100'000));
    profile.merge_patch(changes);
    write_file(path_, profile.dump());
  }

  TempFolder folder_;
  std::filesystem::path path_ = folder_ / "profile.json";
};

TEST_F(Profile, TuningWritesOneThatLaterRunsUse) {
  const Model model = unwrap(open());
  EXPECT_FALSE(model.info().tuned);
  const Tuning tuning = unwrap(tune(model, path_, {.seconds = 4}));
  EXPECT_EQ(model.traffic().prompt.tokens, 0);
  const Model later = unwrap(open());
  EXPECT_TRUE(later.info().tuned);
  EXPECT_EQ(later.info().threads, tuning.threads);
  EXPECT_EQ(engine_of(later).runner().settings().prompt_chunk, tuning.prompt_chunk);
}

TEST_F(Profile, ItsThreadsCoresAndChunkChangeNoOutputAndTheCallerGetsItsCoresBack) {
  const std::vector<Cluster> before = clusters();
  std::vector<int> one = before[0].cpus;
  one.resize(std::min<std::size_t>(one.size(), 1));
  write({{3, one}, {2, before[0].cpus}, 32});
  const Model model = unwrap(open());
  EXPECT_EQ(model.info().threads, 3);
  Session session = unwrap(Session::create(model));
  const std::vector<Token> tokens = random_tokens(100);
  unwrap(session.queue(tokens));
  unwrap(Session::step(std::array{&session}));
  EXPECT_EQ(session.pending(), 68);
  unwrap(session.feed({}));
  EXPECT_EQ(logits_of(session), logits_after(open_model("tiny", "8"), tokens));
  EXPECT_EQ(clusters()[0].cpus, before[0].cpus);
}

TEST_F(Profile, KeepsEachModelsOwnAndYieldsToGivenThreads) {
  write({{3}, {5}});
  EXPECT_FALSE(unwrap(open({}, "4")).info().tuned);
  write({{6}, {7}}, "4");
  EXPECT_EQ(unwrap(open()).info().prompt_threads, 5);
  EXPECT_EQ(unwrap(open({}, "4")).info().prompt_threads, 7);
  EXPECT_EQ(unwrap(open({.threads = 1})).info().prompt_threads, 1);
}

TEST_F(Profile, OneFromAnotherDeviceIsIgnored) {
  write({{3}, {3}});
  patch({{"processor", "8 CPUs, 0xd46"}});
  EXPECT_FALSE(unwrap(open()).info().tuned);
}

TEST_F(Profile, OneMadeOnOtherCoresIsIgnored) {
  runtime::ProfileKey key = runtime::profile_key(engine_of(open_model("tiny", "8")).info());
  for (const Cluster& cluster : clusters()) {
    for (const int cpu : cluster.cpus) EXPECT_THAT(key.model, ::testing::HasSubstr(fmt::format(" {}", cpu)));
  }
  key.model += " 1023";
  runtime::write_profile(path_, key, {{3}, {3}});
  EXPECT_FALSE(unwrap(open()).info().tuned);
}

TEST_F(Profile, ADeviceIsKnownByItsCoresWhicheverAreOn) {
  const Sysfs tree;
  const auto describe = [&](const char* cpuinfo) {
    tree.put("cpuinfo", cpuinfo);
    return describe_processor(tree.path(), tree / "cpuinfo");
  };
  tree.put("cpu0/cpu_capacity", 1024);
  const std::string own = describe("CPU part\t: 0xd46\nBogoMIPS\t: 38\nCPU part\t: 0xd4e");
  EXPECT_EQ(describe("CPU part\t: 0xd46\nBogoMIPS\t: 39"), own);
  EXPECT_NE(describe("CPU part\t: 0xd05"), own);
  tree.put("cpu0/cpu_capacity", 900);
  EXPECT_NE(describe("CPU part\t: 0xd46"), own);
}

TEST_F(Profile, ABadOneIsNamedAndNeverReplaced) {
  write({{3}, {3}});
  write_file(path_, "\xEF\xBB\xBF\r\n" + read_file(path_, 100'000) + "\r\n");
  EXPECT_TRUE(unwrap(open()).info().tuned);
  write({{0}, {3}});
  EXPECT_TRUE(fails(open(), ErrorCode::kDamaged, "threads must be a whole number from 1"));
  patch({{"version", 2}});
  EXPECT_TRUE(fails(open(), ErrorCode::kTooNew, "version 2"));
  write_file(path_, "{}");
  EXPECT_TRUE(fails(tune(open_model("tiny", "8"), path_), ErrorCode::kDamaged, "not a Kinglet profile"));
  EXPECT_EQ(read_file(path_, 100), "{}");
}

TEST_F(Profile, ACancelledTuningWritesNone) {
  EXPECT_TRUE(fails(tune(open_model("tiny", "8"), path_, {.progress = [](double) { return false; }}),
                    ErrorCode::kCancelled, "tuning"));
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

}  // namespace
}  // namespace kinglet::testing
