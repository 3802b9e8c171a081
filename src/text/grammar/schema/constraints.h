// What a conjunction of schemas demands of the values of one type.
//
// A negated schema, from `not`, `oneOf` or `if`, is met by violating one of its keywords. If the other
// demands do not ensure that already, one way is chosen, so some valid values may be left out.
#pragma once

#include "text/grammar/number_range.h"
#include "text/grammar/schema/validator.h"

namespace kinglet::text::grammar {

struct Member {
  std::string name;
  Terms terms{};
  bool is_required = false;
  bool is_forbidden = false;
};

class Constraints {
 public:
  // Takes the own keywords of the terms that are not negated. `own_type` is kInteger, kNumber or one of the
  // rest.
  Constraints(SchemaDocument& document, Validator& validator, Types own_type, const Terms& terms);

  // Ensures that no value fits `node`, or returns false.
  bool exclude(const SchemaNode& node) { return violates(node, false) || violates(node, true); }
  void restrict_text(const Automaton& automaton);

  Types type;
  std::vector<const SchemaNode*> nodes;
  Interval<int> count = {0, INT_MAX};  // of characters, items or keys

  Interval<double> range = {-INFINITY, INFINITY};
  std::optional<Decimal> step;

  std::optional<Automaton> text;

  std::vector<Terms> first_items;
  Terms other_items;
  const SchemaNode* unique = nullptr;  // the node with uniqueItems

  std::vector<Member> members;
  bool has_free_keys = false;  // only if there are no members
  Terms key_terms;

 private:
  void add_number(const SchemaNode& node);
  void add_items();
  void add_members();
  Member* find_member(const std::string& name);

  bool violates(const SchemaNode& node, bool may_narrow);
  bool violates_number(const SchemaNode& node, bool may_narrow);
  bool violates_string(const SchemaNode& node);
  bool violates_array(const SchemaNode& node, bool may_narrow);
  bool violates_object(const SchemaNode& node);
  bool narrow_object(const SchemaNode& node);
  bool violate_part(Terms& own, const Terms& unwanted);
  Terms property_terms(const SchemaNode& node, const std::string& name, Bound bound);

  SchemaDocument& document_;
  Validator& validator_;
};

// Whether every value of these types fits the node.
bool allows_all(const SchemaNode& node, Types types, StepBudget& budget);

}  // namespace kinglet::text::grammar
