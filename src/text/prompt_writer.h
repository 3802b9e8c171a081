// A chat template with a chat's tools. Calls have one form for all models, that of Qwen and SmolLM3. A
// template that does not teach it has the tools and their results written into plain messages.
#pragma once

#include <optional>
#include <vector>

#include "text/chat_template.h"

namespace kinglet::text {

class PromptWriter {
 public:
  // The tools must be sound: see schema::compile().
  PromptWriter(ChatTemplate chat_template, std::vector<Tool> tools, std::optional<bool> thinking);

  std::span<const Tool> tools() const { return tools_; }
  MarkedText render(std::span<const Message> earlier, std::span<const Message> later,
                    ChatTemplate::Ending ending, LocalTime date = LocalTime::now()) const;

 private:
  MarkedText render_with_tools(std::span<const Message> earlier, std::span<const Message> later,
                               ChatTemplate::Ending ending, LocalTime date) const;
  void add_plainly(const Message& message, bool follows_a_result, std::vector<Message>& messages) const;

  ChatTemplate template_;
  std::vector<Tool> tools_;
  ChatTemplate::Setup setup_;
  std::string instructions_;   // empty unless there are tools that the template does not show
  bool writes_calls_ = false;  // whether the template is left to, since it gives their ids
};

}  // namespace kinglet::text
