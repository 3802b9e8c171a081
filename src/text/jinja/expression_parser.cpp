#include "text/jinja/expression_parser.h"

#include "text/jinja/builtins.h"
#include "text/jinja/string_ops.h"

namespace kinglet::text::jinja {

using Type = Lexeme::Type;

ExpressionParser::NestingGuard::NestingGuard(ExpressionParser& parser) : parser_(parser) {
  if (++parser.nesting_ > kMaxNesting) {
    fail(ErrorCode::kTooLarge, "chat template, line {}: blocks and brackets nest more than {} deep",
         parser.peek().line, kMaxNesting);
  }
}

const Lexeme& ExpressionParser::peek(std::size_t ahead) const {
  return next_ + ahead < lexemes_.size() ? lexemes_[next_ + ahead] : lexemes_.back();
}

const Lexeme& ExpressionParser::take() {
  const Lexeme& lexeme = peek();
  if (lexeme.type != Type::kEnd) ++next_;
  return lexeme;
}

bool ExpressionParser::at(std::string_view word, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.type == Type::kSymbol || lexeme.type == Type::kName) && lexeme.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) fail_expecting(fmt::format("'{}'", word));
}

std::string_view ExpressionParser::expect_name() {
  if (peek().type != Type::kName) fail_expecting("a name");
  return take().text;
}

void ExpressionParser::fail_expecting(std::string_view expected) const {
  const std::string found = peek().type == Type::kEnd ? "the end" : fmt::format("'{}'", excerpt(peek().text));
  fail_at_line(peek().line, fmt::format("expected {} but found {}", expected, found));
}

Node* ExpressionParser::make(Op op, std::string_view text, std::initializer_list<const Node*> children) {
  Node* node = &program_.nodes.emplace_front();
  node->op = op;
  node->line = lexemes_[next_ == 0 ? 0 : next_ - 1].line;
  node->value = Text();
  if (!text.empty()) {
    TextBuffer& buffer = program_.literals.emplace_front();
    buffer.bytes = text;
    buffer.origins.assign(text.size(), static_cast<char>(Origin::kTemplate));
    node->value = Text{&buffer, 0, text.size()};
  }
  for (const Node* child : children) add_child(node, child);
  return node;
}

void ExpressionParser::add_child(Node* parent, const Node* child) {
  parent->children.push_back(child);
  if (child != nullptr && child->height >= parent->height) parent->height = child->height + 1;
  if (parent->height > kMaxTreeHeight) {
    fail(ErrorCode::kTooLarge, "chat template, line {}: operators and blocks nest more than {} deep",
         peek().line, kMaxTreeHeight);
  }
}

const Node* ExpressionParser::make_constant(Value value) {
  Node* node = make(Op::kLiteral);
  node->value = value;
  return node;
}

Node* ExpressionParser::make_builtin(const Node* operand, bool is_test) {
  const std::string_view name = expect_name();
  Node* node = make(Op::kBuiltin, {}, {operand});
  node->builtin = is_test ? find_test(name) : find_filter(name);
  if (node->builtin == nullptr) {
    fail_at_line(node->line, fmt::format("the {} '{}' is not supported", is_test ? "test" : "filter", name));
  }
  return node;
}

const Node* ExpressionParser::parse_tuple(bool with_conditional) {
  const Node* first = with_conditional ? parse_expression() : parse_binary(kOr);
  if (!at(",")) return first;
  Node* tuple = make(Op::kTuple, {}, {first});
  while (accept(",") && !at(")") && !at("}}") && !at("%}")) {
    add_child(tuple, with_conditional ? parse_expression() : parse_binary(kOr));
  }
  return tuple;
}

const Node* ExpressionParser::parse_expression() {
  const NestingGuard nested(*this);
  const Node* node = parse_binary(kOr);
  while (accept("if")) {
    Node* conditional = make(Op::kConditional, {}, {node});
    add_child(conditional, parse_binary(kOr));
    add_child(conditional, accept("else") ? parse_expression() : nullptr);
    node = conditional;
  }
  return node;
}

ExpressionParser::Precedence ExpressionParser::next_precedence() const {
  static constexpr std::pair<std::string_view, Precedence> kOperators[] = {
      {"or", kOr},      {"and", kAnd},   {"==", kCompare}, {"!=", kCompare}, {"<", kCompare},
      {"<=", kCompare}, {">", kCompare}, {">=", kCompare}, {"in", kCompare}, {"+", kSum},
      {"-", kSum},      {"~", kConcat},  {"*", kProduct},  {"/", kProduct},  {"//", kProduct},
      {"%", kProduct},  {"**", kPower}};
  for (const auto& [symbol, precedence] : kOperators) {
    if (at(symbol)) return precedence;
  }
  return at("not") && at("in", 1) ? kCompare : kNoOperator;
}

const Node* ExpressionParser::parse_binary(int lowest) {
  const Node* left = nullptr;
  if (lowest <= kNot && accept("not")) {
    const NestingGuard nested(*this);
    left = make(Op::kNot, {}, {parse_binary(kNot)});
  } else {
    left = parse_filters_and_tests(parse_signed());
  }
  for (Precedence precedence = next_precedence(); precedence >= lowest; precedence = next_precedence()) {
    if (precedence == kCompare) {
      left = parse_comparison(left);
      continue;
    }
    const NestingGuard nested(*this);
    const Op logical = precedence == kOr ? Op::kOr : Op::kAnd;
    Node* node = make(precedence <= kAnd ? logical : Op::kArithmetic, take().text, {left});
    add_child(node, parse_binary(precedence + 1));
    left = node;
  }
  return left;
}

const Node* ExpressionParser::parse_comparison(const Node* first) {
  const NestingGuard nested(*this);
  Node* chain = make(Op::kComparison, {}, {first});
  while (next_precedence() == kCompare) {
    const bool negated = accept("not");
    const std::string_view symbol = take().text;
    add_child(chain, make(Op::kKeyword, negated ? "not in" : symbol, {parse_binary(kSum)}));
  }
  return chain;
}

const Node* ExpressionParser::parse_signed() {
  if (!at("-") && !at("+")) return parse_postfix(parse_primary());
  const NestingGuard nested(*this);
  Node* node = make(Op::kSign, take().text);
  add_child(node, parse_signed());
  return node;
}

const Node* ExpressionParser::parse_filters_and_tests(const Node* node) {
  while (at("|") || at("is")) node = take().text == "|" ? parse_filter(node) : parse_test(node);
  return node;
}

const Node* ExpressionParser::parse_filter(const Node* operand) {
  Node* filter = make_builtin(operand, false);
  return accept("(") ? parse_arguments(filter) : filter;
}

const Node* ExpressionParser::parse_test(const Node* operand) {
  const bool negated = accept("not");
  Node* test = make_builtin(operand, true);
  const bool starts_value = peek().type != Type::kSymbol || at("[") || at("{");
  if (accept("(")) {
    parse_arguments(test);
  } else if (starts_value && !at("else") && !at("or") && !at("and")) {
    add_child(test, parse_postfix(parse_primary()));
  }
  return negated ? make(Op::kNot, {}, {test}) : test;
}

const Node* ExpressionParser::parse_postfix(const Node* node) {
  while (true) {
    if (accept("[")) {
      node = parse_subscript(node);
    } else if (accept("(")) {
      node = parse_arguments(make(Op::kCall, {}, {node}));
    } else if (!accept(".")) {
      return node;
    } else if (peek().type == Type::kInteger) {
      node = make(Op::kItem, {}, {node, parse_number()});
    } else {
      node = make(Op::kAttribute, expect_name(), {node});
    }
  }
}

const Node* ExpressionParser::parse_subscript(const Node* object) {
  Node* node = make(Op::kItem, {}, {object});
  add_child(node, at(":") ? nullptr : parse_expression());
  if (at(":")) {
    node->op = Op::kSlice;
    for (int i = 0; i < 2; ++i)
      add_child(node, accept(":") && !at(":") && !at("]") ? parse_expression() : nullptr);
  }
  expect("]");
  return node;
}

const Node* ExpressionParser::parse_arguments(Node* call) {
  bool named = false;
  while (!at(")")) {
    if (at("*") || at("**")) fail_at_line(peek().line, "unpacking arguments with '*' is not supported");
    if (call->children.size() > kMaxArguments) {
      fail(ErrorCode::kTooLarge, "chat template, line {}: a call has more than {} arguments", peek().line,
           kMaxArguments);
    }
    if (at("=", 1)) {
      named = true;
      Node* keyword = make(Op::kKeyword, expect_name());
      take();
      add_child(keyword, parse_expression());
      add_child(call, keyword);
    } else {
      if (named) fail_expecting("a named argument");
      add_child(call, parse_expression());
    }
    if (!accept(",")) break;
  }
  expect(")");
  return call;
}

const Node* ExpressionParser::parse_primary() {
  const Type type = peek().type;
  if (type == Type::kName) return parse_name();
  if (type == Type::kString) return parse_strings();
  if (type == Type::kInteger || type == Type::kFloat) return parse_number();
  if (accept("[")) return parse_collection(Op::kList, "]");
  if (accept("{")) return parse_collection(Op::kDict, "}");
  if (!accept("(")) fail_expecting("a value");
  const Node* inside = at(")") ? make(Op::kTuple) : parse_tuple();
  expect(")");
  return inside;
}

const Node* ExpressionParser::parse_name() {
  const std::string_view name = take().text;
  if (name == "true" || name == "True") return make_constant(Value(true));
  if (name == "false" || name == "False") return make_constant(Value(false));
  if (name == "none" || name == "None") return make_constant(Value());
  if (name == "loop") {
    const bool looks_back = at("index", 1) || at("index0", 1) || at("first", 1) || at("previtem", 1);
    if (!at(".") || !looks_back) ++look_aheads_;
  }
  return make(Op::kName, name);
}

const Node* ExpressionParser::parse_number() {
  const Lexeme& lexeme = take();
  const std::string_view text = lexeme.text;
  if (lexeme.type == Type::kFloat) {
    if (const auto real = parse_float(text)) return make_constant(Value(*real));
  } else if (const auto whole =
                 text.starts_with("0x") ? parse_integer(text.substr(2), 16) : parse_integer(text, 10)) {
    return make_constant(Value(*whole));
  }
  fail_at_line(lexeme.line, fmt::format("the number {} is malformed or does not fit in 64 bits", text));
}

const Node* ExpressionParser::parse_strings() {
  std::string text;
  while (peek().type == Type::kString) text += take().text;
  return make(Op::kLiteral, text);
}

const Node* ExpressionParser::parse_collection(Op op, std::string_view closer) {
  Node* node = make(op);
  while (!at(closer)) {
    add_child(node, parse_expression());
    if (op == Op::kDict) {
      expect(":");
      add_child(node, parse_expression());
    }
    if (!accept(",")) break;
  }
  expect(closer);
  return node;
}

}  // namespace kinglet::text::jinja
