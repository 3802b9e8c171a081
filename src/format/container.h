// The container format of every Kinglet file: a header, named sections, and a directory with their checksums.
// docs/reference/file-format.md specifies it.
#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "base/function_ref.h"
#include "base/pages.h"
#include "kinglet/types.h"

struct XXH3_state_s;  // NOLINT(readability-identifier-naming): xxHash's name

namespace kinglet::format {

constexpr std::size_t kHeaderBytes = 64;  // the first section follows

// A type of file, such as a model or an adapter. Each has its own version numbers.
struct FileKind {
  std::uint32_t number;
  std::uint32_t version;  // the newest: all from 1 up to it can be read
  const char* noun;
  const char* remedy = "Copy or pack it again";  // advice in the message for a damaged file
};

// An entry of the directory, as it is stored.
struct Section {
  char name[100];     // padded with NULs
  std::uint32_t tag;  // its meaning depends on the FileKind
  std::uint64_t offset;
  std::uint64_t size;
  std::uint64_t checksum;  // covers the padding that follows too
};

template <class T>
std::span<const T> as_array(Bytes bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

class Container {
 public:
  // Checks the header, the length and the directory. `file` is aligned to 4 bytes, and outlives this object.
  Container(Bytes file, std::string name, const FileKind& kind);

  // Checks the header alone, for a reader that has only the start of the file so far.
  static std::uint64_t declared_length(Bytes start, const std::string& name, const FileKind& kind);

  const std::string& name() const { return name_; }
  std::uint32_t version() const { return version_; }
  std::uint64_t fingerprint() const { return fingerprint_; }  // a checksum of all the sections' checksums
  bool contains(std::string_view section) const { return sections_.contains(section); }
  const Section& section(std::string_view name) const;
  std::vector<Section> sections() const;  // in file order

  // A section's bytes, without reading or verifying them.
  Bytes unchecked(const Section& section) const { return file_.subspan(section.offset, section.size); }
  template <class T>
  std::span<const T> unchecked_array(std::string_view name) const {
    return as_array<T>(unchecked(section(name)));
  }
  // Fails unless the section has its checksum. `on_consumed` gets each part that has been read.
  void check(const Section& section, FunctionRef<void(Bytes)> on_consumed) const;
  bool is_intact(std::string_view section) const;  // by its checksum
  Bytes checked(std::string_view section) const;
  std::string_view checked_text(std::string_view section) const;
  // A section that holds one T. Any other size is reported as damage, with this `cause`.
  template <class T>
  T checked_value(std::string_view section, std::string_view cause) const {
    const Bytes bytes = checked(section);
    if (bytes.size() != sizeof(T)) fail_damaged(cause);
    T value;
    std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }
  void verify(const Progress& progress, FunctionRef<void(Bytes)> on_consumed = {}) const;

  [[noreturn]] void fail_damaged(std::string_view cause) const;

 private:
  void read_directory(Bytes directory);

  Bytes file_;
  std::string name_;
  FileKind kind_;
  std::uint32_t version_ = 0;
  std::uint64_t fingerprint_ = 0;
  std::map<std::string, Section, std::less<>> sections_;
};

// A Container that maps its file.
class MappedContainer : private Pages, public Container {
 public:
  MappedContainer(const InputFile& file, std::uint64_t offset, std::uint64_t length, const FileKind& kind)
      : Pages(file, offset, length), Container(bytes(), file.name(), kind) {}
  MappedContainer(const InputFile& file, const FileKind& kind)
      : MappedContainer(file, 0, file.size(), kind) {}

  using Pages::expect_sparse_reads;
  using Pages::release;
  // As verify(), but the file is never all resident.
  void verify_and_release() const {
    verify([this](double /*done*/) {
      release();
      return true;
    });
  }
};

// The XXH3 hash of 64 bits, at once or streaming.
std::uint64_t checksum_of(Bytes bytes);
inline std::uint64_t checksum_of(std::string_view text) {
  return checksum_of(std::as_bytes(std::span(text)));
}

class Checksum {
 public:
  Checksum();
  void add(Bytes bytes);
  std::uint64_t value() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

class ContainerWriter {
 public:
  ContainerWriter(const std::filesystem::path& path, const FileKind& kind,
                  AtomicFile::Readers readers = AtomicFile::Readers::kOwner);

  // Streams a whole file to `sink`, in order. The header holds checksums of the rest, so `add_sections` runs
  // twice, and must add the same both times.
  static void stream(const FileKind& kind, FunctionRef<void(ContainerWriter&)> add_sections,
                     FunctionRef<void(Bytes)> sink);

  // A section runs until the next begins.
  void begin(std::string_view name, std::uint32_t tag = 0);
  void append(Bytes bytes);
  void skip(std::uint64_t count);  // appends zeros to a file, as a hole

  template <class Range>
  void add(std::string_view name, const Range& content) {
    begin(name);
    append(std::as_bytes(std::span(content)));
  }

  void copy(const Container& from, std::string_view section);  // verifies its checksum

  // What a section of this size adds to a file.
  static std::uint64_t bytes_for(std::uint64_t size);

  // Makes the sections so far readable as a valid file, until the writer's next call. Returns a temporary
  // path, which goes away with the writer.
  const std::filesystem::path& preview();
  void commit();

 private:
  ContainerWriter(const FileKind& kind, FunctionRef<void(Bytes)> sink) : sink_(sink), kind_(kind) {}

  void end_section();
  std::vector<std::byte> finish();  // writes all but the header, and returns that
  void write_buffered(Bytes bytes);
  void flush();
  void write_through(Bytes bytes);

  // With neither a file nor a sink, the writer only computes checksums.
  std::optional<AtomicFile> file_;
  FunctionRef<void(Bytes)> sink_;
  FileKind kind_;
  std::vector<Section> sections_;
  bool is_in_section_ = false;
  Checksum checksum_;
  std::vector<std::byte> buffer_;  // batches small writes into fewer system calls
  std::uint64_t length_ = kHeaderBytes;
  std::uint64_t written_ = kHeaderBytes;
};

}  // namespace kinglet::format
