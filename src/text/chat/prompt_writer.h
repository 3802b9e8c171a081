// A chat template with a chat's tools. Calls have one form for all models, that of Qwen and SmolLM3. A
// template that does not teach it has the tools and their results written into plain messages.
#pragma once

#include <optional>
#include <vector>

#include "text/chat/chat_template.h"
#include "text/chat/marker_escaper.h"

namespace kinglet::text {

class PromptWriter {
 public:
  // `tokenizer` outlives it.
  PromptWriter(ChatTemplate chat_template, const Tokenizer& tokenizer, std::vector<Tool> tools,
               std::optional<bool> thinking);

  std::span<const Tool> tools() const { return tools_; }
  MarkedText render(std::span<const Message> earlier, std::span<const Message> later,
                    ChatTemplate::Ending ending, LocalTime date = LocalTime::now()) const;

 private:
  std::vector<MarkedMessage> marked(std::span<const Message> earlier, std::span<const Message> later) const;
  void add(const Message& message, bool follows_a_result, std::vector<MarkedMessage>& messages) const;
  void find_markers();

  ChatTemplate template_;
  const Tokenizer& tokenizer_;
  std::vector<Tool> tools_;
  ChatTemplate::Setup setup_;
  MarkedText instructions_;       // empty unless there are tools that the template does not show
  bool writes_calls_ = false;     // whether the template is left to, since it gives their ids
  bool knows_developer_ = false;  // the role
  MarkerEscaper escaper_;
};

}  // namespace kinglet::text
