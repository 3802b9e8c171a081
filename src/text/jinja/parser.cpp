// The recursive-descent parser for Jinja statements (if, for, set, macro...). Implements parse() of syntax.h.
#include "text/jinja/expression_parser.h"

namespace kinglet::text::jinja {
namespace {

class Parser : ExpressionParser {
 public:
  explicit Parser(std::string_view source) : ExpressionParser(source) {}

  Program run() {
    program_.root = parse_body({});
    return std::move(program_);
  }

 private:
  // Stops at the name of a tag that is one of `closers`, or at the end if there are none.
  const Node* parse_body(std::initializer_list<std::string_view> closers) {
    const NestingGuard nested(*this);
    Node* body = make(Op::kBody);
    while (peek().type != Lexeme::Type::kEnd) {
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
    if (closers.size() > 0) fail_unclosed(*closers.begin());
    return body;
  }

  [[noreturn]] void fail_unclosed(std::string_view closer) const {
    fail_expecting(fmt::format("'{}'", closer));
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
      if (closers.size() > 0) fail_unclosed(*closers.begin());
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

  int loops_ = 0;
};

}  // namespace

Program parse(std::string_view source) { return Parser(source).run(); }

}  // namespace kinglet::text::jinja
