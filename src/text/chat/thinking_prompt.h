// Renders a chat whose last reply must keep its thinking, to be trained on or continued. Templates read
// thinking from a field, keep it inline in the content, or drop it. For the last kind, the reply is appended
// to the generation prompt, as it was when the model generated it.
#pragma once

#include <vector>

#include "text/chat/chat_format.h"
#include "text/chat/chat_template.h"

namespace kinglet::text {

// Like ChatTemplate::render(), but the last message keeps its thinking, unless `ending` is kGenerationPrompt.
// A message with thinking and no content is continued inside the thinking.
MarkedText render_with_thinking(const ChatTemplate& chat_template, const ThinkingFormat& format,
                                std::vector<MarkedMessage> messages, ChatTemplate::Ending ending,
                                const ChatTemplate::Setup& setup);

}  // namespace kinglet::text
