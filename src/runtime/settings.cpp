#include "runtime/settings.h"

#include <algorithm>

#include "base/cores.h"
#include "base/error.h"
#include "base/json_value.h"
#include "base/workers.h"
#include "format/hub_file.h"

namespace kinglet::runtime {
namespace {

using format::field;

// A few cores saturate a phone's memory bandwidth in decoding, and more only cost energy.
constexpr int kMaxDecodingThreads = 4;
constexpr int kMaxPromptThreads = 8;

constexpr const char* kFormat = "kinglet-profile";
constexpr int kVersion = 1;
constexpr std::uint64_t kMaxBytes = 1'000'000;
constexpr std::size_t kMaxModels = 100;
constexpr int kLastCpu = 1023;

int checked_int(const Json& value, const char* name, int min, int max, const std::string& file) {
  if (!value.is_number_integer() || value < min || value > max)
    fail(ErrorCode::kDamaged, "{}: {} must be a whole number from {} to {}", file, name, min, max);
  return value.get<int>();
}

Placement placement_from(const Json& entry, const std::string& file) {
  Placement placement = {checked_int(field(entry, "threads"), "threads", 1, kMaxThreads, file)};
  const Json& cpus = field(entry, "cpus");
  if (!cpus.is_array()) fail(ErrorCode::kDamaged, "{}: cpus must be a list", file);
  for (const Json& cpu : cpus) placement.cpus.push_back(checked_int(cpu, "a CPU", 0, kLastCpu, file));
  return placement;
}

Json json_of(const Placement& placement) {
  return {{"threads", placement.threads}, {"cpus", placement.cpus}};
}

Json models_in(const std::filesystem::path& path, const std::string& processor) {
  check_path(path);
  if (!format::entry_exists(path)) return Json::object();
  const std::string file = path.string();
  const Json profile = parse_json(read_file(path, kMaxBytes), file);
  if (field(profile, "format") != kFormat) fail(ErrorCode::kDamaged, "{} is not a Kinglet profile", file);
  if (const int version = checked_int(field(profile, "version"), "version", 1, INT32_MAX, file);
      version > kVersion)
    fail(ErrorCode::kTooNew, "{} has version {}, but this Kinglet reads only up to {}", file, version,
         kVersion);
  const Json& models = field(profile, "models");
  if (!models.is_object()) fail(ErrorCode::kDamaged, "{}: models must be an object", file);
  return field(profile, "processor") == processor ? models : Json::object();
}

template <class Body>
auto with_advice(const Body& body) {
  try {
    return body();
  } catch (const Failure& failure) {
    if (failure.code() == ErrorCode::kIo) throw;
    fail(failure.code(), "{}. Name another profile, or delete this one and tune again.", failure.what());
  }
}

}  // namespace

Settings default_settings(int fast_cores) {
  return {{std::min(fast_cores, kMaxDecodingThreads)}, {std::min(fast_cores, kMaxPromptThreads)}};
}

std::optional<Settings> read_profile(const std::filesystem::path& path, const ProfileKey& key) {
  return with_advice([&]() -> std::optional<Settings> {
    const Json models = models_in(path, key.processor);
    if (!models.contains(key.model)) return std::nullopt;
    const Json& entry = models[key.model];
    const std::string file = path.string();
    return Settings{
        placement_from(field(entry, "decoding"), file), placement_from(field(entry, "prompt"), file),
        checked_int(field(entry, "prompt_chunk"), "prompt_chunk", kMinPromptChunk, kPassRows, file)};
  });
}

void write_profile(const std::filesystem::path& path, const ProfileKey& key, const Settings& settings) {
  // Opened before reading, since its lock keeps another writer's entry from being lost.
  AtomicFile file(path, AtomicFile::Readers::kAny);
  Json models = with_advice([&] { return models_in(path, key.processor); });
  models.erase(key.model);
  while (models.size() >= kMaxModels) models.erase(models.begin());
  models[key.model] = {{"decoding", json_of(settings.decoding)},
                       {"prompt", json_of(settings.prompt)},
                       {"prompt_chunk", settings.prompt_chunk}};
  const Json profile = {
      {"format", kFormat}, {"version", kVersion}, {"processor", key.processor}, {"models", models}};
  const std::string text = profile.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
  file.write(0, std::as_bytes(std::span(text)));
  file.commit();
}

// The key lists the usable CPUs: settings tuned on a background job's little cores do not suit the others.
ProfileKey profile_key(const ModelInfo& info) {
  std::string model =
      fmt::format("{} {} {} {} on", info.checkpoint, info.bits, info.file_bytes, info.kernels);
  for (const Cluster& cluster : clusters()) {
    for (const int cpu : cluster.cpus) model += fmt::format(" {}", cpu);
  }
  return {describe_processor(), model};
}

}  // namespace kinglet::runtime
