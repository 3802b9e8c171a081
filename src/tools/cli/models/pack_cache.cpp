#include "tools/cli/models/pack_cache.h"

#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <optional>

#include "base/budget.h"
#include "base/error.h"
#include "base/file.h"
#include "kinglet/pack.h"
#include "quantize/estimate.h"
#include "quantize/pack_version.h"
#include "runtime/access.h"
#include "runtime/engine.h"
#include "tools/cli/environment.h"
#include "tools/cli/models/cache_files.h"
#include "tools/cli/models/folder_files.h"
#include "tools/cli/models/pack_notes.h"
#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/progress_bar.h"

namespace kinglet::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kUnbudgetedPackingBytes = 8'000'000;  // up to this counts as process overhead

#ifdef __APPLE__
constexpr auto kModified = &stat::st_mtimespec;
constexpr auto kChanged = &stat::st_ctimespec;
#else
constexpr auto kModified = &stat::st_mtim;
constexpr auto kChanged = &stat::st_ctim;
#endif

// Changes with any write to the file, even one that restores its size and modification time.
std::string stamp(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return "missing\n";
  const timespec modified = status.*kModified;
  const timespec changed = status.*kChanged;
  return fmt::format("{} {} {}.{:09} {}.{:09}\n", status.st_ino, status.st_size, modified.tv_sec,
                     modified.tv_nsec, changed.tv_sec, changed.tv_nsec);
}

// The cache file that holds the stamp that `path` had when it was verified.
fs::path record_of(const fs::path& path) {
  return cache_root() / "verified" / digest(fs::weakly_canonical(fs::absolute(path)).string());
}

std::string state_of(const fs::path& folder) {
  std::string state = fmt::format("{} {}\n", KINGLET_VERSION, kPackVersion);
  for (const fs::path& file : packing_inputs(folder)) state += file.filename().string() + ' ' + stamp(file);
  return digest(state);
}

// None for errors that repacking would fix.
std::optional<Model> open_if_sound(const fs::path& path, const ModelOptions& options) {
  try {
    return open_verified(path, options);
  } catch (const Failure& failure) {
    const ErrorCode code = failure.code();
    if (code == ErrorCode::kNotFound || code == ErrorCode::kDamaged || code == ErrorCode::kTooNew) return {};
    throw;
  }
}

// Empty if the folder cannot be read.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

// The cached packs of one source folder at one `bits`. Each is named by the folder's fingerprint, and by its
// size step if that is reduced.
class Slot {
 public:
  Slot(const fs::path& folder, const std::string& bits, const ModelOptions& options, const PackBudget& budget)
      : folder_(folder),
        packing_{.bits = bits, .threads = options.threads},
        options_(options),
        budget_(budget),
        prefix_(digest(fs::canonical(folder).string()) + '-'),
        slot_(cache_root() / "packs" / (prefix_ + bits)),
        state_(state_of(folder)) {}

  Model open() {
    std::optional<Model> model = find();
    if (!model) {
      const FileLock lock = about("the cache of packed models (set KINGLET_CACHE to move it)",
                                  [&] { return FileLock(slot_ / "lock", "pack this model"); });
      model = find();  // another process may have packed it
      if (!model) model = make();
    }
    if (reduced_) print_note(reduced_->note);
    return *std::move(model);
  }

 private:
  bool is_sized_by_budget() const { return budget_.memory > 0 && packing_.bits == kAutoBits; }
  bool is_current(const fs::path& path) const { return path.filename().string().starts_with(state_); }

  fs::path path() const {
    return slot_ / (reduced_ ? fmt::format("{}-{}.kinglet", state_, reduced_->step) : state_ + ".kinglet");
  }

  std::optional<Model> open_chosen() const {
    return is_file(path()) ? open_if_sound(path(), options_) : std::nullopt;
  }

  // With a budget, any cached pack of the folder is enough to work out which size to open.
  std::optional<Model> find() {
    if (!is_sized_by_budget()) return open_chosen();
    for (const fs::path& entry : entries_of(slot_)) {
      if (!is_current(entry) || entry.extension() != ".kinglet") continue;
      if (const Result<Model> other = Model::open(entry, options_)) {
        reduced_ = reduced_size(*other, budget_);
        return open_chosen();
      }
    }
    return std::nullopt;
  }

  Model make() {
    ProgressBar bar("Packing, for this and later runs");
    packing_.progress = bar.callback();
    if (budget_.memory > 0) {
      fit_to_budget();
      if (std::optional<Model> model = open_chosen()) return *std::move(model);
    }
    remove_outdated();
    if (reduced_) packing_.size = reduced_->bytes;
    unwrap(pack(folder_, path(), packing_));
    bar.erase();
    Model model = open_verified(path(), options_);
    for (const std::string& note : pack_notes(model)) print_note(note);
    return model;
  }

  void fit_to_budget() {
    const quantize::PackEstimate outline = quantize::open_estimate(folder_, path(), packing_, options_);
    const std::uint64_t least = unwrap(outline.model.estimate_memory(budget_.session)).least;
    const bool is_packing_more = outline.packing_bytes > std::max(least, kUnbudgetedPackingBytes);
    if (is_packing_more) require_memory(budget_.memory, outline.packing_bytes, "packing this model");
    // `min_bytes` allows for a system prompt that this run may not have, so try a real session first.
    if (!has_room_for_a_session(outline.model, budget_))
      require_memory(budget_.memory, least, "this model with the smallest cache");
    if (is_sized_by_budget()) reduced_ = reduced_size(outline.model, budget_);
  }

  // Deletes packs from other Kinglet versions or older folder contents, which no run will ask for again. The
  // cache directories for other `bits` are not locked, so only their finished packs are deleted.
  void remove_outdated() const {
    std::error_code ignored;
    for (const fs::path& slot : entries_of(slot_.parent_path())) {
      if (!slot.filename().string().starts_with(prefix_)) continue;
      for (const fs::path& entry : entries_of(slot)) {
        if (is_current(entry) || entry.filename() == "lock") continue;
        if (slot != slot_ && entry.extension() != ".kinglet") continue;
        fs::remove(record_of(entry), ignored);
        fs::remove_all(entry, ignored);
      }
    }
  }

  fs::path folder_;
  PackOptions packing_;
  const ModelOptions& options_;
  const PackBudget& budget_;
  std::string prefix_;  // shared by the folder's cache directories for all `bits`
  fs::path slot_;
  std::string state_;
  std::optional<ReducedSize> reduced_;
};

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
  if (recorded && *recorded == before && stamp(path) == before) {
    runtime::Access::engine(model)->mark_verified();
    return model;
  }

  ProgressBar bar("Verifying");
  unwrap(model.verify(bar.callback()));
  // If the record cannot be written, the next run just verifies again.
  (void)guarded([&] {
    create_folders(record_of(path).parent_path());
    write_file(record_of(path), before, AtomicFile::Readers::kAny);
  });
  return model;
}

Model open_cached_pack(const fs::path& folder, const std::string& bits, const ModelOptions& options,
                       const PackBudget& budget) {
  return Slot(folder, bits, options, budget).open();
}

}  // namespace kinglet::cli
