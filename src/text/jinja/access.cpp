// Attribute access, subscripts, slices and iteration on Jinja values. Declared in operators.h.
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/string_ops.h"
#include "text/jinja/unicode.h"

namespace kinglet::text::jinja {
namespace {

std::size_t index_of_key(Heap& heap, const Value& mapping, const Value& key) {
  const List keys = mapping.keys();
  for (std::size_t i = 0; i < keys.size; ++i) {
    if (equal(heap, keys[i], key)) return i;
  }
  return kNpos;
}

std::optional<Value> loop_attribute(const Value& loop, std::string_view name) {
  const std::size_t index = loop.position;
  const std::size_t left = loop.list.size - index;
  if (name == "index0") return Value(index);
  if (name == "index") return Value(index + 1);
  if (name == "first") return Value(index == 0);
  if (name == "last") return Value(left == 1);
  if (name == "length") return Value(loop.list.size);
  if (name == "revindex") return Value(left);
  if (name == "revindex0") return Value(left - 1);
  if (name == "previtem" && index > 0) return loop.list[index - 1];
  if (name == "nextitem" && left > 1) return loop.list[index + 1];
  if (name == "depth") return Value(std::int64_t{1});
  if (name == "depth0") return Value(std::int64_t{0});
  return std::nullopt;
}

Value get_element(Heap& heap, const Value& value, std::int64_t index) {
  if (value.is(Kind::kString)) {
    const std::size_t at = offset_of(heap, value.text, index);
    if (at >= value.text.size) return Value::undefined();
    return value.text.part(at, at + character_at(value.text.bytes(), at).size);
  }
  const auto size = static_cast<std::int64_t>(value.list.size);
  if (index < -size || index >= size) return Value::undefined();
  return value.list[static_cast<std::size_t>(index < 0 ? index + size : index)];
}

struct Selection {
  std::size_t first;
  std::size_t count;
};

Selection select(std::size_t length, const Value& start, const Value& stop, std::int64_t step) {
  const auto size = static_cast<std::int64_t>(length);
  const std::int64_t lowest = step < 0 ? -1 : 0;
  const std::int64_t highest = size + lowest;
  const auto resolve = [&](const Value& bound, std::int64_t otherwise) {
    if (bound.is(Kind::kNone)) return otherwise;
    const std::int64_t index = bound.as_integer() < 0 ? bound.integer + size : bound.integer;
    if (index < lowest) return lowest;
    return index > highest ? highest : index;
  };
  const std::int64_t first = resolve(start, step < 0 ? highest : lowest);
  const std::uint64_t count = range_size(first, resolve(stop, step < 0 ? lowest : highest), step);
  return {count == 0 ? 0 : static_cast<std::size_t>(first), static_cast<std::size_t>(count)};
}

// Walks only as far as the bounds, so that text[:10] of a long text is cheap.
Text substring(Heap& heap, Text text, const Value& start, const Value& stop) {
  const auto resolve = [&](const Value& bound, std::size_t otherwise) {
    if (bound.is(Kind::kNone)) return otherwise;
    const std::size_t at = offset_of(heap, text, bound.as_integer());
    if (at != kNpos) return at;
    return bound.integer < 0 ? 0 : text.size;
  };
  const std::size_t begin = resolve(start, 0);
  const std::size_t end = resolve(stop, text.size);
  return text.part(begin, end < begin ? begin : end);
}

Text strided_substring(Heap& heap, Text text, Selection selection, std::int64_t step) {
  TextBuilder out(heap);
  std::size_t at = offset_of(heap, text, static_cast<std::int64_t>(selection.first));
  for (std::size_t i = 0; i < selection.count; ++i) {
    if (i > 0)
      at = step > 0 ? at + offset_of(heap, text.from(at), step) : offset_of(heap, text.part(0, at), step);
    out.append(text.part(at, at + character_at(text.bytes(), at).size));
  }
  return out.text();
}

}  // namespace

std::uint64_t range_size(std::int64_t start, std::int64_t stop, std::int64_t step) {
  if (step == 0) refuse("a step cannot be zero");
  if (step > 0 ? start >= stop : start <= stop) return 0;
  const std::uint64_t span = static_cast<std::uint64_t>(stop) - static_cast<std::uint64_t>(start);
  const auto stride = static_cast<std::uint64_t>(step);
  return step > 0 ? (span - 1) / stride + 1 : (0 - span - 1) / (0 - stride) + 1;
}

bool is_iterable(const Value& value) {
  return value.is_list_or_tuple() || value.is(Kind::kGenerator) || value.is(Kind::kDict) ||
         value.is(Kind::kString) || value.is(Kind::kUndefined);
}

List iterate(Heap& heap, const Value& value) {
  if (!is_iterable(value)) refuse("cannot iterate over {}", value.describe());
  if (value.is(Kind::kUndefined)) return {};
  if (value.is(Kind::kString)) return split_characters(heap, value.text);
  return value.is(Kind::kDict) ? value.keys() : value.list;
}

std::size_t length_of(Heap& heap, const Value& value) {
  if (value.is(Kind::kString)) return count_characters(heap, value.text);
  if (!is_iterable(value) || value.is(Kind::kGenerator)) refuse("{} has no length", value.describe());
  return iterate(heap, value).size;
}

std::optional<Value> look_up(Heap& heap, const Value& mapping, const Value& key) {
  const std::size_t index = index_of_key(heap, mapping, key);
  if (index == kNpos) return std::nullopt;
  return mapping.values()[index];
}

void store(Heap& heap, Value& mapping, const Value& key, const Value& value) {
  if (key.is(Kind::kList) || key.is(Kind::kDict)) refuse("{} cannot be a key", key.describe());
  std::vector<Value>& entries = *mapping.list.buffer;
  if (const std::size_t index = index_of_key(heap, mapping, key); index != kNpos) {
    entries[2 * index + 1] = value;
    return;
  }
  mapping.list.size = entries.size();  // another copy of a namespace may have grown it
  heap.push(mapping.list, key);
  heap.push(mapping.list, value);
}

List pairs_of(Heap& heap, const Value& dict) {
  if (!dict.is(Kind::kDict)) refuse("expected a dict but got {}", dict.describe());
  List pairs;
  for (std::size_t i = 0; i < dict.list.size; i += 2) heap.push(pairs, {Kind::kTuple, dict.list.part(i, 2)});
  return pairs;
}

Value get_attribute(Heap& heap, const Value& value, Text name) {
  if (value.is(Kind::kUndefined)) refuse("cannot read '{}' of {}", excerpt(name.bytes()), value.describe());
  if (const Builtin* method = find_method(value.kind, name.bytes())) {
    if (method->run == nullptr) return Value::undefined(name);
    return Value(Function{method, heap.sequence(Kind::kTuple, {value}).list.buffer});
  }
  std::optional<Value> found;
  if (value.is(Kind::kDict) || value.is(Kind::kNamespace)) found = look_up(heap, value, name);
  if (value.is(Kind::kLoop)) found = loop_attribute(value, name.bytes());
  return found.value_or(Value::undefined(name));
}

Value get_item(Heap& heap, const Value& value, const Value& key) {
  if (value.is(Kind::kDict)) {
    if (const std::optional<Value> found = look_up(heap, value, key)) return *found;
  }
  if (key.is(Kind::kString)) return get_attribute(heap, value, key.text);
  if (value.is(Kind::kUndefined)) refuse("cannot index {}", value.describe());
  if (key.is_integral() && (value.is(Kind::kString) || value.is_list_or_tuple())) {
    return get_element(heap, value, key.integer);
  }
  return Value::undefined();
}

Value get_slice(Heap& heap, const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is(Kind::kString) && !value.is_list_or_tuple()) refuse("cannot slice {}", value.describe());
  const std::int64_t stride = step.is(Kind::kNone) ? 1 : step.as_integer();
  if (value.is(Kind::kString) && stride == 1) return substring(heap, value.text, start, stop);
  const Selection selection = select(length_of(heap, value), start, stop, stride);
  if (value.is(Kind::kString)) return strided_substring(heap, value.text, selection, stride);
  return {value.kind, value.list.part(selection.first, selection.count, stride)};
}

}  // namespace kinglet::text::jinja
