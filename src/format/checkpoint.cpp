#include "format/checkpoint.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_value.h"
#include "format/hub_file.h"

namespace kinglet::format {
namespace {

namespace fs = std::filesystem;

// Checks only the name, without resolving links: in the hub's cache every file is a link to somewhere else.
bool is_safe_relative_path(const std::string& name) {
  const fs::path path(name);
  return !name.empty() && path.is_relative() &&
         std::ranges::none_of(name, [](unsigned char byte) { return byte < ' '; }) &&
         std::none_of(path.begin(), path.end(), [](const fs::path& part) { return part == ".."; });
}

[[noreturn]] void fail_without_weights(const fs::path& folder) {
  for (const char* pickle : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (entry_exists(folder / pickle)) {
      fail(
          ErrorCode::kUnsupported,
          "{} has {} but no model.safetensors. Convert it: load it in transformers and call save_pretrained.",
          folder.string(), pickle);
    }
  }
  fail(ErrorCode::kNotFound,
       "{} has neither model.safetensors nor model.safetensors.index.json. Download the whole model.",
       folder.string());
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder) {
  require_folder(folder);
  const fs::path single_file = folder / "model.safetensors";
  const fs::path index = folder / "model.safetensors.index.json";
  if (entry_exists(single_file)) {
    source_ = single_file.string();
    add_file(single_file);
  } else if (entry_exists(index)) {
    source_ = index.string();
    add_shards(index);
  } else {
    fail_without_weights(folder);
  }
}

const SafetensorsFile& Checkpoint::add_file(const fs::path& path) {
  const SafetensorsFile& file = *files_.emplace_back(std::make_unique<SafetensorsFile>(path));
  for (const auto& [name, tensor] : file.tensors()) {
    names_.insert(name);
    const auto [entry, is_new] = tensor_files_.emplace(name, &file);
    if (!is_new) {
      fail(ErrorCode::kDamaged, "tensor {} is in both {} and {}. Download the model again.",
           json_excerpt(name), entry->second->name(), file.name());
    }
  }
  return file;
}

// As in transformers, a tensor that the index leaves out still counts if one of the shards holds it.
void Checkpoint::add_shards(const fs::path& index_path) {
  const Json index = read_object(index_path);
  const Json& weight_map = field(index, "weight_map");
  if (!weight_map.is_object() || weight_map.empty()) {
    fail_field(source_, "weight_map", "an object that names each tensor's file", weight_map);
  }
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [name, shard] : weight_map.get_ref<const Json::object_t&>()) {
    if (!shard.is_string() || !is_safe_relative_path(shard.get<std::string>())) {
      fail_field(source_, "the shard of tensor " + json_excerpt(name), "a file inside the folder", shard);
    }
    shards[shard.get<std::string>()].push_back(name);
  }
  if (shards.size() > kMaxShards) {
    fail(ErrorCode::kTooLarge, "{} names {} shards, past the limit of {}. Save the model in larger shards.",
         source_, shards.size(), kMaxShards);
  }

  for (const auto& [shard, names] : shards) {
    const fs::path path = index_path.parent_path() / shard;
    if (!entry_exists(path)) {
      fail(ErrorCode::kNotFound, "{} names the shard {}, which is missing. Download the whole model.",
           source_, json_excerpt(shard));
    }
    const SafetensorsFile& file = add_file(path);
    for (const std::string& name : names) {
      if (!file.tensors().contains(name)) {
        fail(ErrorCode::kDamaged, "{} lacks tensor {}, which the index puts there. Download the model again.",
             file.name(), json_excerpt(name));
      }
    }
  }
}

const SafetensorsFile& Checkpoint::file_of(const std::string& name) const {
  const auto found = tensor_files_.find(name);
  if (found == tensor_files_.end()) {
    fail(ErrorCode::kDamaged, "{} has no tensor {}. Check that config.json belongs to these weights.",
         source_, json_excerpt(name));
  }
  return *found->second;
}

std::vector<std::string> Checkpoint::last_tensor_names() const {
  std::vector<std::string> names;
  for (const auto& file : files_) {
    const auto last = std::ranges::max_element(file->tensors(), {}, [](const auto& entry) {
      return std::pair(entry.second.end, entry.second.elements);
    });
    if (last != file->tensors().end()) names.push_back(last->first);
  }
  return names;
}

std::vector<std::int64_t> Checkpoint::shape(const std::string& name) const {
  return file_of(name).tensors().at(name).shape;
}

void Checkpoint::read(const std::string& name, std::uint64_t first, std::span<float> out) const {
  file_of(name).read(name, first, out);
}

}  // namespace kinglet::format
