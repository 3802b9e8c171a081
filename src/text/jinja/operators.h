// What Python's operators and jinja2's subscripts do to values.
#pragma once

#include <optional>

#include "text/jinja/heap.h"

namespace kinglet::text::jinja {

// arithmetic.cpp. `symbol` is one of + - * / // % ** ~. Overflowing 64 bits is an error.
Value calculate(Heap& heap, std::string_view symbol, const Value& left, const Value& right);
Value negate(const Value& value);

// comparison.cpp. `symbol` is one of == != < <= > >= in, or "not in".
bool compare(Heap& heap, std::string_view symbol, const Value& left, const Value& right);
bool equal(Heap& heap, const Value& left, const Value& right);
bool less(Heap& heap, const Value& left, const Value& right);
List sort_by(Heap& heap, List items, List keys, bool descending);  // stable

// access.cpp.
bool is_iterable(const Value& value);
List iterate(Heap& heap, const Value& value);
std::size_t length_of(Heap& heap, const Value& value);

// `value.name` prefers a method to a key, and `value[key]` a key to a method. A miss is undefined.
Value get_attribute(Heap& heap, const Value& value, Text name);
Value get_item(Heap& heap, const Value& value, const Value& key);
Value get_slice(Heap& heap, const Value& value, const Value& start, const Value& stop, const Value& step);

// For dicts and namespaces. Only a dict that is still being built may be stored to.
std::optional<Value> look_up(Heap& heap, const Value& mapping, const Value& key);
void store(Heap& heap, Value& mapping, const Value& key, const Value& value);
List pairs_of(Heap& heap, const Value& dict);

// How many items range(start, stop, step) has.
std::uint64_t range_size(std::int64_t start, std::int64_t stop, std::int64_t step);

}  // namespace kinglet::text::jinja
