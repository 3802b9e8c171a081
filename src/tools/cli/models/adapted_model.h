// MODEL together with what --adapter, --adapter-scale and --draft stand for.
#pragma once

#include <string>
#include <vector>

#include "tools/cli/models/model_source.h"

namespace kinglet::cli {

struct AdapterRequest {
  std::vector<std::string> paths;
  std::vector<float> scales;  // none, or one for each path
};

struct AdaptedModel {
  Model model;
  SessionOptions session;  // with the adapters and the draft
};

// As with open_model(), a --memory that is too small is refused only by the first session.
AdaptedModel open_adapted(const ModelRequest& request, const AdapterRequest& adapters, SessionOptions session,
                          const std::string& draft = "off");

// Fails on a path that leads nowhere. Call it before a long download or packing.
void require_adapter_path(const std::string& path);

// The files that reading it may open.
std::vector<std::filesystem::path> adapter_inputs(const std::filesystem::path& path);

}  // namespace kinglet::cli
