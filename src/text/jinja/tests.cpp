// Jinja's built-in tests, the predicates after `is`: defined, string, odd and so on.
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/string_ops.h"

namespace kinglet::text::jinja {
namespace {

template <Kind kKind>
Value has_kind(Call& call) {
  return Value(call.self.is(kKind));
}

Value compared(Call& call, std::string_view symbol) {
  return Value(compare(call.heap, symbol, call.self, call[0]));
}

Value is_equal(Call& call) { return compared(call, "=="); }
Value is_unequal(Call& call) { return compared(call, "!="); }
Value is_less(Call& call) { return compared(call, "<"); }
Value is_at_most(Call& call) { return compared(call, "<="); }
Value is_greater(Call& call) { return compared(call, ">"); }
Value is_at_least(Call& call) { return compared(call, ">="); }

Value has_remainder(Call& call, const Value& divisor, std::int64_t remainder) {
  return Value(equal(call.heap, calculate(call.heap, "%", call.self, divisor), Value(remainder)));
}

Value is_callable(Call& call) {
  return Value(call.self.is(Kind::kFunction) || call.self.is(Kind::kMacro) || call.self.is(Kind::kUndefined));
}

constexpr Builtin kTests[] = {
    {"boolean", "", has_kind<Kind::kBool>},
    {"callable", "", is_callable},
    {"defined", "", [](Call& c) { return Value(!c.self.is(Kind::kUndefined)); }},
    {"divisibleby", "num", [](Call& c) { return has_remainder(c, c[0], 0); }},
    {"even", "", [](Call& c) { return has_remainder(c, Value(std::int64_t{2}), 0); }},
    {"false", "", [](Call& c) { return Value(c.self.is(Kind::kBool) && !c.self.truthy()); }},
    {"float", "", has_kind<Kind::kFloat>},
    {"in", "seq", [](Call& c) { return compared(c, "in"); }},
    {"integer", "", has_kind<Kind::kInteger>},
    {"iterable", "", [](Call& c) { return Value(is_iterable(c.self)); }},
    {"lower", "", [](Call& c) { return Value(has_only_case(c.heap, to_text(c.heap, c.self), false)); }},
    {"mapping", "", has_kind<Kind::kDict>},
    {"none", "", has_kind<Kind::kNone>},
    {"number", "", [](Call& c) { return Value(c.self.is_number()); }},
    {"odd", "", [](Call& c) { return has_remainder(c, Value(std::int64_t{2}), 1); }},
    {"sameas", "other", [](Call& c) { return Value(c.self.is(c[0].kind) && equal(c.heap, c.self, c[0])); }},
    {"sequence", "", [](Call& c) { return Value(is_iterable(c.self) && !c.self.is(Kind::kGenerator)); }},
    {"string", "", has_kind<Kind::kString>},
    {"true", "", [](Call& c) { return Value(c.self.is(Kind::kBool) && c.self.truthy()); }},
    {"undefined", "", has_kind<Kind::kUndefined>},
    {"upper", "", [](Call& c) { return Value(has_only_case(c.heap, to_text(c.heap, c.self), true)); }},

    {"==", "other", is_equal},
    {"eq", "other", is_equal},
    {"equalto", "other", is_equal},
    {"!=", "other", is_unequal},
    {"ne", "other", is_unequal},
    {"<", "other", is_less},
    {"lt", "other", is_less},
    {"lessthan", "other", is_less},
    {"<=", "other", is_at_most},
    {"le", "other", is_at_most},
    {">", "other", is_greater},
    {"gt", "other", is_greater},
    {"greaterthan", "other", is_greater},
    {">=", "other", is_at_least},
    {"ge", "other", is_at_least},
};

}  // namespace

const Builtin* find_test(std::string_view name) { return find_in(kTests, name); }

}  // namespace kinglet::text::jinja
