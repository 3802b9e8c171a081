// The checkable instructions of IFEval (Zhou et al.). docs/reference/cli.md says where these differ from its
// own.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace kinglet::eval {

using Rule = std::function<bool(std::string_view reply)>;

// Empty for a type that is left out. Refuses arguments that are missing or of the wrong kind.
Rule make_rule(const std::string& type, const Json& arguments);

std::string_view trimmed(std::string_view text);  // strips Unicode whitespace

}  // namespace kinglet::eval
