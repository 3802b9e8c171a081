// CPU topology and thread affinity. On big.LITTLE chips only the fast cores get threads: a little core
// finishes its task last, and all the others wait for it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kinglet {

struct FastCores {
  int count = 1;          // physical cores: SMT siblings count once
  std::vector<int> cpus;  // the CPUs to pin threads to; empty: any
};

FastCores fast_cores();

// The same from a Linux tree like /sys/devices/system/cpu, among the `allowed` CPUs.
FastCores fast_cores(const std::filesystem::path& sysfs, const std::vector<int>& allowed);

// Cores of about one speed.
struct Cluster {
  int count = 1;          // as in FastCores
  std::vector<int> cpus;  // empty where threads cannot be pinned
  double speed = 1;       // relative to the fastest cluster
  bool is_little = false;
};

// The clusters among the CPUs that the calling thread may use, fastest first.
std::vector<Cluster> clusters();
std::vector<Cluster> clusters(const std::filesystem::path& sysfs, const std::vector<int>& allowed);

// Identifies the processor model. The text does not depend on which cores the app may currently use.
std::string describe_processor();
std::string describe_processor(const std::filesystem::path& sysfs, const std::filesystem::path& cpuinfo);

// Pins the calling thread to these CPUs, where the system allows that.
void set_affinity(const std::vector<int>& cpus);

// Pins one of the app's threads for a scope, then restores its affinity. With no CPUs it does nothing.
class ScopedAffinity {
 public:
  explicit ScopedAffinity(const std::vector<int>& cpus);
  ScopedAffinity(const ScopedAffinity&) = delete;
  ScopedAffinity& operator=(const ScopedAffinity&) = delete;
  ~ScopedAffinity();

 private:
  [[maybe_unused]] unsigned long saved_mask_[1024 / 8 / sizeof(long)] = {};  // a cpu_set_t
  [[maybe_unused]] bool is_pinned_ = false;
};

}  // namespace kinglet
