#include "bindings/c/arguments.h"

#include <array>

#include "text/utf8.h"

namespace kinglet::bindings {
namespace {

static_assert(KINGLET_WRONG_MODEL == static_cast<int>(ErrorCode::kWrongModel));

// A fixed buffer, so that an out-of-memory error can be reported without allocating.
thread_local std::array<char, 1024> last_error = {};
thread_local std::shared_ptr<void> retained;

template <class Value, std::size_t Count>
Value choose(const Value (&choices)[Count], std::int32_t given, const char* name) {
  if (given < 0 || given >= static_cast<int>(Count))
    fail(ErrorCode::kInvalidArgument, "{} is {}, which means nothing", name, given);
  return choices[given];
}

}  // namespace

void keep_until_next_call(std::shared_ptr<void> object) noexcept { retained = std::move(object); }

kinglet_status call(FunctionRef<void()> body) noexcept {
  const std::shared_ptr<void> earlier = std::move(retained);  // the arguments may point into it
  const Result<void> result = guarded(body);
  if (result) return KINGLET_OK;
  const std::string& message = result.error().message();
  const std::size_t size = text::character_start(message, last_error.size() - 1);
  last_error[message.copy(last_error.data(), size)] = 0;
  return static_cast<kinglet_status>(result.error().code());
}

void check_size(std::size_t given, std::size_t current, const char* name, std::size_t first) {
  if (given == current ||
      (first != 0 && given >= first && given < current && given % alignof(std::size_t) == 0))
    return;
  fail(ErrorCode::kInvalidArgument, "the size field of {} is {}, but this library's struct has {} bytes. {}",
       name, given, current, given > current ? "Set it, or update the library." : "Set it.");
}

std::string_view view_of(kinglet_text text, const char* name) {
  return text.size == 0 ? std::string_view() : std::string_view(required(text.data, name), text.size);
}

std::vector<std::string> to_texts(const kinglet_text* texts, std::size_t count, const char* name) {
  std::vector<std::string> copies;
  for (const kinglet_text text : list_of(texts, count, name)) copies.emplace_back(view_of(text, name));
  return copies;
}

Progress to_progress(kinglet_progress progress, void* context) {
  if (progress == nullptr) return {};
  return [=](double done) { return progress(context, done); };
}

ModelOptions to_model_options(const kinglet_model_options* given) {
  const kinglet_model_options options = options_of(given, kinglet_default_model_options());
  return {options.memory, options.threads,           options.prompt_threads,      or_empty(options.kernels),
          nullptr,        or_empty(options.profile), or_empty(options.vocabulary)};
}

ChatOptions to_chat_options(const kinglet_chat_options* given) {
  const kinglet_chat_options options = options_of(given, kinglet_default_chat_options());
  const std::shared_ptr<const CachePolicy> policies[] = {nullptr, CachePolicy::tiered(), CachePolicy::merge(),
                                                         CachePolicy::window(), CachePolicy::full()};
  const std::optional<bool> switches[] = {std::nullopt, true, false};
  ChatOptions chat = {.session = {.context = options.context,
                                  .cache_budget = options.cache_budget,
                                  .cache_policy = choose(policies, options.cache_policy, "cache_policy"),
                                  .adapters = to_adapters(options.adapters, options.adapter_count),
                                  .draft = {.lookup = options.lookup}},
                      .thinking = choose(switches, options.thinking, "thinking")};
  if (options.system.data != nullptr) chat.system = view_of(options.system, "system");
  if (options.draft.id != 0) chat.session.draft.shared = *find(options.draft);
  for (const kinglet_tool& tool : sized_list_of(options.tools, options.tool_count, "tools"))
    chat.tools.push_back({or_empty(tool.name), or_empty(tool.description), or_empty(tool.parameters)});
  return chat;
}

ReplyOptions to_reply_options(const kinglet_reply_options* given) {
  const kinglet_reply_options options = options_of(given, kinglet_default_reply_options());
  ReplyOptions reply = {.seed = options.has_seed ? std::optional(options.seed) : std::nullopt,
                        .stop = to_texts(options.stops, options.stop_count, "stops"),
                        .schema = or_empty(options.schema),
                        .tool_choice = static_cast<ToolChoice>(options.tool_choice)};
  for_each_reply_option(kCopyIfSet, reply, options);
  for_each_text_option(
      [](const OptionSpec& /*spec*/, std::string& option, const char* text) { option = or_empty(text); },
      reply, options);
  for (const auto [token, bias] : list_of(options.logit_bias, options.logit_bias_count, "logit_bias"))
    reply.logit_bias.push_back({token, bias});
  return reply;
}

const kinglet_logprob* LogprobViews::hold(std::span<const Logprob> logprobs) {
  kinglet_logprob* const views = views_.emplace_front(logprobs.size()).data();
  for (std::size_t index = 0; index < logprobs.size(); ++index) {
    const Logprob& entry = logprobs[index];
    views[index] = {entry.token, entry.logprob, from_text(texts_.emplace_front(entry.bytes)),
                    entry.top.empty() ? nullptr : hold(entry.top), entry.top.size()};
  }
  return views;
}

void write_scores(std::span<const Score> scores, kinglet_score* out) {
  for (const Score& score : scores) *out++ = {score.logprob, score.probability, score.tokens};
}

std::vector<ScaledAdapter> to_adapters(const kinglet_scaled_adapter* adapters, std::size_t count) {
  std::vector<ScaledAdapter> list;
  for (const kinglet_scaled_adapter& scaled : list_of(adapters, count, "adapters"))
    list.push_back({*find(scaled.adapter), scaled.scale});
  return list;
}

std::vector<Message> to_messages(const kinglet_message* messages, std::size_t count) {
  std::vector<Message> list;
  for (const kinglet_message& message : sized_list_of(messages, count, "messages")) {
    list.push_back({required(message.role, "a role"),
                    std::string(view_of(message.content, "a message's content")),
                    std::string(view_of(message.thinking, "a message's thinking")),
                    {},
                    or_empty(message.tool_call_id)});
    for (const kinglet_tool_call& call :
         sized_list_of(message.tool_calls, message.tool_call_count, "tool_calls"))
      list.back().tool_calls.push_back(
          {required(call.name, "a call's name"), required(call.arguments, "arguments"), or_empty(call.id)});
  }
  return list;
}

}  // namespace kinglet::bindings

const char* kinglet_last_error() { return kinglet::bindings::last_error.data(); }
