// The tree-walking interpreter for a parsed Jinja template.
#pragma once

#include "text/jinja/heap.h"
#include "text/jinja/syntax.h"
#include "text/marked_text.h"

namespace kinglet::text::jinja {

// `variables` is a dict on `heap`, as is the result. Threads may share a program, each with its own heap.
Text render(const Program& program, Heap& heap, const Value& variables);

MarkedText to_marked_text(Text text);

}  // namespace kinglet::text::jinja
