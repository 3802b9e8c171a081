// Which cores are worth a thread. A little core finishes its task last, and all the others wait for it.
#pragma once

#include <filesystem>
#include <vector>

namespace kinglet {

struct FastCores {
  int count = 1;          // hardware threads of one core count once
  std::vector<int> cpus;  // where threads belong; empty: anywhere
};

FastCores fast_cores();

// The same from a Linux tree like /sys/devices/system/cpu, among the `allowed` CPUs.
FastCores fast_cores(const std::filesystem::path& tree, const std::vector<int>& allowed);

// Keeps the calling thread on these CPUs, where the system allows that.
void run_on(const std::vector<int>& cpus);

}  // namespace kinglet
