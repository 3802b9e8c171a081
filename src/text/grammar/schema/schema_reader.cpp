#include "text/grammar/schema/schema_reader.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/json_value.h"
#include "base/small_sort.h"
#include "base/strings.h"
#include "format/hub_file.h"

namespace kinglet::text::grammar {
namespace {

using Kind = Rule::Kind;

constexpr int kMaxKeys = 2000;

using Types = unsigned;
constexpr Types kNull = 1;
constexpr Types kBoolean = 2;
constexpr Types kInteger = 4;
constexpr Types kFraction = 8;
constexpr Types kString = 16;
constexpr Types kArray = 32;
constexpr Types kObject = 64;
constexpr Types kAllTypes = 127;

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

Types type_of(const Json& value) {
  if (value.is_number()) return std::floor(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  return std::ranges::find(kTypeNames, value.type_name(), &NamedTypes::name)->types;
}

// Validated, typed access to the keywords of one JSON Schema node.
class SchemaNode {
 public:
  // Rejects unknown keywords, and any that another would override. `schema` and `name` must outlive it.
  SchemaNode(const Json& schema, const std::string& name, const std::string& path, bool is_root)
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

  bool has(const char* keyword) const { return schema_.contains(keyword); }
  const Json& operator[](const char* keyword) const { return schema_.at(keyword); }

  // This and object() are empty if the keyword is absent.
  const Json& list(const char* keyword) const {
    static const Json kEmpty = Json::array();
    if (has(keyword) && !schema_[keyword].is_array()) fail_keyword(keyword, "a list");
    return has(keyword) ? schema_[keyword] : kEmpty;
  }

  const Json& object(const char* keyword) const {
    static const Json kEmpty = Json::object();
    if (has(keyword) && !schema_[keyword].is_object()) fail_keyword(keyword, "an object");
    return has(keyword) ? schema_[keyword] : kEmpty;
  }

  int count(const char* keyword, int otherwise) const {
    if (!has(keyword)) return otherwise;
    const Json& value = schema_[keyword];
    if (type_of(value) != kInteger || value.get<double>() < 0) fail_keyword(keyword, "a whole number from 0");
    return static_cast<int>(std::min<double>(value.get<double>(), INT_MAX));
  }

  // For a format such as "uint8".
  std::pair<double, double> range_of_format() const {
    if (!has("format")) return {-INFINITY, INFINITY};
    return {number_format(schema_["format"])->min, number_format(schema_["format"])->max};
  }

  Types types() const {
    if (!has("type")) return schema_ == false ? 0 : kAllTypes;
    Types types = 0;
    for (const Json& name : schema_["type"]) {  // a lone value is iterated as a list of one
      const std::string text =
          name.is_string() && !schema_["type"].is_object() ? name.get<std::string>() : "";
      const auto* const found = std::ranges::find(kTypeNames, text, &NamedTypes::name);
      types |= found == std::end(kTypeNames) ? ~Types{0} : found->types;
    }
    if (types == 0 || types > kAllTypes)
      fail_keyword("type", "one or more of null, boolean, integer, number, string, array and object");
    return types;
  }

  // Without "type", the types that the other keywords imply: "properties" implies an object.
  Types implied_types() const { return implied_types_; }

  std::string path_to(const char* keyword) const { return path_ + '/' + keyword; }

  [[noreturn]] void refuse(std::string_view keyword, std::string_view limit) const {
    fail(ErrorCode::kUnsupported, "{}: the keyword {} at {} is not supported: {}.", name_,
         format::json_excerpt(keyword), path_, limit);
  }

  [[noreturn]] void fail_keyword(const char* keyword, std::string_view expected) const {
    fail(ErrorCode::kInvalidArgument, "{}: {} must be {}, but is {}", name_, path_to(keyword), expected,
         format::json_excerpt(schema_[keyword]));
  }

 private:
  const Json& schema_;
  const std::string& name_;
  std::string path_;  // only its tail, if it is long
  Types implied_types_ = 0;
};

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view hex = text[at] == '%' ? text.substr(at + 1, 2) : "";
    const auto byte = hex.size() == 2 ? to_integer<unsigned char>(hex, 16) : std::nullopt;
    decoded += byte ? static_cast<char>(*byte) : text[at];
    if (byte) at += 2;
  }
  return decoded;
}

Rule literal_rule(const Json& values, Types types) {
  Rule rule = {.kind = Kind::kLiterals};
  for (const Json& value : values) {
    if ((type_of(value) & types) != 0) rule.literals.push_back({value.dump()});
  }
  heap_sort(rule.literals);
  rule.literals.erase(std::unique(rule.literals.begin(), rule.literals.end()), rule.literals.end());
  return rule;
}

// Uses a work queue rather than recursion, since $ref chains can have any length.
class SchemaReader {
 public:
  SchemaReader(const Json& root, const std::string& name, Grammar& grammar)
      : root_(root), name_(name), grammar_(grammar) {}

  RuleId read(Types types) {
    const RuleId root = rule_for(root_, "#", types);
    for (; !pending_.empty(); pending_.pop_front()) {
      Rule rule = choice_for(pending_.front().node, pending_.front().types);
      grammar_.rules[pending_.front().rule] = std::move(rule);
    }
    return root;
  }

 private:
  struct Task {
    SchemaNode node;
    Types types;
    RuleId rule;
  };

  RuleId rule_for(const Json& schema, const std::string& path, Types types = kAllTypes) {
    const bool is_anything = schema == true || (schema.is_object() && schema.empty());
    const auto [known, is_new] = known_.try_emplace({is_anything ? &anything_ : &schema, types});
    if (is_new) {
      known->second = add_rule(grammar_, {});
      pending_.push_back({SchemaNode(schema, name_, path, &schema == &root_), types, known->second});
    }
    return known->second;
  }

  RuleId part(const SchemaNode& node, const char* keyword, Types types = kAllTypes) {
    return rule_for(node.has(keyword) ? node[keyword] : anything_, node.path_to(keyword), types);
  }

  std::vector<RuleId> parts(const SchemaNode& node, const char* keyword, Types types = kAllTypes) {
    std::vector<RuleId> rules;
    for (const Json& schema : node.list(keyword))
      rules.push_back(rule_for(schema, fmt::format("{}/{}", node.path_to(keyword), rules.size()), types));
    return rules;
  }

  RuleId resolve_ref(const SchemaNode& node, Types types) {
    if (!node["$ref"].is_string()) node.fail_keyword("$ref", "a string");
    const std::string path = percent_decoded(node["$ref"].get<std::string>());
    if (!path.starts_with('#')) node.refuse("$ref", "only references that start with # are followed");
    try {
      return rule_for(root_.at(Json::json_pointer(path.substr(1))), path, types);
    } catch (const Json::exception&) {
      node.fail_keyword("$ref", "the path to a part of this schema");
    }
  }

  Rule choice_for(const SchemaNode& node, Types allowed) {
    const Types types = allowed & node.types();
    if (node.has("$ref")) return {.parts = {resolve_ref(node, types)}};
    if (node.has("anyOf")) return {.parts = parts(node, "anyOf", types)};
    if (node.has("allOf")) {
      if (node.list("allOf").size() != 1) node.refuse("allOf", "it may hold only one schema");
      return {.parts = parts(node, "allOf", types)};
    }
    if (node.has("enum") || node.has("const")) return literals_for(node, types);
    const Types effective = (types & node.implied_types()) != 0 ? types & node.implied_types() : types;
    Rule choice;
    const auto add_alternative = [&](Rule rule) {
      choice.parts.push_back(add_rule(grammar_, std::move(rule)));
    };
    if ((effective & (kNull | kBoolean)) != 0)
      add_alternative(literal_rule({nullptr, true, false}, effective));
    if ((effective & kInteger) != 0) add_alternative(number_for(node, (effective & kFraction) == 0));
    if ((effective & kString) != 0)
      add_alternative(bounded_rule(node, Kind::kString, "minLength", "maxLength"));
    if ((effective & kArray) != 0) add_alternative(array_for(node));
    if ((effective & kObject) != 0) add_alternative(object_for(node));
    return choice;
  }

  static Rule literals_for(const SchemaNode& node, Types types) {
    const char* const keyword = node.has("const") ? "const" : "enum";
    const auto is_rounded = [](const Json& value) {
      return value.is_number_float() && std::abs(value.get<double>()) >= 0x1p63;
    };
    if (std::any_of(node[keyword].begin(), node[keyword].end(), is_rounded))
      node.refuse(keyword, "a number in it is past 64 bits");
    if (!node.has("const")) return literal_rule(node.list("enum"), types);
    const bool is_listed = !node.has("enum") || std::ranges::count(node.list("enum"), node["const"]) > 0;
    return literal_rule(Json(is_listed ? 1 : 0, node["const"]), types);
  }

  Rule number_for(const SchemaNode& node, bool is_integer) {
    const auto bound = [&](const char* keyword, double inwards, bool is_exclusive) {
      if (!node.has(keyword)) return -inwards;
      if (!node[keyword].is_number()) node.fail_keyword(keyword, "a number");
      const auto value = node[keyword].get<double>();
      // From 2^53 on, the double may lie on either side of a whole bound.
      return is_exclusive || std::abs(value) >= 0x1p53 ? std::nextafter(value, inwards) : value;
    };
    const auto [format_min, format_max] = node.range_of_format();
    grammar_.ranges.emplace_back(
        std::max({format_min, bound("minimum", INFINITY, false), bound("exclusiveMinimum", INFINITY, true)}),
        std::min(
            {format_max, bound("maximum", -INFINITY, false), bound("exclusiveMaximum", -INFINITY, true)}),
        is_integer);
    return {.kind = Kind::kNumber, .range = static_cast<int>(grammar_.ranges.size()) - 1};
  }

  static Rule bounded_rule(const SchemaNode& node, Kind kind, const char* min_keyword,
                           const char* max_keyword) {
    return {
        .kind = kind, .min_count = node.count(min_keyword, 0), .max_count = node.count(max_keyword, INT_MAX)};
  }

  Rule array_for(const SchemaNode& node) {
    if (node.has("items") && node["items"].is_array()) node.refuse("items", "a list belongs in prefixItems");
    Rule rule = bounded_rule(node, Kind::kArray, "minItems", "maxItems");
    rule.parts = parts(node, "prefixItems");
    rule.rest = part(node, "items");
    return rule;
  }

  Rule object_for(const SchemaNode& node) {
    std::set<std::string, std::less<>> required;
    for (const Json& name : node.list("required")) {
      if (!name.is_string()) node.fail_keyword("required", "a list of names");
      required.insert(name.get<std::string>());
    }
    std::vector<Property> properties;
    for (const auto& [name, schema] : node.object("properties").items()) {
      const RuleId value = rule_for(schema, fmt::format("{}/{:.60}", node.path_to("properties"), name));
      properties.push_back({name, value, required.erase(name) > 0});
    }
    const RuleId others = part(node, "additionalProperties");
    for (const std::string& name : required) properties.push_back({name, others, true});
    Rule rule = object_with(properties);
    rule.key_window = kMaxKeyWindow;
    if (!properties.empty() && node.has("propertyNames"))
      node.refuse("propertyNames", "it cannot stand beside properties or required");
    if (properties.empty() && (!node.has("properties") || node.has("additionalProperties"))) {
      rule.key = part(node, "propertyNames", kString);
      rule.rest = others;
    }
    return rule;
  }

  const Json& root_;
  const std::string& name_;
  Grammar& grammar_;
  const Json anything_ = true;
  std::map<std::pair<const Json*, Types>, RuleId> known_;
  std::deque<Task> pending_;
};

}  // namespace

RuleId add_rule(Grammar& grammar, Rule rule) {
  grammar.rules.push_back(std::move(rule));
  return static_cast<RuleId>(grammar.rules.size()) - 1;
}

Rule object_with(std::span<const Property> properties) {
  const auto count = static_cast<int>(properties.size());
  Rule rule = {.kind = Kind::kObject, .next_required = std::vector<int>(count + 1, count)};
  for (int index = count - 1; index >= 0; --index) {
    rule.literals.push_back({Json(properties[index].name).dump(), index});
    rule.next_required[index] = properties[index].is_required ? index : rule.next_required[index + 1];
  }
  for (const Property& property : properties) rule.parts.push_back(property.value);
  heap_sort(rule.literals);
  return rule;
}

RuleId read_schema(std::string_view text, const std::string& name, RootType values, Grammar& grammar) {
  if (text.size() > kMaxSchemaBytes) {
    fail(ErrorCode::kTooLarge, "{} is {} bytes long, past the limit of {}", name, with_commas(text.size()),
         with_commas(kMaxSchemaBytes));
  }
  check_json_limits(text, name, kMaxKeys);
  const Json root = Json::parse(text);
  return SchemaReader(root, name, grammar).read(values == RootType::kObjects ? kObject : kAllTypes);
}

}  // namespace kinglet::text::grammar
