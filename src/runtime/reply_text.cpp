#include "runtime/reply_text.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/strings.h"
#include "runtime/sampling/logprobs.h"
#include "runtime/schema_drafts.h"
#include "text/chat/call_text.h"

namespace kinglet::runtime {
namespace {

constexpr std::string_view kSpaces = " \t\n";
constexpr std::size_t kMaxExcluded = 32;
constexpr std::size_t kMaxBest = 512;  // for a larger top-k, the whole mask is computed

// The option that constrains the text, if any.
const char* constraint_of(const ReplyOptions& options) {
  if (options.schema.empty() + options.regex.empty() + options.grammar.empty() < 2)
    fail(ErrorCode::kInvalidArgument, "a reply takes only one of a schema, a regex and a grammar");
  if (!options.regex.empty()) return "regex";
  return !options.grammar.empty() ? "grammar" : !options.schema.empty() ? "schema" : nullptr;
}

text::grammar::Grammar grammar_for(const ReplyOptions& options, std::span<const Tool> tools,
                                   const text::grammar::CallFormat& format) {
  const char* const constraint = constraint_of(options);
  if (constraint != nullptr && !options.stop.empty()) {
    fail(ErrorCode::kInvalidArgument, "a stop string could cut the {} short. Give stop or a {}, not both.",
         options.schema.empty() ? "text" : "JSON", constraint);
  }
  text::grammar::Grammar grammar =
      text::grammar::compile(options.schema, tools, options.tool_choice, options.tool_name, format);
  if (constraint == nullptr || !options.schema.empty()) return grammar;
  text::grammar::Grammar text = options.regex.empty() ? text::grammar::compile_gbnf(options.grammar)
                                                      : text::grammar::compile_regex(options.regex);
  if (grammar.call == text::grammar::kNoRule) return text;
  if (grammar.allows_prose) {
    fail(ErrorCode::kInvalidArgument,
         "text under a {} cannot be told from a tool call. Require a call, or forbid one.", constraint);
  }
  return grammar;
}

std::vector<std::string> stops_for(const Engine& engine, const ReplyOptions& options,
                                   const ReplyText::Start& start, const text::grammar::CallFormat& format,
                                   bool allows_prose) {
  std::vector<std::string> stops = options.stop;
  if (allows_prose && !start.tools.empty() && !format.is_whole_reply) stops.emplace_back(format.opener);
  if (allows_prose && start.is_chat)
    stops.insert(stops.end(), engine.turn_end_texts().begin(), engine.turn_end_texts().end());
  return stops;
}

}  // namespace

ReplyText::ReplyText(const Engine& engine, const ReplyOptions& options, const Start& start, int max_tokens)
    : format_(start.has_own_format ? engine.chat_format() : text::ChatFormat()),
      think_tokens_(format_.thinking == engine.chat_format().thinking ? engine.thinking_tokens()
                                                                      : std::nullopt),
      allows_prose_(constraint_of(options) == nullptr && options.tool_choice != ToolChoice::kRequired &&
                    options.tool_name.empty()),
      strips_space_(start.is_chat && start.prefix.empty() && engine.tokenizer().strips_space()),
      continues_thinking_(start.is_in_thinking),
      thinking_left_(options.thinking_budget.value_or(INT_MAX)),
      part_(first_part(engine, start)),
      thinking_({}, think_tokens_ ? max_tokens * engine.longest_token() : 0),
      text_(stops_for(engine, options, start, *format_.calls, allows_prose_),
            max_tokens * engine.longest_token()) {
  text::grammar::Grammar grammar = grammar_for(options, start.tools, *format_.calls);
  is_text_grammar_ = grammar.is_text();
  if (options.thinking_budget && think_tokens_) allowed_.resize(engine.info().vocabulary);
  const bool is_whole_reply = format_.calls->is_whole_reply;
  if (allows_prose_ && (start.tools.empty() || (is_whole_reply && !start.prefix.empty()))) return;
  const bool continues_json = grammar.answer != text::grammar::kNoRule && !start.prefix.empty();
  if (continues_json) grammar.call = text::grammar::kNoRule;
  may_open_ = grammar.call != text::grammar::kNoRule && (!allows_prose_ || is_whole_reply);
  matcher_.emplace(std::move(grammar));
  if (strips_space_) matcher_->allow_padding(" ");
  if (options.spelling_check) spelling_.emplace(engine.tokenizer());
  excluded_.reserve(kMaxExcluded);
  best_.resize(kMaxBest);
  allowed_.resize(engine.info().vocabulary);
  engine.token_index();
  if (!start.tools.empty()) calls_.reserve(max_tokens * engine.longest_token());
  if (continues_json && !matcher_->accept(start.prefix))
    fail(ErrorCode::kInvalidArgument, "the message to continue is not the start of {} that fits the {}",
         is_text_grammar_ ? "text" : "JSON", constraint_of(options));
  if (!allows_prose_ && !continues_json && part_ == Part::kText) part_ = Part::kBeforeText;
}

// A template may have opened the thinking already, or closed it to switch it off.
ReplyText::Part ReplyText::first_part(const Engine& engine, const Start& start) const {
  if (!think_tokens_ || !start.prefix.empty()) return Part::kText;
  if (start.is_in_thinking) return Part::kThinking;
  std::string_view label = format_.thinking->label;
  for (auto token = start.prompt.rbegin(); token != start.prompt.rend(); ++token) {
    if (*token == think_tokens_->open) return Part::kThinking;
    if (*token == think_tokens_->close) return Part::kText;
    const std::string_view bytes = trim(engine.tokenizer().bytes(*token), kSpaces);
    if (!label.ends_with(bytes)) break;
    label.remove_suffix(bytes.size());
  }
  return Part::kUndecided;
}

std::span<const std::uint8_t> ReplyText::allowed(const Engine& engine, std::span<const float> scores,
                                                 int count) {
  const bool thinks = part_ == Part::kThinking;
  if (thinks && thinking_left_ <= 0 && label_.empty()) {
    std::ranges::fill(allowed_, 0);
    allowed_[think_tokens_->close] = 1;
    return allowed_;
  }
  if (!matcher_) return {};
  const kernels::FloatKernels& floats = *engine.cpu_path().floats;
  const text::grammar::TokenIndex& index = engine.token_index();
  const std::size_t needed = count + excluded_.size() + engine.info().end_tokens.size();
  if (count > 0 && needed <= best_.size() &&
      (thinks || (!matcher_->is_in_number() && index.allows_many(*matcher_)))) {
    index.mark_best(thinks ? nullptr : &*matcher_, floats, scores, std::span(best_).first(needed), allowed_);
  } else if (thinks) {
    std::ranges::fill(allowed_, 1);
  } else {
    index.mark_allowed(*matcher_, allowed_);
  }
  if (part_ == Part::kUndecided) allowed_[think_tokens_->open] = 1;
  const bool may_end = thinks ? allows_prose_ : matcher_->may_end();
  for (const Token token : engine.info().end_tokens) {
    if (token >= 0 && token < std::ssize(allowed_)) allowed_[token] = may_end ? 1 : 0;
  }
  for (const Token token : excluded_) allowed_[token] = 0;
  if (std::memchr(allowed_.data(), 1, allowed_.size()) == nullptr) {
    log_sum_exp(floats, scores);  // fails if the scores are the cause
    if (excluded_.empty())
      fail(ErrorCode::kUnsupported, "this model has no token for what the schema needs next");
    allowed_[excluded_.front()] = 1;
  }
  if (matcher_->is_in_number() && allowed_[tensor::argmax(floats, scores)] == 0)
    end_number(engine.tokenizer());
  return allowed_;
}

bool ReplyText::exclude_if_odd(const Engine& engine, Token token) {
  const bool is_odd = spelling_ && part_ != Part::kThinking && !engine.is_end(token) &&
                      excluded_.size() < kMaxExcluded && std::ranges::count(excluded_, token) == 0 &&
                      spelling_->is_odd(engine.token_index(), *matcher_, token);
  if (is_odd) excluded_.push_back(token);
  return is_odd;
}

void ReplyText::constrain(const Engine& engine, std::span<const Token> drafted,
                          speculative::Candidates& candidates) {
  if (matcher_ && is_in_json()) constrain_drafts(engine, *matcher_, drafted, candidates);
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
  excluded_.clear();
  if (part_ == Part::kUndecided) {
    if (token == think_tokens_->open) {
      part_ = Part::kThinking;
      label_ = format_.thinking->label;
      return;
    }
    part_ = allows_prose_ ? Part::kText : Part::kBeforeText;
  }
  const bool is_text = !engine.is_end(token) && !engine.tokenizer().is_hidden(token);
  const std::string_view bytes = is_text ? engine.tokenizer().bytes(token) : "";
  if (part_ != Part::kThinking) {
    for (const char byte : bytes) push_answer(byte);
  } else if (token == think_tokens_->close) {
    thinking_.finish();
    part_ = Part::kBeforeText;
    if (matcher_) matcher_->allow_padding("\n\n");
  } else {
    push_thinking(token == think_tokens_->open ? "" : bytes);
  }
}

// The label is neither shown nor counted in the budget.
void ReplyText::push_thinking(std::string_view bytes) {
  if (!bytes.empty() && label_.starts_with(bytes)) return label_.remove_prefix(bytes.size());
  if (bytes.starts_with(label_)) bytes.remove_prefix(label_.size());
  label_ = {};
  --thinking_left_;
  if (thinking().empty() && !continues_thinking_)
    bytes.remove_prefix(std::min(bytes.find_first_not_of('\n'), bytes.size()));
  thinking_.push(bytes);
}

void ReplyText::push_answer(char byte) {
  if (matcher_ && !matcher_->accept({&byte, 1}))
    fail(ErrorCode::kInvalidArgument, "the reply's tokens do not fit its schema");
  if (is_text_grammar_) {
    if (matcher_->parses() > text::grammar::kMaxAlternatives) {
      fail(ErrorCode::kTooLarge, "the grammar is too ambiguous: the reply so far has more than {} parses",
           text::grammar::kMaxAlternatives);
    }
    if (matcher_->is_in_padding()) return;
    part_ = Part::kText;
    text_.push({&byte, 1});
  } else if (part_ == Part::kCalls) {
    calls_ += byte;
    if (matcher_->may_end()) complete_calls_ = calls_.size();
  } else if (!may_open_) {
    push_text(byte);
  } else if (allows_prose_ || !calls_.empty() || kSpaces.find(byte) == kSpaces.npos) {
    calls_ += byte;
    if (!format_.calls->opener.starts_with(calls_)) return release_opener();
    if (calls_ != format_.calls->opener) return;
    calls_.clear();
    may_open_ = false;
    part_ = Part::kCalls;
  }
}

// What was held back is text after all.
void ReplyText::release_opener() {
  may_open_ = false;
  for (const char byte : calls_) push_text(byte);
  calls_.clear();
}

void ReplyText::push_text(char byte) {
  if (std::exchange(strips_space_, false) && byte == ' ') return;
  if (part_ == Part::kBeforeText) {
    if (allows_prose_ ? byte == '\n' : kSpaces.find(byte) != kSpaces.npos) return;
    part_ = Part::kText;
  }
  text_.push({&byte, 1});
  if (matcher_ && !format_.calls->is_whole_reply && text_.stop() == format_.calls->opener)
    part_ = Part::kCalls;
}

bool ReplyText::is_complete() const {
  return (part_ != Part::kCalls && text_.stopped()) || (matcher_ && matcher_->must_end());
}

void ReplyText::finish() {
  thinking_.finish();
  if (allows_prose_ && may_open_) release_opener();
  if (allows_prose_) text_.finish();  // JSON that was cut inside a character can be continued without it
}

void ReplyText::release() noexcept {
  matcher_.reset();
  spelling_.reset();
  best_ = std::vector<tensor::Scored>();
  allowed_ = std::vector<std::uint8_t>();
  std::string().swap(calls_);
}

std::vector<ToolCall> ReplyText::calls(std::span<const Tool> tools) const {
  return text::read_calls(std::string_view(calls_).substr(0, complete_calls_), *format_.calls, tools);
}

}  // namespace kinglet::runtime
