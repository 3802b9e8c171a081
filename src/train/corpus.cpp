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
constexpr std::size_t kMinCutLength = 32;

std::vector<bool> masks_of(std::span<const Message> chat, const TrainingChatOptions& options) {
  std::vector<bool> is_masked(chat.size());
  for (const int index : options.masked) {
    if (index < 0 || index >= std::ssize(chat) || chat[index].role != "assistant")
      fail(ErrorCode::kInvalidArgument, "its masked index {} is not that of an assistant's message", index);
    is_masked[index] = true;
  }
  return is_masked;
}

class Reader {
 public:
  Reader(const runtime::Engine& engine, int length)
      : engine_(engine), length_(length), rendered_(engine), opening_(engine.tokenizer().encode("")) {
    std::erase_if(opening_, [&](Token token) { return engine_.is_end(token); });
    opening_.resize(std::min<std::size_t>(opening_.size(), 1));
  }

  void add_texts(std::span<const std::string> texts) {
    std::vector<std::vector<Token>> encoded;
    std::size_t total = 0;
    for (std::size_t index = 0; index < texts.size(); ++index) {
      const std::string name = fmt::format("text {}", index + 1);
      text::require_utf8(texts[index], name);
      about(name, [&] {
        if (!add_rendered(texts[index], false))
          total += encoded.emplace_back(rendered_.as_plain(texts[index])).size();
      });
    }
    const std::size_t length = std::min(length_, std::max(total / kMinSequences, kMinCutLength));
    for (std::vector<Token>& tokens : encoded) {
      tokens.insert(tokens.begin(), opening_.begin(), opening_.end());
      const std::size_t count = tokens.size();
      cut({std::move(tokens), std::vector<std::uint8_t>(count, 1)}, length);
    }
  }

  // An example has the system prompt and as many whole exchanges as fit, so the work is linear in the chat.
  void add_chat(std::span<const Message> chat, const TrainingChatOptions& options) {
    runtime::check_messages(chat);
    const std::vector<bool> is_masked = masks_of(chat, options);
    if (options.is_completion) return add_completion(chat, options);
    const runtime::Transcript& transcript = transcript_for(options);
    const auto system_end = std::ranges::find_if_not(chat, text::is_system);
    std::vector<Message> shown(chat.begin(), system_end);
    std::size_t system_tokens = 0;
    for (const Message& message : shown) system_tokens += encode_plainly(message.content).size();
    for (const Tool& tool : options.tools)
      system_tokens += encode_plainly(tool.name + tool.description + tool.parameters).size();
    if (system_tokens >= length_) {
      fail(ErrorCode::kInvalidArgument,
           "its system prompt{} has {} tokens, which fill a batch. Shorten it, or give an adapter's training "
           "more tokens in a batch.",
           options.tools.empty() ? "" : ", with its tools,", with_commas(system_tokens));
    }
    auto unshown = system_end;
    auto question = chat.end();  // the last message from the user
    Example passage;
    for (auto reply = system_end; reply != chat.end(); ++reply) {
      if (reply->role == "user") question = reply;
      if (reply->role != "assistant" || reply == chat.begin() || is_masked[reply - chat.begin()]) continue;
      shown.insert(shown.end(), unshown, reply + 1);
      if (!extend(transcript, shown, passage)) {
        cut(abridged(std::exchange(passage, {})), length_);
        shown.assign(chat.begin(), system_end);
        auto first = std::min(unshown, reply - 1);
        if (first->role == "tool") {  // a tool result needs its call, and the user's message before that
          while (first > system_end && first->role == "tool") --first;
          while (first > system_end && !first[-1].tool_calls.empty()) --first;
          if (question < first) shown.push_back(*question);
        }
        shown.insert(shown.end(), first, reply + 1);
        extend(transcript, shown, passage);
      }
      unshown = reply + 1;
    }
    cut(abridged(std::move(passage)), length_);
  }

  Corpus take() { return std::move(corpus_); }

 private:
  const runtime::Transcript& transcript_for(const TrainingChatOptions& options) {
    if (!transcript_ || setup_.thinking != options.thinking || setup_.tools != options.tools) {
      transcript_.emplace(engine_, options.tools, options.thinking, runtime::Transcript::Calls::kGiven);
      setup_ = options;
    }
    return *transcript_;
  }

  bool add_rendered(std::string_view text, bool only_last_reply) {
    std::optional<std::vector<Example>> passages = rendered_.as_chat(text, length_ + 1, only_last_reply);
    if (!passages) return false;
    for (Example& passage : *passages) cut(abridged(std::move(passage)), length_);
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

    Example passage = {opening_, {}};
    const std::vector<Token> joined = encode_plainly(prompt + completion.content);
    passage.is_learnt.resize(opening_.size() + runtime::shared_prefix(encode_plainly(prompt), joined), 0);
    passage.tokens.insert(passage.tokens.end(), joined.begin(), joined.end());
    if (!engine_.info().end_tokens.empty()) passage.tokens.push_back(engine_.info().end_tokens.front());
    passage.is_learnt.resize(passage.tokens.size(), 1);
    cut(abridged(std::move(passage)), length_);
  }

  std::vector<Token> encode_plainly(const std::string& text) const {
    if (text.empty()) return {};
    return engine_.tokenizer().encode(text::MarkedText{text, {{0, text.size()}}});
  }

  // An exchange that overflows a batch loses the middle of its prompt, so that the reply still sees the
  // prompt's start and end.
  Example abridged(Example passage) const {
    const auto start =
        static_cast<std::size_t>(std::ranges::find(passage.is_learnt, 1) - passage.is_learnt.begin());
    const std::size_t reply = std::min(passage.tokens.size() - start, length_ / 2);
    const std::size_t kept = length_ + 1 - reply;
    if (start <= kept) return passage;
    const auto drop = [&](auto& list) {
      list.erase(list.begin() + kept / 2, list.begin() + start - (kept - kept / 2));
    };
    drop(passage.tokens);
    drop(passage.is_learnt);
    return passage;
  }

  // Extends `example` with the last message, as loss targets. Returns false if that would overflow it, or
  // change how the earlier messages are tokenized.
  bool extend(const runtime::Transcript& transcript, std::span<const Message> shown, Example& passage) const {
    std::vector<Token> said = transcript.encode(0, shown, Ending::kClosed).ids;
    const std::vector<Token> asked =
        transcript.encode(0, shown.first(shown.size() - 1), Ending::kAskForReply).ids;
    const int start = runtime::shared_prefix(asked, said);
    const auto end =
        std::find_if(said.begin() + start, said.end(), [&](Token token) { return engine_.is_end(token); });
    if (end != said.end()) said.erase(end + 1, said.end());
    if (!passage.tokens.empty() &&
        (said.size() > length_ + 1 ||
         std::min(start, runtime::shared_prefix(passage.tokens, said)) < std::ssize(passage.tokens)))
      return false;
    passage.is_learnt.resize(start, 0);
    passage.is_learnt.resize(said.size(), 1);
    passage.tokens = std::move(said);
    return true;
  }

  // Splits an example into sequences. Each one's first input is the previous one's last target.
  void cut(const Example& passage, std::size_t length) {
    for (std::size_t first = 0; first + 1 < passage.tokens.size();) {
      const std::size_t opening = first == 0 ? 0 : opening_.size();
      const std::size_t left = passage.tokens.size() - first - 1;
      const std::size_t room = length - opening;
      // The last chunk is at least half full: a tiny one could be held out, and then decide every evaluation.
      const std::size_t count = left <= room ? left : std::min(room, left - room / 2);
      const auto tokens = std::span(passage.tokens).subspan(first, count + 1);
      const auto learnt = std::span(passage.is_learnt).subspan(first + 1, count);
      first += count;
      if (std::ranges::count(learnt, 1) == 0) continue;
      corpus_.sequences.push_back({corpus_.tokens.size(), static_cast<int>(opening + count)});
      if (opening > 0) corpus_.tokens.push_back(opening_.front());
      corpus_.tokens.insert(corpus_.tokens.end(), tokens.begin(), tokens.end());
      corpus_.is_learnt.resize(corpus_.tokens.size() - count, 0);
      corpus_.is_learnt.insert(corpus_.is_learnt.end(), learnt.begin(), learnt.end());
    }
  }

  const runtime::Engine& engine_;
  std::size_t length_;
  RenderedText rendered_;
  TrainingChatOptions setup_;  // of `transcript_`
  std::optional<runtime::Transcript> transcript_;
  std::vector<Token> opening_;  // the BOS, if the model has one
  Corpus corpus_;
};

}  // namespace

Corpus read_corpus(const runtime::Engine& engine, const TrainingData& data, int length) {
  Reader reader(engine, length);
  reader.add_texts(data.texts);
  if (!data.chat_options.empty() && data.chat_options.rbegin()->first >= data.chats.size())
    fail(ErrorCode::kInvalidArgument, "chat_options has the index {}, but there are {} chats",
         data.chat_options.rbegin()->first, data.chats.size());
  const TrainingChatOptions none;
  for (std::size_t index = 0; index < data.chats.size(); ++index) {
    const auto options = data.chat_options.find(index);
    about(fmt::format("chat {}", index + 1), [&] {
      reader.add_chat(data.chats[index], options == data.chat_options.end() ? none : options->second);
    });
  }
  Corpus corpus = reader.take();
  engine.check_tokens(corpus.tokens);
  corpus.tokens.shrink_to_fit();
  corpus.is_learnt.shrink_to_fit();
  corpus.sequences.shrink_to_fit();
  return corpus;
}

}  // namespace kinglet::train
