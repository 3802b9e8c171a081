// libFuzzer's entry points: they select the target that KINGLET_FUZZ names, and seed its corpus.
#include <fstream>
#include <iostream>

#include "base/file.h"
#include "fuzz/fuzz.h"
#include "support/support.h"

namespace kinglet::fuzz {
namespace {

const Target& chosen() {
  static const Target kTarget = [] {
    Targets targets = text_targets();
    targets.merge(file_targets());
    const char* const name = std::getenv("KINGLET_FUZZ");
    if (name != nullptr && targets.contains(name)) return targets.at(name)();
    for (const auto& [known, make] : targets) std::cout << known << '\n';
    std::exit(name == nullptr ? 0 : 1);
  }();
  return kTarget;
}

}  // namespace

std::string contents(const std::filesystem::path& path) { return read_file(path, 10'000'000); }

std::filesystem::path scratch(std::string_view name) {
  static const testing::TempFolder kFolder;
  return kFolder / name;
}

std::filesystem::path as_file(std::string_view name, std::string_view bytes) {
  std::ofstream(scratch(name), std::ios::binary) << bytes;
  return scratch(name);
}

}  // namespace kinglet::fuzz

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names

// The last argument is the corpus, which gets the seeds if it is a folder.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  const std::filesystem::path corpus = (*arguments)[*count - 1];
  int number = 0;
  for (const std::string& seed : kinglet::fuzz::chosen().seeds) {
    if (std::filesystem::is_directory(corpus))
      kinglet::write_file(corpus / fmt::format("seed-{}", ++number), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    kinglet::fuzz::chosen().run({data, size});
  } catch (const kinglet::Failure& failure) {
    if (failure.code() == kinglet::ErrorCode::kInternal) throw;
  }
  return 0;
}

// NOLINTEND(readability-identifier-naming)
