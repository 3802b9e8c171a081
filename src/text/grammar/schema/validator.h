// Checks given values against schemas: the members of an enum, and the keys that an object lists.
#pragma once

#include "text/grammar/schema/document.h"

namespace kinglet::text::grammar {

class Validator {
 public:
  explicit Validator(SchemaDocument& document) : document_(document) {}

  // Whether the value surely fits (a lower bound), or else whether it may.
  bool fits(const Json& value, std::span<const Term> terms, Bound bound = Bound::kLower);
  // The values that surely fit, if the terms list all that may.
  std::optional<std::vector<const Json*>> listed_values(const Terms& terms, Bound bound = Bound::kLower);
  // The types that may fit.
  Types types_of(const Terms& terms);
  // True only if no value fits both.
  bool are_disjoint(Terms terms, const Terms& others);

 private:
  bool fits(const Json& value, const SchemaNode& node, Bound bound);
  bool fits_string(const std::string& text, const SchemaNode& node, Bound bound);
  bool fits_array(const Json& items, const SchemaNode& node, Bound bound);
  bool fits_object(const Json& object, const SchemaNode& node, Bound bound);
  bool add_candidates(const Terms& terms, std::vector<const Json*>& values);

  SchemaDocument& document_;
  int depth_ = 0;
};

}  // namespace kinglet::text::grammar
