#include "train/tasks/draft/prompt_source.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "runtime/transcript.h"
#include "text/utf8.h"
#include "train/random.h"

namespace kinglet::train {
namespace {

// Of every five prompts. Chats run out and repeat, while texts give new prompts forever.
constexpr std::uint32_t kChatsInFive = 2;

// {0} is a passage of about `bytes`, and {1} a name or a long word from it.
struct PromptTemplate {
  const char* format_string;
  std::size_t bytes;
};

constexpr std::array<PromptTemplate, 20> kPromptTemplates = {{
    {"Sum up this text.\n\n{0}", 900},
    {"Write a summary of the following: {0}", 1100},
    {"{0}\n\nGive me the main points of the above.", 700},
    {"{0}\n\nWhat does this say about {1}?", 700},
    {"{0}\nwho or what is {1}", 900},
    {"Read this, then ask a question about it and answer it.\n\n{0}", 500},
    {"Put this in simpler words: {0}", 300},
    {"Fix any mistakes in this text:\n{0}", 200},
    {"Translate this into English: {0}", 150},
    {"Explain what this means: \"{0}\"", 120},
    {"Write a short blog post that starts from this idea: {0}", 120},
    {"Write an email to a friend about {1}.", 300},
    {"Write a short story about {1}.", 300},
    {"Who or what is {1}?", 300},
    {"Tell me about {1}.", 300},
    {"Why is {1} important?", 300},
    {"Where does {1} come from, and when did it begin?", 300},
    {"What should a beginner know about {1}? Make a list.", 300},
    {"Act as an expert on {1}, and tell me what people get wrong about it.", 300},
    {"Write a Python function that has to do with {1}, and explain it.", 300},
}};

// Just past the end of a sentence, or else of a word or a character, that lies at `at` or soon after it.
std::size_t next_boundary(std::string_view text, std::size_t at) {
  constexpr std::size_t kLookahead = 200;
  at = std::min(at, text.size());
  const std::string_view near = text.substr(at, kLookahead);
  if (const std::size_t end = std::min(near.find(". "), near.find('\n')); end != std::string_view::npos)
    return at + end + 1;
  if (const std::size_t end = near.find(' '); end != std::string_view::npos) return at + end;
  while (at < text.size() && (text[at] & 0xC0) == 0x80) ++at;
  return at;
}

// The longest word, where a run of capitalized ones counts as one.
std::string_view topic_of(std::string_view passage) {
  std::string_view best;
  std::size_t run = 0;
  bool in_name = false;
  for (std::size_t at = 0; at < passage.size();) {
    const std::size_t end = std::min(passage.find_first_of(" \n.,;:!?()\"", at), passage.size());
    const bool is_capital = passage[at] >= 'A' && passage[at] <= 'Z';
    if (!in_name || !is_capital) run = at;
    if (end - run > best.size()) best = passage.substr(run, end - run);
    in_name = is_capital && end < passage.size() && passage[end] == ' ';
    at = end + 1;
  }
  return best;
}

}  // namespace

PromptSource::PromptSource(TrainingData data, std::uint64_t seed) : seed_(seed) {
  std::set<std::string> seen;
  for (std::size_t index = 0; index < data.chats.size(); ++index) {
    std::vector<Message>& chat = data.chats[index];
    with_error_prefix(fmt::format("chat {}", index + 1), [&] { runtime::check_messages(chat); });
    while (!chat.empty() && chat.back().role == "assistant") chat.pop_back();
    std::string whole;
    for (const Message& message : chat) whole += message.content;
    if (!whole.empty() && seen.insert(std::move(whole)).second) chats_.push_back(std::move(chat));
  }
  std::mt19937_64 random = random_stream(seed, 0);
  shuffle(chats_, random);

  for (std::size_t index = 0; index < data.texts.size(); ++index) {
    std::string& text = data.texts[index];
    text::require_utf8(text, fmt::format("text {}", index + 1));
    if (text.empty()) continue;
    text_ends_.push_back((texts_.empty() ? 0 : text_ends_.back()) + text.size());
    texts_.push_back(std::move(text));
  }
  if (chats_.empty() && texts_.empty())
    fail(ErrorCode::kInvalidArgument, "the data has no request and no text to make one from");
}

std::vector<Message> PromptSource::at(std::uint32_t number) const {
  if (texts_.empty()) return chats_[number % chats_.size()];
  if (!chats_.empty() && number % 5 < kChatsInFive)
    return chats_[(number / 5 * kChatsInFive + number % 5) % chats_.size()];
  std::mt19937_64 random = random_stream(seed_, number + 1);
  return {{"user", prompt_from_text(random)}};
}

std::string PromptSource::prompt_from_text(std::mt19937_64& random) const {
  const PromptTemplate& pattern = kPromptTemplates[random() % kPromptTemplates.size()];
  const auto end = std::ranges::upper_bound(text_ends_, random() % text_ends_.back());
  const std::string_view text = texts_[end - text_ends_.begin()];
  const std::size_t first =
      text.size() > 2 * pattern.bytes ? next_boundary(text, random() % (text.size() - pattern.bytes)) : 0;
  const std::string_view passage =
      trim(text.substr(first, next_boundary(text, first + pattern.bytes * 3 / 4) - first), " \n");
  return fmt::format(fmt::runtime(pattern.format_string), passage, topic_of(passage));
}

}  // namespace kinglet::train
