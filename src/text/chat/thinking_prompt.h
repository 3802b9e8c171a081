// A reply that is to be trained on or continued must come with its thinking. Templates read that from a
// field, or keep it where it stands in the content, or drop it. For the last kind, the reply is put after the
// generation prompt, which is how the model wrote it.
#pragma once

#include <vector>

#include "text/chat/chat_template.h"

namespace kinglet::text {

// ChatTemplate::render(), but the last message keeps its thinking, unless a new reply is asked for. One that
// has thinking and no content is continued inside the thinking.
MarkedText render_with_thinking(const ChatTemplate& chat_template, std::vector<MarkedMessage> messages,
                                ChatTemplate::Ending ending, const ChatTemplate::Setup& setup);

}  // namespace kinglet::text
