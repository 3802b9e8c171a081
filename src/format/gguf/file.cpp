#include "format/gguf/file.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "base/error.h"
#include "base/json_value.h"
#include "base/small_sort.h"
#include "format/hub_file.h"
#include "format/named_tensors.h"

namespace kinglet::format::gguf {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr std::uint64_t kMaxHeaderBytes = 128'000'000;
constexpr std::uint64_t kMaxValues = 4'000'000;
constexpr std::uint64_t kMaxEntries = 65'536;  // keys, and tensors
constexpr int kMaxNesting = 4;
constexpr std::uint32_t kMaxDimensions = 4;
constexpr std::uint64_t kMaxElements = std::uint64_t{1} << 48;

class HeaderReader {
 public:
  explicit HeaderReader(const InputFile& file) : file_(file) {}

  std::uint64_t position() const { return position_; }

  template <class Number>
  Number number() {
    Number value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string text() { return std::string(take(number<std::uint64_t>())); }

  std::uint64_t count(std::uint64_t max_count, const char* what) {
    const auto count = number<std::uint64_t>();
    if (count > max_count) fail_over_limit(max_count, what);
    return count;
  }

  Json value(std::uint32_t type, int depth = 0) {
    static constexpr Json (*kNumbers[])(HeaderReader&) = {// by type
                                                          as_json<std::uint8_t>,
                                                          as_json<std::int8_t>,
                                                          as_json<std::uint16_t>,
                                                          as_json<std::int16_t>,
                                                          as_json<std::uint32_t>,
                                                          as_json<std::int32_t>,
                                                          as_json<float>,
                                                          nullptr,
                                                          nullptr,
                                                          nullptr,
                                                          as_json<std::uint64_t>,
                                                          as_json<std::int64_t>,
                                                          as_json<double>};
    if (type == 7) return number<std::uint8_t>() != 0;
    if (type == 8) return text();
    if (type == 9) return list(depth);
    if (type < std::size(kNumbers)) return kNumbers[type](*this);
    fail(ErrorCode::kDamaged, "{} has a value of the unknown type {}. Download it again.", file_.name(),
         type);
  }

  std::string_view take(std::uint64_t size) {
    constexpr std::uint64_t kStep = 1 << 16;
    if (size > file_.size() - position_)
      fail(ErrorCode::kDamaged, "{} was cut short in its header. Download it again.", file_.name());
    if (position_ + size > kMaxHeaderBytes) fail_over_limit(kMaxHeaderBytes, "bytes in its header");
    if (position_ + size > start_ + buffer_.size()) {
      start_ = position_;
      buffer_ = file_.read_string(start_, std::min(std::max(size, kStep), file_.size() - start_));
    }
    return std::string_view(buffer_).substr(std::exchange(position_, position_ + size) - start_, size);
  }

 private:
  template <class Number>
  static Json as_json(HeaderReader& reader) {
    return reader.number<Number>();
  }

  Json list(int depth) {
    if (depth == kMaxNesting) fail_over_limit(kMaxNesting, "lists inside each other");
    const auto type = number<std::uint32_t>();
    const std::uint64_t size = count(kMaxValues, "values");
    values_ += size;
    if (values_ > kMaxValues) fail_over_limit(kMaxValues, "values");
    Json items = Json::array();
    while (items.size() < size) items.push_back(value(type, depth + 1));
    return items;
  }

  [[noreturn]] void fail_over_limit(std::uint64_t max_count, const char* what) const {
    fail(ErrorCode::kTooLarge, "{} has more than {} {}. It may be damaged.", file_.name(),
         with_commas(max_count), what);
  }

  const InputFile& file_;
  std::string buffer_;
  std::uint64_t start_ = 0;  // of the buffer
  std::uint64_t position_ = 0;
  std::uint64_t values_ = 0;
};

void check_version(std::uint32_t version, const std::string& file) {
  if (version == 2 || version == 3) return;
  if (version % 65536 == 0 && version > 0)
    fail(ErrorCode::kUnsupported, "{} is big-endian. Use the usual, little-endian file.", file);
  fail(ErrorCode::kUnsupported, "{} has GGUF version {}, but only 2 and 3 can be read", file, version);
}

File::Tensor read_tensor(HeaderReader& header, const std::string& label) {
  File::Tensor tensor;
  const auto dimensions = header.number<std::uint32_t>();
  if (dimensions < 1 || dimensions > kMaxDimensions)
    fail(ErrorCode::kDamaged, "{} has {} dimensions. Download it again.", label, dimensions);
  while (tensor.shape.size() < dimensions) {
    const auto size = header.number<std::uint64_t>();
    if (size == 0 || size > kMaxElements / tensor.elements)
      fail(ErrorCode::kDamaged, "{} has a dimension of {}. Download it again.", label, size);
    tensor.elements *= size;
    tensor.shape.insert(tensor.shape.begin(), static_cast<std::int64_t>(size));
  }
  tensor.type = &block_type(header.number<std::uint32_t>(), label);
  if (tensor.shape.back() % tensor.type->values != 0)
    fail(ErrorCode::kDamaged, "{} has rows that are not whole blocks of {}. Download it again.", label,
         tensor.type->name);
  tensor.offset = header.number<std::uint64_t>();
  return tensor;
}

const Json& value_of(const std::map<std::string, std::unique_ptr<Json>>& keys, const std::string& key) {
  static const Json kNull;
  const auto found = keys.find(key);
  return found == keys.end() ? kNull : *found->second;
}

// Makes the offsets absolute and checks them. Overlapping tensors could make a small file a huge job.
void resolve_offsets(const InputFile& file, std::vector<File::Tensor*> tensors, const Json& alignment_value,
                     std::uint64_t header_bytes) {
  if (!alignment_value.is_null() && !(alignment_value.is_number_unsigned() && alignment_value <= 65536 &&
                                      std::has_single_bit(alignment_value.get<unsigned>())))
    fail_field(file.name(), "general.alignment", "a power of two", alignment_value);
  const std::uint64_t alignment = alignment_value.is_null() ? 32 : alignment_value.get<unsigned>();
  const std::uint64_t start = (header_bytes + alignment - 1) / alignment * alignment;
  heap_sort(tensors, &File::Tensor::offset);
  std::uint64_t end = 0;
  for (File::Tensor* tensor : tensors) {
    tensor->offset = start + std::min(tensor->offset, kMaxElements);
    if (tensor->offset < end)
      fail(ErrorCode::kDamaged, "{} has tensors that overlap. Download it again.", file.name());
    end = tensor->offset + tensor->elements / tensor->type->values * tensor->type->bytes;
  }
  if (end > file.size()) {
    fail(ErrorCode::kDamaged,
         "{} is {} bytes long but its header says {}. It was cut short: download it again.", file.name(),
         with_commas(file.size()), with_commas(end));
  }
}

std::string part_suffix(unsigned number, unsigned count) {
  return fmt::format("-{:05}-of-{:05}.gguf", number, count);
}

}  // namespace

std::vector<std::filesystem::path> part_paths(const std::filesystem::path& path) {
  const std::string& name = path.native();
  const std::size_t suffix_size = part_suffix(0, 0).size();
  if (name.size() < suffix_size) return {path};
  const std::string stem = name.substr(0, name.size() - suffix_size);
  const char* const suffix = name.data() + stem.size();
  unsigned number = 0;
  unsigned count = 0;
  std::from_chars(suffix + 1, suffix + 6, number);
  std::from_chars(suffix + 10, suffix + 15, count);
  if (number < 1 || number > count || suffix != part_suffix(number, count)) return {path};
  std::vector<std::filesystem::path> paths;
  for (number = 1; number <= count; ++number) paths.emplace_back(stem + part_suffix(number, count));
  return paths;
}

bool is_gguf(const std::filesystem::path& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  const InputFile file(path);
  const std::string start = file.read_string(0, std::min<std::uint64_t>(kMagic.size(), file.size()));
  return start == kMagic || strcasecmp(path.extension().c_str(), ".gguf") == 0;
}

File::File(const std::filesystem::path& path) {
  keys_ = read_part(path);
  if ((*this)["split.count"] > 1) read_all_parts(path);
}

File::~File() = default;

File::Keys File::read_part(const std::filesystem::path& path) {
  const InputFile& file = *parts_.emplace_back(std::make_unique<InputFile>(path));
  reject_lfs_pointer(file);
  HeaderReader header(file);
  if (header.take(kMagic.size()) != kMagic)
    fail(ErrorCode::kDamaged, "{} is not a GGUF file. Download it again.", file.name());
  check_version(header.number<std::uint32_t>(), file.name());
  const std::uint64_t tensor_count = header.count(kMaxEntries - tensors_.size(), "tensors");
  const std::uint64_t key_count = header.count(kMaxEntries, "keys");
  const auto require_new = [&](bool is_new, const std::string& entry) {
    if (!is_new)
      fail(ErrorCode::kDamaged, "{} has {} twice. Download it again.", file.name(), json_excerpt(entry));
  };
  Keys keys;
  while (keys.size() < key_count) {
    const std::string key = header.text();
    require_new(
        keys.emplace(key, std::make_unique<Json>(header.value(header.number<std::uint32_t>()))).second, key);
  }
  std::vector<Tensor*> part_tensors;
  while (part_tensors.size() < tensor_count) {
    const std::string tensor = header.text();
    const auto [entry, is_new] =
        tensors_.emplace(tensor, read_tensor(header, file.name() + ": tensor " + json_excerpt(tensor)));
    require_new(is_new, tensor);
    part_tensors.emplace_back(&entry->second)->part = parts_.size() - 1;
  }
  resolve_offsets(file, std::move(part_tensors), value_of(keys, "general.alignment"), header.position());
  return keys;
}

void File::read_all_parts(const std::filesystem::path& path) {
  const std::vector<std::filesystem::path> paths = part_paths(path);
  if ((*this)["split.count"] != paths.size()) {
    fail(ErrorCode::kInvalidArgument,
         "{} is one of {} parts, but its name does not lead to the others. Give them back their names, such "
         "as "
         "NAME-00001-of-{:0>5}.gguf.",
         name(), json_excerpt((*this)["split.count"]), json_excerpt((*this)["split.count"]));
  }
  parts_.clear();
  tensors_.clear();
  for (const std::filesystem::path& part : paths) {
    const std::size_t index = parts_.size();
    if (!entry_exists(part)) {
      fail(ErrorCode::kNotFound, "{} is missing. Put all {} parts of the model in one folder.", part.string(),
           paths.size());
    }
    Keys keys = read_part(part);
    if (value_of(keys, "split.no") != index || value_of(keys, "split.count") != paths.size()) {
      fail(ErrorCode::kDamaged, "{} is not part {} of {}, as its name says. Download it again.",
           part.string(), index + 1, paths.size());
    }
    if (index == 0) keys_ = std::move(keys);
  }
  if (const Json& total = (*this)["split.tensors.count"]; !total.is_null() && total != tensors_.size()) {
    fail(ErrorCode::kDamaged, "{} announces {} tensors, but its parts hold {}. They are not of one model.",
         name(), json_excerpt(total), tensors_.size());
  }
}

const Json& File::operator[](const std::string& key) const { return value_of(keys_, key); }

std::string File::text(const std::string& key) const {
  const Json& value = (*this)[key];
  if (!value.is_null() && !value.is_string()) fail_field(name(), key, "a string", value);
  return value.is_null() ? "" : value.get<std::string>();
}

void File::fail_unsupported(const std::string& key, std::string_view reason) const {
  fail(ErrorCode::kUnsupported, "{}: {} is {}, but {}.", name(), key, json_excerpt((*this)[key]), reason);
}

void File::read(const std::string& tensor_name, std::uint64_t first, std::span<float> out) const {
  constexpr int kChunkValues = 16 * BlockType::kMaxValues;
  const Tensor& tensor = tensors_.at(tensor_name);
  const BlockType& type = *tensor.type;
  const InputFile& file = *parts_[tensor.part];
  if (first > tensor.elements || out.size() > tensor.elements - first)
    fail(ErrorCode::kInternal, "{}: a read passes the end of tensor {}", name(), json_excerpt(tensor_name));
  std::array<std::uint8_t, kChunkValues * sizeof(float)> bytes;
  std::array<float, kChunkValues> values;
  while (!out.empty()) {
    const std::size_t skipped = first % type.values;
    const std::size_t count = std::min(out.size(), kChunkValues - skipped);
    const auto blocks = static_cast<int>((skipped + count + type.values - 1) / type.values);
    file.read(tensor.offset + first / type.values * type.bytes,
              std::as_writable_bytes(std::span(bytes).first(blocks * type.bytes)));
    type.decode(bytes.data(), blocks, values.data());
    std::copy_n(values.begin() + skipped, count, out.begin());
    require_finite(out.first(count), file.name(), tensor_name, first);
    out = out.subspan(count);
    first += count;
  }
}

}  // namespace kinglet::format::gguf
