// One model's folder in the cache that huggingface_hub keeps:
//
//   models--OWNER--NAME/refs/main                 the commit
//                       blobs/ETAG                a whole file
//                       snapshots/COMMIT/FILE     a link to its blob
//                       .no_exist/COMMIT/FILE     the commit has no such file
//                       trees/COMMIT.json         the commit's files; only huggingface_hub writes it
//   .locks/models--OWNER--NAME/ETAG.lock
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace kinglet::cli::hub {

class RepoCache {
 public:
  RepoCache(const std::filesystem::path& cache, const std::string& repo);

  std::optional<std::string> main_commit() const;
  void set_main_commit(const std::string& commit) const;

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  std::filesystem::path lock(const std::string& etag) const { return locks_ / (etag + ".lock"); }

  bool has(const std::string& commit, const std::string& name) const;
  void link(const std::string& commit, const std::string& name, const std::string& etag) const;

  bool is_known_absent(const std::string& commit, const std::string& name) const;
  void mark_absent(const std::string& commit, const std::string& name) const;

  // The files that the snapshot's index of shards names, each once.
  std::vector<std::string> shards(const std::string& commit) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace kinglet::cli::hub
