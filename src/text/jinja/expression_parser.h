// The precedence-climbing parser for Jinja expressions. parser.cpp adds the statements.
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace kinglet::text::jinja {

class ExpressionParser {
 protected:
  explicit ExpressionParser(std::string_view source) : lexemes_(lex(source)) {}

  // Counts one level of recursion for its lifetime, and fails past kMaxNesting.
  class NestingGuard {
   public:
    explicit NestingGuard(ExpressionParser& parser);
    NestingGuard(const NestingGuard&) = delete;
    NestingGuard& operator=(const NestingGuard&) = delete;
    ~NestingGuard() { --parser_.nesting_; }

   private:
    ExpressionParser& parser_;
  };

  const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& take();
  // These three match a symbol or a name.
  bool at(std::string_view word, std::size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string_view expect_name();
  [[noreturn]] void fail_expecting(std::string_view expected) const;

  Node* make(Op op, std::string_view text = {}, std::initializer_list<const Node*> children = {});
  void add_child(Node* parent, const Node* child);

  // Where `if` has a meaning of its own, as in a for loop's header, `with_conditional` is false.
  const Node* parse_tuple(bool with_conditional = true);
  const Node* parse_expression();
  const Node* parse_filter(const Node* operand);

  Program program_;
  int look_aheads_ = 0;  // how often `loop` has been used in a way that may need its later items

 private:
  enum Precedence : std::uint8_t {
    kNoOperator,
    kOr,
    kAnd,
    kNot,
    kCompare,
    kSum,
    kConcat,
    kProduct,
    kPower,
    kUnary
  };

  Precedence next_precedence() const;
  const Node* parse_binary(int lowest);
  const Node* parse_comparison(const Node* first);
  const Node* parse_signed();
  const Node* parse_filters_and_tests(const Node* node);
  const Node* parse_test(const Node* operand);
  const Node* parse_postfix(const Node* node);
  const Node* parse_subscript(const Node* object);
  const Node* parse_arguments(Node* call);
  const Node* parse_primary();
  const Node* parse_name();
  const Node* parse_number();
  const Node* parse_strings();
  const Node* parse_collection(Op op, std::string_view closer);
  Node* make_builtin(const Node* operand, bool is_test);
  const Node* make_constant(Value value);

  std::vector<Lexeme> lexemes_;
  std::size_t next_ = 0;
  int nesting_ = 0;
};

}  // namespace kinglet::text::jinja
