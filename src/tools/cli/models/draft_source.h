// Resolves --draft for speculative decoding: off, lookup, auto, a shared draft's file, or a smaller model.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tools/cli/models/model_source.h"

namespace kinglet::cli {

// The default output of `train draft`, and where `auto` looks first: beside a packed file, with the extension
// .draft, or else in the cache, keyed by checkpoint. `auto` always falls back to the cache.
std::filesystem::path default_draft_path(const ModelRequest& request, const Model& model);

// Fails unless `choice` is a keyword, an existing path or a hub name. Call it before downloading or packing.
void require_draft_source(const std::string& choice);

class DraftSource {
 public:
  // `model` is the one opened from `request`.
  DraftSource(const std::string& choice, const ModelRequest& request, const Model& model);

  bool has_drafter() const { return options_.shared || draft_model_; }  // other than lookup
  DraftOptions options() const;                                         // call once per session
  // The peak memory that drafting adds to one session.
  std::uint64_t extra_bytes() const;

 private:
  Model model_;
  DraftOptions options_;
  std::optional<Model> draft_model_;
};

}  // namespace kinglet::cli
