// Helpers for reading and validating the files of a Hugging Face folder. Such folders arrive through Git,
// browsers and Windows editors, and each of those damages files in its own way.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "base/file.h"
#include "base/json.h"

namespace kinglet::format {

constexpr std::uint64_t kMaxJsonFileBytes = 16'000'000;

// True for a dangling link too: a file lost from the hub's cache must not look like one never published.
bool entry_exists(const std::filesystem::path& path);

void require_folder(const std::filesystem::path& folder);

void reject_lfs_pointer(const InputFile& file);

// The text without a byte-order mark, and with "\n" for every line end.
std::string read_text(const std::filesystem::path& path, std::uint64_t limit);

Json parse_object(std::string_view text, const std::string& name);
Json read_object(const std::filesystem::path& path);

// A field of `object`, or null if it has none or is no object.
const Json& field(const Json& object, const std::string& key);
// `value` as a boolean, or `otherwise` if it is null. Anything else fails as in fail_field().
bool flag_or(const std::string& file, std::string_view what, const Json& value, bool otherwise);

// A value from a file, formatted for an error message: on one line, and truncated if it is long.
std::string json_excerpt(const Json& value);

// Fails with "`file`: `what` must be `expected`, but is `value`".
[[noreturn]] void fail_field(const std::string& file, std::string_view what, std::string_view expected,
                             const Json& value);

}  // namespace kinglet::format
