#include "tools/cli/hub/fetch.h"

#include <algorithm>

#include "base/error.h"
#include "tools/cli/hub/etag.h"
#include "tools/cli/hub/names.h"
#include "tools/cli/hub/remote_repo.h"
#include "tools/cli/hub/repo_cache.h"
#include "tools/cli/models/cache_files.h"
#include "tools/cli/models/folder_files.h"
#include "tools/cli/terminal/interrupt.h"

namespace kinglet::cli::hub {
namespace {

class Fetcher {
 public:
  Fetcher(const Settings& settings, const std::string& repo)
      : repo_(repo), cache_(settings.cache, repo), remote_(settings, repo) {}

  // Returns the commit. Files after the first are requested by commit, in case the branch moves meanwhile.
  std::string fetch_main(const FetchOptions& options) {
    const std::optional<RemoteFile> config = remote_.file_metadata("main", kConfigFile);
    if (!config) {
      fail(ErrorCode::kNotFound,
           "{} is not a folder here, and {} has no such model with a {} (404). Check the name.", repo_,
           remote_.host(), kConfigFile);
    }
    const std::string& commit = config->commit;
    store(*config);
    if (options.check_config) options.check_config(cache_.snapshot(commit) / kConfigFile);
    require(commit, kTokenizerFile);
    if (options.weights) {
      fetch_optional_files(commit);
      fetch_weights(commit);  // last, so that a snapshot with weights is complete
    }
    cache_.set_main_commit(commit);
    return commit;
  }

  void fetch_optional_files(const std::string& commit) {
    for (const char* name : kOptionalFiles) fetch_if_present(commit, name);
  }

 private:
  void fetch_weights(const std::string& commit) {
    if (fetch_if_present(commit, kWeightsFile)) return;
    if (!fetch_if_present(commit, kShardIndexFile)) {
      fail(ErrorCode::kNotFound, "{} has neither {} nor {}. Choose a model with safetensors weights.", repo_,
           kWeightsFile, kShardIndexFile);
    }
    for (const std::string& shard : cache_.shards(commit)) require(commit, shard);
  }

  void require(const std::string& commit, const std::string& name) {
    if (cache_.has(commit, name)) return;
    const std::optional<RemoteFile> file = remote_.file_metadata(commit, name);
    if (!file) {
      fail(ErrorCode::kNotFound, "{} has no {} on {} (404). Choose a model that has one.", repo_, name,
           remote_.host());
    }
    store(*file);
  }

  bool fetch_if_present(const std::string& commit, const std::string& name) {
    if (cache_.has(commit, name)) return true;
    if (cache_.is_known_absent(commit, name)) return false;
    const std::optional<RemoteFile> file = remote_.file_metadata(commit, name);
    if (file) {
      store(*file);
    } else {
      cache_.mark_absent(commit, name);
    }
    return file.has_value();
  }

  void store(const RemoteFile& file) {
    if (cache_.has(file.commit, file.name)) return;
    const FileLock lock(cache_.lock(file.etag), "download " + file.name);
    const std::filesystem::path blob = cache_.blob(file.etag);
    if (!is_file(blob) || (file.size && *file.size != std::filesystem::file_size(blob)) ||
        !matches_etag(blob, file.etag)) {
      remote_.download(file, blob);
    }
    cache_.link(file.commit, file.name, file.etag);
  }

  std::string repo_;
  RepoCache cache_;
  RemoteRepo remote_;
};

// The first required file that the snapshot lacks.
std::optional<std::string> first_missing(const RepoCache& cache, const std::string& commit, bool weights) {
  std::vector<std::string> needed = {kConfigFile, kTokenizerFile};
  if (weights && !cache.has(commit, kWeightsFile)) {
    if (!cache.has(commit, kShardIndexFile)) return kWeightsFile;
    for (const std::string& shard : cache.shards(commit)) needed.push_back(shard);
  }
  for (const std::string& name : needed) {
    if (!cache.has(commit, name)) return name;
  }
  return std::nullopt;
}

// Another program may have cached the weights but not, say, the chat template. Tries such files once with a
// short timeout, since the model must also start offline. The results are cached.
void try_optional_files(Settings settings, const std::string& repo, const std::string& commit) {
  const RepoCache cache(settings.cache, repo);
  const auto is_resolved = [&](const char* name) {
    return cache.has(commit, name) || cache.is_known_absent(commit, name);
  };
  if (std::ranges::all_of(kOptionalFiles, is_resolved)) return;
  settings.attempts = 1;
  settings.metadata_timeout = settings.download_timeout = std::chrono::seconds(2);
  if (!guarded([&] { Fetcher(settings, repo).fetch_optional_files(commit); })) fail_if_interrupted();
}

}  // namespace

std::filesystem::path fetch(const Settings& settings, const std::string& repo, const FetchOptions& options) {
  if (!is_repo_name(repo))
    fail(ErrorCode::kInvalidArgument, "{} is not a hub name such as OWNER/MODEL", repo);
  const RepoCache cache(settings.cache, repo);
  const std::optional<std::string> commit = cache.main_commit();
  const std::optional<std::string> missing =
      commit ? first_missing(cache, *commit, options.weights) : std::nullopt;
  if (commit && !missing) {
    if (options.weights && !settings.offline) try_optional_files(settings, repo, *commit);
    return cache.snapshot(*commit);
  }
  if (settings.offline) {
    fail(ErrorCode::kNotFound, "{} is not in {}, and HF_HUB_OFFLINE is set. Unset it to download the model.",
         missing ? *missing + " of " + repo : repo + " is no folder here, and it", settings.cache.string());
  }
  return cache.snapshot(Fetcher(settings, repo).fetch_main(options));
}

}  // namespace kinglet::cli::hub
