#include "text/grammar/schema_reader.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <set>

#include "base/error.h"
#include "base/json_value.h"
#include "base/strings.h"
#include "text/grammar/keywords.h"

namespace kinglet::text::grammar {
namespace {

using Kind = Rule::Kind;

constexpr int kMaxKeys = 2000;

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
  std::ranges::sort(rule.literals);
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
  std::ranges::sort(rule.literals);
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
