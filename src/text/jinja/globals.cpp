// Jinja's global functions: dict, namespace and range, and transformers' raise_exception and strftime_now.
#include <ctime>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

namespace kinglet::text::jinja {
namespace {

Value range(Call& call) {
  const std::int64_t start = call.has(1) ? call[0].as_integer() : 0;
  const std::int64_t step = call.integer_or(2, 1);
  const std::uint64_t size = range_size(start, call[call.has(1) ? 1 : 0].as_integer(), step);
  if (size > kMaxRange) fail(ErrorCode::kTooLarge, "a range has more than {} items", with_commas(kMaxRange));
  return {Kind::kList, {.start = start, .stride = step, .size = static_cast<std::size_t>(size)}};
}

Value make_mapping(Call& call, Kind kind) {
  if (call.arguments.size() > 1) refuse("'dict' and 'namespace' take at most one argument without a name");
  Value mapping = call.heap.sequence(kind);
  call.arguments.push_back(call.keywords);
  for (const Value& source : call.arguments) {
    for (const Value pair :
         source.is(Kind::kDict) ? pairs_of(call.heap, source) : iterate(call.heap, source)) {
      const List parts = iterate(call.heap, pair);
      if (parts.size != 2) refuse("expected a key and a value but got {} items", parts.size);
      store(call.heap, mapping, parts[0], parts[1]);
    }
  }
  return mapping;
}

Value raise_exception(Call& call) {
  constexpr std::size_t kMaxMessage = 500;
  refuse("{}", excerpt(to_text(call.heap, call[0]).bytes(), kMaxMessage));
}

Value strftime_now(Call& call) {
  constexpr std::size_t kMaxDate = 1024;
  const Text format = call[0].as_text();
  call.heap.charge_scan(kMaxDate + format.size);
  const std::tm local = call.heap.now().fields();
  std::string date(kMaxDate + 2, '\0');
  // The leading space tells an empty date from one that does not fit.
  date.resize(std::strftime(date.data(), date.size(), (" " + std::string(format.bytes())).c_str(), &local));
  if (date.empty()) fail(ErrorCode::kTooLarge, "a date is longer than {} bytes", with_commas(kMaxDate));
  const bool from_message =
      format.origins().find(static_cast<char>(Origin::kMessage)) != std::string_view::npos;
  return call.heap.text(date, from_message ? Origin::kMessage : Origin::kTemplate).from(1);
}

constexpr Builtin kGlobals[] = {
    {"dict", "*", [](Call& c) { return make_mapping(c, Kind::kDict); }},
    {"namespace", "*", [](Call& c) { return make_mapping(c, Kind::kNamespace); }},
    {"raise_exception", "message", raise_exception},
    {"range", "start stop? step?", range},
    {"strftime_now", "format", strftime_now},
};

}  // namespace

const Builtin* find_global(std::string_view name) { return find_in(kGlobals, name); }

}  // namespace kinglet::text::jinja
