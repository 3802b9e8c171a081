#include "bench/harness.h"

#include <charconv>
#include <cstdio>
#include <span>

#include "base/cores.h"
#include "base/error.h"
#include "bench/limits.h"
#include "tensor/cpu_path.h"

namespace kinglet::bench {
namespace {

Setting read_flags(std::span<char*> flags) {
  Setting setting{&tensor::choose_path(""), fast_cores().count};
  for (const std::string_view flag : flags) {
    const std::string_view value = flag.substr(flag.find('=') + 1);
    if (flag.starts_with("--kernels=")) {
      setting.path = &tensor::choose_path(value);
    } else if (!flag.starts_with("--threads=") ||
               std::from_chars(value.data(), value.data() + value.size(), setting.threads).ptr !=
                   value.data() + value.size() ||
               setting.threads < 1 || setting.threads > kMaxThreads) {
      fail(ErrorCode::kInvalidArgument, "cannot use {}: give --kernels=NAME, --threads=N or a flag of --help",
           flag);
    }
  }
  return setting;
}

}  // namespace

int run(int argc, char** argv, void (*register_all)(const Setting& setting)) {
  benchmark::Initialize(&argc, argv);
  const Result<void> result = guarded([&] {
    const Setting setting = read_flags({argv + 1, argv + argc});
    benchmark::AddCustomContext("kernels", setting.path->name);
    benchmark::AddCustomContext("threads", std::to_string(setting.threads));
    register_all(setting);
    benchmark::RunSpecifiedBenchmarks();
  });
  if (!result) fmt::print(stderr, "error: {}\n", result.error().message());
  return result ? 0 : 1;
}

void report(benchmark::State& state, const Setting& setting, double macs_per_s, double bytes_per_s) {
  state.counters["GMAC/s"] = macs_per_s / 1e9;
  state.counters["GB/s"] = bytes_per_s / 1e9;
  if (const double peak = peak_macs_per_s(*setting.path, setting.threads); peak > 0)
    state.counters["GMAC%"] = 100 * macs_per_s / peak;
  state.counters["GB%"] = 100 * bytes_per_s / peak_bytes_per_s(setting.threads);
}

}  // namespace kinglet::bench
