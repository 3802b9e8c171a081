// One libFuzzer program for all parsers: KINGLET_FUZZ names the target. docs/internals/testing.md says how to
// run it.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace kinglet::fuzz {

// `run` may refuse its input with a Failure. Any other exception, or kInternal, is a finding.
struct Target {
  std::vector<std::string> seeds;
  std::function<void(std::string_view input)> run;
};

using Targets = std::map<std::string, std::function<Target()>>;

Targets text_targets();
Targets file_targets();

std::string contents(const std::filesystem::path& path);
std::filesystem::path scratch(std::string_view name);
// Writes a scratch file, without waiting for the disk.
std::filesystem::path as_file(std::string_view name, std::string_view bytes);

}  // namespace kinglet::fuzz
