#include "base/cores.h"

#include <algorithm>
#include <fstream>
#include <set>
#include <string>
#include <thread>

#ifdef __APPLE__
#include <pthread.h>
#include <sys/sysctl.h>
#else
#include <sched.h>
#endif

namespace kinglet {
namespace {

// The file's first number, or `otherwise`.
long long number_in(const std::filesystem::path& tree, int cpu, const char* name, long long otherwise) {
  long long number = 0;
  return std::ifstream(tree / ("cpu" + std::to_string(cpu)) / name) >> number ? number : otherwise;
}

// The slowest cluster is little if it is below `share` of the fastest. Middle cores always stay.
std::vector<int> without_little(const std::filesystem::path& tree, const std::vector<int>& cpus,
                                const char* measure, double share) {
  std::vector<long long> speeds(cpus.size());
  std::ranges::transform(cpus, speeds.begin(), [&](int cpu) { return number_in(tree, cpu, measure, 0); });
  const auto [slowest, fastest] = std::ranges::minmax(speeds);
  if (slowest == 0) return {};
  std::vector<int> kept;
  for (std::size_t i = 0; i < cpus.size(); ++i) {
    const auto speed = static_cast<double>(speeds[i]);
    if (speed >= share * static_cast<double>(fastest) || speed > 1.1 * static_cast<double>(slowest))
      kept.push_back(cpus[i]);
  }
  return kept;
}

}  // namespace

FastCores fast_cores(const std::filesystem::path& tree, const std::vector<int>& allowed) {
  if (allowed.empty()) return {};
  // Capacity counts work for each cycle too, so it tells cores apart far better than their clocks do.
  std::vector<int> cpus = without_little(tree, allowed, "cpu_capacity", 0.55);
  if (cpus.empty()) cpus = without_little(tree, allowed, "cpufreq/cpuinfo_max_freq", 0.85);
  if (cpus.empty()) cpus = allowed;
  std::set<long long> cores;
  for (const int cpu : cpus) cores.insert(number_in(tree, cpu, "topology/thread_siblings_list", cpu));
  return {static_cast<int>(cores.size()), cpus == allowed ? std::vector<int>() : cpus};
}

#ifdef __APPLE__

FastCores fast_cores() {
  int count = 0;
  size_t size = sizeof count;
  if (sysctlbyname("hw.perflevel0.physicalcpu", &count, &size, nullptr, 0) != 0) {
    count = static_cast<int>(std::thread::hardware_concurrency()) / 2;
  }
  return {std::max(count, 1), {}};
}

// Apple's systems place threads by their class of service alone.
void run_on(const std::vector<int>& /*cpus*/) { pthread_set_qos_class_self_np(QOS_CLASS_USER_INITIATED, 0); }

#else

FastCores fast_cores() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) {
    return {std::max(static_cast<int>(std::thread::hardware_concurrency()), 1), {}};
  }
  std::vector<int> allowed;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) allowed.push_back(cpu);
  }
  return fast_cores("/sys/devices/system/cpu", allowed);
}

void run_on(const std::vector<int>& cpus) {
  if (cpus.empty()) return;
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int cpu : cpus) CPU_SET(cpu, &mask);
  sched_setaffinity(0, sizeof mask, &mask);
}

#endif

}  // namespace kinglet
