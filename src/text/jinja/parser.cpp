// The Jinja parser: recursive descent for statements, and precedence climbing for expressions. Implements
// parse() of syntax.h.
#include "text/jinja/builtins.h"
#include "text/jinja/lexer.h"
#include "text/jinja/string_ops.h"
#include "text/jinja/syntax.h"

namespace kinglet::text::jinja {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view source) : lexemes_(lex(source)) {}

  Program run() {
    program_.root = parse_body({});
    return std::move(program_);
  }

 private:
  using Type = Lexeme::Type;
  enum Precedence : std::uint8_t { kNoOperator, kOr, kAnd, kNot, kCompare, kSum, kConcat, kProduct, kPower };

  // Counts one level of recursion for its lifetime.
  class NestingGuard {
   public:
    explicit NestingGuard(Parser& parser) : parser_(parser) {
      if (++parser.nesting_ > kMaxNesting) {
        fail(ErrorCode::kTooLarge, "chat template, line {}: blocks and brackets nest more than {} deep",
             parser.peek().line, kMaxNesting);
      }
    }
    NestingGuard(const NestingGuard&) = delete;
    NestingGuard& operator=(const NestingGuard&) = delete;
    ~NestingGuard() { --parser_.nesting_; }

   private:
    Parser& parser_;
  };

  const Lexeme& peek(std::size_t ahead = 0) const {
    return next_ + ahead < lexemes_.size() ? lexemes_[next_ + ahead] : lexemes_.back();
  }

  const Lexeme& take() {
    const Lexeme& lexeme = peek();
    if (lexeme.type != Type::kEnd) ++next_;
    return lexeme;
  }

  // at(), accept() and expect() match a symbol or a name.
  bool at(std::string_view word, std::size_t ahead = 0) const {
    const Lexeme& lexeme = peek(ahead);
    return (lexeme.type == Type::kSymbol || lexeme.type == Type::kName) && lexeme.text == word;
  }

  bool accept(std::string_view word) {
    if (!at(word)) return false;
    take();
    return true;
  }

  void expect(std::string_view word) {
    if (!accept(word)) fail_expecting(fmt::format("'{}'", word));
  }

  std::string_view expect_name() {
    if (peek().type != Type::kName) fail_expecting("a name");
    return take().text;
  }

  [[noreturn]] void fail_expecting(std::string_view expected) const {
    const std::string found =
        peek().type == Type::kEnd ? "the end" : fmt::format("'{}'", excerpt(peek().text));
    fail_at_line(peek().line, fmt::format("expected {} but found {}", expected, found));
  }

  Node* make(Op op, std::string_view text = {}, std::initializer_list<const Node*> children = {}) {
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

  void add_child(Node* parent, const Node* child) {
    parent->children.push_back(child);
    if (child != nullptr && child->height >= parent->height) parent->height = child->height + 1;
    if (parent->height > kMaxTreeHeight) {
      fail(ErrorCode::kTooLarge, "chat template, line {}: operators and blocks nest more than {} deep",
           peek().line, kMaxTreeHeight);
    }
  }

  const Node* make_constant(Value value) {
    Node* node = make(Op::kLiteral);
    node->value = value;
    return node;
  }

  Node* make_builtin(const Node* operand, bool is_test) {
    const std::string_view name = expect_name();
    Node* node = make(Op::kBuiltin, {}, {operand});
    node->builtin = is_test ? find_test(name) : find_filter(name);
    if (node->builtin == nullptr) {
      fail_at_line(node->line,
                   fmt::format("the {} '{}' is not supported", is_test ? "test" : "filter", name));
    }
    return node;
  }

  // Where `if` has a meaning of its own, as in a for loop's header, `with_conditional` is false.
  const Node* parse_tuple(bool with_conditional = true) {
    const Node* first = with_conditional ? parse_expression() : parse_binary(kOr);
    if (!at(",")) return first;
    Node* tuple = make(Op::kTuple, {}, {first});
    while (accept(",") && !at(")") && !at("}}") && !at("%}")) {
      add_child(tuple, with_conditional ? parse_expression() : parse_binary(kOr));
    }
    return tuple;
  }

  const Node* parse_expression() {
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

  Precedence next_precedence() const {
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

  const Node* parse_binary(int lowest) {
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

  const Node* parse_comparison(const Node* first) {
    const NestingGuard nested(*this);
    Node* chain = make(Op::kComparison, {}, {first});
    while (next_precedence() == kCompare) {
      const bool negated = accept("not");
      const std::string_view symbol = take().text;
      add_child(chain, make(Op::kKeyword, negated ? "not in" : symbol, {parse_binary(kSum)}));
    }
    return chain;
  }

  const Node* parse_signed() {
    if (!at("-") && !at("+")) return parse_postfix(parse_primary());
    const NestingGuard nested(*this);
    Node* node = make(Op::kSign, take().text);
    add_child(node, parse_signed());
    return node;
  }

  const Node* parse_filters_and_tests(const Node* node) {
    while (at("|") || at("is")) node = take().text == "|" ? parse_filter(node) : parse_test(node);
    return node;
  }

  const Node* parse_filter(const Node* operand) {
    Node* filter = make_builtin(operand, false);
    return accept("(") ? parse_arguments(filter) : filter;
  }

  const Node* parse_test(const Node* operand) {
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

  const Node* parse_postfix(const Node* node) {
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

  const Node* parse_subscript(const Node* object) {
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

  const Node* parse_arguments(Node* call) {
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

  const Node* parse_primary() {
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

  const Node* parse_name() {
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

  const Node* parse_number() {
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

  const Node* parse_strings() {
    std::string text;
    while (peek().type == Type::kString) text += take().text;
    return make(Op::kLiteral, text);
  }

  const Node* parse_collection(Op op, std::string_view closer) {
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

  // Stops at the name of a tag that is one of `closers`, or at the end if there are none.
  const Node* parse_body(std::initializer_list<std::string_view> closers) {
    const NestingGuard nested(*this);
    Node* body = make(Op::kBody);
    while (peek().type != Type::kEnd) {
      if (accept("{{")) {
        add_child(body, make(Op::kPrint, {}, {parse_tuple()}));
        expect("}}");
      } else if (accept("{%")) {
        for (const std::string_view closer : closers) {
          if (at(closer)) return body;
        }
        add_child(body, parse_statement(closers));
        expect("%}");
      } else {
        add_child(body, make(Op::kPrint, {}, {make(Op::kLiteral, take().text)}));
      }
    }
    if (closers.size() > 0) fail_expecting(fmt::format("'{}'", *closers.begin()));
    return body;
  }

  // The rest of the opening tag, then the body.
  const Node* parse_block(std::initializer_list<std::string_view> closers) {
    accept(":");
    expect("%}");
    return parse_body(closers);
  }

  // Parses a block that `break` and `continue` cannot leave, up to and including its closing name.
  const Node* parse_isolated_block(std::string_view closer) {
    const int outer_loops = std::exchange(loops_, 0);
    const Node* body = parse_block({closer});
    loops_ = outer_loops;
    take();
    return body;
  }

  const Node* parse_statement(std::initializer_list<std::string_view> closers) {
    if (accept("if")) return parse_if();
    if (accept("for")) return parse_for();
    if (accept("set")) return parse_set();
    if (accept("macro")) return parse_macro();
    if (accept("filter")) return make(Op::kPrint, {}, {parse_capture("endfilter", true)});
    if (accept("generation")) return make(Op::kPrint, {}, {parse_capture("endgeneration", false)});
    if (loops_ > 0 && accept("break")) return make(Op::kBreak);
    if (loops_ > 0 && accept("continue")) return make(Op::kContinue);
    fail_on_tag(closers);
  }

  [[noreturn]] void fail_on_tag(std::initializer_list<std::string_view> closers) {
    const int line = peek().line;
    if (peek().text.starts_with("end") || at("else") || at("elif")) {
      if (closers.size() > 0) fail_expecting(fmt::format("'{}'", *closers.begin()));
      fail_at_line(line, fmt::format("'{}' belongs to no open block", excerpt(peek().text)));
    }
    if (at("break") || at("continue")) {
      fail_at_line(line, fmt::format("'{}' is not directly inside a loop", peek().text));
    }
    fail_at_line(line, fmt::format("the tag '{}' is not supported", expect_name()));
  }

  const Node* parse_if() {
    Node* node = make(Op::kIf);
    do {
      add_child(node, parse_tuple(false));
      add_child(node, parse_block({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (accept("else")) {
      add_child(node, nullptr);
      add_child(node, parse_block({"endif"}));
    }
    take();
    return node;
  }

  const Node* parse_for() {
    Node* node = make(Op::kFor);
    add_child(node, parse_targets());
    expect("in");
    add_child(node, parse_tuple(false));
    add_child(node, accept("if") ? parse_expression() : nullptr);
    if (at("recursive")) fail_at_line(peek().line, "a 'recursive' loop is not supported");
    const int outer_look_aheads = std::exchange(look_aheads_, 0);
    ++loops_;
    add_child(node, parse_block({"endfor", "else"}));
    --loops_;
    node->looks_ahead = std::exchange(look_aheads_, outer_look_aheads) > 0;
    add_child(node, accept("else") ? parse_block({"endfor"}) : nullptr);
    take();
    return node;
  }

  const Node* parse_targets() {
    const NestingGuard nested(*this);
    const Node* first = parse_target();
    if (!at(",")) return first;
    Node* tuple = make(Op::kTuple, {}, {first});
    while (accept(",") && !at(")")) add_child(tuple, parse_target());
    return tuple;
  }

  const Node* parse_target() {
    if (accept("(")) {
      const Node* inside = parse_targets();
      expect(")");
      return inside;
    }
    const Node* name = make(Op::kName, expect_name());
    return accept(".") ? make(Op::kAttribute, expect_name(), {name}) : name;
  }

  const Node* parse_set() {
    Node* node = make(Op::kSet);
    add_child(node, parse_targets());
    add_child(node, accept("=") ? parse_tuple() : parse_capture("endset", accept("|")));
    return node;
  }

  // The filters come first in the source, but apply to the body.
  const Node* parse_capture(std::string_view closer, bool filtered) {
    Node* capture = make(Op::kCapture);
    const Node* value = capture;
    for (; filtered; filtered = accept("|")) value = parse_filter(value);
    add_child(capture, parse_isolated_block(closer));
    return value;
  }

  const Node* parse_macro() {
    Node* node = make(Op::kMacro, expect_name(), {nullptr});
    expect("(");
    while (!at(")")) {
      Node* parameter = make(Op::kKeyword, expect_name());
      add_child(parameter, accept("=") ? parse_expression() : nullptr);
      add_child(node, parameter);
      if (!accept(",")) break;
    }
    expect(")");
    node->children[0] = parse_isolated_block("endmacro");
    return node;
  }

  std::vector<Lexeme> lexemes_;
  std::size_t next_ = 0;
  Program program_;
  int nesting_ = 0;
  int loops_ = 0;
  int look_aheads_ = 0;  // how often `loop` has been used in a way that may need its later items
};

}  // namespace

Program parse(std::string_view source) { return Parser(source).run(); }

}  // namespace kinglet::text::jinja
