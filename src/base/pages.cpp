#include "base/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace kinglet {
namespace {

static_assert(sizeof(void*) == 8, "Kinglet needs a 64-bit target: on Android, leave out armeabi-v7a and x86");

// Only advice: a system that declines is slower, or uses more memory, but works.
#ifdef MADV_HUGEPAGE
void advise_huge_pages(void* start, std::size_t bytes, bool wanted) {
  madvise(start, bytes, wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}
#else
void advise_huge_pages(void* /*start*/, std::size_t /*bytes*/, bool /*wanted*/) {}
#endif

thread_local std::uint64_t reserved_bytes = 0;

}  // namespace

std::uint64_t Pages::reserved_by(FunctionRef<void()> body) {
  const std::uint64_t before = reserved_bytes;
  body();
  return reserved_bytes - before;
}

Pages::Pages(std::size_t bytes) {
  reserved_bytes += bytes;
  if (bytes == 0) return;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail_with_errno("reserve", with_commas(bytes) + " bytes");
  advise_huge_pages(start, bytes, false);  // or one write would make 2 MB resident
  data_ = static_cast<std::byte*>(start);
  size_ = bytes;
}

Pages::Pages(const InputFile& file, std::uint64_t offset, std::uint64_t length) {
  if (offset > file.size() || length > file.size() - offset) {
    fail(ErrorCode::kDamaged, "{} is {} bytes long, too short for {} bytes at offset {}", file.name(),
         with_commas(file.size()), with_commas(length), with_commas(offset));
  }
  if (length == 0) return;
  if (!can_map(offset)) {
    Pages copy(length);
    advise_huge_pages(copy.data_, length, true);
    file.read(offset, {copy.data_, length});
    swap(copy);
    return;
  }
  page_offset_ = offset % static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  void* start = mmap(nullptr, page_offset_ + length, PROT_READ, MAP_SHARED, file.descriptor(),
                     static_cast<off_t>(offset - page_offset_));
  if (start == MAP_FAILED) fail_with_errno("map", file.name());
  advise_huge_pages(start, page_offset_ + length, true);
  data_ = static_cast<std::byte*>(start) + page_offset_;
  size_ = length;
  is_file_ = true;
}

Pages& Pages::operator=(Pages&& other) noexcept {
  swap(other);
  return *this;
}

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_ - page_offset_, page_offset_ + size_);
}

std::span<std::byte> Pages::whole_pages(Bytes part) const noexcept {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const auto offset = page_offset_ + static_cast<std::size_t>(part.data() - data_);
  const std::size_t first = (offset + page - 1) / page * page;
  const std::size_t end =
      (offset + part.size() + (offset + part.size() == page_offset_ + size_ ? page - 1 : 0)) / page * page;
  if (first >= end) return {};
  return {data_ - page_offset_ + first, end - first};
}

// Anonymous pages are released by mapping over them: that works on every system, and madvise() does not.
void Pages::release(Bytes part) const noexcept {
  const std::span<std::byte> pages = whole_pages(part);
  if (pages.empty()) return;
  if (is_file_) {
    madvise(pages.data(), pages.size(), MADV_DONTNEED);
    return;
  }
  if (mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
           0) == MAP_FAILED) {
    std::ranges::fill(pages, std::byte{0});
  }
  advise_huge_pages(pages.data(), pages.size(), false);
}

void Pages::expect_sparse_reads(Bytes part) const noexcept {
  const std::span<std::byte> pages = whole_pages(part);
  if (!pages.empty()) advise_huge_pages(pages.data(), pages.size(), false);
}

void Pages::release() const noexcept { release(bytes()); }

void Pages::swap(Pages& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(page_offset_, other.page_offset_);
  std::swap(is_file_, other.is_file_);
}

}  // namespace kinglet
