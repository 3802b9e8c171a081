#include "base/cores.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <thread>

#include "base/split.h"

#ifdef __APPLE__
#include <pthread.h>
#include <sys/sysctl.h>
#else
#include <sched.h>
#endif

namespace kinglet {
namespace {

constexpr const char* kCapacity = "cpu_capacity";
constexpr const char* kMaxFrequency = "cpufreq/cpuinfo_max_freq";

// The first 4 KB of a file, or "" if it is unreadable. The kernel is slow to generate all of /proc/cpuinfo.
std::string read_prefix(const std::filesystem::path& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string text(4096, '\0');
  text.resize(file ? std::fread(text.data(), 1, text.size(), file.get()) : 0);
  return text;
}

// The first number in one CPU's sysfs file, or `fallback`.
long long read_cpu_number(const std::filesystem::path& sysfs, int cpu, const char* name, long long fallback) {
  const std::string text = read_prefix(sysfs / ("cpu" + std::to_string(cpu)) / name);
  long long number = fallback;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// Drops the slowest cluster if it is below `ratio` of the fastest. Middle cores always stay.
std::vector<int> without_little_cores(const std::filesystem::path& sysfs, const std::vector<int>& cpus,
                                      const char* attribute, double ratio) {
  std::vector<long long> speeds(cpus.size());
  std::ranges::transform(cpus, speeds.begin(),
                         [&](int cpu) { return read_cpu_number(sysfs, cpu, attribute, 0); });
  const auto [slowest, fastest] = std::ranges::minmax(speeds);
  if (slowest == 0) return {};
  std::vector<int> kept;
  for (std::size_t i = 0; i < cpus.size(); ++i) {
    const auto speed = static_cast<double>(speeds[i]);
    if (speed >= ratio * static_cast<double>(fastest) || speed > 1.1 * static_cast<double>(slowest))
      kept.push_back(cpus[i]);
  }
  return kept;
}

int count_cores(const std::filesystem::path& sysfs, const std::vector<int>& cpus) {
  std::set<long long> cores;
  for (const int cpu : cpus) cores.insert(read_cpu_number(sysfs, cpu, "topology/thread_siblings_list", cpu));
  return static_cast<int>(cores.size());
}

long long speed_of(const std::filesystem::path& sysfs, int cpu) {
  return std::max(read_cpu_number(sysfs, cpu, kCapacity, read_cpu_number(sysfs, cpu, kMaxFrequency, 1)), 1LL);
}

}  // namespace

FastCores fast_cores(const std::filesystem::path& sysfs, const std::vector<int>& allowed) {
  if (allowed.empty()) return {};
  // cpu_capacity includes work per cycle, so it tells cores apart far better than their clocks do.
  std::vector<int> cpus = without_little_cores(sysfs, allowed, kCapacity, 0.55);
  if (cpus.empty()) cpus = without_little_cores(sysfs, allowed, kMaxFrequency, 0.85);
  if (cpus.empty()) cpus = allowed;
  return {count_cores(sysfs, cpus), cpus == allowed ? std::vector<int>() : cpus};
}

std::vector<Cluster> clusters(const std::filesystem::path& sysfs, const std::vector<int>& allowed) {
  constexpr double kSameSpeedRatio = 0.9;  // a desktop's cores differ a little in their top clocks
  if (allowed.empty()) return {Cluster()};
  std::multimap<long long, int, std::greater<>> by_speed;
  for (const int cpu : allowed) by_speed.emplace(speed_of(sysfs, cpu), cpu);
  std::vector<Cluster> all;
  for (const auto& [speed, cpu] : by_speed) {
    const double ratio = static_cast<double>(speed) / static_cast<double>(by_speed.begin()->first);
    if (all.empty() || ratio < kSameSpeedRatio * all.back().speed) all.emplace_back().speed = ratio;
    all.back().cpus.push_back(cpu);
  }
  const std::vector<int> fast = fast_cores(sysfs, allowed).cpus;
  for (Cluster& cluster : all) {
    cluster.count = count_cores(sysfs, cluster.cpus);
    cluster.is_little = !fast.empty() && std::ranges::count(fast, cluster.cpus[0]) == 0;
  }
  return all;
}

// The system may have turned some cores off, and then `cpuinfo` lacks them. So only its first one counts.
std::string describe_processor(const std::filesystem::path& sysfs, const std::filesystem::path& cpuinfo) {
  std::set<std::string> traits;
  const std::string start = read_prefix(cpuinfo);
  for (std::string_view lines = start; traits.empty() && !lines.empty();) {
    const std::string_view line = take_until(lines, '\n');
    if (line.starts_with("model name") || line.starts_with("CPU part"))
      traits.emplace(line.substr(std::min(line.find(':') + 2, line.size())));
  }
  int cpus = 0;
  for (std::error_code ignored; std::filesystem::exists(sysfs / ("cpu" + std::to_string(cpus)), ignored);
       ++cpus) {
    if (const long long speed = speed_of(sysfs, cpus); speed > 1) traits.insert(std::to_string(speed));
  }
  std::string text = std::to_string(cpus) + " CPUs";
  for (const std::string& trait : traits) text += ", " + trait;
  return text;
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

std::vector<Cluster> clusters() { return {{fast_cores().count, {}}}; }

std::string describe_processor() {
  std::string text;
  for (const char* name : {"hw.machine", "hw.model"}) {
    char value[128] = {};
    size_t size = sizeof value - 1;
    if (sysctlbyname(name, value, &size, nullptr, 0) == 0) text.append(value).push_back(' ');
  }
  return text;
}

ScopedAffinity::ScopedAffinity(const std::vector<int>& /*cpus*/) {}
ScopedAffinity::~ScopedAffinity() {}

// Apple's systems place threads by their QoS class alone.
void set_affinity(const std::vector<int>& /*cpus*/) {
  pthread_set_qos_class_self_np(QOS_CLASS_USER_INITIATED, 0);
}

#else

namespace {

constexpr const char* kCpuSysfs = "/sys/devices/system/cpu";

// Empty if the system does not say.
std::vector<int> allowed_cpus() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return {};
  std::vector<int> allowed;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) allowed.push_back(cpu);
  }
  return allowed;
}

}  // namespace

FastCores fast_cores() {
  const std::vector<int> allowed = allowed_cpus();
  if (allowed.empty()) return {std::max(static_cast<int>(std::thread::hardware_concurrency()), 1), {}};
  return fast_cores(kCpuSysfs, allowed);
}

std::vector<Cluster> clusters() { return clusters(kCpuSysfs, allowed_cpus()); }

std::string describe_processor() { return describe_processor(kCpuSysfs, "/proc/cpuinfo"); }

ScopedAffinity::ScopedAffinity(const std::vector<int>& cpus)
    : is_pinned_(!cpus.empty() &&
                 sched_getaffinity(0, sizeof saved_mask_, reinterpret_cast<cpu_set_t*>(saved_mask_)) == 0) {
  if (is_pinned_) set_affinity(cpus);
}

ScopedAffinity::~ScopedAffinity() {
  if (is_pinned_) sched_setaffinity(0, sizeof saved_mask_, reinterpret_cast<cpu_set_t*>(saved_mask_));
}

void set_affinity(const std::vector<int>& cpus) {
  if (cpus.empty()) return;
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int cpu : cpus) CPU_SET(cpu, &mask);
  sched_setaffinity(0, sizeof mask, &mask);
}

#endif

}  // namespace kinglet
