// Renders a chat and its tools into a prompt, in the model's own tool-call format. If the template has none
// that Kinglet knows, the tools and their results go into plain messages, and calls have the default format.
#pragma once

#include <optional>
#include <vector>

#include "text/chat/chat_format.h"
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
  void add_calls(std::span<const ToolCall> calls, std::vector<MarkedMessage>& messages) const;
  void find_markers();

  ChatTemplate template_;
  const Tokenizer& tokenizer_;
  ChatFormat format_;
  std::vector<Tool> tools_;
  ChatTemplate::Setup setup_;
  MarkedText tool_prompt_;   // the tool prompt, if there are tools that the template does not handle
  std::string tools_field_;  // for a template that reads the tools from the system message
  bool has_developer_role_ = false;
  MarkerEscaper escaper_;
};

}  // namespace kinglet::text
