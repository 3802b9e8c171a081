// Choosing the fast cores of a big.LITTLE processor, from a fake sysfs tree.
#include "base/cores.h"

#include <numeric>

#include "base/file.h"
#include "support/support.h"

namespace kinglet::testing {
namespace {

using Cpus = std::vector<int>;

FastCores cores_with(const std::string& file, const std::vector<int>& values, Cpus allowed = {}) {
  const TempFolder tree;
  for (std::size_t cpu = 0; cpu < values.size(); ++cpu) {
    const std::filesystem::path path = tree / fmt::format("cpu{}/{}", cpu, file);
    std::filesystem::create_directories(path.parent_path());
    write_file(path, fmt::format("{}\n", values[cpu]));
  }
  if (allowed.empty()) {
    allowed.resize(values.size());
    std::iota(allowed.begin(), allowed.end(), 0);
  }
  return fast_cores(tree.path(), allowed);
}

TEST(Cores, LittleOnesAreLeftOutAndMiddleOnesStay) {
  const FastCores cores = cores_with("cpu_capacity", {260, 260, 260, 260, 500, 860, 860, 1024});
  EXPECT_EQ(cores.count, 4);
  EXPECT_EQ(cores.cpus, (Cpus{4, 5, 6, 7}));
}

TEST(Cores, FrequenciesAreUsedWhereCapacitiesAreHidden) {
  EXPECT_EQ(cores_with("cpufreq/cpuinfo_max_freq", {1800000, 1800000, 2400000, 2840000}).cpus, (Cpus{2, 3}));
}

TEST(Cores, AllCountWhenNoneIsLittle) {
  const FastCores cores = cores_with("cpu_capacity", {760, 760, 760, 1024});
  EXPECT_EQ(cores.count, 4);
  EXPECT_TRUE(cores.cpus.empty());
  EXPECT_EQ(cores_with("unrelated", {1, 1, 1}).count, 3);
}

TEST(Cores, AnAppHeldToLittleOnesUsesThem) {
  EXPECT_EQ(cores_with("cpu_capacity", {260, 260, 1024}, {0, 1}).count, 2);
}

TEST(Cores, HardwareThreadsCountOnce) {
  EXPECT_EQ(cores_with("topology/thread_siblings_list", {0, 1, 0, 1}).count, 2);
}

}  // namespace
}  // namespace kinglet::testing
