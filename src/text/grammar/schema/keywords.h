// Reads and checks the keywords of one schema.
#pragma once

#include "text/grammar/schema/document.h"

namespace kinglet::text::grammar {

SchemaNode read_keywords(const Json& schema, SchemaDocument& document);

}  // namespace kinglet::text::grammar
