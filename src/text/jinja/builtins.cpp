#include "text/jinja/builtins.h"

#include "base/split.h"

namespace kinglet::text::jinja {
namespace {

void bind_arguments(const Builtin& builtin, Call& call) {
  const std::size_t positional = call.arguments.size();
  const List names = call.keywords.keys();
  std::size_t index = 0;
  std::size_t named = 0;
  for (std::string_view rest = builtin.parameters; !rest.empty(); ++index) {
    std::string_view name = take_until(rest, ' ');
    if (index < positional) continue;
    const bool optional = name.ends_with('?');
    if (optional) name.remove_suffix(1);
    std::size_t at = 0;
    while (at < names.size && names[at].text.bytes() != name) ++at;
    if (at < names.size) {
      call.arguments.push_back(call.keywords.values()[at]);
      ++named;
    } else {
      if (!optional) refuse("'{}' needs the argument '{}'", builtin.name, name);
      call.arguments.emplace_back();
      call.omitted |= 1U << index;
    }
  }
  if (positional > index || named < names.size) {
    refuse("'{}' got an argument that it does not take; it takes ({})", builtin.name, builtin.parameters);
  }
}

}  // namespace

Value invoke(const Builtin& builtin, Call& call) {
  const Heap::DepthGuard level(call.heap);
  if (builtin.parameters != "*") bind_arguments(builtin, call);
  return builtin.run(call);
}

const Builtin* find_in(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

}  // namespace kinglet::text::jinja
