#include "tools/cli/hub/repo_cache.h"

#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/json_value.h"
#include "kinglet/types.h"
#include "tools/cli/hub/names.h"
#include "tools/cli/models/cache_files.h"
#include "tools/cli/models/folder_files.h"

namespace kinglet::cli::hub {
namespace {

std::string folder_name(std::string repo) { return "models--" + repo.replace(repo.find('/'), 1, "--"); }

// The object under `key` in a JSON file.
Json read_object(const std::filesystem::path& path, const char* key) {
  Json document = parse_json(read_file(path, 16_MB), path.string());
  if (!document.contains(key) || !document[key].is_object() || document[key].empty()) {
    fail(ErrorCode::kDamaged, "{} lists no files under \"{}\"", path.string(), key);
  }
  return std::move(document[key]);
}

}  // namespace

RepoCache::RepoCache(const std::filesystem::path& cache, const std::string& repo)
    : folder_(cache / folder_name(repo)), locks_(cache / ".locks" / folder_name(repo)) {}

std::optional<std::string> RepoCache::main_commit() const {
  const std::string text =
      if_succeeds([&] { return read_file(folder_ / "refs" / "main", 100); }).value_or("");
  const std::string commit = text.substr(0, text.find_first_of("\r\n"));
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

void RepoCache::set_main_commit(const std::string& commit) const {
  if (main_commit() == commit) return;
  create_folders(folder_ / "refs");
  write_file(folder_ / "refs" / "main", commit, AtomicFile::Readers::kAny);
}

bool RepoCache::has(const std::string& commit, const std::string& name) const {
  return is_file(snapshot(commit) / name);
}

void RepoCache::link(const std::string& commit, const std::string& name, const std::string& etag) const {
  if (has(commit, name)) return;
  const std::filesystem::path pointer = snapshot(commit) / name;
  create_folders(pointer.parent_path());
  std::error_code error;
  std::filesystem::remove(pointer, error);  // a link whose blob is gone
  std::filesystem::create_symlink("../../blobs/" + etag, pointer, error);
  if (error) fail(ErrorCode::kIo, "cannot create the link {}: {}", pointer.string(), error.message());
}

bool RepoCache::is_known_absent(const std::string& commit, const std::string& name) const {
  if (is_file(folder_ / ".no_exist" / commit / name)) return true;
  return !if_succeeds([&] {
            return read_object(folder_ / "trees" / (commit + ".json"), "files").contains(name);
          }).value_or(true);
}

void RepoCache::mark_absent(const std::string& commit, const std::string& name) const {
  create_folders(folder_ / ".no_exist" / commit);
  write_file(folder_ / ".no_exist" / commit / name, "", AtomicFile::Readers::kAny);
}

std::vector<std::string> RepoCache::shards(const std::string& commit) const {
  const std::filesystem::path index = snapshot(commit) / kShardIndexFile;
  std::set<std::string> names;
  for (const Json& name : read_object(index, "weight_map")) {
    if (!name.is_string() || !is_shard_name(name.get_ref<const std::string&>())) {
      fail(ErrorCode::kDamaged, "{} names the shard {}, which is not a plain .safetensors file name",
           index.string(), name.dump(-1, ' ', true).substr(0, 100));
    }
    names.insert(name.get<std::string>());
  }
  return {names.begin(), names.end()};
}

}  // namespace kinglet::cli::hub
