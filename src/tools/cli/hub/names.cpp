#include "tools/cli/hub/names.h"

#include <algorithm>
#include <cctype>

namespace kinglet::cli::hub {
namespace {

bool is_safe_name(std::string_view text, std::size_t max_length, std::string_view punctuation) {
  return !text.empty() && text.size() <= max_length && text.front() != '.' && text.front() != '-' &&
         std::ranges::all_of(text, [&](char c) {
           return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
                  punctuation.find(c) != std::string_view::npos;
         });
}

}  // namespace

// The cache layout encodes the slash as "--", so the hub forbids that in names.
bool is_repo_name(std::string_view name) {
  const std::size_t slash = name.find('/');
  return slash != std::string_view::npos && is_safe_name(name.substr(0, slash), 96, "._-") &&
         is_safe_name(name.substr(slash + 1), 96, "._-") && name.find("--") == std::string_view::npos &&
         name.find("..") == std::string_view::npos;
}

bool is_commit(std::string_view name) {
  return name.size() == 40 && name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Dots are forbidden, so that no ETag can name another blob's ".incomplete" file.
bool is_etag(std::string_view name) { return is_safe_name(name, 128, "_-"); }

bool is_shard_name(std::string_view name) {
  return is_safe_name(name, 200, "._-") && name.ends_with(".safetensors");
}

}  // namespace kinglet::cli::hub
