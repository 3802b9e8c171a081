// A container's memory limit, from a fake cgroup tree.
#include "base/usable_memory.h"

#include "support/sysfs.h"

namespace kinglet::testing {
namespace {

TEST(UsableMemory, IsTheMachinesUnlessACgroupAllowsLess) {
  const Sysfs cgroup;
  const std::uint64_t machine = usable_memory(cgroup.path());
  EXPECT_GT(machine, 200'000'000U);
  cgroup.put("memory.max", "max");
  cgroup.put("memory/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(usable_memory(cgroup.path()), machine);
  cgroup.put("memory/memory.limit_in_bytes", 200'000'000);
  EXPECT_EQ(usable_memory(cgroup.path()), 200'000'000U);
  cgroup.put("memory.max", 100'000'000);
  EXPECT_EQ(usable_memory(cgroup.path()), 100'000'000U);
}

}  // namespace
}  // namespace kinglet::testing
