// The syntax tree of a Jinja template, and the parser's entry point.
#pragma once

#include <forward_list>

#include "text/jinja/value.h"

namespace kinglet::text::jinja {

constexpr int kMaxNesting = 100;     // of blocks and brackets, which the parser recurses into
constexpr int kMaxTreeHeight = 300;  // counts each link of a chain of operators or filters too
constexpr std::size_t kMaxArguments = 255;

// Each comment lists the node's children. Those in brackets may be null.
enum class Op : std::uint8_t {
  kLiteral,
  kName,
  kList,         // item...
  kTuple,        // item...
  kDict,         // key, value, key, value...
  kAttribute,    // object
  kItem,         // object, key
  kSlice,        // object, [start], [stop], [step]
  kCall,         // callee, argument...
  kBuiltin,      // operand, argument...: a filter or a test
  kKeyword,      // [value]: a named argument, or a macro's parameter and its default
  kNot,          // operand
  kSign,         // operand
  kArithmetic,   // left, right
  kComparison,   // operand, then a kKeyword for each symbol and the operand after it
  kAnd,          // left, right
  kOr,           // left, right
  kConditional,  // value, condition, [otherwise]
  kCapture,      // body: what it writes in a scope of its own, as a string

  kBody,   // statement...
  kPrint,  // value
  kIf,     // [condition], body, [condition], body...
  kFor,    // target, items, [condition], body, [else]
  kSet,    // target, value
  kMacro,  // body, parameter...
  kBreak,
  kContinue,
};

struct Node {
  Op op = Op::kLiteral;
  bool looks_ahead = false;  // a kFor whose body needs to know the later items, as loop.last does
  int line = 0;
  int height = 1;
  Value value;  // the literal, name or symbol
  const Builtin* builtin = nullptr;
  std::vector<const Node*> children;

  std::string_view name() const { return value.text.bytes(); }
  const Node& operator[](std::size_t index) const { return *children[index]; }
};

// Moving it keeps its pointers valid.
struct Program {
  const Node* root = nullptr;
  std::forward_list<Node> nodes;
  std::forward_list<TextBuffer> literals;
};

// Fails with the line, for bad syntax and for a tag, filter or test that is not supported.
Program parse(std::string_view source);

}  // namespace kinglet::text::jinja
