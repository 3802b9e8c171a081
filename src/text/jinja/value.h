// Jinja's runtime values. Each is a small view into buffers that a Heap owns until the render ends, so
// copying and slicing are free, and neither cycles nor deep nesting can trouble a destructor. Strings record
// whether each byte came from the template or from a message.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace kinglet::text::jinja {

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorCode::kTemplate, format, std::forward<Args>(args)...);
}

enum class Origin : char { kTemplate, kMessage };

struct TextBuffer {
  std::string bytes;
  std::string origins;    // an Origin for each byte
  bool growable = false;  // false for literals, which threads share
};

struct Text {
  TextBuffer* buffer = nullptr;
  std::size_t start = 0;
  std::size_t size = 0;

  // These two views are valid until the next `concatenate`, which may move the buffer.
  std::string_view bytes() const { return {buffer ? buffer->bytes.data() + start : "", size}; }
  std::string_view origins() const { return {buffer ? buffer->origins.data() + start : "", size}; }

  Origin origin(std::size_t at) const { return static_cast<Origin>(origins()[at]); }
  Text part(std::size_t begin, std::size_t end) const { return {buffer, start + begin, end - begin}; }
  Text from(std::size_t begin) const { return part(begin, size); }
};

struct Value;

// Every `stride`th item of a buffer. Without a buffer it holds the positions themselves, as a range does.
struct List {
  std::vector<Value>* buffer = nullptr;
  std::int64_t start = 0;
  std::int64_t stride = 1;
  std::size_t size = 0;

  Value operator[](std::size_t index) const;
  List part(std::size_t first, std::size_t count, std::int64_t step = 1) const;
  List reversed() const { return size == 0 ? *this : part(size - 1, size, -1); }

  struct Iterator {
    const List* list;
    std::size_t index;

    Value operator*() const;
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
  };
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size}; }
};

struct Builtin;
struct Node;

struct Function {
  const Builtin* builtin;
  const std::vector<Value>* self;  // for a method, one item: the value that it was read from
};

struct Macro {
  const Node* definition;
  std::uint64_t scope;  // the serial number of the scope that defined it
};

enum class Kind : std::uint8_t {
  kUndefined,  // text: the name that was missing
  kNone,
  kBool,       // integer
  kInteger,    // integer
  kFloat,      // real, always finite
  kString,     // text
  kList,       // list
  kTuple,      // list
  kGenerator,  // list: the result of `map` or `select`, which is true even when empty
  kDict,       // list: key, value, key, value...
  kNamespace,  // list.buffer: as for a dict, and the only thing that a template can change
  kLoop,       // list and position
  kFunction,   // function
  kMacro,      // macro
};

struct Value {
  Kind kind = Kind::kNone;
  bool is_markup = false;  // a string that `safe` or `escape` made: `+` escapes what it is joined to
  std::uint32_t position = 0;
  union {
    std::int64_t integer;
    double real;
    Text text;
    List list;
    Function function;
    Macro macro;
  };

  Value() : integer(0) {}
  explicit Value(bool truth) : kind(Kind::kBool), integer(truth ? 1 : 0) {}
  explicit Value(std::int64_t number) : kind(Kind::kInteger), integer(number) {}
  explicit Value(std::size_t count) : Value(static_cast<std::int64_t>(count)) {}
  explicit Value(double number);
  explicit Value(Function callee) : kind(Kind::kFunction), function(callee) {}
  explicit Value(Macro callee) : kind(Kind::kMacro), macro(callee) {}
  Value(Text string) : kind(Kind::kString), text(string) {}
  Value(Kind of, List items) : kind(of), list(items) {}
  static Value undefined(Text name = {});

  bool is(Kind other) const { return kind == other; }
  bool is_integral() const { return is(Kind::kBool) || is(Kind::kInteger); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool is_list_or_tuple() const { return is(Kind::kList) || is(Kind::kTuple); }
  bool truthy() const;

  // Each fails for a value of another kind.
  Text as_text() const;
  std::int64_t as_integer() const;
  double as_real() const;

  // Of a dict or namespace.
  List keys() const;
  List values() const;

  // For error messages: "a string", "the undefined 'tools'".
  std::string describe() const;
};

inline Value List::Iterator::operator*() const { return (*list)[index]; }

// The start of `text` on one line, to quote in an error message.
std::string excerpt(std::string_view text, std::size_t limit = 60);

}  // namespace kinglet::text::jinja
