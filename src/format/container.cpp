#include "format/container.h"

#define XXH_STATIC_LINKING_ONLY  // for a hash state on the stack
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/progress.h"
#include "base/small_sort.h"

namespace kinglet::format {
namespace {

constexpr std::string_view kMagic("KINGLET\0", 8);
constexpr std::uint64_t kAlignment = 64;
constexpr std::size_t kBytesBetweenReports = 1 << 20;
constexpr std::size_t kBufferBytes = 64 << 10;

struct Header {
  char magic[8];
  std::uint32_t kind;
  std::uint32_t version;
  std::uint64_t length;
  std::uint64_t directory_offset;
  std::uint64_t directory_checksum;
  std::uint64_t reserved[2];
  std::uint64_t checksum;  // of all the above
};

static_assert(sizeof(Header) == kHeaderBytes && sizeof(Section) == 128);
static_assert(std::endian::native == std::endian::little);

std::uint64_t padded(std::uint64_t size) { return (size + kAlignment - 1) / kAlignment * kAlignment; }

std::uint64_t checksum_of(const Header& header) { return XXH3_64bits(&header, offsetof(Header, checksum)); }
std::string_view text_of(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

[[noreturn]] void fail_damaged(const std::string& name, const FileKind& kind, std::string_view cause) {
  fail(ErrorCode::kDamaged, "{} is damaged: {}. {}.", name, cause, kind.remedy);
}

Header read_header(Bytes file, const std::string& name, const FileKind& kind) {
  if (!kMagic.starts_with(text_of(file).substr(0, kMagic.size()))) {
    fail(ErrorCode::kDamaged,
         "{} is not a Kinglet {}: it does not start like one. Check that it is the right file.", name,
         kind.noun);
  }
  Header header{};
  if (file.size() < sizeof header) {
    fail(ErrorCode::kDamaged, "{} is only {} bytes long, so it was cut short. {}.", name, file.size(),
         kind.remedy);
  }
  std::memcpy(&header, file.data(), sizeof header);
  if (header.checksum != checksum_of(header)) fail_damaged(name, kind, "its header fails its checksum");
  if (header.kind != kind.number)
    fail(ErrorCode::kInvalidArgument, "{} is a Kinglet file, but not a {}", name, kind.noun);
  if (header.version > kind.version) {
    fail(ErrorCode::kTooNew, "{} has format version {}, and this Kinglet reads up to {}. Update Kinglet.",
         name, header.version, kind.version);
  }
  return header;
}

}  // namespace

std::uint64_t Container::declared_length(Bytes start, const std::string& name, const FileKind& kind) {
  return read_header(start, name, kind).length;
}

Container::Container(Bytes file, std::string name, const FileKind& kind)
    : file_(file), name_(std::move(name)), kind_(kind) {
  const Header header = read_header(file, name_, kind);
  if (header.length != file.size()) {
    fail(ErrorCode::kDamaged, "{} is {} bytes long but its header says {}, so {}. {}.", name_,
         with_commas(file.size()), with_commas(header.length),
         file.size() < header.length ? "it was cut short" : "something was added to it", kind.remedy);
  }
  version_ = header.version;
  fingerprint_ = header.directory_checksum;
  if (header.directory_offset > file.size()) fail_damaged("its directory lies outside it");
  const Bytes directory = file.subspan(header.directory_offset);
  if (header.directory_checksum != checksum_of(directory)) fail_damaged("its directory fails its checksum");
  read_directory(directory);
}

// Sections must tile the file, so that every byte is under one checksum.
void Container::read_directory(Bytes directory) {
  const std::uint64_t end = file_.size() - directory.size();
  std::uint64_t next = sizeof(Header);
  for (; directory.size() >= sizeof(Section) && next <= end; directory = directory.subspan(sizeof(Section))) {
    Section section{};
    std::memcpy(&section, directory.data(), sizeof section);
    if (section.offset != next || section.size > end - next || std::end(section.name)[-1] != '\0' ||
        !sections_.emplace(section.name, section).second) {
      break;
    }
    next += padded(section.size);
  }
  if (!directory.empty() || next != end) fail_damaged("its directory is malformed");
}

void Container::fail_damaged(std::string_view cause) const { format::fail_damaged(name_, kind_, cause); }

const Section& Container::section(std::string_view name) const {
  const auto found = sections_.find(name);
  if (found == sections_.end()) fail_damaged(fmt::format("it has no section {}", name));
  return found->second;
}

std::vector<Section> Container::sections() const {
  std::vector<Section> all;
  all.reserve(sections_.size());
  for (const auto& [name, section] : sections_) all.push_back(section);
  heap_sort(all, [](const Section& section) { return std::tie(section.offset, section.name); });
  return all;
}

bool Container::is_intact(std::string_view section) const {
  const Section& entry = this->section(section);
  return checksum_of(file_.subspan(entry.offset, padded(entry.size))) == entry.checksum;
}

Bytes Container::checked(std::string_view section) const {
  const Section& entry = this->section(section);
  check(entry, {});
  return unchecked(entry);
}

std::string_view Container::checked_text(std::string_view section) const { return text_of(checked(section)); }

void Container::check(const Section& section, FunctionRef<void(Bytes)> on_consumed) const {
  XXH3_state_t state;  // not a Checksum: the first reply verifies the file, and must not allocate
  XXH3_64bits_reset(&state);
  const std::uint64_t end = section.offset + padded(section.size);
  for (std::uint64_t at = section.offset; at < end; at += kBytesBetweenReports) {
    const Bytes part = file_.subspan(at, std::min<std::uint64_t>(kBytesBetweenReports, end - at));
    XXH3_64bits_update(&state, part.data(), part.size());
    if (on_consumed) on_consumed(part);
  }
  if (XXH3_64bits_digest(&state) != section.checksum)
    fail_damaged(fmt::format("{} fails its checksum", section.name));
}

void Container::verify(const Progress& progress, FunctionRef<void(Bytes)> on_consumed) const {
  const auto after_part = [&](Bytes part) {
    if (on_consumed) on_consumed(part);
    report_progress(progress,
                    static_cast<double>(part.data() - file_.data()) / static_cast<double>(file_.size()),
                    "verifying");
  };
  for (const Section& section : sections()) check(section, after_part);
  report_progress(progress, 1, "verifying");
}

std::uint64_t checksum_of(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

Checksum::Checksum() : state_(XXH3_createState(), XXH3_freeState) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Checksum::add(Bytes bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }
std::uint64_t Checksum::value() const { return XXH3_64bits_digest(state_.get()); }

ContainerWriter::ContainerWriter(const std::filesystem::path& path, const FileKind& kind,
                                 AtomicFile::Readers readers)
    : file_(std::in_place, path, readers), kind_(kind) {}

void ContainerWriter::stream(const FileKind& kind, FunctionRef<void(ContainerWriter&)> add_sections,
                             FunctionRef<void(Bytes)> sink) {
  ContainerWriter dry_run(kind, {});
  add_sections(dry_run);
  const std::vector<std::byte> header = dry_run.finish();
  sink(header);
  ContainerWriter writer(kind, sink);
  add_sections(writer);
  if (writer.finish() != header) fail(ErrorCode::kInternal, "the {} changed while it was written", kind.noun);
}

void ContainerWriter::begin(std::string_view name, std::uint32_t tag) {
  if (name.size() >= sizeof Section::name)
    fail(ErrorCode::kTooLarge, "the section name {} is too long", name);
  end_section();
  Section& section = sections_.emplace_back(Section{{}, tag, length_, 0, 0});
  std::ranges::copy(name, section.name);
  is_in_section_ = true;
}

void ContainerWriter::append(Bytes bytes) {
  write_buffered(bytes);
  checksum_.add(bytes);
  length_ += bytes.size();
}

void ContainerWriter::skip(std::uint64_t count) {
  flush();
  const std::vector<std::byte> zeros(kBufferBytes);
  for (std::uint64_t done = 0; done < count; done += zeros.size())
    checksum_.add(std::span(zeros).first(std::min<std::uint64_t>(zeros.size(), count - done)));
  length_ += count;
  written_ += count;
}

void ContainerWriter::end_section() {
  if (!std::exchange(is_in_section_, false)) return;
  Section& section = sections_.back();
  section.size = length_ - section.offset;
  constexpr std::byte kZeros[kAlignment] = {};
  append({kZeros, padded(length_) - length_});
  section.checksum = std::exchange(checksum_, Checksum()).value();
}

void ContainerWriter::write_buffered(Bytes bytes) {
  if (!file_ && !sink_) return;
  if (buffer_.size() + bytes.size() > kBufferBytes) flush();
  if (bytes.size() > kBufferBytes) return write_through(bytes);
  buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
}

void ContainerWriter::flush() {
  if (!buffer_.empty()) write_through(buffer_);
  buffer_.clear();
}

void ContainerWriter::write_through(Bytes bytes) {
  if (file_) file_->write(written_, bytes);
  if (sink_) sink_(bytes);
  written_ += bytes.size();
}

std::vector<std::byte> ContainerWriter::finish() {
  end_section();
  const Bytes directory = std::as_bytes(std::span(sections_));
  write_buffered(directory);
  flush();
  Header header{
      {}, kind_.number, kind_.version, length_ + directory.size(), length_, checksum_of(directory), {}, 0};
  std::ranges::copy(kMagic, header.magic);
  header.checksum = checksum_of(header);
  const Bytes bytes = std::as_bytes(std::span(&header, 1));
  return {bytes.begin(), bytes.end()};
}

void ContainerWriter::copy(const Container& from, std::string_view section) {
  begin(section, from.section(section).tag);
  append(from.checked(section));
}

std::uint64_t ContainerWriter::bytes_for(std::uint64_t size) { return padded(size) + sizeof(Section); }

// Later sections overwrite the directory, and the next one is longer.
const std::filesystem::path& ContainerWriter::preview() {
  file_->write(0, finish());
  written_ = length_;
  return file_->partial_path();
}

void ContainerWriter::commit() {
  file_->write(0, finish());
  file_->commit();
}

}  // namespace kinglet::format
