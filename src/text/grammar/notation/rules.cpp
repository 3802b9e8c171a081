#include "text/grammar/notation/rules.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_value.h"
#include "base/small_sort.h"
#include "text/grammar/notation/writer.h"
#include "text/grammar/pattern/pattern.h"
#include "text/grammar/schema/schema_reader.h"

namespace kinglet::text::grammar {
namespace {

std::string single_quoted(std::string_view json) {
  std::string text = "'";
  for (std::size_t at = 1; at + 1 < json.size(); ++at) {
    const bool is_escaped = json[at] == '\\';
    if (is_escaped) ++at;
    if (is_escaped ? json[at] != '"' : json[at] == '\'') text += '\\';
    text += json[at];
  }
  return text + '\'';
}

// Uses a work queue rather than recursion, since rules may form long chains and cycles.
class RuleTranslator {
 public:
  explicit RuleTranslator(Grammar& grammar)
      : grammar_(grammar), format_(*grammar.format), translated_(grammar.rules.size() * kPlaces, kNoRule) {}

  RuleId run(RuleId arguments) {
    const RuleId root = refer(arguments, kArguments);
    while (!pending_.empty()) {
      const int slot = pending_.back();
      pending_.pop_back();
      Rule rule = translate(slot / kPlaces, static_cast<Place>(slot % kPlaces));
      heap_sort(rule.literals);
      grammar_.rules[translated_[slot]] = std::move(rule);
    }
    return root;
  }

 private:
  enum Place : std::uint8_t { kArguments, kBareKey, kValue, kPlaces };

  bool is(Notation notation) const { return format_.notation == notation; }

  RuleId refer(RuleId id, Place place) {
    if (id == kNoRule) return id;
    const int slot = id * kPlaces + place;
    if (translated_[slot] == kNoRule) {
      translated_[slot] = add_rule(grammar_, {});
      pending_.push_back(slot);
    }
    return translated_[slot];
  }

  Rule translate(RuleId id, Place place) {
    Rule rule = grammar_.rules[id];
    if (rule.kind == Rule::Kind::kChoice) {
      for (RuleId& part : rule.parts) part = refer(part, place);
      return rule;
    }
    if (rule.kind == Rule::Kind::kString) return translate_string(std::move(rule), place);
    if (rule.kind == Rule::Kind::kLiterals) {
      for (const Literal& literal : std::exchange(rule.literals, {}))
        add_spellings(literal.text, place, rule, literal.index);
      return rule;
    }
    // Inside an XML parameter, all but a string is JSON.
    if (is(Notation::kXml) && place == kValue) {
      return {.kind = Rule::Kind::kSequence,
              .parts = {id, add_literal(grammar_, std::string(kXmlValueEnd).append(kXmlNextTag))}};
    }
    for (RuleId& part : rule.parts) part = refer(part, kValue);
    rule.rest = refer(rule.rest, kValue);
    if (rule.kind == Rule::Kind::kObject) translate_keys(rule, place);
    return rule;
  }

  void translate_keys(Rule& rule, Place place) {
    const bool is_dict = is(Notation::kPython) && place == kValue;
    for (auto& [key, value] : rule.free_keys) {
      key = refer(key, is_dict ? kValue : kBareKey);
      value = refer(value, kValue);
    }
    for (const Literal& key : std::exchange(rule.literals, {})) {
      const std::size_t first = rule.literals.size();
      add_spellings(key.text, is_dict ? kValue : kBareKey, rule, key.index);
      if (rule.literals.size() == first)
        fail(ErrorCode::kUnsupported, "this model's tool-call format cannot write the property name {:.64}",
             key.text);
    }
    if (is_dict) return;
    rule.has_colons = false;
    rule.has_commas = !is(Notation::kXml);
    if (!is(Notation::kGemma)) rule.brackets = is(Notation::kXml) ? "</" : "()";
  }

  // Templates write true, false and null as JSON or Python does, at times both in one call. So both are
  // allowed.
  void add_spellings(const std::string& json, Place place, Rule& rule, int index) const {
    const Json value = parse_json(json, "a literal");
    const std::string tail(is(Notation::kXml) && place == kValue ? kXmlNextTag : "");
    const auto add = [&](const std::optional<std::string>& text) {
      if (text) rule.literals.push_back({*text + tail, index});
    };
    if (place == kArguments) return add(write_arguments(value, format_));
    if (place == kBareKey) return add(write_key(value.get_ref<const std::string&>(), format_.notation));
    add(write_value(value, format_));
    if (value.is_string() && is(Notation::kPython)) add(single_quoted(json));
    if (!value.is_boolean() && !value.is_null()) return;
    const std::string python = value.is_null() ? "None" : value.get<bool>() ? "True" : "False";
    add((is(Notation::kPython) ? json : python) + std::string(is(Notation::kXml) ? kXmlValueEnd : ""));
  }

  // Without escapes, the automaton must not lead into what the notation cannot write.
  void restrict_automaton(Rule& rule) {
    StepBudget& budget = grammar_.budget;
    const Automaton allowed =
        rule.text == Rule::Text::kName
            ? compile_pattern(R"(^[\w.-]+$)", Bound::kLower, budget)
            : complement(compile_texts(std::array{std::string(rule.until)}, false, budget));
    rule.automaton =
        add_automaton(grammar_, intersection(grammar_.automata[rule.automaton], allowed, budget));
  }

  Rule translate_string(Rule rule, Place place) {
    const auto delimited = [&](std::string_view open, std::string_view until, std::string_view after = {}) {
      rule.until = until;
      if (rule.automaton >= 0 && rule.text != Rule::Text::kPython) restrict_automaton(rule);
      Rule sequence = {.kind = Rule::Kind::kSequence};
      if (!open.empty()) sequence.parts.push_back(add_literal(grammar_, open));
      sequence.parts.push_back(add_rule(grammar_, rule));
      if (!after.empty()) sequence.parts.push_back(add_literal(grammar_, after));
      return sequence;
    };
    if (place == kBareKey) {
      rule.text = Rule::Text::kName;
      rule.min_count = std::max(rule.min_count, 1);
      const KeyDelimiters key = key_delimiters(format_.notation);
      return delimited(key.open, key.close);
    }
    rule.text = is(Notation::kPython) ? Rule::Text::kPython : Rule::Text::kRaw;
    if (is(Notation::kXml)) return delimited("", kXmlValueEnd, kXmlNextTag);
    if (is(Notation::kGemma)) return delimited(format_.quote, format_.quote);
    return {.parts = {add_rule(grammar_, delimited("'", "'")), add_rule(grammar_, delimited("\"", "\""))}};
  }

  Grammar& grammar_;
  const CallFormat& format_;
  std::vector<RuleId> translated_;  // by slot: a JSON rule and its place
  std::vector<int> pending_;        // slots
};

}  // namespace

RuleId translate_arguments(RuleId arguments, Grammar& grammar) {
  return RuleTranslator(grammar).run(arguments);
}

RuleId add_literal(Grammar& grammar, std::string_view text) {
  return add_rule(grammar, {.kind = Rule::Kind::kLiterals, .literals = {{std::string(text)}}});
}

}  // namespace kinglet::text::grammar
