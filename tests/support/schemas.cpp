#include "support/schemas.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <regex>
#include <set>

#include "base/file.h"
#include "base/json_value.h"
#include "support/support.h"

namespace kinglet::testing {
namespace {

using Value = SortedJson;

// On bytes, which is enough for the samples' patterns.
bool matches(const std::string& text, const std::string& pattern) {
  return std::regex_search(text, std::regex(pattern));
}

class Validator {
 public:
  explicit Validator(std::string_view schema) : root_(Value::parse(schema)) {}

  bool fits(const Value& value) const { return fits(value, root_); }

 private:
  bool fits(const Value& value, const Value& schema) const {
    if (schema.is_boolean()) return schema.get<bool>();
    if (schema.contains("if") &&
        !fits(value, schema.value(fits(value, schema["if"]) ? "then" : "else", Value(true))))
      return false;
    for (const auto& [keyword, limit] : schema.items()) {
      if (!fits_any(value, keyword, limit) || (value.is_number() && !fits_number(value, keyword, limit)) ||
          (value.is_string() && !fits_string(value.get<std::string>(), keyword, limit)))
        return false;
    }
    return (!value.is_array() || fits_array(value, schema)) &&
           (!value.is_object() || fits_object(value, schema));
  }

  bool fits_any(const Value& value, const std::string& keyword, const Value& limit) const {
    const auto fits_part = [&](const Value& part) { return fits(value, part); };
    const auto has_type = [&](const Value& name) {
      return name == value.type_name() ||
             (name == "integer" && value.is_number() && std::fmod(value.get<double>(), 1) == 0);
    };
    if (keyword == "type") return std::any_of(limit.begin(), limit.end(), has_type);
    if (keyword == "enum") return std::count(limit.begin(), limit.end(), value) > 0;
    if (keyword == "anyOf") return std::any_of(limit.begin(), limit.end(), fits_part);
    if (keyword == "allOf") return std::all_of(limit.begin(), limit.end(), fits_part);
    if (keyword == "oneOf") return std::count_if(limit.begin(), limit.end(), fits_part) == 1;
    if (keyword == "not") return !fits_part(limit);
    if (keyword == "$ref")
      return fits_part(root_.at(Value::json_pointer(limit.get<std::string>().substr(1))));
    return keyword != "const" || value == limit;
  }

  static bool fits_number(const Value& value, const std::string& keyword, const Value& limit) {
    return (keyword != "minimum" || value >= limit) && (keyword != "maximum" || value <= limit) &&
           (keyword != "exclusiveMinimum" || value > limit) &&
           (keyword != "exclusiveMaximum" || value < limit) &&
           (keyword != "multipleOf" || std::fmod(value.get<double>(), limit.get<double>()) == 0);
  }

  static bool fits_string(const std::string& text, const std::string& keyword, const Value& limit) {
    if (keyword == "pattern") return matches(text, limit);
    if (keyword == "format" && limit == "date") return is_date(text);
    const Value length = std::ranges::count_if(text, [](unsigned char byte) { return byte / 64 != 2; });
    return (keyword != "minLength" || length >= limit) && (keyword != "maxLength" || length <= limit);
  }

  bool fits_array(const Value& items, const Value& schema) const {
    const Value first = schema.value("prefixItems", Value::array());
    if (schema.value("uniqueItems", false) && std::set(items.begin(), items.end()).size() < items.size())
      return false;
    for (std::size_t index = 0; index < items.size(); ++index) {
      if (!fits(items[index], index < first.size() ? first[index] : schema.value("items", Value(true))))
        return false;
    }
    return items.size() >= schema.value("minItems", 0U) && items.size() <= schema.value("maxItems", ~0U);
  }

  bool fits_object(const Value& object, const Value& schema) const {
    const Value properties = schema.value("properties", Value::object());
    const Value patterns = schema.value("patternProperties", Value::object());
    const Value dependencies = schema.value("dependentRequired", Value::object());
    for (const auto& [key, value] : object.items()) {
      bool is_listed = properties.contains(key);
      for (const auto& [pattern, own] : patterns.items()) {
        if (!matches(key, pattern)) continue;
        is_listed = true;
        if (!fits(value, own)) return false;
      }
      const Value other = is_listed ? Value(true) : schema.value("additionalProperties", Value(true));
      if (!fits(value, properties.value(key, other)) ||
          !fits(key, schema.value("propertyNames", Value(true))) ||
          (dependencies.contains(key) && !fits(object, {{"required", dependencies[key]}})))
        return false;
    }
    if (object.size() < schema.value("minProperties", 0U) ||
        object.size() > schema.value("maxProperties", ~0U))
      return false;
    return std::ranges::all_of(schema.value("required", std::vector<std::string>()),
                               [&](const std::string& key) { return object.contains(key); });
  }

  Value root_;
};

}  // namespace

bool is_date(const std::string& text) {
  if (!matches(text, R"(^\d{4}-\d\d-\d\d$)") || text.starts_with("0000")) return false;
  const auto part = [&](std::size_t first) { return std::stoi(text.substr(first)); };
  return (std::chrono::year(part(0)) / part(5) / part(8)).ok();
}

std::vector<std::string> sample_schemas() {
  std::vector<std::string> schemas;
  for (const auto& sample : Json::parse(read_file(data_path("schemas.json"), 1'000'000)))
    schemas.push_back(sample.at("schema").dump());
  return schemas;
}

bool fits_schema(std::string_view json, std::string_view schema) {
  return Value::accept(json) && Validator(schema).fits(Value::parse(json));
}

}  // namespace kinglet::testing
