// nlohmann JSON that keeps the order of keys, and parsing with limits. Include "base/json_value.h" only in
// source files: it is slow to compile.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

namespace kinglet {

// Exists only to make the two types below distinct from an app's own nlohmann types: see json_value.h.
template <class T, class = void>
struct JsonSerializer : nlohmann::adl_serializer<T, void> {};

template <template <class, class, class...> class Object>
using JsonWith = nlohmann::basic_json<Object, std::vector, std::string, bool, std::int64_t, std::uint64_t,
                                      double, std::allocator, JsonSerializer>;

using Json = JsonWith<nlohmann::ordered_map>;
using SortedJson = JsonWith<std::map>;  // for objects with many keys

constexpr int kMaxJsonDepth = 64;

// Fails with a message that starts with `name`. An ordered object finds a key by linear search, so this
// is for objects of some thousand keys at most: see kMaxJsonKeys.
Json parse_json(std::string_view text, const std::string& name);

constexpr int kMaxJsonKeys = 20'000;

// Refuses nesting past kMaxJsonDepth, and an object with more than `max_keys` keys, in linear time.
void check_json_limits(std::string_view text, const std::string& name, int max_keys);

}  // namespace kinglet
