#include "text/grammar/keywords.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/error.h"
#include "base/json_value.h"
#include "format/hub_file.h"

namespace kinglet::text::grammar {
namespace {

struct NamedTypes {
  std::string_view name;
  Types types;
};

constexpr Types kNumber = kInteger | kFraction;
constexpr NamedTypes kTypeNames[] = {{"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger},
                                     {"number", kNumber}, {"string", kString},   {"array", kArray},
                                     {"object", kObject}};
constexpr NamedTypes kTypeKeywords[] = {{"minimum", kNumber},
                                        {"maximum", kNumber},
                                        {"exclusiveMinimum", kNumber},
                                        {"exclusiveMaximum", kNumber},
                                        {"minLength", kString},
                                        {"maxLength", kString},
                                        {"items", kArray},
                                        {"prefixItems", kArray},
                                        {"minItems", kArray},
                                        {"maxItems", kArray},
                                        {"properties", kObject},
                                        {"required", kObject},
                                        {"additionalProperties", kObject},
                                        {"propertyNames", kObject}};
// These cannot be combined with other constraints, except "type".
constexpr const char* kStandaloneKeywords[] = {"$ref", "anyOf", "allOf", "enum", "const"};
constexpr std::string_view kAnnotations[] = {"title",       "description", "default",   "examples",
                                             "deprecated",  "readOnly",    "writeOnly", "$comment",
                                             "definitions", "$defs",       "$schema"};
constexpr std::size_t kMaxPathBytes = 200;

struct NumberFormat {
  std::string_view name;
  double min;
  double max;
};

constexpr NumberFormat kNumberFormats[] = {
    {"int8", INT8_MIN, INT8_MAX}, {"int16", INT16_MIN, INT16_MAX}, {"int32", INT32_MIN, INT32_MAX},
    {"uint8", 0, UINT8_MAX},      {"uint16", 0, UINT16_MAX},       {"uint32", 0, UINT32_MAX},
    {"uint64", 0, INFINITY},      {"uint", 0, INFINITY},           {"int64", -INFINITY, INFINITY},
    {"int", -INFINITY, INFINITY}, {"double", -INFINITY, INFINITY}, {"float", -3e38, 3e38}};

const NumberFormat* number_format(const Json& name) {
  const auto* const found =
      std::ranges::find(kNumberFormats, name.is_string() ? name.get<std::string>() : "", &NumberFormat::name);
  return found == std::end(kNumberFormats) ? nullptr : found;
}

std::string_view remedy_for(std::string_view keyword) {
  if (keyword == "name" || keyword == "strict" || keyword == "schema" || keyword == "json_schema")
    return "give the schema alone, without what an API wraps it in";
  return keyword == "oneOf" ? "use anyOf" : "remove it, and check it in the app";
}

bool is_annotation(std::string_view keyword, const Json& value, bool is_root) {
  return std::ranges::count(kAnnotations, keyword) > 0 || keyword.starts_with("x-") ||
         (keyword == "$id" && is_root) || (keyword == "uniqueItems" && value == false);
}

std::string path_tail(const std::string& path) {
  if (path.size() <= kMaxPathBytes) return path;
  return "..." + path.substr(std::min(path.find('/', path.size() - kMaxPathBytes), path.size()));
}

}  // namespace

Types type_of(const Json& value) {
  if (value.is_number()) return std::floor(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  return std::ranges::find(kTypeNames, value.type_name(), &NamedTypes::name)->types;
}

SchemaNode::SchemaNode(const Json& schema, const std::string& name, const std::string& path, bool is_root)
    : schema_(schema), name_(name), path_(path_tail(path)) {
  if (schema.is_boolean()) return;
  if (!schema.is_object()) {
    fail(ErrorCode::kInvalidArgument, "{}: {} must be a schema, which is an object, but is {}", name, path_,
         format::json_excerpt(schema));
  }
  const auto* const standalone =
      std::ranges::find_if(kStandaloneKeywords, [&](const char* keyword) { return has(keyword); });
  for (const auto& [keyword, value] : schema.items()) {
    if (keyword == "type" || (keyword == "format" && number_format(value) != nullptr) ||
        is_annotation(keyword, value, is_root))
      continue;
    const auto* const typed = std::ranges::find(kTypeKeywords, keyword, &NamedTypes::name);
    if (typed != std::end(kTypeKeywords)) {
      if (!has("type")) implied_types_ |= typed->types;
    } else if (std::ranges::count(kStandaloneKeywords, keyword) == 0) {
      refuse(keyword, remedy_for(keyword));
    }
    if (standalone != std::end(kStandaloneKeywords) && keyword != *standalone &&
        (keyword != "const" || std::string_view(*standalone) != "enum"))
      refuse(keyword, fmt::format("it cannot stand beside {}", *standalone));
  }
}

bool SchemaNode::has(const char* keyword) const { return schema_.contains(keyword); }
const Json& SchemaNode::operator[](const char* keyword) const { return schema_.at(keyword); }

const Json& SchemaNode::list(const char* keyword) const {
  static const Json kEmpty = Json::array();
  if (has(keyword) && !schema_[keyword].is_array()) fail_keyword(keyword, "a list");
  return has(keyword) ? schema_[keyword] : kEmpty;
}

const Json& SchemaNode::object(const char* keyword) const {
  static const Json kEmpty = Json::object();
  if (has(keyword) && !schema_[keyword].is_object()) fail_keyword(keyword, "an object");
  return has(keyword) ? schema_[keyword] : kEmpty;
}

int SchemaNode::count(const char* keyword, int otherwise) const {
  if (!has(keyword)) return otherwise;
  const Json& value = schema_[keyword];
  if (type_of(value) != kInteger || value.get<double>() < 0) fail_keyword(keyword, "a whole number from 0");
  return static_cast<int>(std::min<double>(value.get<double>(), INT_MAX));
}

std::pair<double, double> SchemaNode::range_of_format() const {
  if (!has("format")) return {-INFINITY, INFINITY};
  return {number_format(schema_["format"])->min, number_format(schema_["format"])->max};
}

Types SchemaNode::types() const {
  if (!has("type")) return schema_ == false ? 0 : kAllTypes;
  Types types = 0;
  for (const Json& name : schema_["type"]) {  // a lone value is iterated as a list of one
    const std::string text = name.is_string() && !schema_["type"].is_object() ? name.get<std::string>() : "";
    const auto* const found = std::ranges::find(kTypeNames, text, &NamedTypes::name);
    types |= found == std::end(kTypeNames) ? ~Types{0} : found->types;
  }
  if (types == 0 || types > kAllTypes)
    fail_keyword("type", "one or more of null, boolean, integer, number, string, array and object");
  return types;
}

void SchemaNode::refuse(std::string_view keyword, std::string_view limit) const {
  fail(ErrorCode::kUnsupported, "{}: the keyword {} at {} is not supported: {}.", name_,
       format::json_excerpt(keyword), path_, limit);
}

void SchemaNode::fail_keyword(const char* keyword, std::string_view expected) const {
  fail(ErrorCode::kInvalidArgument, "{}: {} must be {}, but is {}", name_, path_to(keyword), expected,
       format::json_excerpt(schema_[keyword]));
}

}  // namespace kinglet::text::grammar
