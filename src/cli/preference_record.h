// One record of a file of preferences. docs/rewards.md lists its forms.
#pragma once

#include "base/json.h"
#include "kinglet/trainer.h"

namespace kinglet::cli {

// Errors start with `name`.
Preference to_preference(const Json& record, const std::string& name);

}  // namespace kinglet::cli
