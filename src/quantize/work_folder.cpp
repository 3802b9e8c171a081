#include "quantize/work_folder.h"

#include "base/error.h"

namespace kinglet::quantize {
namespace {

constexpr std::string_view kExtension = ".piece";

WorkFile open_verified(const std::filesystem::path& path, const format::FileKind& kind) {
  WorkFile file(InputFile{path}, kind);
  file.verify_and_release();
  return file;
}

}  // namespace

WorkFolder::WorkFolder(const std::filesystem::path& output, Mode mode)
    : folder_(output.string() + ".work"), mode_(mode) {
  if (mode == Mode::kPersistent) create_private_folder(folder_);
}

std::filesystem::path WorkFolder::path_of(std::string_view name) const {
  return folder_ / fmt::format("{}-{:016x}{}", name, inputs_hash_.value(), kExtension);
}

WorkFile WorkFolder::find_or_make(std::string_view name, Make make, const format::FileKind& kind) const {
  if (mode_ == Mode::kTemporary) {
    format::ContainerWriter out(std::filesystem::path(folder_).replace_extension("tmp"), kind);
    make(out);
    return open_verified(out.preview(), kind);
  }
  if (Result<WorkFile> existing = guarded([&] { return open_verified(path_of(name), kind); }))
    return *std::move(existing);
  format::ContainerWriter out(path_of(name), kind);
  make(out);
  out.commit();
  return open_verified(path_of(name), kind);
}

// Ignores errors: the job has succeeded, and a file that cannot be removed is only left behind.
void WorkFolder::remove() const noexcept {
  if (mode_ == Mode::kTemporary) return;
  (void)guarded([&] {
    for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder_)) {
      if (entry.path().filename().string().find(kExtension) != std::string::npos)
        std::filesystem::remove(entry);
    }
    std::filesystem::remove(folder_);
  });
}

}  // namespace kinglet::quantize
