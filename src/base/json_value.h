// The full definition of Json, for source files. nlohmann's destructor allocates, so that deep nesting cannot
// overflow the stack, and ends the process if that fails. Our nesting is limited, so these specializations
// simply recurse.
#pragma once

#include <nlohmann/json.hpp>

#include <memory>

#include "base/json.h"

namespace kinglet {

template <class Union>
void destroy_json(Union& value, nlohmann::detail::value_t type) noexcept {
  using enum nlohmann::detail::value_t;
  const auto destroy = []<class Part>(Part* part) {
    if (part == nullptr) return;
    std::destroy_at(part);
    std::allocator<Part>().deallocate(part, 1);
  };
  if (type == object) destroy(value.object);
  if (type == array) destroy(value.array);
  if (type == string) destroy(value.string);
  if (type == binary) destroy(value.binary);
}

}  // namespace kinglet

template <>
inline void kinglet::Json::json_value::destroy(value_t t) {
  kinglet::destroy_json(*this, t);
}

template <>
inline void kinglet::SortedJson::json_value::destroy(value_t t) {
  kinglet::destroy_json(*this, t);
}

namespace nlohmann {

// nlohmann's operator== allocates too, and is noexcept. This overload is in its namespace so that only
// argument-dependent lookup finds it.
inline bool operator==(const kinglet::Json& value, const char* text) {
  return value.is_string() && value.get_ref<const std::string&>() == text;
}

}  // namespace nlohmann
