#include "format/hub_file.h"

#include "base/error.h"
#include "base/json_value.h"
#include "base/strings.h"

namespace kinglet::format {
namespace {

constexpr std::string_view kLfsPointerStart = "version https://git-lfs";
constexpr std::size_t kMaxExcerptBytes = 120;

}  // namespace

bool entry_exists(const std::filesystem::path& path) {
  std::error_code error;
  // Any other trouble is reported, with its cause, when the file is opened.
  return std::filesystem::symlink_status(path, error).type() != std::filesystem::file_type::not_found;
}

void require_folder(const std::filesystem::path& folder) {
  check_path(folder);
  std::error_code error;
  if (std::filesystem::is_directory(folder, error)) return;
  if (error) {
    fail(error == std::errc::no_such_file_or_directory ? ErrorCode::kNotFound : ErrorCode::kIo,
         "cannot open the model folder {}: {}", folder.string(), error.message());
  }
  fail(ErrorCode::kInvalidArgument, "{} is not a folder. Give the folder that holds config.json.",
       folder.string());
}

void reject_lfs_pointer(const InputFile& file) {
  if (file.size() >= kLfsPointerStart.size() &&
      file.read_string(0, kLfsPointerStart.size()) == kLfsPointerStart) {
    fail(ErrorCode::kDamaged,
         "{} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder.", file.name());
  }
}

std::string read_text(const std::filesystem::path& path, std::uint64_t limit) {
  const InputFile file(path);
  if (file.size() > limit) {
    fail(ErrorCode::kTooLarge, "{} is longer than the limit of {} bytes", file.name(), with_commas(limit));
  }
  reject_lfs_pointer(file);
  std::string text = file.read_string(0, file.size());
  text.erase(0, bom_size(text));
  if (text.empty()) fail(ErrorCode::kDamaged, "{} is empty. Download it again.", file.name());
  // JSON parsers stop at a NUL, so they would not notice a zeroed tail.
  if (text.find('\0') != std::string::npos) {
    fail(ErrorCode::kDamaged, "{} holds NUL bytes, so it is damaged or not UTF-8. Download it again.",
         file.name());
  }
  normalize_newlines(text);
  return text;
}

Json parse_object(std::string_view text, const std::string& name) {
  Json object = parse_json(text, name);
  if (!object.is_object()) fail_field(name, "the content", "a JSON object", object);
  return object;
}

Json read_object(const std::filesystem::path& path) {
  return parse_object(read_text(path, kMaxJsonFileBytes), path.string());
}

const Json& field(const Json& object, const std::string& key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

bool flag_or(const std::string& file, std::string_view what, const Json& value, bool otherwise) {
  if (!value.is_null() && !value.is_boolean()) fail_field(file, what, "true or false", value);
  return value.is_null() ? otherwise : value.get<bool>();
}

std::string json_excerpt(const Json& value) {
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  return text.size() <= kMaxExcerptBytes ? text : text.substr(0, kMaxExcerptBytes) + "...";
}

void fail_field(const std::string& file, std::string_view what, std::string_view expected,
                const Json& value) {
  fail(ErrorCode::kDamaged, "{}: {} must be {}, but is {}. Correct the file or download it again.", file,
       what, expected, value.is_null() ? "missing" : json_excerpt(value));
}

}  // namespace kinglet::format
