#include "text/grammar/schema/keywords.h"

#include <strings.h>

#include "base/error.h"
#include "format/hub_file.h"
#include "text/grammar/number_range.h"

namespace kinglet::text::grammar {
namespace {

struct NamedTypes {
  const char* name;
  Types types;
};

constexpr NamedTypes kTypeNames[] = {{"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger},
                                     {"number", kNumber}, {"string", kString},   {"array", kArray},
                                     {"object", kObject}};
// Every keyword that is enforced, and the types that it applies to. 0: all.
constexpr NamedTypes kKeywords[] = {{"minimum", kNumber},
                                    {"maximum", kNumber},
                                    {"exclusiveMinimum", kNumber},
                                    {"exclusiveMaximum", kNumber},
                                    {"multipleOf", kNumber},
                                    {"minLength", kString},
                                    {"maxLength", kString},
                                    {"pattern", kString},
                                    {"items", kArray},
                                    {"prefixItems", kArray},
                                    {"additionalItems", 0},
                                    {"minItems", kArray},
                                    {"maxItems", kArray},
                                    {"uniqueItems", kArray},
                                    {"properties", kObject},
                                    {"patternProperties", kObject},
                                    {"required", kObject},
                                    {"additionalProperties", kObject},
                                    {"propertyNames", kObject},
                                    {"minProperties", kObject},
                                    {"maxProperties", kObject},
                                    {"dependencies", 0},
                                    {"dependentRequired", 0},
                                    {"dependentSchemas", 0},
                                    {"type", 0},
                                    {"enum", 0},
                                    {"const", 0},
                                    {"format", 0},
                                    {"$ref", 0},
                                    {"allOf", 0},
                                    {"anyOf", 0},
                                    {"oneOf", 0},
                                    {"not", 0},
                                    {"if", 0}};
constexpr std::string_view kUnenforcedKeywords[] = {
    "contains", "unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef", "divisibleBy",
    "extends",  "disallow"};
// APIs put a schema under these.
constexpr const char* kWrappers[] = {"schema",       "json_schema", "parameters",
                                     "input_schema", "inputSchema", "function"};

class KeywordReader {
 public:
  KeywordReader(const Json& schema, SchemaDocument& document) : schema_(schema), document_(document) {
    node_.json = &schema;
  }

  SchemaNode read() && {
    if (schema_.is_boolean()) {
      node_.types = schema_.get<bool>() ? kAllTypes : 0;
      return std::move(node_);
    }
    if (!schema_.is_object()) {
      fail(ErrorCode::kInvalidArgument, "{} must be a schema, which is an object, but is {}",
           document_.path_of(schema_), format::json_excerpt(schema_));
    }
    check_names();
    read_types();
    read_values();
    read_scalars();
    read_containers();
    read_combinations();
    return std::move(node_);
  }

 private:
  const Json* find(const char* keyword) const {
    const auto found = schema_.find(keyword);
    return found == schema_.end() ? nullptr : &*found;
  }

  const Json* find(const char* keyword, bool (Json::*is_valid)() const noexcept,
                   std::string_view expected) const {
    const Json* const value = find(keyword);
    if (value != nullptr && !(value->*is_valid)()) document_.fail_keyword(schema_, keyword, expected);
    return value;
  }

  const Json* object(const char* keyword) const { return find(keyword, &Json::is_object, "an object"); }

  std::vector<const Json*> list(const char* keyword) const {
    std::vector<const Json*> items;
    if (const Json* const found = find(keyword, &Json::is_array, "a list")) {
      for (const Json& item : *found) items.push_back(&item);
    }
    return items;
  }

  bool is_true(const char* keyword) const {
    const Json& value = format::field(schema_, keyword);
    return value.is_boolean() && value.get<bool>();
  }

  Interval<int> counts(const char* min_keyword, const char* max_keyword) const {
    const auto count = [&](const char* keyword, int otherwise) {
      const Json* const value = find(keyword);
      if (value == nullptr) return otherwise;
      if (type_of(*value) != kInteger || value->get<double>() < 0)
        document_.fail_keyword(schema_, keyword, "a whole number from 0");
      return static_cast<int>(std::min<double>(value->get<double>(), INT_MAX));
    };
    return {count(min_keyword, 0), count(max_keyword, INT_MAX)};
  }

  // An unknown keyword asserts nothing, unless it is clearly a mistake.
  void check_names() {
    bool asserts = false;
    for (const auto& entry : schema_.items()) {
      const std::string& name = entry.key();
      const bool is_trivial = name.starts_with("unevaluated") && is_true(name.c_str());
      if (std::ranges::count(kUnenforcedKeywords, name) > 0 && !is_trivial)
        document_.refuse(schema_, name, "remove it, and check it in the app");
      for (const NamedTypes& keyword : kKeywords) {
        if (strcasecmp(keyword.name, name.c_str()) != 0) continue;
        if (name != keyword.name)
          document_.refuse(schema_, name, fmt::format("it is spelled {}", keyword.name));
        node_.constrained |= keyword.types;
        asserts = true;
      }
    }
    for (const char* const wrapper : kWrappers) {
      const bool is_wrapper = !asserts || format::field(schema_, "type") == wrapper;
      if (&schema_ == &document_.root() && is_wrapper && format::field(schema_, wrapper).is_object())
        document_.refuse(schema_, wrapper, "give the schema alone, without what an API wraps it in");
    }
  }

  void read_types() {
    const Json* const names = find("type");
    if (names == nullptr) return;
    Types types = 0;
    for (const Json& name : *names) {  // a lone value is iterated as a list of one
      const auto* const found =
          std::ranges::find_if(kTypeNames, [&](const NamedTypes& type) { return name == type.name; });
      types |= found == std::end(kTypeNames) || names->is_object() ? ~Types{0} : found->types;
    }
    if (types == 0 || types > kAllTypes)
      document_.fail_keyword(schema_, "type",
                             "one or more of null, boolean, integer, number, string, array and object");
    node_.types = types | (is_true("nullable") ? kNull : 0);
  }

  void read_values() {
    const Json* const constant = find("const");
    if (constant == nullptr && find("enum") == nullptr) return;
    std::vector<const Json*>& values = node_.values.emplace();
    const std::string wanted = constant == nullptr ? "" : canonical_text(*constant);
    for (const Json* const value : find("enum") == nullptr ? std::vector{constant} : list("enum")) {
      if (value->is_number_float() && std::abs(value->get<double>()) >= 0x1p63)
        document_.refuse(schema_, constant == nullptr ? "enum" : "const", "a number in it is past 64 bits");
      std::string text = canonical_text(*value);
      if ((constant == nullptr || text == wanted) && node_.value_texts.insert(std::move(text)).second)
        values.push_back(value);
    }
  }

  // `inwards` is the infinity on the range's side. In draft 4, a flag makes the plain keyword exclusive.
  double limit(const char* plain, const char* exclusive, double inwards) const {
    const auto value_of = [&](const char* keyword, bool is_exclusive) {
      const Json* const value = find(keyword, &Json::is_number, "a number");
      if (value == nullptr) return -inwards;
      // From 2^53 on, the double may lie on either side of a whole bound.
      const auto number = value->get<double>();
      return is_exclusive || std::abs(number) >= 0x1p53 ? std::nextafter(number, inwards) : number;
    };
    if (find(plain) != nullptr && format::field(schema_, exclusive).is_boolean())
      return value_of(plain, is_true(exclusive));
    const auto [low, high] = std::minmax({value_of(plain, false), value_of(exclusive, true)});
    return inwards > 0 ? high : low;
  }

  void read_scalars() {
    node_.range = {limit("minimum", "exclusiveMinimum", INFINITY),
                   limit("maximum", "exclusiveMaximum", -INFINITY)};
    if (const Json* const step = find("multipleOf", &Json::is_number, "a number")) {
      node_.multiple_of = step->get<double>();
      if (node_.multiple_of <= 0) document_.fail_keyword(schema_, "multipleOf", "above 0");
      if (!decimal_of(node_.multiple_of))
        document_.refuse(schema_, "multipleOf", "it has more than 15 digits");
    }
    node_.length = counts("minLength", "maxLength");
    node_.pattern = find("pattern", &Json::is_string, "a string");
    const Json* const format = find("format", &Json::is_string, "a string");
    if (format == nullptr) return;
    node_.number_format = find_number_format(format->get<std::string>());
    node_.format = (node_.types & kString) == 0 ? nullptr : find_string_format(format->get<std::string>());
    if (node_.format != nullptr && node_.format->pattern == nullptr)
      document_.refuse(schema_, "format",
                       "that format is no regular language. Remove it, and check it in the app");
    node_.constrained |=
        (node_.number_format != nullptr ? kNumber : 0) | (node_.format != nullptr ? kString : 0);
  }

  void read_containers() {
    const bool is_old_tuple = format::field(schema_, "items").is_array();
    if (is_old_tuple && find("prefixItems") != nullptr)
      document_.fail_keyword(schema_, "items", "a schema, beside prefixItems");
    node_.item_count = counts("minItems", "maxItems");
    node_.first_items = list(is_old_tuple ? "items" : "prefixItems");
    node_.other_items = find(is_old_tuple ? "additionalItems" : "items");
    node_.has_unique_items =
        find("uniqueItems", &Json::is_boolean, "true or false") != nullptr && is_true("uniqueItems");

    node_.key_count = counts("minProperties", "maxProperties");
    node_.properties = object("properties");
    node_.pattern_properties = object("patternProperties");
    node_.other_properties = find("additionalProperties");
    node_.key_names = find("propertyNames");
    for (const Json* const name : list("required")) {
      if (!name->is_string()) document_.fail_keyword(schema_, "required", "a list of names");
      node_.required.push_back(name->get<std::string>());
    }
  }

  Term term(const Json& schema, bool is_negated = false) const {
    return {&document_.node(schema), is_negated};
  }
  Term requiring(const std::string& key) const {
    return {&document_.made_node("required", Json::array({key}))};
  }

  void read_combinations() {
    if (find("$ref") != nullptr) node_.all.push_back(term(document_.resolve_reference(schema_)));
    for (const Json* const part : list("allOf")) node_.all.push_back(term(*part));
    if (const Json* const unwanted = find("not")) node_.all.push_back(term(*unwanted, true));
    for (const char* const keyword : {"anyOf", "oneOf"}) {
      if (find(keyword) != nullptr) read_branches(list(keyword), keyword[0] == 'o');
    }
    if (const Json* const condition = find("if");
        condition != nullptr && (schema_.contains("then") || schema_.contains("else"))) {
      std::vector<Terms>& choice = node_.choices.emplace_back();
      for (const char* const keyword : {"then", "else"}) {
        choice.push_back({term(*condition, keyword[0] == 'e')});
        if (const Json* const branch = find(keyword)) choice.back().push_back(term(*branch));
      }
    }
    for (const char* const keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      if (const Json* const dependencies = object(keyword)) read_dependencies(*dependencies);
    }
  }

  void read_branches(const std::vector<const Json*>& branches, bool is_exclusive) {
    document_.budget().spend(is_exclusive ? branches.size() * branches.size() : 0);
    Terms all;
    for (const Json* const branch : branches) all.push_back(term(*branch));
    std::vector<Terms> choice;
    for (const Term& branch : all) {
      Terms& terms = choice.emplace_back(1, branch);
      add_discriminator(*branch.node, terms);
      for (const Term& other : is_exclusive ? std::span<const Term>(all) : std::span<const Term>()) {
        if (&other != &branch) terms.push_back({other.node, true});
      }
    }
    node_.choices.push_back(std::move(choice));
  }

  // OpenAPI's: a required property names the branch. Unless the branch lists that property's values, they are
  // those that the mapping gives its $ref, or else the last part of that.
  void add_discriminator(const SchemaNode& branch, Terms& terms) {
    const Json& discriminator = format::field(schema_, "discriminator");
    const Json& key = format::field(discriminator, "propertyName");
    if (!key.is_string()) return;
    terms.push_back(requiring(key.get<std::string>()));
    const Json& reference = format::field(*branch.json, "$ref");
    if (!reference.is_string() || lists_values(branch, key.get<std::string>())) return;
    const auto& path = reference.get_ref<const std::string&>();
    const std::string name = path.substr(path.rfind('/') + 1);
    Json properties;
    Json& values = properties[key.get<std::string>()]["enum"];
    for (const auto& entry : format::field(discriminator, "mapping").items()) {
      if (entry.value() == path.c_str() || entry.value() == name.c_str()) values.push_back(entry.key());
    }
    if (values.empty()) values.push_back(name);
    terms.push_back({&document_.made_node("properties", properties)});
  }

  bool lists_values(const SchemaNode& object, const std::string& key) const {
    document_.budget().spend(1);
    const Json* const own = object.properties != nullptr && object.properties->contains(key)
                                ? &(*object.properties)[key]
                                : nullptr;
    return (own != nullptr && (own->contains("const") || own->contains("enum") || own->contains("$ref"))) ||
           !object.choices.empty() ||
           std::ranges::any_of(object.all, [&](const Term& part) { return lists_values(*part.node, key); });
  }

  // Each key is either absent, or present with what depends on it.
  void read_dependencies(const Json& dependencies) {
    const Term is_object = {&document_.made_node("type", "object")};
    for (const auto& entry : dependencies.items()) {
      const Json& needs = entry.value();
      const Term present = requiring(entry.key());
      node_.choices.push_back(
          {{is_object, present,
            needs.is_array() ? Term{&document_.made_node("required", needs)} : term(needs)},
           {{present.node, true}},
           {{is_object.node, true}}});
    }
  }

  const Json& schema_;
  SchemaDocument& document_;
  SchemaNode node_;
};

}  // namespace

SchemaNode read_keywords(const Json& schema, SchemaDocument& document) {
  return KeywordReader(schema, document).read();
}

}  // namespace kinglet::text::grammar
