// Equality, ordering, `in` and sorting for Jinja values, with Python's semantics. Declared in operators.h.
#include <algorithm>
#include <set>

#include "text/jinja/operators.h"
#include "text/jinja/string_ops.h"

namespace kinglet::text::jinja {
namespace {

// The first index at which the lists differ or one of them ends.
std::size_t shared_prefix(Heap& heap, const List& left, const List& right) {
  std::size_t i = 0;
  while (i < left.size && i < right.size && equal(heap, left[i], right[i])) ++i;
  return i;
}

bool equal_dicts(Heap& heap, const Value& left, const Value& right) {
  if (left.list.size != right.list.size) return false;
  for (std::size_t i = 0; i < left.list.size; i += 2) {
    const std::optional<Value> other = look_up(heap, right, left.list[i]);
    if (!other || !equal(heap, left.list[i + 1], *other)) return false;
  }
  return true;
}

bool contains(Heap& heap, const Value& container, const Value& item) {
  if (container.is(Kind::kString)) return find(heap, container.text.bytes(), item.as_text().bytes()) != kNpos;
  for (const Value candidate : iterate(heap, container)) {
    if (equal(heap, candidate, item)) return true;
  }
  return false;
}

}  // namespace

bool equal(Heap& heap, const Value& left, const Value& right) {
  const Heap::DepthGuard level(heap);
  if (left.is_integral() && right.is_integral()) return left.integer == right.integer;
  if (left.is_number() && right.is_number()) return left.as_real() == right.as_real();
  if (left.kind != right.kind) return false;
  switch (left.kind) {
    case Kind::kString:
      if (left.text.size == right.text.size) heap.charge_scan(left.text.size);
      return left.text.bytes() == right.text.bytes();
    case Kind::kList:
    case Kind::kTuple:
      return left.list.size == right.list.size &&
             shared_prefix(heap, left.list, right.list) == left.list.size;
    case Kind::kDict:
      return equal_dicts(heap, left, right);
    case Kind::kGenerator:
    case Kind::kNamespace:
    case Kind::kLoop:
      return left.list.buffer == right.list.buffer;
    case Kind::kFunction:
      return left.function.builtin == right.function.builtin && left.function.self == right.function.self;
    case Kind::kMacro:
      return left.macro.definition == right.macro.definition;
    default:
      return true;
  }
}

bool less(Heap& heap, const Value& left, const Value& right) {
  const Heap::DepthGuard level(heap);
  if (left.is_integral() && right.is_integral()) return left.integer < right.integer;
  if (left.is_number() && right.is_number()) return left.as_real() < right.as_real();
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    heap.charge_scan(std::min(left.text.size, right.text.size));
    return left.text.bytes() < right.text.bytes();  // UTF-8 sorts as its code points do
  }
  if (left.kind != right.kind || !left.is_list_or_tuple()) {
    refuse("cannot order {} and {}", left.describe(), right.describe());
  }
  const std::size_t i = shared_prefix(heap, left.list, right.list);
  if (i == left.list.size || i == right.list.size) return left.list.size < right.list.size;
  return less(heap, left.list[i], right.list[i]);
}

bool compare(Heap& heap, std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return equal(heap, left, right);
  if (symbol == "!=") return !equal(heap, left, right);
  if (symbol == "<") return less(heap, left, right);
  if (symbol == ">") return less(heap, right, left);
  if (symbol == "<=") return !less(heap, right, left);
  if (symbol == ">=") return !less(heap, left, right);
  return contains(heap, right, left) == (symbol == "in");
}

List sort_by(Heap& heap, List items, List keys, bool descending) {
  const auto before = [&](std::size_t a, std::size_t b) {
    return less(heap, keys[descending ? b : a], keys[descending ? a : b]);
  };
  // A multiset is stable, as Python's sort is, and NaN cannot take it out of bounds as it can std::sort.
  std::multiset<std::size_t, decltype(before)> order(before);
  for (std::size_t i = 0; i < items.size; ++i) order.insert(i);
  List sorted;
  for (const std::size_t i : order) heap.push(sorted, items[i]);
  return sorted;
}

}  // namespace kinglet::text::jinja
