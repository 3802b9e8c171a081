#include "text/jinja/evaluator.h"

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/string_ops.h"

namespace kinglet::text::jinja {
namespace {

enum class Flow : std::uint8_t { kNext, kBreak, kContinue };

// The variables of one loop iteration, macro call or captured block.
struct Scope {
  struct Binding {
    std::string_view name;
    Value value;
  };

  Scope* parent;  // the lexical parent, searched for names not bound here
  Scope* caller;  // the scope that was current before it
  std::uint64_t serial;
  std::vector<Binding> bindings;
};

// `evaluate` and `execute` only dispatch, and what they call is not inlined: otherwise each level of
// recursion would hold the locals of every kind of node on the stack.
class Evaluator {
 public:
  Evaluator(Heap& heap, const Value& variables) : heap_(heap), variables_(variables) {}

  int line() const { return line_; }

  [[gnu::noinline]] Value capture(const Node& body) {
    const ScopeGuard guard(*this, scope_);
    TextBuilder out(heap_);
    execute(body, out);
    return out.text();
  }

 private:
  // Pushes a new scope for its own lifetime.
  class ScopeGuard {
   public:
    ScopeGuard(Evaluator& evaluator, Scope* parent)
        : evaluator_(evaluator), scope_{parent, evaluator.scope_, ++evaluator.scopes_made_, {}} {
      evaluator.scope_ = &scope_;
    }
    ScopeGuard(const ScopeGuard&) = delete;
    ScopeGuard& operator=(const ScopeGuard&) = delete;
    ~ScopeGuard() { evaluator_.scope_ = scope_.caller; }

   private:
    Evaluator& evaluator_;
    Scope scope_;
  };

  Value* find_binding(Scope& scope, std::string_view name) {
    heap_.charge_steps(1 + scope.bindings.size() / 4);
    for (Scope::Binding& binding : scope.bindings) {
      if (binding.name == name) return &binding.value;
    }
    return nullptr;
  }

  void bind(std::string_view name, const Value& value) {
    if (Value* bound = find_binding(*scope_, name)) {
      *bound = value;
    } else {
      scope_->bindings.push_back({name, value});
    }
  }

  [[gnu::noinline]] Value read_name(const Node& node) {
    for (Scope* scope = scope_; scope != nullptr; scope = scope->parent) {
      if (const Value* bound = find_binding(*scope, node.name())) return *bound;
    }
    if (const std::optional<Value> given = look_up(heap_, variables_, node.value)) return *given;
    if (const Builtin* global = find_global(node.name())) return Value(Function{global, nullptr});
    return Value::undefined(node.value.text);
  }

  [[gnu::noinline]] void assign(const Node& target, const Value& value) {
    heap_.charge_steps();
    if (target.op == Op::kName) return bind(target.name(), value);
    if (target.op == Op::kAttribute) {
      Value object = read_name(target[0]);
      if (!object.is(Kind::kNamespace)) {
        refuse("cannot set '{}' on {}: only a namespace can change", target.name(), object.describe());
      }
      return store(heap_, object, target.value, value);
    }
    const List items = iterate(heap_, value);
    if (items.size != target.children.size()) {
      refuse("cannot unpack {} values into {} names", items.size, target.children.size());
    }
    for (std::size_t i = 0; i < items.size; ++i) assign(target[i], items[i]);
  }

  Flow execute(const Node& body, TextBuilder& out) {
    const Heap::DepthGuard level(heap_);
    for (const Node* statement : body.children) {
      heap_.charge_steps();
      line_ = statement->line;
      Flow flow = Flow::kNext;
      switch (statement->op) {
        case Op::kPrint:
          run_print(*statement, out);
          break;
        case Op::kIf:
          if (const Node* branch = choose_branch(*statement)) flow = execute(*branch, out);
          break;
        case Op::kFor:
          flow = run_for(*statement, out);
          break;
        case Op::kSet:
          run_set(*statement);
          break;
        case Op::kMacro:
          define_macro(*statement);
          break;
        default:
          flow = statement->op == Op::kBreak ? Flow::kBreak : Flow::kContinue;
      }
      if (flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  [[gnu::noinline]] void run_print(const Node& node, TextBuilder& out) {
    out.append(to_text(heap_, evaluate(node[0])));
  }

  [[gnu::noinline]] void run_set(const Node& node) { assign(node[0], evaluate(node[1])); }

  [[gnu::noinline]] void define_macro(const Node& node) {
    bind(node.name(), Value(Macro{&node, scope_->serial}));
  }

  [[gnu::noinline]] bool is_true(const Node& condition) { return evaluate(condition).truthy(); }

  const Node* choose_branch(const Node& node) {
    for (std::size_t i = 0; i < node.children.size(); i += 2) {
      if (node.children[i] == nullptr || is_true(node[i])) return &node[i + 1];
    }
    return nullptr;
  }

  // Adds `item` to `kept` if the loop's condition holds for it.
  [[gnu::noinline]] void filter_item(const Node& loop, const Value& item, List& kept) {
    const ScopeGuard guard(*this, scope_);
    assign(loop[0], item);
    if (is_true(loop[2])) heap_.push(kept, item);
  }

  [[gnu::noinline]] Flow run_iteration(const Node& node, const Value& loop, TextBuilder& out) {
    const ScopeGuard guard(*this, scope_);
    bind("loop", loop);
    assign(node[0], loop.list[loop.position]);
    return execute(node[3], out);
  }

  [[gnu::noinline]] Flow run_for(const Node& node, TextBuilder& out) {
    const Heap::DepthGuard level(heap_);
    const List items = iterate(heap_, evaluate(node[1]));
    const bool filtered = node.children[2] != nullptr;
    Value loop(Kind::kLoop, filtered ? List() : items);
    std::size_t tried = filtered ? 0 : items.size;
    bool finished_iteration = false;
    for (;; ++loop.position) {
      // The condition may read what earlier iterations have set, so it is tested as late as possible.
      while (tried < items.size && (node.looks_ahead || loop.position == loop.list.size)) {
        filter_item(node, items[tried++], loop.list);
      }
      if (loop.position == loop.list.size) break;
      const Flow flow = run_iteration(node, loop, out);
      if (flow == Flow::kBreak) break;
      if (flow == Flow::kNext) finished_iteration = true;
    }
    // jinja2 also runs `else` when every iteration ended in `break` or `continue`.
    if (finished_iteration || node.children[4] == nullptr) return Flow::kNext;
    const ScopeGuard guard(*this, scope_);
    return execute(node[4], out);
  }

  Value evaluate(const Node& node) {
    const Heap::DepthGuard level(heap_);
    line_ = node.line;
    switch (node.op) {
      case Op::kName:
        return read_name(node);
      case Op::kList:
      case Op::kTuple:
        return make_list(node);
      case Op::kDict:
        return make_dict(node);
      case Op::kAttribute:
      case Op::kNot:
      case Op::kSign:
        return apply_unary(node);
      case Op::kItem:
      case Op::kArithmetic:
        return apply_binary(node);
      case Op::kSlice:
        return apply_slice(node);
      case Op::kCall:
        return apply_call(node);
      case Op::kBuiltin:
        return apply_builtin(node);
      case Op::kComparison:
        return apply_comparison(node);
      case Op::kAnd:
      case Op::kOr:
        return apply_logic(node);
      case Op::kConditional:
        if (is_true(node[1])) return evaluate(node[0]);
        return node.children[2] ? evaluate(node[2]) : Value::undefined();
      case Op::kCapture:
        return capture(node[0]);
      default:
        return node.value;
    }
  }

  [[gnu::noinline]] Value make_list(const Node& node) {
    Value list(node.op == Op::kList ? Kind::kList : Kind::kTuple, {});
    for (const Node* item : node.children) heap_.push(list.list, evaluate(*item));
    return list;
  }

  [[gnu::noinline]] Value make_dict(const Node& node) {
    Value dict = heap_.sequence(Kind::kDict);
    for (std::size_t i = 0; i < node.children.size(); i += 2) {
      const Value key = evaluate(node[i]);
      store(heap_, dict, key, evaluate(node[i + 1]));
    }
    return dict;
  }

  [[gnu::noinline]] Value apply_unary(const Node& node) {
    const Value operand = evaluate(node[0]);
    if (node.op == Op::kAttribute) return get_attribute(heap_, operand, node.value.text);
    if (node.op == Op::kNot) return Value(!operand.truthy());
    if (node.name() == "-") return negate(operand);
    return operand.is_integral() ? Value(operand.integer) : Value(operand.as_real());
  }

  [[gnu::noinline]] Value apply_binary(const Node& node) {
    const Value left = evaluate(node[0]);
    const Value right = evaluate(node[1]);
    line_ = node.line;
    return node.op == Op::kItem ? get_item(heap_, left, right) : calculate(heap_, node.name(), left, right);
  }

  [[gnu::noinline]] Value apply_slice(const Node& node) {
    Value parts[4];
    for (std::size_t i = 0; i < 4; ++i) {
      if (node.children[i] != nullptr) parts[i] = evaluate(node[i]);
    }
    return get_slice(heap_, parts[0], parts[1], parts[2], parts[3]);
  }

  [[gnu::noinline]] Value apply_comparison(const Node& node) {
    Value left = evaluate(node[0]);
    for (std::size_t i = 1; i < node.children.size(); ++i) {
      const Value right = evaluate(node[i][0]);
      if (!compare(heap_, node[i].name(), left, right)) return Value(false);
      left = right;
    }
    return Value(true);
  }

  [[gnu::noinline]] Value apply_logic(const Node& node) {
    const Value left = evaluate(node[0]);
    return left.truthy() == (node.op == Op::kOr) ? left : evaluate(node[1]);
  }

  [[gnu::noinline]] void read_arguments(const Node& node, Call& call) {
    const Heap::DepthGuard level(heap_);
    for (std::size_t i = 1; i < node.children.size(); ++i) {
      if (node[i].op == Op::kKeyword) {
        if (!call.keywords.truthy()) call.keywords = heap_.sequence(Kind::kDict);
        store(heap_, call.keywords, node[i].value, evaluate(node[i][0]));
      } else {
        call.arguments.push_back(evaluate(node[i]));
      }
    }
    line_ = node.line;
  }

  [[gnu::noinline]] Value apply_builtin(const Node& node) {
    Call call{.heap = heap_, .self = evaluate(node[0])};
    read_arguments(node, call);
    return invoke(*node.builtin, call);
  }

  // A method that is called immediately needs no heap allocation for its receiver.
  [[gnu::noinline]] Value read_callee(const Node& node, Value& self) {
    if (node.op != Op::kAttribute) return evaluate(node);
    self = evaluate(node[0]);
    const Builtin* method = find_method(self.kind, node.name());
    if (method != nullptr && method->run != nullptr) return Value(Function{method, nullptr});
    const Value callee = get_attribute(heap_, self, node.value.text);
    if (callee.is(Kind::kUndefined))
      refuse("the method '{}' of {} is not supported", node.name(), self.describe());
    return callee;
  }

  [[gnu::noinline]] Value apply_call(const Node& node) {
    const Heap::DepthGuard level(heap_);
    Call call{.heap = heap_};
    const Value callee = read_callee(node[0], call.self);
    read_arguments(node, call);
    if (callee.is(Kind::kMacro)) return run_macro(callee.macro, call);
    if (!callee.is(Kind::kFunction)) refuse("cannot call {}", callee.describe());
    if (callee.function.self != nullptr) call.self = callee.function.self->front();
    return invoke(*callee.function.builtin, call);
  }

  [[gnu::noinline]] void bind_parameters(const Node& macro, const Call& call) {
    std::size_t used = 0;
    for (std::size_t i = 1; i < macro.children.size(); ++i) {
      const Node& parameter = macro[i];
      heap_.charge_steps();
      std::optional<Value> value =
          i <= call.arguments.size() ? call[i - 1] : look_up(heap_, call.keywords, parameter.value);
      if (value) {
        ++used;
      } else {
        value = parameter.children[0] ? evaluate(parameter[0]) : Value::undefined(parameter.value.text);
      }
      bind(parameter.name(), *value);
    }
    if (used < call.arguments.size() + call.keywords.keys().size) {
      refuse("the macro '{}' got an argument that it does not take", macro.name());
    }
  }

  [[gnu::noinline]] Value run_macro(const Macro& macro, const Call& call) {
    const Node& definition = *macro.definition;
    Scope* defining_scope = scope_;
    for (; defining_scope != nullptr && defining_scope->serial != macro.scope;
         defining_scope = defining_scope->caller)
      heap_.charge_steps();
    if (defining_scope == nullptr)
      refuse("the macro '{}' is called after the block that defined it", definition.name());
    const ScopeGuard guard(*this, defining_scope);
    bind_parameters(definition, call);
    TextBuilder out(heap_);
    execute(definition[0], out);
    return out.text();
  }

  Heap& heap_;
  Value variables_;
  Scope* scope_ = nullptr;
  std::uint64_t scopes_made_ = 0;
  int line_ = 1;
};

}  // namespace

Text render(const Program& program, Heap& heap, const Value& variables) {
  Evaluator evaluator(heap, variables);
  try {
    return evaluator.capture(*program.root).text;
  } catch (const Failure& failure) {
    fail(failure.code(), "chat template, line {}: {}", evaluator.line(), failure.what());
  }
}

MarkedText to_marked_text(Text text) {
  MarkedText marked{std::string(text.bytes()), {}};
  const std::string_view origins = text.origins();
  std::size_t end = 0;
  for (std::size_t begin = 0; (begin = origins.find(static_cast<char>(Origin::kMessage), end)) != kNpos;) {
    end = origins.find(static_cast<char>(Origin::kTemplate), begin);
    if (end == kNpos) end = origins.size();
    marked.message_ranges.push_back({begin, end});
  }
  return marked;
}

}  // namespace kinglet::text::jinja
