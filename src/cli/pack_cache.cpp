#include "cli/pack_cache.h"

#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "base/file.h"
#include "cli/cache_files.h"
#include "cli/environment.h"
#include "cli/folder_files.h"
#include "cli/progress_bar.h"
#include "kinglet/pack.h"
#include "pack/pack_version.h"

namespace kinglet::cli {
namespace {

namespace fs = std::filesystem;

#ifdef __APPLE__
constexpr auto kModified = &stat::st_mtimespec;
constexpr auto kChanged = &stat::st_ctimespec;
#else
constexpr auto kModified = &stat::st_mtim;
constexpr auto kChanged = &stat::st_ctim;
#endif

// Differs after any write to the file, even one that puts its size and modification time back.
std::string stamp(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return "missing\n";
  const timespec modified = status.*kModified;
  const timespec changed = status.*kChanged;
  return fmt::format("{} {} {}.{:09} {}.{:09}\n", status.st_ino, status.st_size, modified.tv_sec,
                     modified.tv_nsec, changed.tv_sec, changed.tv_nsec);
}

// Holds the stamp that the file had when it was verified.
fs::path record_of(const fs::path& path) {
  return cache_root() / "verified" / digest(fs::weakly_canonical(fs::absolute(path)).string());
}

std::string state_of(const fs::path& folder) {
  std::string state = fmt::format("{} {}\n", KINGLET_VERSION, kPackVersion);
  for (const fs::path& file : packing_inputs(folder)) state += file.filename().string() + ' ' + stamp(file);
  return digest(state);
}

// None if packing again would help.
std::optional<Model> open_if_sound(const fs::path& path, const ModelOptions& options) {
  try {
    return open_verified(path, options);
  } catch (const Failure& failure) {
    const ErrorCode code = failure.code();
    if (code == ErrorCode::kNotFound || code == ErrorCode::kDamaged || code == ErrorCode::kTooNew) return {};
    throw;
  }
}

// Removes the packs of earlier states of the folder, which no run will ask for again.
void remove_packs(const fs::path& slot) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(slot)) {
    if (entry.path().filename() == "lock") continue;
    fs::remove(record_of(entry.path()), ignored);
    fs::remove(entry.path(), ignored);
  }
}

}  // namespace

fs::path cache_root() { return cache_folder("KINGLET_CACHE", "kinglet"); }

std::string digest(const std::string& text) {
  return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
}

std::vector<fs::path> packing_inputs(const fs::path& folder) {
  std::error_code error;
  if (fs::is_regular_file(folder, error)) return {folder};
  const fs::directory_iterator entries(folder, error);
  if (error) fail(ErrorCode::kIo, "cannot read {}: {}", folder.string(), error.message());
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename().string();
    if (name == kConfigFile || name == kTokenizerFile || name == kShardIndexFile ||
        name.ends_with(".safetensors") || std::ranges::count(kOptionalFiles, name) > 0) {
      files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

Model open_verified(const fs::path& path, const ModelOptions& options) {
  const std::string before = stamp(path);
  Model model = unwrap(Model::open(path, options));
  const Result<std::string> recorded = guarded([&] { return read_file(record_of(path), 1000); });
  if (recorded && *recorded == before && stamp(path) == before) return model;

  ProgressBar bar("Verifying");
  unwrap(model.verify(bar.callback()));
  // Failing to keep the record only means verifying again.
  (void)guarded([&] {
    create_folders(record_of(path).parent_path());
    write_file(record_of(path), before, AtomicFile::Readers::kAny);
  });
  return model;
}

Model open_cached_pack(const fs::path& folder, const std::string& bits, const ModelOptions& options) {
  const fs::path slot =
      cache_root() / "packs" / fmt::format("{}-{}", digest(fs::canonical(folder).string()), bits);
  const fs::path path = slot / (state_of(folder) + ".kinglet");
  if (is_file(path)) {
    if (std::optional<Model> model = open_if_sound(path, options)) return *model;
  }

  const FileLock lock = about("the cache of packed models (set KINGLET_CACHE to move it)",
                              [&] { return FileLock(slot / "lock", "pack this model"); });
  if (std::optional<Model> model = open_if_sound(path, options)) return *model;  // another process packed it
  remove_packs(slot);
  ProgressBar bar("Packing, for this and later runs");
  unwrap(pack(folder, path, {.bits = bits, .threads = options.threads, .progress = bar.callback()}));
  bar.erase();
  return open_verified(path, options);
}

}  // namespace kinglet::cli
