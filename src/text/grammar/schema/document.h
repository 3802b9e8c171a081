// A JSON schema's nodes, parsed on demand. The spellings of drafts 4 to 2020-12 and OpenAPI all give the same
// fields, and every keyword that combines schemas becomes a conjunction or a choice of conjunctions.
#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/json_value.h"
#include "text/grammar/pattern/syntax.h"
#include "text/grammar/schema/formats.h"

namespace kinglet::text::grammar {

using Types = unsigned;
constexpr Types kNull = 1;
constexpr Types kBoolean = 2;
constexpr Types kInteger = 4;
constexpr Types kFraction = 8;
constexpr Types kString = 16;
constexpr Types kArray = 32;
constexpr Types kObject = 64;
constexpr Types kAllTypes = 127;
constexpr Types kNumber = kInteger | kFraction;

Types type_of(const Json& value);
// The same text for values that JSON Schema calls equal, such as 1 and 1.0.
std::string canonical_text(const Json& value);

struct SchemaNode;

struct Term {
  const SchemaNode* node;
  bool is_negated = false;

  auto operator<=>(const Term&) const = default;
};

using Terms = std::vector<Term>;  // a value must fit all

// Inclusive.
template <class Number>
struct Interval {
  Number min;
  Number max;

  bool contains(Number value) const { return value >= min && value <= max; }
  bool overlaps(Interval other) const { return std::max(min, other.min) <= std::min(max, other.max); }
  void narrow(Interval other) { *this = {std::max(min, other.min), std::min(max, other.max)}; }
};

struct SchemaNode {
  bool has_own_keywords() const {
    return types != kAllTypes || constrained != 0 || values || !choices.empty();
  }

  const Json* json = nullptr;
  Types types = kAllTypes;
  Types constrained = 0;                             // the types that its other keywords apply to
  std::optional<std::vector<const Json*>> values{};  // of enum and const
  std::set<std::string> value_texts{};

  Terms all{};                                // $ref, allOf and not
  std::vector<std::vector<Terms>> choices{};  // anyOf, oneOf, if and dependencies

  Interval<double> range = {-INFINITY, INFINITY};
  double multiple_of = 0;
  const NumberFormat* number_format = nullptr;

  Interval<int> length = {0, INT_MAX};
  const Json* pattern = nullptr;
  const StringFormat* format = nullptr;

  Interval<int> item_count = {0, INT_MAX};
  std::vector<const Json*> first_items{};
  const Json* other_items = nullptr;
  bool has_unique_items = false;

  Interval<int> key_count = {0, INT_MAX};
  const Json* properties = nullptr;
  const Json* pattern_properties = nullptr;
  const Json* other_properties = nullptr;
  const Json* key_names = nullptr;
  std::vector<std::string> required{};
};

class SchemaDocument {
 public:
  SchemaDocument(const Json& root, StepBudget& budget);  // borrows both

  const Json& root() const { return root_; }
  StepBudget& budget() { return budget_; }

  // Fails on a malformed keyword, or on one that asserts what cannot be enforced.
  const SchemaNode& node(const Json& schema);
  // The schema {keyword: value}.
  const SchemaNode& made_node(const char* keyword, const Json& value);

  // These add the node's schemas for one part of a value.
  void add_item_terms(const SchemaNode& array, std::size_t index, Terms& terms);
  void add_property_terms(const SchemaNode& object, const std::string& key, Bound bound, Terms& terms);

  // `owner` has the pattern under `keyword`.
  const Automaton& automaton(const std::string& pattern, Bound bound, const Json& owner, const char* keyword);

  [[noreturn]] void refuse(const Json& schema, std::string_view keyword, std::string_view reason) const;
  [[noreturn]] void fail_keyword(const Json& schema, const char* keyword, std::string_view expected) const;
  std::string path_of(const Json& part) const;
  const Json& resolve_reference(const Json& schema) const;

 private:
  void index_resources(const Json& part, const Json& resource);

  const Json& root_;
  StepBudget& budget_;
  std::map<const Json*, SchemaNode> nodes_;
  std::vector<const Json*> parsing_;              // each applies the next to the same value
  std::map<const Json*, const Json*> resources_;  // for each $ref, the nearest schema with an $id
  std::map<std::pair<const Json*, std::string>, const Json*> anchors_;  // by resource and name
  std::map<std::string, Json> made_;
  std::map<std::pair<std::string, Bound>, Automaton> automata_;
};

}  // namespace kinglet::text::grammar
