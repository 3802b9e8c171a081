#include "train/rendered_text.h"

#include <algorithm>
#include <iterator>
#include <span>

#include "base/error.h"
#include "base/strings.h"
#include "runtime/transcript.h"

namespace kinglet::train {
namespace {

using Ending = runtime::Transcript::Ending;
constexpr std::size_t kNotFound = std::string::npos;
constexpr std::string_view kSpaces = " \t\r\n";

constexpr std::string_view kCommonChatStarts[] = {
    "<|", "<｜", "<s>", "<bos>", "<start_of_turn>", "[INST]", "[SYSTEM_PROMPT]"};
constexpr std::string_view kCommonReplyStarts[] = {"<|im_start|>assistant",
                                                   "<|start_header_id|>assistant",
                                                   "<start_of_turn>model",
                                                   "[/INST]",
                                                   "<|assistant|>",
                                                   "<｜Assistant｜>",
                                                   "<|start_of_role|>assistant",
                                                   "<|start|>assistant",
                                                   "<|turn>model"};
constexpr std::string_view kCommonEndTokens[] = {
    "</s>",       "<eos>",         "<|endoftext|>", "<|end_of_text|>",      "<|eot_id|>",
    "<|im_end|>", "<end_of_turn>", "<|end|>",       "<｜end▁of▁sentence｜>"};

std::string_view trimmed(std::string_view text) { return trim(text, kSpaces); }

// The marker that opens a reply, if the text is a chat in one of the common templates; otherwise empty.
std::string_view common_reply_start(std::string_view text) {
  text = trimmed(text);
  if (std::ranges::none_of(kCommonChatStarts,
                           [&](std::string_view start) { return text.starts_with(start); }))
    return {};
  for (const std::string_view start : kCommonReplyStarts) {
    if (text.find(start) != kNotFound) return start;
  }
  return {};
}

// Decoded tokens with the white space removed, and a map from bytes back to tokens.
struct StrippedText {
  StrippedText(const text::Tokenizer& tokenizer, std::span<const Token> tokens) {
    for (const Token token : tokens) {
      std::ranges::copy_if(tokenizer.bytes(token), std::back_inserter(text),
                           [](char c) { return kSpaces.find(c) == kNotFound; });
      ends.push_back(text.size());
    }
  }

  // The token that holds this byte of `text`, or the count of tokens.
  std::size_t token_at(std::size_t byte) const { return std::ranges::upper_bound(ends, byte) - ends.begin(); }

  std::string_view between(std::string_view left, std::string_view right) const {
    const std::size_t at = text.find(left);
    const std::string_view rest = at == kNotFound ? "" : std::string_view(text).substr(at + left.size());
    return right.empty() ? rest : rest.substr(0, rest.find(right));
  }

  std::string text;
  std::vector<std::size_t> ends;  // by token
};

std::string_view common_prefix(std::string_view first, std::string_view second) {
  return first.substr(0, std::ranges::mismatch(first, second).in1 - first.begin());
}

}  // namespace

void refuse_rendered_chat(std::string_view text) {
  if (const std::string_view start = common_reply_start(text); !start.empty()) {
    fail(ErrorCode::kInvalidArgument,
         "it has been through a chat template already, as its {} shows. Give the messages that it was made "
         "from.",
         start);
  }
}

RenderedText::RenderedText(const runtime::Engine& engine) : engine_(engine) {
  const std::vector<Token> empty = engine.tokenizer().encode("");
  const auto bos = std::ranges::find_if(empty, [&](Token token) { return !engine.is_end(token); });
  if (bos != empty.end()) text_bos_ = *bos;
  try {
    probe_template();
  } catch (const Failure& failure) {
    if (failure.code() != ErrorCode::kTemplate && failure.code() != ErrorCode::kTooLarge) throw;
    reply_start_.clear();  // plain text needs no template
  }
}

void RenderedText::probe_template() {
  const text::Tokenizer& tokenizer = engine_.tokenizer();
  const runtime::Transcript transcript(engine_);
  const Message system = {"system", "probe0"};
  const std::vector<Message> chat = {
      {"user", "probe1"}, {"assistant", "probe2"}, {"user", "probe3"}, {"assistant", "probe4"}};
  const std::vector<Token> closed = transcript.encode(0, chat, Ending::kClosed).ids;
  const StrippedText chat_text(tokenizer, closed);
  const std::vector<Token> prompt =
      transcript.encode(0, std::span(chat).first(1), Ending::kGenerationPrompt).ids;
  const StrippedText prompt_text(tokenizer, prompt);
  reply_start_ = common_prefix(prompt_text.between("probe1", ""), chat_text.between("probe1", "probe2"));
  if (reply_start_.empty()) return;
  prompt_ends_in_space_ = trimmed(tokenizer.bytes(prompt.back())).empty();

  const auto after_reply =
      closed.begin() + static_cast<std::ptrdiff_t>(chat_text.token_at(chat_text.text.find("probe4")));
  const auto end =
      std::find_if(after_reply, closed.end(), [&](Token token) { return engine_.is_end(token); });
  if (end != closed.end()) reply_end_ = *end;

  // SmolLM2's bos_token is the marker that opens every turn, so a named BOS counts only if it occurs once.
  const auto named = engine_.description().special_tokens.find("bos_token");
  const bool is_named =
      named != engine_.description().special_tokens.end() && named->second == tokenizer.bytes(closed[0]);
  if (closed[0] == text_bos_ || (is_named && std::ranges::count(closed, closed[0]) == 1))
    chat_bos_ = closed[0];

  // The text's first marker, or failing that all that precedes the probe.
  const auto first_marker = [](std::string_view text) {
    text = text.substr(0, text.find("probe"));
    const std::size_t last = text.find_first_of(">]:");
    return std::string(text.substr(0, last == kNotFound ? kNotFound : last + 1));
  };
  chat_starts_.push_back(first_marker(without_bos(chat_text.text)));
  const auto with_system = guarded(
      [&] { return transcript.encode(0, std::vector{system, chat[0]}, Ending::kGenerationPrompt).ids; });
  if (with_system) {
    const StrippedText stripped(tokenizer, *with_system);
    const std::string_view start = without_bos(stripped.text);
    chat_starts_.push_back(first_marker(start));
    // The shortest prefix that distinguishes the system turn's start from a later turn's.
    const std::string_view later = chat_text.between("probe2", "probe3");
    std::size_t size = 1;
    while (size <= start.size() && later.find(start.substr(0, size)) != kNotFound) ++size;
    if (size <= start.find("probe")) system_start_ = start.substr(0, size);
  }
  std::erase(chat_starts_, "");
}

std::vector<Token> RenderedText::encode_with_special(std::string_view text) const {
  return engine_.tokenizer().encode(text::MarkedText{std::string(text), {}});
}

std::string_view RenderedText::without_bos(std::string_view text) const {
  const std::optional<Token> bos = chat_bos_ ? chat_bos_ : text_bos_;
  const std::string_view bos_text = bos ? engine_.tokenizer().bytes(*bos) : "";
  while (!bos_text.empty() && text.starts_with(bos_text)) text.remove_prefix(bos_text.size());
  return text;
}

std::string_view RenderedText::final_special_token(std::string_view text) const {
  constexpr std::size_t kMaxTokenBytes = 64;
  text = trimmed(text);
  const std::size_t start = text.find_last_of("<[");
  if (start == kNotFound || text.size() - start > kMaxTokenBytes) return {};
  const std::vector<Token> tokens = encode_with_special(text.substr(start));
  const bool is_special = !tokens.empty() && engine_.tokenizer().bytes(tokens.back()) == text.substr(start) &&
                          !engine_.tokenizer().is_unknown(tokens.back()) &&
                          (engine_.tokenizer().is_special(tokens.back()) || engine_.is_end(tokens.back()));
  return is_special ? text.substr(start) : std::string_view();
}

bool RenderedText::starts_as_chat(std::string_view text) const {
  const std::string_view body = trimmed(without_bos(trimmed(text)));
  return std::ranges::any_of(chat_starts_, [&](const std::string& start) { return body.starts_with(start); });
}

bool RenderedText::is_chat_prompt(std::string_view text) const {
  return starts_as_chat(text) || without_bos(text).size() < text.size() || !common_reply_start(text).empty();
}

// Each exchange runs from the end of one reply to the end of the next.
std::vector<Example> RenderedText::split_exchanges(const std::vector<Token>& tokens) const {
  const StrippedText stripped(engine_.tokenizer(), tokens);
  std::vector<Example> exchanges;
  std::size_t first = 0;
  for (std::size_t at = stripped.text.find(reply_start_); at != kNotFound;) {
    const std::size_t marker_end = at + reply_start_.size();
    if (marker_end == stripped.text.size()) break;  // a generation prompt
    // White space that the generation prompt lacks is part of the reply, so it is trained on.
    const std::size_t start = std::max(
        prompt_ends_in_space_ ? stripped.token_at(marker_end) : stripped.token_at(marker_end - 1) + 1, first);
    at = stripped.text.find(reply_start_, marker_end);
    const std::size_t limit = at == kNotFound ? tokens.size() : std::max(stripped.token_at(at), start) + 1;
    std::size_t end = start;
    while (end + 1 < limit && !engine_.is_end(tokens[end])) ++end;
    const std::span<const Token> slice = std::span(tokens).subspan(first, end + 1 - first);
    Example exchange = {{slice.begin(), slice.end()}, std::vector<std::uint8_t>(start - first, 0)};
    if (at == kNotFound && reply_end_ && !engine_.is_end(tokens[end])) exchange.tokens.push_back(*reply_end_);
    exchange.loss_mask.resize(exchange.tokens.size(), 1);
    exchanges.push_back(std::move(exchange));
    first = end + 1;
  }
  return exchanges;
}

std::optional<std::vector<Example>> RenderedText::encode_chat(std::string_view text, std::size_t max_tokens,
                                                              bool only_last_reply) const {
  if (reply_start_.empty()) return std::nullopt;
  const text::Tokenizer& tokenizer = engine_.tokenizer();
  text = trimmed(text);
  const std::string_view body = trimmed(without_bos(text));
  std::vector<Example> exchanges;
  if (is_chat_prompt(text) || !final_special_token(text).empty())
    exchanges = split_exchanges(encode_with_special(without_bos(text)));
  if (exchanges.empty()) {
    if (starts_as_chat(text) && (body.starts_with('<') || body.starts_with('['))) {
      fail(ErrorCode::kInvalidArgument,
           "it starts as a chat in this model's template, but has no reply in that form. Give the messages "
           "that it was made from.");
    }
    if (const std::string_view start = common_reply_start(text); !start.empty()) {
      fail(ErrorCode::kInvalidArgument,
           "it has been through another model's chat template, as its {} shows. Give the messages that it "
           "was made from.",
           start);
    }
    return std::nullopt;
  }

  std::vector<Example> examples;
  for (Example& exchange : exchanges) {
    if (only_last_reply && &exchange != &exchanges.back()) std::ranges::fill(exchange.loss_mask, 0);
    const StrippedText stripped(tokenizer, exchange.tokens);
    std::size_t skipped = 0;
    // A file may hold several chats, end to end.
    const bool starts_chat = without_bos(stripped.text).size() < stripped.text.size() ||
                             (!system_start_.empty() && stripped.text.starts_with(system_start_));
    if (examples.empty() || starts_chat ||
        examples.back().tokens.size() + exchange.tokens.size() > max_tokens) {
      Example& example = examples.emplace_back();
      skipped = examples.size() == 1
                    ? 0
                    : stripped.token_at(stripped.text.size() - without_bos(stripped.text).size());
      if (chat_bos_) example = {{*chat_bos_}, {0}};
    }
    Example& example = examples.back();
    const auto from = static_cast<std::ptrdiff_t>(skipped);
    example.tokens.insert(example.tokens.end(), exchange.tokens.begin() + from, exchange.tokens.end());
    example.loss_mask.insert(example.loss_mask.end(), exchange.loss_mask.begin() + from,
                             exchange.loss_mask.end());
  }
  return examples;
}

std::vector<Token> RenderedText::encode_plain(std::string_view text) const {
  text = without_bos(text);
  const std::string_view end_token = final_special_token(text);
  if (end_token.empty()) {
    for (const std::string_view other : kCommonEndTokens) {
      if (!trimmed(text).ends_with(other)) continue;
      fail(ErrorCode::kInvalidArgument,
           "it ends with {}, which is another model's end token. Remove it, or put this model's there.",
           other);
    }
  } else if (!common_reply_start(text).empty()) {  // a chat, for a model that has its markers but no template
    return encode_with_special(text);
  }
  text::MarkedText marked = {std::string(text), {}};
  for (std::size_t first = 0; first < text.size();) {
    const std::size_t end =
        end_token.empty() ? text.size() : std::min(text.find(end_token, first), text.size());
    if (end > first) marked.message_ranges.push_back({first, end});
    first = end + end_token.size();
  }
  return engine_.tokenizer().encode(marked);
}

}  // namespace kinglet::train
