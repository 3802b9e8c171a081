// Jinja's built-in filters, tests, methods and global functions. Each kind is a table in a file of its own.
#pragma once

#include <span>

#include "text/jinja/heap.h"

namespace kinglet::text::jinja {

struct Call {
  Heap& heap;
  Value self = {};  // what is filtered or tested, or whose method this is
  std::vector<Value> arguments = {};
  Value keywords = {Kind::kDict, {}};
  std::uint32_t omitted = 0;  // a bit for each optional parameter

  // Indexed by position in Builtin::parameters. An omitted argument is none.
  const Value& operator[](std::size_t index) const { return arguments[index]; }
  bool has(std::size_t index) const { return (omitted >> index & 1) == 0; }
  std::int64_t integer_or(std::size_t index, std::int64_t otherwise) const {
    return arguments[index].is(Kind::kNone) ? otherwise : arguments[index].as_integer();
  }
};

struct Builtin {
  std::string_view name;
  // Such as "old new count?", where "?" marks an optional one. "*" passes the arguments on unbound.
  std::string_view parameters;
  Value (*run)(Call& call);  // null for a mutating method, which the sandbox hides
};

// Binds the arguments to the parameters, and runs the builtin.
Value invoke(const Builtin& builtin, Call& call);

// Each returns null for an unknown name.
const Builtin* find_in(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_list_filter(std::string_view name);  // the part of find_filter that walks over items
const Builtin* find_test(std::string_view name);
const Builtin* find_method(Kind kind, std::string_view name);
const Builtin* find_global(std::string_view name);

}  // namespace kinglet::text::jinja
