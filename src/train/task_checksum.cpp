#include "train/task_checksum.h"

#include "base/error.h"
#include "format/container.h"

namespace kinglet::train {
namespace {

class Task {
 public:
  // A vocabulary pack changes the unit of the loss, and quantization how much of it there is to gain.
  explicit Task(const runtime::Engine& engine) {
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

std::uint64_t checksum_of(std::string_view text) {
  format::Checksum checksum;
  checksum.add(std::as_bytes(std::span(text)));
  return checksum.value();
}

std::uint64_t task_checksum(const runtime::Engine& engine, const TrainingData& data) {
  Task task(engine);
  for (const std::string& text : data.texts) task.add(text);
  for (const std::vector<Message>& chat : data.chats) task.add(chat);
  for (const auto& [index, options] : data.chat_options) {
    for (const Tool& tool : options.tools) task.add(tool.name + tool.description + tool.parameters);
    for (const int message : options.masked) task.add(fmt::format("{} {}", index, message));
  }
  return task.value();
}

std::uint64_t task_checksum(const runtime::Engine& engine, std::span<const std::string> texts) {
  Task task(engine);
  for (const std::string& text : texts) task.add(text);
  return task.value();
}

std::uint64_t task_checksum(const runtime::Engine& engine, std::span<const Preference> preferences) {
  Task task(engine);
  for (const Preference& preference : preferences) {
    task.add(preference.messages);
    task.add(preference.chosen);
    task.add(preference.rejected);
    if (preference.margin) task.add(fmt::format("{}", *preference.margin));
  }
  return task.value();
}

}  // namespace kinglet::train
