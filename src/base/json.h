// JSON with its keys in order. Include <nlohmann/json.hpp> only in source files: it is slow to compile.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

namespace kinglet {

using Json = nlohmann::ordered_json;

constexpr int kMaxJsonDepth = 64;

// Fails with a message that starts with `name`. An ordered object finds a key by walking its keys, so this
// is for objects of some thousand keys at most: see kMaxJsonKeys.
Json parse_json(std::string_view text, const std::string& name);

constexpr int kMaxJsonKeys = 20'000;

// Refuses nesting past kMaxJsonDepth, and an object with more than `max_keys` keys, in linear time.
void check_json_limits(std::string_view text, const std::string& name, int max_keys);

}  // namespace kinglet
