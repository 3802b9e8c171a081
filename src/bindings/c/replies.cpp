// The C API for starting a reply and streaming its events.
#include "bindings/c/arguments.h"

using namespace kinglet;
using namespace kinglet::bindings;

namespace {

static_assert(KINGLET_EVENT_TOOL_CALL == static_cast<int>(Event::Kind::kToolCall) &&
              KINGLET_FINISH_REPETITION == static_cast<int>(FinishReason::kRepetition));

void open_reply(std::shared_ptr<CallMutex> mutex, kinglet_reply* out,
                FunctionRef<Result<Reply>(OpenReply&)> start) {
  required(out, "reply");
  NewHandle handle(kind_of(kinglet_reply()).name);
  const auto open = std::make_shared<OpenReply>(std::move(mutex));
  const std::lock_guard lock(*open->mutex);
  open->reply = unwrap(start(*open));
  out->id = handle.commit(open);
}

kinglet_status start_chat_reply(kinglet_chat chat, kinglet_reply* reply,
                                FunctionRef<Result<Reply>(Chat&)> start) {
  return call([&] {
    const std::shared_ptr<OpenChat> open = find(chat);
    open_reply(open->mutex, reply, [&](OpenReply& /*reply*/) { return start(open->chat); });
  });
}

kinglet_event from_event(const Event& event, const Reply& reply) {
  struct Parts {
    std::string text;
    ToolCall call;
    kinglet_tool_call view{};
  };
  Parts& parts = retain(Parts{std::string(event.text), event.call != nullptr ? *event.call : ToolCall()});
  parts.view = from_call(parts.call);
  const ReplyStats& stats = reply.stats();
  return {
      .size = sizeof(kinglet_event),
      .kind = static_cast<std::int32_t>(event.kind),
      .finish_reason = event.kind == Event::Kind::kEnd ? static_cast<std::int32_t>(reply.finish_reason()) : 0,
      .text = from_text(parts.text),
      .call = event.call != nullptr ? &parts.view : nullptr,
      .progress = event.progress,
      .prompt_tokens = stats.prompt_tokens,
      .reused_tokens = stats.reused_tokens,
      .decoded_tokens = stats.decoded_tokens,
      .prompt_seconds = stats.prompt_seconds,
      .decode_seconds = stats.decode_seconds};
}

}  // namespace

kinglet_status kinglet_chat_send(kinglet_chat chat, const char* text, size_t size,
                                 const kinglet_reply_options* options, kinglet_reply* reply) {
  return start_chat_reply(chat, reply, [&](Chat& impl) {
    return impl.send(view_of({text, size}, "the text"), to_reply_options(options));
  });
}

kinglet_status kinglet_chat_respond(kinglet_chat chat, const kinglet_reply_options* options,
                                    kinglet_reply* reply) {
  return start_chat_reply(chat, reply, [&](Chat& impl) { return impl.respond(to_reply_options(options)); });
}

kinglet_status kinglet_chat_regenerate(kinglet_chat chat, const kinglet_reply_options* options,
                                       kinglet_reply* reply) {
  return start_chat_reply(chat, reply,
                          [&](Chat& impl) { return impl.regenerate(to_reply_options(options)); });
}

kinglet_status kinglet_chat_continue(kinglet_chat chat, const kinglet_reply_options* options,
                                     kinglet_reply* reply) {
  return start_chat_reply(chat, reply,
                          [&](Chat& impl) { return impl.continue_reply(to_reply_options(options)); });
}

kinglet_status kinglet_chat_resume(kinglet_chat chat, kinglet_reply* reply) {
  return start_chat_reply(chat, reply, [](Chat& impl) { return impl.resume(); });
}

kinglet_status kinglet_generate(kinglet_model model, const kinglet_chat_options* session, const char* text,
                                size_t size, const kinglet_reply_options* options, kinglet_reply* reply) {
  return call([&] {
    const std::shared_ptr<Model> impl = find(model);
    const std::vector<Token> prompt = unwrap(impl->tokenize(view_of({text, size}, "the text")));
    open_reply(std::make_shared<CallMutex>(), reply, [&](OpenReply& open) {
      return open.session.emplace(unwrap(Session::create(*impl, to_chat_options(session).session)))
          .generate(prompt, to_reply_options(options));
    });
  });
}

kinglet_status kinglet_reply_next(kinglet_reply reply, kinglet_event* event) {
  return call([&] {
    kinglet_event& out = output(event, "event");
    const std::shared_ptr<OpenReply> open = find(reply);
    const std::lock_guard lock(*open->mutex);
    if (!open->undelivered) open->undelivered = open->reply->next().value_or(Event());
    if (open->undelivered->kind == Event::Kind::kEnd) unwrap(open->reply->status());
    out = from_event(*open->undelivered, *open->reply);
    open->undelivered.reset();
  });
}

kinglet_status kinglet_reply_get_logprobs(kinglet_reply reply, size_t first, const kinglet_logprob** logprobs,
                                          size_t* count) {
  return call([&] {
    required(count, "count");
    const std::shared_ptr<OpenReply> open = find(reply);
    const std::lock_guard lock(*open->mutex);
    const std::span<const Logprob> all = open->reply->logprobs();
    const std::span<const Logprob> rest = all.subspan(std::min(first, all.size()));
    *required(logprobs, "logprobs") = retain(LogprobViews()).hold(rest);
    *count = rest.size();
  });
}

kinglet_status kinglet_reply_cancel(kinglet_reply reply) {
  return call([&] { find(reply)->reply->cancel(); });
}

kinglet_status kinglet_reply_close(kinglet_reply reply) {
  return call([&] { find(reply, AfterLookup::kClose)->reply->cancel(); });
}
