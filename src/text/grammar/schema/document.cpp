#include "text/grammar/schema/document.h"

#include "base/error.h"
#include "base/small_sort.h"
#include "base/strings.h"
#include "format/hub_file.h"
#include "text/grammar/pattern/pattern.h"
#include "text/grammar/schema/keywords.h"

namespace kinglet::text::grammar {
namespace {

constexpr std::size_t kMaxPathBytes = 200;
constexpr std::size_t kMaxAppliedDepth = 100;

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

std::optional<std::string> path_within(const Json& whole, const Json& part) {
  if (&whole == &part) return "";
  if (!whole.is_structured()) return {};
  for (const auto& entry : whole.items()) {
    if (const auto rest = path_within(entry.value(), part))
      return fmt::format("/{:.60}{}", entry.key(), *rest);
  }
  return {};
}

std::string text_field(const Json& schema, const char* keyword) {
  const Json& value = format::field(schema, keyword);
  return value.is_string() ? value.get<std::string>() : "";
}

std::string id_of(const Json& schema) { return text_field(schema, schema.contains("$id") ? "$id" : "id"); }

}  // namespace

Types type_of(const Json& value) {
  if (value.is_number()) return std::floor(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_string() ? kString : value.is_null() ? kNull : kBoolean;
}

std::string canonical_text(const Json& value) {
  if (value.is_number_float() && type_of(value) == kInteger)
    return fmt::format("{:.0f}", value.get<double>() + 0);
  if (!value.is_structured()) return value.dump();
  std::vector<std::string> parts;
  for (const auto& entry : value.items())
    parts.push_back(Json(entry.key()).dump() + canonical_text(entry.value()));
  heap_sort(parts);
  std::string text = value.is_array() ? "[" : "{";
  for (const std::string& part : parts) text += part;
  return text + ']';
}

SchemaDocument::SchemaDocument(const Json& root, StepBudget& budget) : root_(root), budget_(budget) {
  index_resources(root, root);
}

void SchemaDocument::index_resources(const Json& part, const Json& resource) {
  if (!part.is_structured()) return;
  const std::string id = id_of(part);
  const Json& own = id.empty() || id.starts_with('#') ? resource : part;
  if (id.starts_with('#')) anchors_[{&own, id}] = &part;
  if (part.contains("$anchor")) anchors_[{&own, '#' + text_field(part, "$anchor")}] = &part;
  if (part.contains("$ref")) resources_[&part] = &own;
  for (const Json& inner : part) index_resources(inner, own);
}

const Json& SchemaDocument::resolve_reference(const Json& schema) const {
  if (!schema["$ref"].is_string()) fail_keyword(schema, "$ref", "a string");
  const std::string reference = text_field(schema, "$ref");
  const std::string address = reference.substr(0, reference.find('#'));
  const std::string fragment = percent_decoded(std::string_view(reference).substr(address.size()));
  const std::string root_id = id_of(root_);
  if (!address.empty() && address != root_id.substr(0, root_id.find('#')))
    refuse(schema, "$ref", "only references within this schema, which start with #, are followed");
  // Up to draft 7, an $id beside a $ref is ignored, so the root is tried too.
  for (const Json* const resource : {address.empty() ? resources_.at(&schema) : &root_, &root_}) {
    if (const auto anchor = anchors_.find({resource, fragment}); anchor != anchors_.end())
      return *anchor->second;
    try {
      return resource->at(Json::json_pointer(fragment.empty() ? "" : fragment.substr(1)));
    } catch (const Json::exception&) {
      continue;
    }
  }
  fail_keyword(schema, "$ref", "the path to a part of this schema");
}

const SchemaNode& SchemaDocument::node(const Json& schema) {
  if (const auto known = nodes_.find(&schema); known != nodes_.end()) return known->second;
  if (std::ranges::count(parsing_, &schema) > 0)
    fail(ErrorCode::kInvalidArgument, "{} refers to itself, and so allows no value", path_of(schema));
  if (parsing_.size() == kMaxAppliedDepth)
    fail(ErrorCode::kTooLarge, "{} is more than {} references deep", path_of(schema), kMaxAppliedDepth);
  parsing_.push_back(&schema);
  SchemaNode parsed = read_keywords(schema, *this);
  parsing_.pop_back();
  return nodes_[&schema] = std::move(parsed);
}

const SchemaNode& SchemaDocument::made_node(const char* keyword, const Json& value) {
  Json& schema = made_[keyword + value.dump()];
  if (schema.is_null()) schema[keyword] = value;
  return node(schema);
}

void SchemaDocument::add_item_terms(const SchemaNode& array, std::size_t index, Terms& terms) {
  const Json* const schema = index < array.first_items.size() ? array.first_items[index] : array.other_items;
  if (schema != nullptr) terms.push_back({&node(*schema)});
}

// A key that only some dialects match with a pattern must fit both schemas for a lower bound, and neither for
// an upper one.
void SchemaDocument::add_property_terms(const SchemaNode& object, const std::string& key, Bound bound,
                                        Terms& terms) {
  bool is_other = object.properties == nullptr || !object.properties->contains(key);
  if (!is_other) terms.push_back({&node((*object.properties)[key])});
  budget_.spend(object.properties == nullptr ? 1 : object.properties->size() / 16 + 1);
  if (object.pattern_properties != nullptr) {
    for (const auto& entry : object.pattern_properties->items()) {
      const auto matches = [&](Bound own) {
        return automaton(entry.key(), own, *object.json, "patternProperties").matches(key);
      };
      if (matches(opposite(bound))) terms.push_back({&node(entry.value())});
      is_other = is_other && !matches(bound);
    }
  }
  if (is_other && object.other_properties != nullptr) terms.push_back({&node(*object.other_properties)});
}

const Automaton& SchemaDocument::automaton(const std::string& pattern, Bound bound, const Json& owner,
                                           const char* keyword) {
  budget_.spend(1);
  const auto [known, is_new] = automata_.try_emplace({pattern, bound});
  if (!is_new) return known->second;
  const Result<void> compiled = guarded([&] { known->second = compile_pattern(pattern, bound, budget_); });
  if (compiled) return known->second;
  if (compiled.error().code() == ErrorCode::kOutOfMemory) throw std::bad_alloc();
  fail(compiled.error().code(), "the keyword \"{}\" at {} is not supported: {}", keyword, path_of(owner),
       compiled.error().message());
}

std::string SchemaDocument::path_of(const Json& part) const {
  std::string path = '#' + path_within(root_, part).value_or("");
  if (path.size() <= kMaxPathBytes) return path;
  return "..." + path.substr(std::min(path.find('/', path.size() - kMaxPathBytes), path.size()));
}

void SchemaDocument::refuse(const Json& schema, std::string_view keyword, std::string_view reason) const {
  fail(ErrorCode::kUnsupported, "the keyword {} at {} is not supported: {}.", format::json_excerpt(keyword),
       path_of(schema), reason);
}

void SchemaDocument::fail_keyword(const Json& schema, const char* keyword, std::string_view expected) const {
  fail(ErrorCode::kInvalidArgument, "{}/{} must be {}, but is {}", path_of(schema), keyword, expected,
       format::json_excerpt(format::field(schema, keyword)));
}

}  // namespace kinglet::text::grammar
