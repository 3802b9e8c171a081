// Jinja's filters that iterate over a list, dict or string: map, select, sort, join and so on.
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/string_ops.h"
#include "text/jinja/unicode.h"

namespace kinglet::text::jinja {
namespace {

// `path` is none for the item itself, an index, or a string such as "function.name".
Value get_path(Heap& heap, Value item, const Value& path, const Value& fallback = {}) {
  heap.charge_steps();
  if (path.is(Kind::kNone)) return item;
  if (!path.is(Kind::kString)) return get_item(heap, item, path);
  heap.charge_scan(path.text.size);
  for (Text rest = path.text;;) {
    const std::size_t dot = rest.bytes().find('.');
    const Text part = dot == kNpos ? rest : rest.part(0, dot);
    const std::optional<std::int64_t> index = parse_integer(part.bytes(), 10);
    item = get_item(heap, item, index && *index >= 0 ? Value(*index) : part);
    if (item.is(Kind::kUndefined) && !fallback.is(Kind::kNone)) item = fallback;
    if (dot == kNpos) return item;
    rest = rest.from(dot + 1);
  }
}

List sort_keys_of(Heap& heap, List items, const Value& path, const Value& case_sensitive) {
  List keys;
  for (const Value item : items) {
    const Value key = get_path(heap, item, path);
    const bool folds = key.is(Kind::kString) && !case_sensitive.truthy();
    heap.push(keys, folds ? change_case(heap, key.text, Case::kLower) : key);
  }
  return keys;
}

// jinja2's `map` and `select` treat any falsy value, such as none, as an empty list.
List items_or_empty(Call& call) { return call.self.truthy() ? iterate(call.heap, call.self) : List(); }

// Runs the filter or test that argument `at` names on `item`, with the arguments after that one.
Value invoke_named(Call& call, std::size_t at, bool is_test, const Value& item) {
  const std::string_view name = call[at].as_text().bytes();
  const Builtin* builtin = is_test ? find_test(name) : find_filter(name);
  if (builtin == nullptr) refuse("the {} '{}' is not supported", is_test ? "test" : "filter", excerpt(name));
  call.heap.charge_steps(call.arguments.size() + call.keywords.list.size);
  Call inner{.heap = call.heap, .self = item, .keywords = call.keywords};
  for (std::size_t i = at + 1; i < call.arguments.size(); ++i) inner.arguments.push_back(call[i]);
  return invoke(*builtin, inner);
}

List map_attribute(Call& call) {
  Heap& heap = call.heap;
  const std::optional<Value> path = look_up(heap, call.keywords, heap.text("attribute"));
  if (!path) refuse("'map' needs a filter or an attribute");
  const Value fallback = look_up(heap, call.keywords, heap.text("default")).value_or(Value());
  List results;
  for (const Value item : items_or_empty(call)) heap.push(results, get_path(heap, item, *path, fallback));
  return results;
}

Value mapped(Call& call) {
  if (call.arguments.empty()) return {Kind::kGenerator, map_attribute(call)};
  List results;
  for (const Value item : items_or_empty(call)) call.heap.push(results, invoke_named(call, 0, false, item));
  return {Kind::kGenerator, results};
}

Value selected(Call& call, bool wanted, bool by_attribute) {
  if (by_attribute && call.arguments.empty()) refuse("'selectattr' and 'rejectattr' need an attribute");
  const std::size_t test = by_attribute ? 1 : 0;
  List kept;
  for (const Value item : items_or_empty(call)) {
    Value verdict = get_path(call.heap, item, by_attribute ? call[0] : Value());
    if (test < call.arguments.size()) verdict = invoke_named(call, test, true, verdict);
    if (verdict.truthy() == wanted) call.heap.push(kept, item);
  }
  return {Kind::kGenerator, kept};
}

Value joined(Call& call) {
  const Text separator = call.has(0) ? to_text(call.heap, call[0]) : Text();
  const List items = iterate(call.heap, call.self);
  TextBuilder out(call.heap);
  for (std::size_t i = 0; i < items.size; ++i) {
    if (i > 0) out.append(separator);
    out.append(to_text(call.heap, get_path(call.heap, items[i], call[1])));
  }
  return out.text();
}

Value item_at(Call& call, std::int64_t index) {
  const bool is_text = call.self.is(Kind::kString);
  return get_item(call.heap, is_text ? call.self : Value(Kind::kList, iterate(call.heap, call.self)),
                  Value(index));
}

Value min_or_max(Call& call, std::string_view better) {
  const List items = iterate(call.heap, call.self);
  if (items.size == 0) return Value::undefined();
  const List keys = sort_keys_of(call.heap, items, call[1], call[0]);
  std::size_t best = 0;
  for (std::size_t i = 1; i < items.size; ++i) {
    if (compare(call.heap, better, keys[i], keys[best])) best = i;
  }
  return items[best];
}

Value sorted(Call& call) {
  const List items = iterate(call.heap, call.self);
  return {Kind::kList,
          sort_by(call.heap, items, sort_keys_of(call.heap, items, call[2], call[1]), call[0].truthy())};
}

Value sorted_pairs(Call& call) {
  const List pairs = pairs_of(call.heap, call.self);
  const std::string_view by = call.has(1) ? call[1].as_text().bytes() : "key";
  if (by != "key" && by != "value") refuse("'dictsort' sorts by 'key' or 'value', not by '{}'", excerpt(by));
  const List keys =
      sort_keys_of(call.heap, by == "key" ? call.self.keys() : call.self.values(), Value(), call[0]);
  return {Kind::kList, sort_by(call.heap, pairs, keys, call[2].truthy())};
}

Value unique_items(Call& call) {
  const List items = iterate(call.heap, call.self);
  const List keys = sort_keys_of(call.heap, items, call[1], call[0]);
  Value seen(Kind::kList, {});
  List kept;
  for (std::size_t i = 0; i < items.size; ++i) {
    if (compare(call.heap, "in", keys[i], seen)) continue;
    call.heap.push(seen.list, keys[i]);
    call.heap.push(kept, items[i]);
  }
  return {Kind::kGenerator, kept};
}

Value reversed(Call& call) {
  if (call.self.is(Kind::kString)) return get_slice(call.heap, call.self, {}, {}, Value(std::int64_t{-1}));
  return {Kind::kGenerator, iterate(call.heap, call.self).reversed()};
}

Value summed(Call& call) {
  Value total = call.has(1) ? call[1] : Value(std::int64_t{0});
  for (const Value item : iterate(call.heap, call.self)) {
    total = calculate(call.heap, "+", total, get_path(call.heap, item, call[0]));
  }
  return total;
}

Value pairs(Call& call) {
  return {Kind::kGenerator, call.self.is(Kind::kUndefined) ? List() : pairs_of(call.heap, call.self)};
}

Value length(Call& call) { return Value(length_of(call.heap, call.self)); }

constexpr Builtin kListFilters[] = {
    {"count", "", length},
    {"dictsort", "case_sensitive? by? reverse?", sorted_pairs},
    {"first", "", [](Call& c) { return item_at(c, 0); }},
    {"items", "", pairs},
    {"join", "d? attribute?", joined},
    {"last", "", [](Call& c) { return item_at(c, -1); }},
    {"length", "", length},
    {"list", "", [](Call& c) { return Value(Kind::kList, iterate(c.heap, c.self)); }},
    {"map", "*", mapped},
    {"max", "case_sensitive? attribute?", [](Call& c) { return min_or_max(c, ">"); }},
    {"min", "case_sensitive? attribute?", [](Call& c) { return min_or_max(c, "<"); }},
    {"reject", "*", [](Call& c) { return selected(c, false, false); }},
    {"rejectattr", "*", [](Call& c) { return selected(c, false, true); }},
    {"reverse", "", reversed},
    {"select", "*", [](Call& c) { return selected(c, true, false); }},
    {"selectattr", "*", [](Call& c) { return selected(c, true, true); }},
    {"sort", "reverse? case_sensitive? attribute?", sorted},
    {"sum", "attribute? start?", summed},
    {"unique", "case_sensitive? attribute?", unique_items},
};

}  // namespace

const Builtin* find_list_filter(std::string_view name) { return find_in(kListFilters, name); }

}  // namespace kinglet::text::jinja
