// What --draft stands for: off, lookup, auto, a shared draft's file, or a smaller model.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "tools/cli/models/model_source.h"

namespace kinglet::cli {

// Where `train draft` writes unless told otherwise, and where `auto` looks: beside a packed file, with the
// extension .draft, or else in the cache, under the checkpoint's name. `auto` tries the cache last in any
// case.
std::filesystem::path default_draft_path(const ModelRequest& request, const Model& model);

// Fails on a path that leads nowhere. Call it before a long download or packing.
void require_draft_source(const std::string& choice);

class DraftSource {
 public:
  // `model` is what `request` has opened.
  DraftSource(const std::string& choice, const ModelRequest& request, const Model& model);

  bool has_drafter() const { return options_.shared || small_; }  // other than lookup
  DraftOptions options() const;                                   // for one more session
  // The most that one session takes with it, beyond what it takes with none.
  std::uint64_t extra_bytes() const;

 private:
  Model model_;
  DraftOptions options_;
  std::optional<Model> small_;
};

}  // namespace kinglet::cli
