#include "train/corpus.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "runtime/sequence.h"
#include "runtime/transcript.h"
#include "text/utf8.h"
#include "train/rendered_text.h"

namespace kinglet::train {
namespace {

using Ending = runtime::Transcript::Ending;

// A small dataset is split into shorter sequences, so that a tenth of it can still be held out.
constexpr std::size_t kMinSequences = 10;
constexpr std::size_t kMinChunkLength = 32;

std::vector<bool> masks_of(std::span<const Message> chat, const TrainingChatOptions& options) {
  std::vector<bool> is_masked(chat.size());
  for (const int index : options.masked) {
    if (index < 0 || index >= std::ssize(chat) || chat[index].role != "assistant")
      fail(ErrorCode::kInvalidArgument, "its masked index {} is not that of an assistant's message", index);
    is_masked[index] = true;
  }
  return is_masked;
}

class CorpusBuilder {
 public:
  CorpusBuilder(const runtime::Engine& engine, int length)
      : engine_(engine), length_(length), rendered_(engine), bos_(engine.tokenizer().encode("")) {
    std::erase_if(bos_, [&](Token token) { return engine_.is_end(token); });
    bos_.resize(std::min<std::size_t>(bos_.size(), 1));
  }

  void add_texts(std::span<const std::string> texts) {
    std::vector<std::vector<Token>> encoded;
    std::size_t total = 0;
    for (std::size_t index = 0; index < texts.size(); ++index) {
      const std::string name = fmt::format("text {}", index + 1);
      text::require_utf8(texts[index], name);
      with_error_prefix(name, [&] {
        if (!add_rendered(texts[index], false))
          total += encoded.emplace_back(rendered_.encode_plain(texts[index])).size();
      });
    }
    const std::size_t length = std::min(length_, std::max(total / kMinSequences, kMinChunkLength));
    for (std::vector<Token>& tokens : encoded) {
      tokens.insert(tokens.begin(), bos_.begin(), bos_.end());
      const std::size_t count = tokens.size();
      add_chunks({std::move(tokens), std::vector<std::uint8_t>(count, 1)}, length);
    }
  }

  // An example has the system prompt and as many whole exchanges as fit, so the work is linear in the chat.
  void add_chat(std::span<const Message> chat, const TrainingChatOptions& options) {
    runtime::check_messages(chat);
    const std::vector<bool> is_masked = masks_of(chat, options);
    if (options.is_completion) return add_completion(chat, options);
    const runtime::Transcript& transcript = transcript_for(options);
    const auto system_end = std::ranges::find_if_not(chat, text::is_system);
    std::vector<Message> messages(chat.begin(), system_end);
    std::size_t system_tokens = 0;
    for (const Message& message : messages) system_tokens += encode_literal(message.content).size();
    for (const Tool& tool : options.tools)
      system_tokens += encode_literal(tool.name + tool.description + tool.parameters).size();
    if (system_tokens >= length_) {
      fail(ErrorCode::kInvalidArgument,
           "its system prompt{} has {} tokens, which fill a batch. Shorten it, or give an adapter's training "
           "more tokens in a batch.",
           options.tools.empty() ? "" : ", with its tools,", with_commas(system_tokens));
    }
    auto next_message = system_end;
    auto last_user = chat.end();  // the last message from the user
    Example example;
    for (auto reply = system_end; reply != chat.end(); ++reply) {
      if (reply->role == "user") last_user = reply;
      if (reply->role != "assistant" || reply == chat.begin() || is_masked[reply - chat.begin()]) continue;
      messages.insert(messages.end(), next_message, reply + 1);
      if (!append_reply(transcript, messages, example)) {
        add_chunks(truncate_prompt(std::exchange(example, {})), length_);
        messages.assign(chat.begin(), system_end);
        auto first = std::min(next_message, reply - 1);
        if (first->role == "tool") {  // a tool result needs its call, and the user's message before that
          while (first > system_end && first->role == "tool") --first;
          while (first > system_end && !first[-1].tool_calls.empty()) --first;
          if (last_user < first) messages.push_back(*last_user);
        }
        messages.insert(messages.end(), first, reply + 1);
        append_reply(transcript, messages, example);
      }
      next_message = reply + 1;
    }
    add_chunks(truncate_prompt(std::move(example)), length_);
  }

  Corpus take() { return std::move(corpus_); }

 private:
  const runtime::Transcript& transcript_for(const TrainingChatOptions& options) {
    if (!transcript_ || transcript_options_.thinking != options.thinking ||
        transcript_options_.tools != options.tools) {
      transcript_.emplace(engine_, options.tools, options.thinking, runtime::Transcript::CallSource::kGiven);
      transcript_options_ = options;
    }
    return *transcript_;
  }

  bool add_rendered(std::string_view text, bool only_last_reply) {
    std::optional<std::vector<Example>> examples = rendered_.encode_chat(text, length_ + 1, only_last_reply);
    if (!examples) return false;
    for (Example& example : *examples) add_chunks(truncate_prompt(std::move(example)), length_);
    return true;
  }

  void add_completion(std::span<const Message> chat, TrainingChatOptions options) {
    if (chat.size() != 2 || chat[0].role != "user" || chat[1].role != "assistant")
      fail(ErrorCode::kInvalidArgument,
           "a completion needs one message from the user, and then the assistant's");
    const std::string& prompt = chat[0].content;
    if (rendered_.is_chat_prompt(prompt) && add_rendered(prompt + chat[1].content, true)) return;
    // An end token follows in any case.
    Message completion = chat[1];
    if (const std::string_view end = rendered_.final_special_token(chat[1].content); !end.empty())
      completion.content.resize(end.data() - chat[1].content.data());
    options.is_completion = false;
    if (engine_.description().chat_template) return add_chat(std::array{chat[0], completion}, options);

    Example example = {bos_, {}};
    const std::vector<Token> joined = encode_literal(prompt + completion.content);
    example.loss_mask.resize(bos_.size() + runtime::shared_prefix(encode_literal(prompt), joined), 0);
    example.tokens.insert(example.tokens.end(), joined.begin(), joined.end());
    if (!engine_.info().end_tokens.empty()) example.tokens.push_back(engine_.info().end_tokens.front());
    example.loss_mask.resize(example.tokens.size(), 1);
    add_chunks(truncate_prompt(std::move(example)), length_);
  }

  std::vector<Token> encode_literal(const std::string& text) const {
    if (text.empty()) return {};
    return engine_.tokenizer().encode(text::MarkedText{text, {{0, text.size()}}});
  }

  // An exchange that overflows a batch loses the middle of its prompt, so that the reply still sees the
  // prompt's start and end.
  Example truncate_prompt(Example example) const {
    const auto start =
        static_cast<std::size_t>(std::ranges::find(example.loss_mask, 1) - example.loss_mask.begin());
    const std::size_t reply = std::min(example.tokens.size() - start, length_ / 2);
    const std::size_t kept = length_ + 1 - reply;
    if (start <= kept) return example;
    const auto drop = [&](auto& list) {
      list.erase(list.begin() + kept / 2, list.begin() + start - (kept - kept / 2));
    };
    drop(example.tokens);
    drop(example.loss_mask);
    return example;
  }

  // Extends `example` with the last message, as loss targets. Returns false if that would overflow it, or
  // change how the earlier messages are tokenized.
  bool append_reply(const runtime::Transcript& transcript, std::span<const Message> messages,
                    Example& example) const {
    std::vector<Token> full = transcript.encode(0, messages, Ending::kClosed).ids;
    const std::vector<Token> prompt =
        transcript.encode(0, messages.first(messages.size() - 1), Ending::kGenerationPrompt).ids;
    const int start = runtime::shared_prefix(prompt, full);
    const auto end =
        std::find_if(full.begin() + start, full.end(), [&](Token token) { return engine_.is_end(token); });
    if (end != full.end()) full.erase(end + 1, full.end());
    if (!example.tokens.empty() &&
        (full.size() > length_ + 1 ||
         std::min(start, runtime::shared_prefix(example.tokens, full)) < std::ssize(example.tokens)))
      return false;
    example.loss_mask.resize(start, 0);
    example.loss_mask.resize(full.size(), 1);
    example.tokens = std::move(full);
    return true;
  }

  // Splits an example into sequences. Each one's first input is the previous one's last target.
  void add_chunks(const Example& example, std::size_t length) {
    for (std::size_t first = 0; first + 1 < example.tokens.size();) {
      const std::size_t bos_count = first == 0 ? 0 : bos_.size();
      const std::size_t left = example.tokens.size() - first - 1;
      const std::size_t max_count = length - bos_count;
      // The last chunk is at least half full: a tiny one could be held out, and then decide every evaluation.
      const std::size_t count = left <= max_count ? left : std::min(max_count, left - max_count / 2);
      const auto tokens = std::span(example.tokens).subspan(first, count + 1);
      const auto mask = std::span(example.loss_mask).subspan(first + 1, count);
      first += count;
      if (std::ranges::count(mask, 1) == 0) continue;
      corpus_.sequences.push_back({corpus_.tokens.size(), static_cast<int>(bos_count + count)});
      if (bos_count > 0) corpus_.tokens.push_back(bos_.front());
      corpus_.tokens.insert(corpus_.tokens.end(), tokens.begin(), tokens.end());
      corpus_.loss_mask.resize(corpus_.tokens.size() - count, 0);
      corpus_.loss_mask.insert(corpus_.loss_mask.end(), mask.begin(), mask.end());
    }
  }

  const runtime::Engine& engine_;
  std::size_t length_;
  RenderedText rendered_;
  TrainingChatOptions transcript_options_;  // of `transcript_`
  std::optional<runtime::Transcript> transcript_;
  std::vector<Token> bos_;  // the BOS, if the model has one
  Corpus corpus_;
};

}  // namespace

Corpus read_corpus(const runtime::Engine& engine, const TrainingData& data, int length) {
  CorpusBuilder builder(engine, length);
  builder.add_texts(data.texts);
  if (!data.chat_options.empty() && data.chat_options.rbegin()->first >= data.chats.size())
    fail(ErrorCode::kInvalidArgument, "chat_options has the index {}, but there are {} chats",
         data.chat_options.rbegin()->first, data.chats.size());
  const TrainingChatOptions none;
  for (std::size_t index = 0; index < data.chats.size(); ++index) {
    const auto options = data.chat_options.find(index);
    with_error_prefix(fmt::format("chat {}", index + 1), [&] {
      builder.add_chat(data.chats[index], options == data.chat_options.end() ? none : options->second);
    });
  }
  Corpus corpus = builder.take();
  engine.check_tokens(corpus.tokens);
  corpus.tokens.shrink_to_fit();
  corpus.loss_mask.shrink_to_fit();
  corpus.sequences.shrink_to_fit();
  return corpus;
}

}  // namespace kinglet::train
