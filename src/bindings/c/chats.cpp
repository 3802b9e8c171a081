// The C API for chats. The calls that start a reply are in replies.cpp.
#include "bindings/c/arguments.h"

using namespace kinglet;
using namespace kinglet::bindings;

namespace {

kinglet_status with_chat(kinglet_chat handle, FunctionRef<void(Chat&)> body) {
  return call([&] {
    const std::shared_ptr<OpenChat> open = find(handle);
    const std::lock_guard lock(*open->mutex);
    body(open->chat);
  });
}

kinglet_status restore(kinglet_chat chat, kinglet_restored* restored,
                       FunctionRef<Result<Restored>(Chat&)> from) {
  return with_chat(chat, [&](Chat& impl) {
    if (restored != nullptr) output(restored, "restored");
    const Restored result = unwrap(from(impl));
    if (restored != nullptr)
      *restored = {sizeof *restored, result.rebuilt, result.has_reply, result.other_adapters};
  });
}

class MessageViews {
 public:
  std::span<const kinglet_message> hold(std::span<const Message> messages) {
    messages_.assign(messages.begin(), messages.end());
    calls_.assign(messages.size(), {});
    views_.clear();
    for (const Message& message : messages_) {
      std::vector<kinglet_tool_call>& calls = calls_[views_.size()];
      for (const ToolCall& one : message.tool_calls) calls.push_back(from_call(one));
      views_.push_back({sizeof(kinglet_message), message.role.c_str(), from_text(message.content),
                        from_text(message.thinking), calls.data(), calls.size(),
                        message.tool_call_id.c_str()});
    }
    return views_;
  }

  const kinglet_candidate* hold(std::span<const Candidate> candidates) {
    std::vector<Message> messages;
    for (const Candidate& candidate : candidates) messages.push_back(candidate.message);
    for (const kinglet_message& message : hold(messages)) {
      const Candidate& candidate = candidates[candidates_.size()];
      candidates_.push_back({sizeof(kinglet_candidate), &message, candidate.score,
                             static_cast<std::int32_t>(candidate.finish_reason),
                             logprobs_.hold(candidate.logprobs), candidate.logprobs.size()});
    }
    return candidates_.data();
  }

 private:
  std::vector<Message> messages_;
  std::vector<std::vector<kinglet_tool_call>> calls_;
  std::vector<kinglet_message> views_;
  std::vector<kinglet_candidate> candidates_;
  LogprobViews logprobs_;
};

}  // namespace

kinglet_status kinglet_chat_create(kinglet_model model, const kinglet_chat_options* options,
                                   kinglet_chat* chat) {
  return call([&] {
    required(chat, "chat");
    open(chat, {unwrap(Chat::create(*find(model), to_chat_options(options)))});
  });
}

kinglet_status kinglet_chat_fork(kinglet_chat chat, kinglet_chat* fork) {
  return with_chat(chat, [&](Chat& impl) {
    required(fork, "fork");
    open(fork, {unwrap(impl.fork())});
  });
}

kinglet_status kinglet_chat_close(kinglet_chat chat) { return close(chat); }

kinglet_status kinglet_chat_get_messages(kinglet_chat chat, const kinglet_message** messages, size_t* count) {
  return with_chat(chat, [&](const Chat& impl) {
    required(count, "count");
    const std::span<const kinglet_message> views = retain(MessageViews()).hold(impl.messages());
    *required(messages, "messages") = views.data();
    *count = views.size();
  });
}

kinglet_status kinglet_chat_set_messages(kinglet_chat chat, const kinglet_message* messages, size_t count) {
  return with_chat(chat, [&](Chat& impl) { unwrap(impl.set_messages(to_messages(messages, count))); });
}

kinglet_status kinglet_chat_best_of(kinglet_chat chat, const char* text, size_t size, int32_t count,
                                    kinglet_reward reward, const kinglet_reply_options* options,
                                    kinglet_progress progress, void* context,
                                    const kinglet_candidate** candidates) {
  return with_chat(chat, [&](Chat& impl) {
    required(candidates, "candidates");
    BestOfOptions best_of = {.count = count, .reply = to_reply_options(options)};
    if (reward.id != 0) best_of.reward = *find(reward);
    const auto message = text != nullptr ? std::optional(std::string_view(text, size)) : std::nullopt;
    const std::vector<Candidate> ranked =
        unwrap(impl.best_of(message, best_of, to_progress(progress, context)));
    *candidates = retain(MessageViews()).hold(ranked);
  });
}

kinglet_status kinglet_chat_score(kinglet_chat chat, const char* text, size_t size,
                                  const kinglet_text* replies, size_t count, kinglet_progress progress,
                                  void* context, kinglet_score* scores) {
  return with_chat(chat, [&](Chat& impl) {
    list_of(scores, count, "scores");
    const auto message = text != nullptr ? std::optional(std::string_view(text, size)) : std::nullopt;
    write_scores(
        unwrap(impl.score(message, to_texts(replies, count, "replies"), to_progress(progress, context))),
        scores);
  });
}

kinglet_status kinglet_chat_keep(kinglet_chat chat, const kinglet_message* reply) {
  return with_chat(chat, [&](Chat& impl) { unwrap(impl.keep(to_messages(reply, 1).front())); });
}

kinglet_status kinglet_chat_count_tokens(kinglet_chat chat, const kinglet_message* messages, size_t count,
                                         int32_t* tokens) {
  return with_chat(chat, [&](const Chat& impl) {
    *required(tokens, "tokens") = unwrap(impl.count_tokens(to_messages(messages, count)));
  });
}

kinglet_status kinglet_chat_set_adapters(kinglet_chat chat, const kinglet_scaled_adapter* adapters,
                                         size_t count) {
  return with_chat(chat, [&](Chat& impl) { unwrap(impl.set_adapters(to_adapters(adapters, count))); });
}

kinglet_status kinglet_chat_get_cache_status(kinglet_chat chat, kinglet_cache_status* status) {
  return with_chat(chat, [&](const Chat& impl) {
    const CacheStatus cache = impl.cache_status();
    output(status, "status") = {sizeof *status, cache.budget,     cache.bytes,
                                impl.context(), cache.compressed, cache.merged};
  });
}

kinglet_status kinglet_chat_set_cache_budget(kinglet_chat chat, uint64_t bytes) {
  return with_chat(chat, [&](Chat& impl) { unwrap(impl.set_cache_budget(bytes)); });
}

kinglet_status kinglet_chat_save(kinglet_chat chat, const char* path) {
  return with_chat(chat, [&](Chat& impl) { unwrap(impl.save(path_of(path))); });
}

kinglet_status kinglet_chat_restore(kinglet_chat chat, const char* path, kinglet_restored* restored) {
  return restore(chat, restored, [&](Chat& impl) { return impl.restore(path_of(path)); });
}

kinglet_status kinglet_chat_save_stream(kinglet_chat chat, kinglet_writer write, void* context) {
  return with_chat(chat, [&](Chat& impl) {
    required(write, "the writer");
    unwrap(impl.save(
        [=](std::span<const std::byte> bytes) { return write(context, bytes.data(), bytes.size()); }));
  });
}

kinglet_status kinglet_chat_restore_stream(kinglet_chat chat, kinglet_reader read, void* context,
                                           kinglet_restored* restored) {
  return restore(chat, restored, [&](Chat& impl) {
    required(read, "the reader");
    return impl.restore(
        [=](std::span<std::byte> buffer) { return read(context, buffer.data(), buffer.size()); });
  });
}
