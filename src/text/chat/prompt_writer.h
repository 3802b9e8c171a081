// Renders a chat and its tools into a prompt. All models use one tool-call format, that of Qwen and SmolLM3.
// If the template does not describe that format, the tools and their results go into plain messages.
#pragma once

#include <optional>
#include <vector>

#include "text/chat/chat_template.h"
#include "text/chat/marker_escaper.h"

namespace kinglet::text {

class PromptWriter {
 public:
  // `tokenizer` must outlive this object.
  PromptWriter(ChatTemplate chat_template, const Tokenizer& tokenizer, std::vector<Tool> tools,
               std::optional<bool> thinking);

  std::span<const Tool> tools() const { return tools_; }
  MarkedText render(std::span<const Message> earlier, std::span<const Message> later,
                    ChatTemplate::Ending ending, LocalTime date = LocalTime::now()) const;

 private:
  std::vector<MarkedMessage> mark_messages(std::span<const Message> earlier,
                                           std::span<const Message> later) const;
  void add_message(const Message& message, bool follows_a_result, std::vector<MarkedMessage>& messages) const;
  void find_markers();

  ChatTemplate template_;
  const Tokenizer& tokenizer_;
  std::vector<Tool> tools_;
  ChatTemplate::Setup setup_;
  MarkedText tool_prompt_;  // the tool prompt, if there are tools that the template does not handle
  bool template_renders_calls_ = false;  // only if it prints their ids
  bool has_developer_role_ = false;
  MarkerEscaper escaper_;
};

}  // namespace kinglet::text
