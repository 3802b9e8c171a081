#include "text/grammar/schema/validator.h"

#include "base/error.h"
#include "text/grammar/number_range.h"

namespace kinglet::text::grammar {
namespace {

constexpr int kMaxValidationDepth = 256;

bool is_multiple(double value, double step) {
  const std::optional<Decimal> decimal = decimal_of(std::abs(value));
  return decimal && decimal->digits % step_of(*decimal_of(step), decimal->decimals) == 0;
}

}  // namespace

bool Validator::fits(const Json& value, std::span<const Term> terms, Bound bound) {
  if (++depth_ > kMaxValidationDepth)
    fail(ErrorCode::kTooLarge, "checking a listed value goes more than {} schemas deep", kMaxValidationDepth);
  const bool fits_all = std::ranges::all_of(terms, [&](const Term& term) {
    return fits(value, *term.node, term.is_negated ? opposite(bound) : bound) != term.is_negated;
  });
  --depth_;
  return fits_all;
}

bool Validator::fits(const Json& value, const SchemaNode& node, Bound bound) {
  document_.budget().spend(1);
  if ((type_of(value) & node.types) == 0) return false;
  if (node.values) {
    const std::string text = canonical_text(value);
    document_.budget().spend(text.size() / 8);
    if (!node.value_texts.contains(text)) return false;
  }
  if (value.is_number()) {
    const auto number = value.get<double>();
    if (!node.range.contains(number) || (node.multiple_of > 0 && !is_multiple(number, node.multiple_of)))
      return false;
    if (const NumberFormat* const format = node.number_format;
        format != nullptr && bound == Bound::kLower && (number < format->min || number > format->max))
      return false;
  }
  if ((value.is_string() && !fits_string(value.get_ref<const std::string&>(), node, bound)) ||
      (value.is_array() && !fits_array(value, node, bound)) ||
      (value.is_object() && !fits_object(value, node, bound)))
    return false;
  return fits(value, node.all, bound) &&
         std::ranges::all_of(node.choices, [&](const std::vector<Terms>& choice) {
           return std::ranges::any_of(choice,
                                      [&](const Terms& branch) { return fits(value, branch, bound); });
         });
}

bool Validator::fits_string(const std::string& text, const SchemaNode& node, Bound bound) {
  if ((node.constrained & kString) == 0) return true;
  document_.budget().spend(text.size());
  const auto length =
      static_cast<int>(std::ranges::count_if(text, [](unsigned char byte) { return byte / 64 != 2; }));
  if (node.pattern != nullptr &&
      !document_.automaton(node.pattern->get<std::string>(), bound, *node.json, "pattern").matches(text))
    return false;
  if (node.format != nullptr && bound == Bound::kLower &&
      (length > node.format->max_length ||
       !document_.automaton(node.format->pattern, bound, *node.json, "format").matches(text)))
    return false;
  return node.length.contains(length);
}

bool Validator::fits_array(const Json& items, const SchemaNode& node, Bound bound) {
  std::set<std::string> seen;
  for (std::size_t index = 0; index < items.size() && (node.constrained & kArray) != 0; ++index) {
    Terms terms;
    document_.budget().spend(1);
    document_.add_item_terms(node, index, terms);
    if (!fits(items[index], terms, bound) ||
        (node.has_unique_items && !seen.insert(canonical_text(items[index])).second))
      return false;
  }
  return node.item_count.contains(static_cast<int>(items.size()));
}

bool Validator::fits_object(const Json& object, const SchemaNode& node, Bound bound) {
  if ((node.constrained & kObject) == 0) return true;
  for (const auto& entry : object.items()) {
    Terms terms;
    document_.add_property_terms(node, entry.key(), bound, terms);
    if (!fits(entry.value(), terms, bound)) return false;
    if (node.key_names != nullptr &&
        !fits(Json(entry.key()), Terms{{&document_.node(*node.key_names)}}, bound))
      return false;
  }
  return node.key_count.contains(static_cast<int>(object.size())) &&
         std::ranges::all_of(node.required, [&](const std::string& key) { return object.contains(key); });
}

// Adds a superset of the values that fit, or nothing and returns false if they are not listed.
bool Validator::add_candidates(const Terms& terms, std::vector<const Json*>& values) {
  static const Json kConstants[] = {Json(nullptr), Json(true), Json(false)};
  const std::size_t before = values.size();
  for (const auto& [node, is_negated] : terms) {
    if (is_negated) continue;
    document_.budget().spend(node->values ? node->values->size() + 1 : 1);
    if (node->values) {
      values.insert(values.end(), node->values->begin(), node->values->end());
      return true;
    }
    if ((node->types & ~(kNull | kBoolean)) == 0) {
      for (const Json& constant : kConstants) values.push_back(&constant);
      return true;
    }
    if (add_candidates(node->all, values)) return true;
    for (const std::vector<Terms>& choice : node->choices) {
      if (std::ranges::all_of(choice, [&](const Terms& branch) { return add_candidates(branch, values); }))
        return true;
      values.resize(before);
    }
  }
  return false;
}

std::optional<std::vector<const Json*>> Validator::listed_values(const Terms& terms, Bound bound) {
  std::vector<const Json*> values;
  if (!add_candidates(terms, values)) return {};
  std::set<std::string> seen;
  std::erase_if(values, [&](const Json* value) {
    return !seen.insert(canonical_text(*value)).second || !fits(*value, terms, bound);
  });
  return values;
}

Types Validator::types_of(const Terms& terms) {
  Types types = kAllTypes;
  for (const auto& [node, is_negated] : terms) {
    if (is_negated) continue;
    document_.budget().spend(1);
    types &= node->types & types_of(node->all);
    for (const std::vector<Terms>& choice : node->choices) {
      Types any = 0;
      for (const Terms& branch : choice) any |= types_of(branch);
      types &= any;
    }
  }
  return types;
}

bool Validator::are_disjoint(Terms terms, const Terms& others) {
  terms.insert(terms.end(), others.begin(), others.end());
  const auto values = listed_values(terms, Bound::kUpper);
  return values ? values->empty() : types_of(terms) == 0;
}

}  // namespace kinglet::text::grammar
