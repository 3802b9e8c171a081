// Which cores are worth a thread. A little core finishes its task last, and all the others wait for it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kinglet {

struct FastCores {
  int count = 1;          // hardware threads of one core count once
  std::vector<int> cpus;  // where threads belong; empty: anywhere
};

FastCores fast_cores();

// The same from a Linux tree like /sys/devices/system/cpu, among the `allowed` CPUs.
FastCores fast_cores(const std::filesystem::path& tree, const std::vector<int>& allowed);

// Cores of about one speed.
struct Cluster {
  int count = 1;          // as in FastCores
  std::vector<int> cpus;  // empty where threads cannot be placed
  double speed = 1;       // over the fastest cluster's
  bool is_little = false;
};

// Of the CPUs that the calling thread may use, the fastest first.
std::vector<Cluster> clusters();
std::vector<Cluster> clusters(const std::filesystem::path& tree, const std::vector<int>& allowed);

// Differs between kinds of processor, whichever of its cores the app may use just now.
std::string describe_processor();
std::string describe_processor(const std::filesystem::path& tree, const std::filesystem::path& cpuinfo);

// Keeps the calling thread on these CPUs, where the system allows that.
void set_affinity(const std::vector<int>& cpus);

// The same while it lives, for a thread of the app's. With no CPUs it does nothing.
class ScopedAffinity {
 public:
  explicit ScopedAffinity(const std::vector<int>& cpus);
  ScopedAffinity(const ScopedAffinity&) = delete;
  ScopedAffinity& operator=(const ScopedAffinity&) = delete;
  ~ScopedAffinity();

 private:
  [[maybe_unused]] unsigned long home_[1024 / 8 / sizeof(long)] = {};  // a cpu_set_t
  [[maybe_unused]] bool has_moved_ = false;
};

}  // namespace kinglet
