#include "text/grammar/schema/constraints.h"

#include "text/grammar/pattern/pattern.h"

namespace kinglet::text::grammar {
namespace {

// Leaves `other` out of `own`, if what remains is one interval. `step` gives a number's neighbor.
template <class Number, class Step>
bool cut_out(Interval<Number>& own, Interval<Number> other, const Step& step) {
  if ((other.min > own.min) == (other.max < own.max)) return false;
  own = other.min > own.min ? Interval<Number>{own.min, step(other.min, -1)}
                            : Interval<Number>{step(other.max, 1), own.max};
  return true;
}

bool cut_out(Interval<int>& own, Interval<int> other) { return cut_out(own, other, std::plus()); }

}  // namespace

bool allows_all(const SchemaNode& node, Types types, StepBudget& budget) {
  budget.spend(1);
  return (node.types & types) == types && (node.constrained & types) == 0 && !node.values &&
         node.choices.empty() && std::ranges::all_of(node.all, [&](const Term& term) {
           return !term.is_negated && allows_all(*term.node, types, budget);
         });
}

Constraints::Constraints(SchemaDocument& document, Validator& validator, Types own_type, const Terms& terms)
    : type(own_type), document_(document), validator_(validator) {
  for (const auto& [node, is_negated] : terms) {
    if (is_negated || (node->constrained & type) == 0) continue;
    nodes.push_back(node);
    if ((type & kNumber) != 0) {
      add_number(*node);
      continue;
    }
    count.narrow(type == kString ? node->length : type == kArray ? node->item_count : node->key_count);
    if (type != kString) continue;
    if (node->pattern != nullptr)
      restrict_text(
          document.automaton(node->pattern->get<std::string>(), Bound::kLower, *node->json, "pattern"));
    if (node->format == nullptr) continue;
    restrict_text(document.automaton(node->format->pattern, Bound::kLower, *node->json, "format"));
    count.narrow({0, node->format->max_length});
  }
  if (type == kArray) add_items();
  if (type == kObject) add_members();
}

void Constraints::restrict_text(const Automaton& automaton) {
  document_.budget().spend(automaton.states.size());
  text = text ? intersection(*text, automaton, document_.budget()) : automaton;
}

void Constraints::add_number(const SchemaNode& node) {
  range.narrow(node.range);
  if (node.number_format != nullptr) range.narrow({node.number_format->min, node.number_format->max});
  if (node.multiple_of == 0) return;
  const Decimal own = *decimal_of(node.multiple_of);
  step = step ? common_multiple(*step, own) : own;
  if (!step) document_.refuse(*node.json, "multipleOf", "together with another, it has more than 15 digits");
}

void Constraints::add_items() {
  for (const SchemaNode* node : nodes) {
    first_items.resize(std::max(first_items.size(), node->first_items.size()));
    if (node->has_unique_items) unique = node;
  }
  for (const SchemaNode* node : nodes) {
    document_.budget().spend(first_items.size());
    for (std::size_t index = 0; index < first_items.size(); ++index)
      document_.add_item_terms(*node, index, first_items[index]);
    document_.add_item_terms(*node, SIZE_MAX, other_items);
  }
}

Member* Constraints::find_member(const std::string& name) {
  document_.budget().spend(members.size() / 16 + 1);
  const auto found = std::ranges::find(members, name, &Member::name);
  return found == members.end() ? nullptr : &*found;
}

void Constraints::add_members() {
  const auto member = [&](const std::string& name) -> Member& {
    Member* const known = find_member(name);
    return known != nullptr ? *known : members.emplace_back(Member{name});
  };
  bool has_list = false;
  for (const SchemaNode* node : nodes) {
    if (node->key_names != nullptr) key_terms.push_back({&document_.node(*node->key_names)});
    has_free_keys = has_free_keys || node->other_properties != nullptr || node->pattern_properties != nullptr;
    if (node->properties == nullptr) continue;
    has_list = true;
    for (const auto& entry : node->properties->items()) member(entry.key());
  }
  for (const SchemaNode* node : nodes) {
    for (const std::string& name : node->required) member(name).is_required = true;
  }
  has_free_keys = members.empty() && (has_free_keys || !has_list);
  for (Member& own : members) {
    for (const SchemaNode* node : nodes)
      document_.add_property_terms(*node, own.name, Bound::kLower, own.terms);
    own.is_forbidden = !validator_.fits(Json(own.name), key_terms);
  }
}

bool Constraints::violates(const SchemaNode& node, bool may_narrow) {
  document_.budget().spend(node.values ? node.values->size() + 1 : 1);
  const auto is_of_type = [&](const Json* value) { return (type_of(*value) & type) != 0; };
  if ((node.types & type) == 0 || (node.values && std::ranges::none_of(*node.values, is_of_type)))
    return true;
  if ((type & kNumber) != 0 && violates_number(node, may_narrow)) return true;
  if (type == kString && (!count.overlaps(node.length) || (may_narrow && violates_string(node)))) return true;
  if (type == kArray && violates_array(node, may_narrow)) return true;
  if (type == kObject && (may_narrow ? narrow_object(node) : violates_object(node))) return true;
  const auto violates_any = [&](const Terms& terms) {
    return std::ranges::any_of(terms, [&](const Term& term) {
      if (term.is_negated) return false;
      return violates(*term.node, false) || (may_narrow && violates(*term.node, true));
    });
  };
  return violates_any(node.all) || std::ranges::any_of(node.choices, [&](const std::vector<Terms>& choice) {
           return std::ranges::all_of(choice, violates_any);
         });
}

bool Constraints::violates_number(const SchemaNode& node, bool may_narrow) {
  const auto is_in_range = [&](const Json* value) {
    return value->is_number() && range.contains(value->get<double>());
  };
  if (!range.overlaps(node.range) || (node.values && std::ranges::none_of(*node.values, is_in_range)))
    return true;
  return may_narrow && cut_out(range, node.range, [](double value, int way) {
           return std::nextafter(value, way * double{INFINITY});
         });
}

// A format's pattern leaves out rare spellings, so it stands for the format only against another format.
bool Constraints::violates_string(const SchemaNode& node) {
  StepBudget& budget = document_.budget();
  const bool compares_formats = node.format != nullptr && std::ranges::any_of(nodes, &SchemaNode::format);
  if (!node.values && node.pattern == nullptr && !compares_formats) return cut_out(count, node.length);
  std::vector<std::string> texts;
  for (const Json* value : node.values.value_or(std::vector<const Json*>())) {
    if (value->is_string()) texts.push_back(value->get<std::string>());
  }
  restrict_text(complement(
      node.values ? compile_texts(texts, true, budget)
      : node.pattern != nullptr
          ? document_.automaton(node.pattern->get<std::string>(), Bound::kUpper, *node.json, "pattern")
          : document_.automaton(node.format->pattern, Bound::kLower, *node.json, "format")));
  return true;
}

// Makes a part of the value miss one of the `unwanted` schemas, unless it plainly fits them all.
bool Constraints::violate_part(Terms& own, const Terms& unwanted) {
  if (validator_.are_disjoint(own, unwanted)) return true;
  const Types types = validator_.types_of(own);
  for (const Term& term : unwanted) {
    Terms with_it = own;
    with_it.push_back({term.node, true});
    const auto values = validator_.listed_values(with_it);
    const auto is_same = [&](const Term& other) {
      return !other.is_negated && canonical_text(*other.node->json) == canonical_text(*term.node->json);
    };
    if (values ? values->empty()
               : allows_all(*term.node, types, document_.budget()) || std::ranges::any_of(own, is_same))
      continue;
    own = std::move(with_it);
    return true;
  }
  return false;
}

bool Constraints::violates_array(const SchemaNode& node, bool may_narrow) {
  if (!count.overlaps(node.item_count)) return true;
  for (std::size_t index = 0; index <= first_items.size() && std::cmp_less(index, count.max); ++index) {
    Terms unwanted;
    document_.add_item_terms(node, index, unwanted);
    Terms own = index < first_items.size() ? first_items[index] : other_items;
    const bool is_disjoint = validator_.are_disjoint(own, unwanted);
    if (is_disjoint && std::cmp_less(index, std::max(count.min, node.item_count.min))) return true;
    if (!may_narrow || !violate_part(own, unwanted)) continue;
    count.narrow({static_cast<int>(index) + 1, INT_MAX});
    if (is_disjoint) return true;
    first_items.resize(std::max(first_items.size(), index + 1));
    first_items[index] = std::move(own);
    return true;
  }
  return may_narrow && cut_out(count, node.item_count);
}

Terms Constraints::property_terms(const SchemaNode& node, const std::string& name, Bound bound) {
  Terms terms;
  document_.add_property_terms(node, name, bound, terms);
  return terms;
}

bool Constraints::violates_object(const SchemaNode& node) {
  const auto is_disjoint = [&](const Member& own) {
    return validator_.are_disjoint(own.terms, property_terms(node, own.name, Bound::kUpper));
  };
  for (const std::string& name : node.required) {
    const Member* const own = find_member(name);
    if (own == nullptr ? !has_free_keys : own->is_forbidden || is_disjoint(*own)) return true;
  }
  const auto required = static_cast<int>(std::ranges::count_if(members, &Member::is_required));
  return required > node.key_count.max || count.max < node.key_count.min ||
         std::ranges::any_of(members, [&](const Member& own) { return own.is_required && is_disjoint(own); });
}

// From the way that leaves the most: another value or none, no such key, and then a key that must be there.
bool Constraints::narrow_object(const SchemaNode& node) {
  const auto violate = [&](Member& own) {
    return violate_part(own.terms, property_terms(node, own.name, Bound::kUpper));
  };
  const auto is_needed = [&](const Member& own) {
    return own.is_required || std::ranges::count(node.required, own.name) > 0;
  };
  for (Member& own : members) {
    if (is_needed(own) && validator_.listed_values(property_terms(node, own.name, Bound::kUpper)) &&
        violate(own))
      return true;
  }
  for (const std::string& name : node.required) {
    Member* const own = find_member(name);
    if (own == nullptr) key_terms.push_back({&document_.made_node("const", name), true});
    if (own != nullptr && own->is_required) continue;
    if (own != nullptr) own->is_forbidden = true;
    return true;
  }
  for (const bool is_required : {true, false}) {
    for (Member& own : members) {
      if (own.is_required == is_required && !own.is_forbidden && violate(own)) return own.is_required = true;
    }
  }
  return false;
}

}  // namespace kinglet::text::grammar
