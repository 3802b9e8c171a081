// The full definition of Json, for source files, with the changes that let it survive a failed allocation.
#pragma once

#include <nlohmann/json.hpp>

#include <algorithm>
#include <memory>

#include "base/json.h"

namespace kinglet {

// nlohmann's destructor allocates, so that deep nesting cannot overflow the stack, and ends the process if
// that fails. Our nesting is limited, so this simply recurses.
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

// Before 3.11.3, the constructor from an initializer list leaks the members that it has added when the next
// one fails. This one delegates first, so that the destructor runs.
template <>
inline kinglet::Json::basic_json(initializer_list_t init, bool type_deduction, value_t manual_type)
    : basic_json(value_t::null) {
  const auto is_member = [](const auto& item) {
    return item->is_array() && item->size() == 2 && item->front().is_string();
  };
  const bool has_members =
      type_deduction ? std::all_of(init.begin(), init.end(), is_member) : manual_type == value_t::object;
  *this = basic_json(has_members ? value_t::object : value_t::array);
  for (const auto& item : init) {
    basic_json value = item.moved_or_copied();
    if (has_members) {
      get_ref<object_t&>().emplace(value.at(0).get_ref<const string_t&>(), std::move(value.at(1)));
    } else {
      push_back(std::move(value));
    }
  }
}

namespace nlohmann {

// nlohmann's operator== allocates too, and is noexcept. This overload is in its namespace so that only
// argument-dependent lookup finds it.
inline bool operator==(const kinglet::Json& value, const char* text) {
  return value.is_string() && value.get_ref<const std::string&>() == text;
}

}  // namespace nlohmann
