#include "runtime/reply_text.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace kinglet::runtime {
namespace {

using text::grammar::kCallOpener;

constexpr std::string_view kSpaces = " \t\n";

std::vector<std::string> stops_for(const Engine& engine, const ReplyOptions& options,
                                   const ReplyText::Start& start, bool allows_prose) {
  std::vector<std::string> stops = options.stop;
  if (allows_prose && !start.tools.empty()) stops.emplace_back(kCallOpener);
  if (allows_prose && start.is_chat)
    stops.insert(stops.end(), engine.turn_end_texts().begin(), engine.turn_end_texts().end());
  return stops;
}

std::size_t find_outside_strings(std::string_view json, char wanted) {
  bool is_inside = false;
  for (std::size_t at = 0; at < json.size(); ++at) {
    if (json[at] == wanted && !is_inside) return at;
    if (json[at] == '"') is_inside = !is_inside;
    if (json[at] == '\\') ++at;
  }
  return json.npos;
}

// The grammar has already validated `json`. The arguments are kept verbatim, so that the next prompt still
// matches the KV cache.
ToolCall parse_call(std::string_view json) {
  const std::size_t name = json.find('"', json.find(':')) + 1;
  const std::size_t arguments = json.find('{', name);
  const std::size_t last = json.rfind('}', json.rfind('}') - 1);
  return {std::string(json.substr(name, json.find('"', name) - name)),
          std::string(json.substr(arguments, last + 1 - arguments))};
}

}  // namespace

ReplyText::ReplyText(const Engine& engine, const ReplyOptions& options, const Start& start, int max_tokens)
    : allows_prose_(options.schema.empty() && options.tool_choice != ToolChoice::kRequired &&
                    options.tool_name.empty()),
      strips_space_(start.is_chat && start.prefix.empty() && engine.tokenizer().strips_space()),
      continues_thinking_(start.is_in_thinking),
      thinking_left_(options.thinking_budget.value_or(INT_MAX)),
      part_(first_part(engine, start)),
      thinking_({}, engine.thinking_tokens() ? max_tokens * engine.longest_token() : 0),
      text_(stops_for(engine, options, start, allows_prose_), max_tokens * engine.longest_token()) {
  if (!options.schema.empty() && !options.stop.empty())
    fail(ErrorCode::kInvalidArgument,
         "a stop string could cut the JSON short. Give stop or a schema, not both.");
  text::grammar::Grammar grammar =
      text::grammar::compile(options.schema, start.tools, options.tool_choice, options.tool_name);
  if (options.thinking_budget && engine.thinking_tokens()) allowed_.resize(engine.info().vocabulary);
  if (allows_prose_ && start.tools.empty()) return;
  const bool continues_json = grammar.answer != text::grammar::kNoRule && !start.prefix.empty();
  matcher_.emplace(std::move(grammar));
  allowed_.resize(engine.info().vocabulary);
  engine.token_index();
  if (!start.tools.empty()) calls_.reserve(max_tokens * engine.longest_token());
  if (continues_json && (start.prefix.starts_with('<') || !matcher_->accept(start.prefix)))
    fail(ErrorCode::kInvalidArgument,
         "the message to continue is not the start of JSON that fits the schema");
  if (!allows_prose_ && !continues_json && part_ == Part::kText) part_ = Part::kBeforeText;
}

// A template may have opened the thinking already, or closed it to switch it off.
ReplyText::Part ReplyText::first_part(const Engine& engine, const Start& start) {
  const std::optional<Engine::ThinkingTokens>& think_tokens = engine.thinking_tokens();
  if (!think_tokens || !start.prefix.empty()) return Part::kText;
  if (start.is_in_thinking) return Part::kThinking;
  for (auto token = start.prompt.rbegin(); token != start.prompt.rend(); ++token) {
    if (*token == think_tokens->open) return Part::kThinking;
    if (*token == think_tokens->close) return Part::kText;
    if (engine.tokenizer().bytes(*token).find_first_not_of(kSpaces) != kSpaces.npos) break;
  }
  return Part::kUndecided;
}

std::span<const std::uint8_t> ReplyText::allowed(const Engine& engine, std::span<const float> logits) {
  const bool thinks = part_ == Part::kThinking;
  if (thinks && thinking_left_ <= 0) {
    std::ranges::fill(allowed_, 0);
    allowed_[engine.thinking_tokens()->close] = 1;
    return allowed_;
  }
  if (!matcher_) return {};
  if (thinks) {
    std::ranges::fill(allowed_, 1);
  } else {
    engine.token_index().mark_allowed(*matcher_, allowed_);
  }
  if (part_ == Part::kUndecided) allowed_[engine.thinking_tokens()->open] = 1;
  const bool may_end = thinks ? allows_prose_ : matcher_->may_end();
  for (const Token token : engine.info().end_tokens) {
    if (token >= 0 && token < std::ssize(allowed_)) allowed_[token] = may_end ? 1 : 0;
  }
  if (std::memchr(allowed_.data(), 1, allowed_.size()) == nullptr)
    fail(ErrorCode::kUnsupported, "this model has no token for what the schema needs next");
  if (matcher_->is_in_number() && allowed_[tensor::argmax(*engine.cpu_path().floats, logits)] == 0)
    end_number(engine.tokenizer());
  return allowed_;
}

// Masks the tokens that extend a number. The model has finished it, but the schema refuses its top choice,
// such as a unit or another key. Its second choice is often one more digit, which would change the value.
void ReplyText::end_number(const text::Tokenizer& tokenizer) {
  const auto extends_number = [&](Token token) {
    return tokenizer.bytes(token).find_first_of("0123456789.eE+-") == 0;
  };
  const auto size = static_cast<Token>(allowed_.size());
  bool can_end = false;
  for (Token token = 0; token < size && !can_end; ++token)
    can_end = allowed_[token] != 0 && !extends_number(token);
  for (Token token = 0; token < size && can_end; ++token) {
    if (allowed_[token] != 0 && extends_number(token)) allowed_[token] = 0;
  }
}

void ReplyText::push(const Engine& engine, Token token) {
  if (part_ == Part::kThinking) --thinking_left_;
  if (part_ == Part::kUndecided) {
    part_ = allows_prose_ ? Part::kText : Part::kBeforeText;
    if (token == engine.thinking_tokens()->open) part_ = Part::kThinking;
  }
  const bool is_text = !engine.is_end(token) && !engine.tokenizer().is_hidden(token);
  std::string_view bytes = is_text ? engine.tokenizer().bytes(token) : "";
  if (part_ != Part::kThinking) return push_answer(bytes);
  if (token == engine.thinking_tokens()->close) {
    thinking_.finish();
    part_ = Part::kBeforeText;
  } else if (token != engine.thinking_tokens()->open) {
    if (thinking().empty() && !continues_thinking_)
      bytes.remove_prefix(std::min(bytes.find_first_not_of('\n'), bytes.size()));
    thinking_.push(bytes);
  }
}

void ReplyText::push_answer(std::string_view bytes) {
  if (matcher_ && !matcher_->accept(bytes))
    fail(ErrorCode::kInvalidArgument, "the reply's tokens do not fit its schema");
  for (const char& byte : bytes) {
    if (std::exchange(strips_space_, false) && byte == ' ') continue;
    if (part_ == Part::kBeforeText) {
      if (allows_prose_ ? byte == '\n' : kSpaces.find(byte) != kSpaces.npos) continue;
      part_ = byte == kCallOpener[0] && !allows_prose_ ? Part::kCalls : Part::kText;
    }
    if (part_ == Part::kCalls) {
      calls_ += byte;
    } else {
      text_.push({&byte, 1});
      if (matcher_ && text_.stop() == kCallOpener) part_ = Part::kCalls;
    }
  }
}

bool ReplyText::is_complete() const {
  return (part_ != Part::kCalls && text_.stopped()) || (matcher_ && matcher_->must_end());
}

void ReplyText::finish() {
  thinking_.finish();
  if (allows_prose_) text_.finish();  // JSON that was cut inside a character can be continued without it
}

void ReplyText::release() noexcept {
  matcher_.reset();
  allowed_ = std::vector<std::uint8_t>();
  std::string().swap(calls_);
}

std::vector<ToolCall> ReplyText::calls() const {
  std::vector<ToolCall> calls;
  for (std::string_view rest = calls_;;) {
    rest.remove_prefix(std::min(rest.find('{'), rest.size()));
    const std::size_t end = find_outside_strings(rest, text::grammar::kCallCloser[0]);
    if (end == rest.npos) return calls;
    calls.push_back(parse_call(rest.substr(0, end)));
    rest.remove_prefix(end);
  }
}

}  // namespace kinglet::runtime
