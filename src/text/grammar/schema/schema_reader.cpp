#include "text/grammar/schema/schema_reader.h"

#include <deque>

#include "base/error.h"
#include "base/small_sort.h"
#include "text/grammar/schema/constraints.h"

namespace kinglet::text::grammar {
namespace {

using Kind = Rule::Kind;

constexpr int kMaxKeys = 2000;
constexpr std::size_t kMaxChoices = 64;  // that apply to one value
constexpr std::size_t kRuleSteps = 40;   // what a rule takes of the budget, which so bounds the memory too

// Uses a work queue rather than recursion, since schemas may be recursive.
class SchemaReader {
 public:
  SchemaReader(const Json& root, Grammar& grammar)
      : document_(root, grammar.budget), validator_(document_), grammar_(grammar) {}

  RuleId read(Types types) {
    const RuleId root = rule_for({{&document_.node(document_.root())}}, types);
    for (; !pending_.empty(); pending_.pop_front()) {
      const auto& [value, id] = *pending_.front();
      Rule rule = choice_for(value);
      grammar_.rules[id] = std::move(rule);
    }
    return root;
  }

 private:
  struct Value {
    Terms terms;
    Types types;
    bool is_unique_item;

    auto operator<=>(const Value&) const = default;
  };

  // Adds a term and those that it implies, without any that say nothing of their own.
  void expand(Term term, Terms& terms) {
    grammar_.budget.spend(terms.size() / 16 + 1);
    if (std::ranges::count(terms, term) > 0) return;
    const SchemaNode& node = *term.node;
    if (!term.is_negated || node.has_own_keywords() || node.all.size() != 1) {
      if (term.is_negated || node.has_own_keywords()) terms.push_back(term);
      if (term.is_negated) return;
    }
    for (const Term& part : node.all) expand({part.node, part.is_negated != term.is_negated}, terms);
  }

  RuleId rule_for(const Terms& terms, Types types = kAllTypes, bool is_unique_item = false) {
    Value value = {{}, types, is_unique_item};
    for (const Term& term : terms) expand(term, value.terms);
    const auto [known, is_new] = known_.try_emplace(std::move(value));
    if (is_new) {
      known->second = add({});
      pending_.push_back(&*known);
    }
    return known->second;
  }

  RuleId add(Rule rule) {
    grammar_.budget.spend(kRuleSteps + rule.literals.size());
    return add_rule(grammar_, std::move(rule));
  }

  Rule choice_for(const Value& value) {
    Rule choice;
    unenforced_ = nullptr;
    add_alternatives(value, 0, choice.parts);
    if (choice.parts.empty() && unenforced_ != nullptr) {
      fail(ErrorCode::kUnsupported,
           "not, oneOf or if forbids what fits {}, which cannot be enforced here. Use anyOf, or give each "
           "branch a property with a const.",
           document_.path_of(*unenforced_->json));
    }
    return choice;
  }

  // Takes each branch of the terms' next choice, after the `taken` first ones.
  void add_alternatives(const Value& value, std::size_t taken, std::vector<RuleId>& parts) {
    if (const auto values = validator_.listed_values(value.terms))
      return add_literals(*values, value.types, parts);
    if (taken > kMaxChoices)
      fail(ErrorCode::kTooLarge, "one value has more than {} of anyOf, oneOf, if and dependencies",
           kMaxChoices);
    std::size_t skipped = 0;
    for (const auto& [node, is_negated] : value.terms) {
      skipped += is_negated ? 0 : node->choices.size();
      if (skipped <= taken) continue;
      for (const Terms& branch : node->choices[node->choices.size() - (skipped - taken)]) {
        Value narrowed = value;
        for (const Term& term : branch) expand(term, narrowed.terms);
        if (types_of(narrowed) != 0) add_alternatives(narrowed, taken + 1, parts);
        check_alternatives(parts.size());
      }
      return;
    }
    add_types(value, parts);
  }

  // Without "type", a value has the types that its other keywords imply: "properties" implies an object.
  Types types_of(const Value& value) {
    Types types = value.types;
    Types implied = 0;
    bool is_typed = false;
    for (const auto& [node, is_negated] : value.terms) {
      if (!is_negated) {
        types &= node->types;
        implied |= node->constrained;
        is_typed = is_typed || node->types != kAllTypes;
      }
      for (const Types type : {kNull, kBoolean, kNumber, kString, kArray, kObject})
        types &= is_negated && allows_all(*node, type, grammar_.budget) ? ~type : kAllTypes;
    }
    return is_typed || (types & implied) == 0 ? types : types & implied;
  }

  void add_literals(const std::vector<const Json*>& values, Types types, std::vector<RuleId>& parts) {
    Rule rule = {.kind = Kind::kLiterals};
    for (const Json* value : values) {
      if ((type_of(*value) & types) != 0)
        rule.literals.push_back({value->dump(), static_cast<int>(rule.literals.size())});
    }
    heap_sort(rule.literals);
    if (!rule.literals.empty()) parts.push_back(add(std::move(rule)));
  }

  void add_types(const Value& value, std::vector<RuleId>& parts) {
    const Types types = types_of(value);
    if ((types & (kNull | kBoolean)) != 0) {
      Terms terms = value.terms;
      terms.push_back({&document_.made_node("type", Json::array({"null", "boolean"}))});
      add_literals(*validator_.listed_values(terms), types, parts);
    }
    for (const Types type : {types & kNumber, kString, kArray, kObject}) {
      if ((types & type) == 0) continue;
      Constraints own(document_, validator_, type, value.terms);
      const auto kept = std::ranges::find_if(
          value.terms, [&](const Term& term) { return term.is_negated && !own.exclude(*term.node); });
      if (kept != value.terms.end()) {
        unenforced_ = kept->node;
      } else {
        parts.push_back(add(type == kString   ? string_for(own, value.is_unique_item)
                            : type == kArray  ? array_for(own)
                            : type == kObject ? object_for(own)
                                              : number_for(own)));
      }
    }
  }

  Rule number_for(const Constraints& own) {
    grammar_.ranges.emplace_back(own.range.min, own.range.max, own.type == kInteger, own.step);
    return {.kind = Kind::kNumber, .range = static_cast<int>(grammar_.ranges.size()) - 1};
  }

  // The automaton counts up to the minimum length, so that its distances tell what fits the maximum.
  Rule string_for(Constraints& own, bool is_unique_item) {
    Rule rule = {.kind = Kind::kString, .min_count = own.count.min, .max_count = own.count.max};
    if (!own.text && !is_unique_item) return rule;
    if (!own.text || own.count.min > 0)
      own.restrict_text(strings_of_length(own.count.min, INT_MAX, grammar_.budget));
    rule.automaton = add_automaton(grammar_, *own.text);
    return rule;
  }

  Rule array_for(const Constraints& own) {
    Rule rule = {.kind = Kind::kArray, .min_count = own.count.min, .max_count = own.count.max};
    rule.is_unique = own.unique != nullptr && own.count.max > 1;
    if (rule.is_unique) check_unique(own);
    for (const Terms& terms : own.first_items) rule.parts.push_back(rule_for(terms));
    rule.rest = rule_for(own.other_items, kAllTypes, rule.is_unique);
    return rule;
  }

  // The matcher tells items apart within one rule.
  void check_unique(const Constraints& own) {
    Terms terms;
    for (const Term& term : own.other_items) expand(term, terms);
    const Types types = validator_.types_of(terms);
    const bool is_one_rule =
        validator_.listed_values(terms) ||
        ((types == kString || types == kInteger) && std::ranges::all_of(terms, [](const Term& term) {
           return term.is_negated || term.node->choices.empty();
         }));
    if (!is_one_rule || !own.first_items.empty())
      document_.refuse(*own.unique->json, "uniqueItems",
                       "its items must all be strings, all be integers, or come from an enum");
    if (own.count.min > kMaxUniqueItems)
      document_.refuse(*own.unique->json, "minItems",
                       fmt::format("at most {} items can be unique", kMaxUniqueItems));
  }

  Rule object_for(const Constraints& own) {
    std::vector<Property> properties;
    bool is_possible = true;
    for (const Member& member : own.members) {
      if (!member.is_forbidden)
        properties.push_back({member.name, rule_for(member.terms), member.is_required});
      is_possible = is_possible && !(member.is_forbidden && member.is_required);
    }
    Rule rule = object_with(properties);
    rule.key_window = kMaxKeyWindow;
    rule.min_count =
        std::max(own.count.min, static_cast<int>(std::ranges::count_if(properties, &Property::is_required)));
    rule.max_count = is_possible ? own.count.max : -1;
    // Free keys may repeat, and listed ones that are far apart exclude each other.
    const int max_minimum =
        own.has_free_keys || properties.size() > kMaxKeyWindow ? 1 : static_cast<int>(own.members.size());
    for (const SchemaNode* node : own.nodes) {
      if (node->key_count.min >
          std::max<std::ptrdiff_t>(max_minimum, std::ranges::count_if(properties, &Property::is_required)))
        document_.refuse(
            *node->json, "minProperties",
            fmt::format("list or require that many properties, out of at most {}", kMaxKeyWindow));
    }
    if (own.has_free_keys) add_free_keys(own, 0, own.key_terms, {}, rule);
    return rule;
  }

  // For each node from `index` on, a key matches exactly one of its patternProperties, or none.
  void add_free_keys(const Constraints& own, std::size_t index, const Terms& key, const Terms& value,
                     Rule& rule) {
    if (index == own.nodes.size()) {
      rule.free_keys.push_back({rule_for(key, kString), rule_for(value)});
      return check_alternatives(rule.free_keys.size());
    }
    const SchemaNode& node = *own.nodes[index];
    std::vector<std::pair<const SchemaNode*, const Json*>> kinds;  // of keys, and their values' schema
    if (node.pattern_properties != nullptr) {
      for (const auto& entry : node.pattern_properties->items()) {
        document_.automaton(entry.key(), Bound::kLower, *node.json, "patternProperties");  // names its errors
        kinds.emplace_back(&document_.made_node("pattern", entry.key()), &entry.value());
      }
    }
    kinds.emplace_back(nullptr, node.other_properties);
    for (const auto& [pattern, schema] : kinds) {
      Terms own_key = key;
      Terms own_value = value;
      for (const auto& other : std::span(kinds).first(kinds.size() - 1))
        own_key.push_back({other.first, other.first != pattern});
      if (schema != nullptr) own_value.push_back({&document_.node(*schema)});
      if (validator_.types_of(own_value) != 0) add_free_keys(own, index + 1, own_key, own_value, rule);
    }
  }

  SchemaDocument document_;
  Validator validator_;
  Grammar& grammar_;
  std::map<Value, RuleId> known_;
  std::deque<const std::pair<const Value, RuleId>*> pending_;
  const SchemaNode* unenforced_ =
      nullptr;  // a negated schema for which an alternative of this value was left out
};

}  // namespace

void check_alternatives(std::size_t count) {
  if (count > kMaxAlternatives)
    fail(ErrorCode::kTooLarge, "one value has more than {} alternatives. List plain values in an enum.",
         kMaxAlternatives);
}

int add_automaton(Grammar& grammar, const Automaton& automaton) {
  grammar.automata.push_back(writable(automaton, grammar.budget));
  return static_cast<int>(grammar.automata.size()) - 1;
}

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
  return with_error_prefix(name, [&] {
    return SchemaReader(root, grammar).read(values == RootType::kObjects ? kObject : kAllTypes);
  });
}

}  // namespace kinglet::text::grammar
