#include "text/grammar/grammar.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "text/grammar/notation/rules.h"
#include "text/grammar/schema/schema_reader.h"
#include "text/grammar/values.h"

namespace kinglet::text::grammar {
namespace {

using Kind = Rule::Kind;

constexpr std::size_t kMaxToolName = 128;

std::vector<RuleId> alternatives_of(const Grammar& grammar, RuleId choice) {
  std::vector<RuleId> alternatives;
  std::set<RuleId> seen = {choice};
  for (std::vector<RuleId> pending = {choice}; !pending.empty();) {
    const Rule& rule = grammar.rules[pending.back()];
    pending.pop_back();
    for (const RuleId part : rule.parts) {
      if (!seen.insert(part).second) continue;
      (grammar.rules[part].kind == Kind::kChoice ? pending : alternatives).push_back(part);
      check_alternatives(std::max(alternatives.size(), seen.size() / 4));
    }
  }
  return alternatives;
}

bool has_enough_values(const Grammar& grammar, const Rule& array) {
  std::set<std::uint64_t> values;
  return array.min_count <= 1 || find_value(grammar, array.rest, [&](std::uint64_t value) {
           values.insert(value);
           return std::ssize(values) == array.min_count;
         });
}

// The depth that an object needs to have its minimum count of keys, whichever they are.
int depth_of_fewest_keys(const Grammar& grammar, const Rule& object) {
  if (object.min_count == 0) return 0;
  std::array<int, kUnsatisfiable + 1> keys{};  // by their depth
  for (const RuleId value : object.parts) ++keys[grammar.rules[value].min_depth];
  for (const auto& [key, value] : object.free_keys)
    ++keys[std::max(grammar.rules[key].min_depth, grammar.rules[value].min_depth)];
  int depth = 0;
  for (int count = keys[0]; count < object.min_count && depth < kUnsatisfiable;) count += keys[++depth];
  return depth;
}

// A rule's minimum nesting depth, from the current estimates for its parts.
int min_depth_of(const Grammar& grammar, const Rule& rule) {
  const auto depth = [&](RuleId part) { return grammar.rules[part].min_depth; };
  const auto count = static_cast<int>(rule.parts.size());
  int inner = 0;
  if (rule.min_count > rule.max_count) return kUnsatisfiable;
  switch (rule.kind) {
    case Kind::kChoice:
      return count == 0 ? kUnsatisfiable : depth(std::ranges::min(rule.parts, {}, depth));
    case Kind::kLiterals:
      return rule.literals.empty() ? kUnsatisfiable : 0;
    case Kind::kString:
      return rule.automaton < 0 ||
                     grammar.automata[rule.automaton].distance(0) <= std::min(rule.max_count, INT_MAX - 1)
                 ? 0
                 : kUnsatisfiable;
    case Kind::kNumber:
      return grammar.ranges[rule.range].is_empty() ? kUnsatisfiable : 0;
    case Kind::kText:
      return 0;
    case Kind::kSequence:
      return depth(std::ranges::max(rule.parts, {}, depth));
    case Kind::kArray:
      if (rule.is_unique && !has_enough_values(grammar, rule)) return kUnsatisfiable;
      for (int i = 0; i < std::min(rule.min_count, count + 1); ++i)
        inner = std::max(inner, depth(rule.item(i)));
      break;
    case Kind::kObject:
      for (int i = rule.next_required[0]; i < count; i = rule.next_required[i + 1])
        inner = std::max(inner, depth(rule.parts[i]));
      inner = std::max(inner, depth_of_fewest_keys(grammar, rule));
  }
  return std::min(inner + 1, kUnsatisfiable);
}

// Flattens nested choices, then iterates min_depth to a fixed point. Depths only fall, from kUnsatisfiable,
// and every two iterations settle one level.
void resolve_rules(Grammar& grammar, RuleId first) {
  const auto end = static_cast<RuleId>(grammar.rules.size());
  for (RuleId id = end - 1; id >= first; --id) {
    if (grammar.rules[id].kind == Kind::kChoice) grammar.rules[id].parts = alternatives_of(grammar, id);
  }
  for (bool changed = true; changed;) {
    changed = false;
    for (RuleId id = end - 1; id >= first; --id) {
      const int depth = min_depth_of(grammar, grammar.rules[id]);
      if (std::exchange(grammar.rules[id].min_depth, depth) != depth) changed = true;
    }
  }
}

RuleId add_schema(Grammar& grammar, std::string_view text, const std::string& name, RootType values) {
  const RuleId root = read_schema(text, name, values, grammar);
  with_error_prefix(name, [&] { resolve_rules(grammar, root); });
  const bool is_inside_a_call = values == RootType::kObjects;
  if (grammar.rules[root].min_depth + (is_inside_a_call ? 1 : 0) >= kUnsatisfiable) {
    fail(ErrorCode::kInvalidArgument,
         "{} allows no {} at all. Look for bounds that cross, an empty enum, or a required part that holds "
         "itself.",
         name, is_inside_a_call ? "object" : "value");
  }
  return root;
}

void check_tools(std::span<const Tool> tools) {
  if (tools.size() > kMaxAlternatives)
    fail(ErrorCode::kTooLarge, "there are {} tools, past the limit of {}", tools.size(), kMaxAlternatives);
  std::set<std::string_view> names;
  std::size_t bytes = 0;
  for (const Tool& tool : tools) {
    if (tool.name.empty() || tool.name.size() > kMaxToolName ||
        tool.name.find_first_not_of(kToolNameBytes) != std::string::npos) {
      fail(ErrorCode::kInvalidArgument,
           "the name of tool {} must be 1 to {} ASCII letters, digits, _, - or .", names.size() + 1,
           kMaxToolName);
    }
    if (!names.insert(tool.name).second)
      fail(ErrorCode::kInvalidArgument, "two tools are named {}", tool.name);
    bytes += tool.description.size() + tool.parameters.size();
  }
  if (bytes > kMaxSchemaBytes) {
    fail(ErrorCode::kTooLarge, "the tools have {} bytes, past the limit of {}", with_commas(bytes),
         with_commas(kMaxSchemaBytes));
  }
}

RuleId add_call(Grammar& grammar, const std::string& name, RuleId arguments) {
  const CallFormat& format = *grammar.format;
  if (format.is_json_object()) {
    const Property properties[] = {{"name", add_literal(grammar, '"' + name + '"'), true},
                                   {"arguments", arguments, true}};
    return add_rule(grammar, object_with(properties));
  }
  const RuleId head =
      add_literal(grammar, std::string(format.before_name).append(name).append(format.after_name));
  Rule call = {.kind = Kind::kSequence, .parts = {head, arguments}};
  if (!format.after_arguments.empty()) call.parts.push_back(add_literal(grammar, format.after_arguments));
  return add_rule(grammar, std::move(call));
}

RuleId add_calls(Grammar& grammar, std::span<const Tool> tools, int max_calls) {
  check_tools(tools);
  std::vector<RuleId> arguments;
  for (const Tool& tool : tools) {
    const std::string name = "the schema of " + tool.name;
    RuleId root = add_schema(grammar, tool.parameters.empty() ? kNoParameters : tool.parameters, name,
                             RootType::kObjects);
    if (grammar.format->notation != Notation::kJson) {
      with_error_prefix(name, [&] {
        root = translate_arguments(root, grammar);
        resolve_rules(grammar, root);
      });
    }
    if (grammar.rules[root].min_depth + (grammar.format->is_list ? 2 : 1) >= kUnsatisfiable)
      fail(ErrorCode::kUnsupported, "{} allows no object that this model's tool-call format can write", name);
    arguments.push_back(root);
  }
  const RuleId calls = add_rule(grammar, {});
  for (std::size_t index = 0; index < tools.size(); ++index) {
    const RuleId call = add_call(grammar, tools[index].name, arguments[index]);
    grammar.rules[calls].parts.push_back(call);
  }
  const RuleId root =
      grammar.format->is_list
          ? add_rule(grammar, {.kind = Kind::kArray, .rest = calls, .min_count = 1, .max_count = max_calls})
          : calls;
  resolve_rules(grammar, calls);
  return root;
}

}  // namespace

Grammar compile(std::string_view schema, std::span<const Tool> tools, ToolChoice choice,
                std::string_view tool_name, const CallFormat& format) {
  const bool must_call = choice == ToolChoice::kRequired || !tool_name.empty();
  if (choice != ToolChoice::kAuto && choice != ToolChoice::kNone && choice != ToolChoice::kRequired)
    fail(ErrorCode::kInvalidArgument, "tool_choice is {}, which means nothing", static_cast<int>(choice));
  if (must_call && tools.empty())
    fail(ErrorCode::kInvalidArgument, "a tool call is required, but there are no tools");
  Grammar grammar;
  grammar.format = &format;
  grammar.ends_at_closer = !tool_name.empty() || format.is_list || format.is_whole_reply;
  if (!tool_name.empty()) {
    if (choice == ToolChoice::kNone)
      fail(ErrorCode::kInvalidArgument, "tool_name asks for a call, but tool_choice forbids one");
    const auto tool = std::ranges::find(tools, tool_name, &Tool::name);
    if (tool == tools.end())
      fail(ErrorCode::kInvalidArgument, "tool_name is \"{:.128}\", but no tool has that name", tool_name);
    tools = {tool, 1};
  }
  if (!schema.empty()) grammar.answer = add_schema(grammar, schema, "the schema", RootType::kAny);
  if (!tools.empty() && choice != ToolChoice::kNone)
    grammar.call = add_calls(grammar, tools, tool_name.empty() ? INT_MAX : 1);
  if (must_call) grammar.answer = kNoRule;
  if (format.is_whole_reply && grammar.answer != kNoRule && grammar.call != kNoRule) {
    fail(ErrorCode::kUnsupported,
         "this model's tool calls are bare JSON, like a reply with a schema. Require a call, or forbid one.");
  }
  grammar.allows_prose = schema.empty() && !must_call;
  return grammar;
}

}  // namespace kinglet::text::grammar
