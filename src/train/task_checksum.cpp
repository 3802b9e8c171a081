#include "train/task_checksum.h"

#include "base/error.h"
#include "format/container.h"

namespace kinglet::train {
namespace {

class TaskHasher {
 public:
  // A vocabulary pack changes the unit of the loss, and quantization changes how far it can fall.
  explicit TaskHasher(const runtime::Engine& engine) {
    add(fmt::format("{} {} {}", engine.info().checkpoint, engine.info().bits, engine.info().vocabulary));
  }

  void add(std::string_view text) {
    const std::uint64_t size = text.size();
    checksum_.add(std::as_bytes(std::span(&size, 1)));
    checksum_.add(std::as_bytes(std::span(text)));
  }

  void add(const std::vector<Message>& chat) {
    for (const Message& message : chat) {
      for (const std::string* text : {&message.role, &message.content, &message.thinking}) add(*text);
      for (const ToolCall& call : message.tool_calls) add(call.name + call.arguments);
    }
  }

  std::uint64_t value() const { return checksum_.value(); }

 private:
  format::Checksum checksum_;
};

}  // namespace

std::uint64_t task_checksum(const runtime::Engine& engine, const TrainingData& data) {
  TaskHasher hasher(engine);
  for (const std::string& text : data.texts) hasher.add(text);
  for (const std::vector<Message>& chat : data.chats) hasher.add(chat);
  for (const auto& [index, options] : data.chat_options) {
    for (const Tool& tool : options.tools) hasher.add(tool.name + tool.description + tool.parameters);
    for (const int message : options.masked) hasher.add(fmt::format("{} {}", index, message));
  }
  return hasher.value();
}

std::uint64_t task_checksum(const runtime::Engine& engine, std::span<const std::string> texts) {
  TaskHasher hasher(engine);
  for (const std::string& text : texts) hasher.add(text);
  return hasher.value();
}

std::uint64_t task_checksum(const runtime::Engine& engine, std::span<const Preference> preferences) {
  TaskHasher hasher(engine);
  for (const Preference& preference : preferences) {
    hasher.add(preference.messages);
    hasher.add(preference.chosen);
    hasher.add(preference.rejected);
    if (preference.margin) hasher.add(fmt::format("{}", *preference.margin));
  }
  return hasher.value();
}

}  // namespace kinglet::train
